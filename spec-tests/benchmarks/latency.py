"""Time rulec beside ONNX Runtime and OpenVINO, and print a Markdown table.

    python -m benchmarks.latency MODEL_DIR... [--threads N...] [--shapes MODE...] [--plot FILE] [-- RULEC_FLAGS]

Each has its own process, pinned to as many cores as it has threads. They take turns over several
rounds, and each one's best median counts. The ratio is rulec's time over the faster peer's.
Its share of the peak is its kernels' flops in that time, over what `rulec bench --profile` measures.

    --shapes mixed      rulec keeps dimensions symbolic; the peers are told the shapes, their best case
    --shapes fixed      everyone is told the shapes
    --shapes symbolic   nobody is

The exit status is 1 if any of them failed to run.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import measure, table

PEERS = ["onnxruntime", "openvino"]


@dataclass(frozen=True)
class Setting:
    threads: int
    shapes: str


def compare(folder: Path, setting: Setting, args: argparse.Namespace) -> tuple[dict[str, float], float | None]:
    """Each contender's best median in milliseconds, and rulec's share of the peak."""
    model, data_set = folder / "model.onnx", folder / f"test_data_set_{args.data_set}"
    effort = ["--threads", setting.threads, "--runs", args.runs]
    sizes = measure.peers("sizes", model, data_set).result() if setting.shapes == "fixed" else {}
    dims = [word for name, size in sizes.items() for word in ("--dim", f"{name}={size}")]
    fixed = [] if setting.shapes == "symbolic" else ["--fixed"]
    least_ms: list[float] = []

    def rulec() -> float:
        command = [args.rulec, "bench", model, "--data", data_set, *effort, "--json", "--profile", *dims, *args.flags]
        report = json.loads(measure.run(command, setting.threads).stdout)
        if peak := report.get("peak_gflop_per_s"):
            least_ms.append(sum(kernel["flops"] for kernel in report["profile"][0]) / peak / 1e6)
        return float(report["median_ms"][0])

    def peer(name: str) -> float:
        finished = measure.peers("latency", model, name, data_set, *effort, *fixed, cores=setting.threads)
        return float(finished.result()["median_ms"])

    contenders: dict[str, Callable[[], float]] = {"rulec": rulec} | {name: partial(peer, name) for name in args.peers}
    best = measure.alternate(folder.name, contenders, args.rounds)
    return best, min(least_ms) / best["rulec"] if least_ms and "rulec" in best else None


def plot(ratios: dict[Setting, dict[str, float]], path: Path) -> None:
    """A group of bars for each model."""
    from matplotlib.figure import Figure

    models = list(dict.fromkeys(model for figures in ratios.values() for model in figures))
    figure, width = Figure(figsize=(2 + 1.2 * len(models), 3.6), layout="constrained"), 0.8 / len(ratios)
    axes = figure.subplots()
    for number, (setting, figures) in enumerate(ratios.items()):
        places = [models.index(model) - 0.4 + (number + 0.5) * width for model in figures]
        label = f"{setting.shapes} shapes, {setting.threads} thread{'s' * (setting.threads > 1)}"
        axes.bar(places, list(figures.values()), width, label=label)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(models)), models)
    axes.set_ylabel("latency over the faster peer's")
    figure.legend(loc="outside upper center", ncols=len(ratios), frameon=False, fontsize="small")
    figure.savefig(path)


def main() -> int:
    cores = len(measure.available_cores())
    parser = measure.benchmark_parser(__doc__, runs=30)
    parser.add_argument("--threads", nargs="+", type=measure.positive, default=[1, 2][:cores])
    parser.add_argument("--shapes", nargs="+", choices=["mixed", "fixed", "symbolic"], default=["mixed"])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--plot", type=Path, help="where to draw the ratios, such as latency.png")
    args = measure.parse_arguments(parser)
    if max(args.threads) > cores:
        parser.error(f"--threads must be from 1 to {cores}")

    names, complete = ["rulec", *args.peers], True
    settings = [Setting(threads, shapes) for shapes in args.shapes for threads in args.threads]
    ratios: dict[Setting, dict[str, float]] = {setting: {} for setting in settings}
    table.header("model", "threads", "shapes", *(f"{name} ms" for name in names), "ratio", "of peak")
    for setting in settings:
        for folder in args.model_dirs:
            best, share = compare(folder, setting, args)
            figures = [*map(best.get, names), ratio := measure.ratio_to_best_peer(best)]
            cells = [*map(table.cell, figures), table.cell(share, ".0%")]
            table.row(folder.name, setting.threads, setting.shapes, *cells)
            complete &= None not in figures
            if ratio:
                ratios[setting][folder.name] = ratio
        if len(ratios[setting]) > 1:
            mean = table.cell(statistics.geometric_mean(ratios[setting].values()))
            table.row("geometric mean", setting.threads, setting.shapes, *[""] * len(names), mean, "")
    if args.plot:
        plot(ratios, args.plot)
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
