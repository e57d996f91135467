"""Run `rulec opt` beside onnxsim, onnxslim and onnxscript, and print Markdown tables.

    python -m benchmarks.opt MODEL_DIR... [--peers NAME...] [-- RULEC_FLAGS]

All keep the model's symbolic shapes and opset. Nodes exclude Constant and include subgraphs and
function bodies. Seconds are the best of the rounds: rulec's whole process, but only a peer's load,
simplify and save. Peak memory is the process's. Latency is that of the result in ONNX Runtime, on
one thread, over the input's; the error is relative to the largest expected value.

`rulec-greedy` applies the same rules with no e-graph, which shows what that gains.

The exit status is 1 if rulec failed, or if ONNX Runtime could not run its result.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import measure, table

PEERS = ["onnxsim", "onnxslim", "onnxscript"]
OURS = {"rulec": [], "rulec-greedy": ["--pipeline", "greedy"]}


@dataclass
class Outcome:
    nodes: int
    seconds: float | None
    peak_mb: float | None
    file_mb: float
    latency: float | None
    error: float | None


def compare(folder: Path, scratch: Path, args: argparse.Namespace) -> dict[str, Outcome]:
    """The outcome of the input itself, and of each optimiser that wrote a model."""
    source, data_set = folder / "model.onnx", folder / f"test_data_set_{args.data_set}"
    peaks: dict[str, float] = {}
    errors: dict[str, float] = {}

    def model_of(name: str) -> Path:
        return source if name == "input" else scratch / f"{name}.onnx"

    def optimise(name: str) -> float:
        if name in OURS:
            finished = measure.run([args.rulec, "opt", source, "-o", model_of(name), *args.flags, *OURS[name]])
        else:
            finished = measure.peers("simplify", source, name, model_of(name))
        peaks[name] = max(peaks.get(name, 0), finished.peak_mb)
        return finished.seconds if name in OURS else float(finished.result())

    def infer(name: str) -> float:
        effort = ["--threads", 1, "--runs", args.runs]
        result = measure.peers("latency", model_of(name), "onnxruntime", data_set, *effort, cores=1).result()
        errors[name] = result["error"]
        return float(result["median_ms"])

    optimisers = {name: partial(optimise, name) for name in [*OURS, *args.peers]}
    seconds = measure.alternate(folder.name, optimisers, args.rounds)
    results = {name: partial(infer, name) for name in ["input", *seconds]}
    ms = measure.alternate(f"{folder.name} in ONNX Runtime", results, args.rounds)
    return {
        name: Outcome(
            nodes=measure.peers("nodes", model_of(name)).result(),
            seconds=seconds.get(name),
            peak_mb=peaks.get(name),
            file_mb=sum(file.stat().st_size for file in model_of(name).parent.glob(f"{model_of(name).name}*")) / 1e6,
            latency=ms[name] / ms["input"] if name in ms and "input" in ms else None,
            error=errors.get(name),
        )
        for name in results
    }


def print_summary(models: dict[str, dict[str, Outcome]]) -> None:
    table.header("model", "rulec's nodes over the fewest", "rulec's time over the fastest")
    ranked = ["rulec", *PEERS]
    ratios = [
        (
            measure.ratio_to_best_peer({name: o.nodes for name, o in outcomes.items() if name in ranked}),
            measure.ratio_to_best_peer(
                {name: o.seconds for name, o in outcomes.items() if name in ranked and o.seconds}
            ),
        )
        for outcomes in models.values()
    ]
    for model, pair in zip(models, ratios, strict=True):
        table.row(model, *map(table.cell, pair))
    # A mean over only the models that worked would flatter.
    means = (statistics.geometric_mean(column) if all(column) else None for column in zip(*ratios, strict=True))
    table.row("geometric mean", *map(table.cell, means))


def main() -> int:
    parser = measure.benchmark_parser(__doc__, runs=10)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    args = measure.parse_arguments(parser)

    models: dict[str, dict[str, Outcome]] = {}
    table.header("model", "optimiser", "nodes", "seconds", "peak MB", "file MB", "latency over input's", "error")
    for folder in args.model_dirs:
        with tempfile.TemporaryDirectory() as scratch:
            models[folder.name] = compare(folder, Path(scratch), args)
        for name, o in models[folder.name].items():
            figures = [(o.seconds, ".2f"), (o.peak_mb, ".0f"), (o.file_mb, ".0f"), (o.latency, ".2f"), (o.error, ".0e")]
            table.row(folder.name, name, o.nodes, *(table.cell(*figure) for figure in figures))
    print()
    print_summary(models)
    return 0 if all("rulec" in outcomes and outcomes["rulec"].latency for outcomes in models.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
