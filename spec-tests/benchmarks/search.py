"""How much slower a model runs as it is written than in its best known form, on one thread.

    python -m benchmarks.search CASE_DIR... [-- RULEC_FLAGS]

Each case has a model.onnx and a best.onnx. `run` is rulec's time on the first over the faster engine's on the second.
`opt` is ONNX Runtime's time on what `rulec opt` makes of the first, over its time on the second, and `greedy` is the
same with the same rules, but no e-graph.
"""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import measure, peers, table, tensors, timing


def compare(folder: Path, scratch: Path, args: argparse.Namespace) -> dict[str, float]:
    data_set, written, best = folder / f"test_data_set_{args.data_set}", folder / "model.onnx", folder / "best.onnx"

    def rulec(model: Path) -> float:
        command = [args.rulec, "bench", model, "--data", data_set, "--threads", 1, "--runs", args.runs, "--json"]
        return float(json.loads(measure.run([*command, *args.flags], 1).stdout)["median_ms"][0])

    def onnxruntime(model: Path) -> Callable[[], float]:
        infer = peers.load_onnxruntime(model, dict(tensors.read(data_set, "input")), {}, 1)
        return partial(timing.median_ms, infer, args.runs, warm_up=2)

    def optimised(pipeline: str) -> Path:
        result = scratch / f"{pipeline}.onnx"
        measure.run([args.rulec, "opt", written, "-o", result, "--pipeline", pipeline, *args.flags])
        return result

    contenders: dict[str, Callable[[], float]] = {
        "run": partial(rulec, written),
        "rulec's best": partial(rulec, best),
        "peer": onnxruntime(written),
        "peer's best": onnxruntime(best),
        "opt": onnxruntime(optimised("portable")),
        "greedy": onnxruntime(optimised("greedy")),
    }
    return measure.alternate(folder.name, contenders, args.rounds)


def main() -> None:
    args = measure.parse_arguments(measure.benchmark_parser(__doc__, runs=15))
    table.header("case", "rulec, ms", "ONNX Runtime, ms", "best form, ms", "run", "opt", "greedy")
    rows = []
    for folder in args.model_dirs:
        with tempfile.TemporaryDirectory() as scratch:
            ms = compare(folder, Path(scratch), args)
        best = min(ms["rulec's best"], ms["peer's best"])
        rows.append([ms["run"] / best, ms["opt"] / ms["peer's best"], ms["greedy"] / ms["peer's best"]])
        table.row(folder.name, *map(table.cell, [ms["run"], ms["peer"], best, *rows[-1]]))
    means = (statistics.geometric_mean(column) for column in zip(*rows, strict=True))
    table.row("geometric mean", "", "", "", *map(table.cell, means))


if __name__ == "__main__":
    main()
