"""Run in ONNX Runtime what `rulec opt --target onnxruntime` and its own transformer optimiser make of a model.

    python -m benchmarks.target MODEL_DIR... [-- RULEC_FLAGS]

The sessions have one thread and all of ONNX Runtime's graph optimisations, and take turns. A time is the least CPU time
of a run. The error is relative to the largest expected value. The optimiser is told that a model is a ViT if it takes
images, and else a BERT. The exit status is 1 if rulec's result is off by more than 1e-4.
"""

from __future__ import annotations

import argparse
import logging
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import onnx
from onnxruntime.transformers.optimizer import optimize_model

from harness import measure, peers, table, tensors

TOLERANCE = 1e-4


def fused_ops(model: Path) -> str:
    counts = Counter(node.op_type for node in onnx.load(model).graph.node if node.domain == "com.microsoft")
    return ", ".join(f"{count} {op}" for op, count in sorted(counts.items())) or "-"


def cpu_ms(infer: peers.Infer) -> float:
    start = time.process_time()
    infer()
    return (time.process_time() - start) * 1e3


def compare(folder: Path, scratch: Path, args: argparse.Namespace) -> bool:
    """Prints a row for each form of the model, and says whether rulec's is right."""
    data_set = folder / f"test_data_set_{args.data_set}"
    feed, expected = dict(tensors.read(data_set, "input")), [array for _, array in tensors.read(data_set, "output")]
    models = {"input": folder / "model.onnx", "optimiser": scratch / "theirs.onnx", "rulec": scratch / "ours.onnx"}
    measure.run([args.rulec, "opt", models["input"], "-o", models["rulec"], "--target", "onnxruntime", *args.flags])
    kind = "vit" if any(array.ndim == 4 for array in feed.values()) else "bert"
    optimize_model(str(models["input"]), kind).save_model_to_file(str(models["optimiser"]))

    sessions = {name: peers.load_onnxruntime(model, feed, {}, threads=1) for name, model in models.items()}
    errors = {name: peers.relative_error(infer(), expected) for name, infer in sessions.items()}
    turns = [{name: cpu_ms(infer) for name, infer in sessions.items()} for _ in range(args.rounds * args.runs)]
    ms = {name: min(turn[name] for turn in turns) for name in sessions}
    for name, model in models.items():
        figures = f"{ms[name]:.1f}", f"{ms[name] / ms['optimiser']:.2f}", f"{errors[name]:.0e}"
        table.row(folder.name, name, *figures, fused_ops(model))
    return errors["rulec"] <= TOLERANCE


def main() -> int:
    args = measure.parse_arguments(measure.benchmark_parser(__doc__, runs=5))
    logging.disable(logging.WARNING)
    table.header("model", "form", "ms", "over the optimiser's", "error", "ONNX Runtime's own ops")
    results = []
    for folder in args.model_dirs:
        with tempfile.TemporaryDirectory() as scratch:
            results.append(compare(folder, Path(scratch), args))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
