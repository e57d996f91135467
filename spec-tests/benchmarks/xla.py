"""Time rulec beside XLA:CPU on StableHLO and TensorFlow models, and print a Markdown table.

    python -m benchmarks.xla MODEL_DIR... [-- RULEC_FLAGS]

Each has its own process, on all cores. They take turns over several rounds, and each one's best median counts.
XLA is told the shapes, and rulec keeps them symbolic. The geometric mean covers the models that XLA accepts and
that take it over a millisecond. The exit status is 1 if rulec failed to run any.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from harness import cases, measure, table

MODEL_NAMES = [name for name in cases.MODEL_NAMES if name != "model.onnx"]
LEAST_COUNTED_MS = 1


def contenders(model: Path, args: argparse.Namespace) -> dict[str, Callable[[], float]]:
    data_set = model.parent / f"test_data_set_{args.data_set}"

    def rulec() -> float:
        command = [args.rulec, "bench", model, "--data", data_set, "--runs", args.runs, "--json", *args.flags]
        return float(json.loads(measure.run(command).stdout)["median_ms"][0])

    def xla() -> float:
        command = [sys.executable, "-m", "harness.xla", data_set, args.runs]
        return float(measure.run(command).result()["median_ms"])

    return {"rulec": rulec, "xla": xla}


def main() -> int:
    args = measure.parse_arguments(measure.benchmark_parser(__doc__, runs=50), MODEL_NAMES)
    ratios, complete = [], True
    table.header("model", "rulec ms", "XLA ms", "ratio")
    for folder in args.model_dirs:
        model = next(folder / name for name in MODEL_NAMES if (folder / name).exists())
        best = measure.alternate(folder.name, contenders(model, args), args.rounds)
        ratio = measure.ratio_to_best_peer(best)
        table.row(folder.name, *map(table.cell, [best.get("rulec"), best.get("xla"), ratio]))
        complete &= "rulec" in best
        if ratio is not None and best["xla"] > LEAST_COUNTED_MS:
            ratios.append(ratio)
    if ratios:
        print(
            f"\n{len(ratios)} counted: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}"
        )
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
