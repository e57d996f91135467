"""Time scikit-learn's tree ensembles in rulec and in ONNX Runtime, by the CPU time of one thread.

    python -m benchmarks.forests [--keep FOLDER]

Each call gets other rows than the last, as in use, so that no branch predictor learns them.
"""

from __future__ import annotations

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import rulec
from harness import command_line, table

FEATURES, ROUNDS = 20, 5
# The class, its settings, and the number of rows that it learns from.
MODELS: dict[str, tuple[str, dict[str, int], int]] = {
    "shallow forest": ("RandomForestClassifier", {"n_estimators": 50, "max_depth": 8}, 500),
    "full forest": ("RandomForestClassifier", {"n_estimators": 100}, 1000),
    "binary forest": ("RandomForestClassifier", {"n_estimators": 100}, 1000),
    "large forest": ("ExtraTreesRegressor", {"n_estimators": 100, "max_features": 4}, 2000),
    "boosting": ("GradientBoostingClassifier", {"n_estimators": 100, "max_features": 4}, 500),
}


def train(name: str, path: Path) -> None:
    from skl2onnx import to_onnx
    from sklearn import ensemble

    kind, settings, rows = MODELS[name]
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, FEATURES), np.float32)
    signal = x[:, 0] * x[:, 1] + x[:, 2:8].sum(1) / 2 + random.standard_normal(rows) / 2
    classifies = kind.endswith("Classifier")
    classes = np.digitize(signal, [0] if "binary" in name else [-1, 1])
    model = getattr(ensemble, kind)(random_state=0, **settings).fit(x, classes if classifies else signal)
    onnx.save(to_onnx(model, x[:1], options={"zipmap": False} if classifies else None), path)


def opened(module: Any, path: Path) -> tuple[Any, float]:
    """A session, and the seconds to its first result."""
    start = time.process_time()
    if module is rulec:
        session: Any = rulec.InferenceSession(path, threads=1, cache=False)
    else:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
    session.run(None, {"X": np.zeros((1, FEATURES), np.float32)})
    return session, time.process_time() - start


def microseconds(session: Any, batches: list[Any]) -> float:
    start = time.process_time()
    for batch in batches:
        session.run(None, {"X": batch})
    return (time.process_time() - start) / len(batches) * 1e6


def measure(name: str, path: Path) -> None:
    nodes = sum(len(a.ints) for node in onnx.load(path).graph.node for a in node.attribute if a.name == "nodes_nodeids")
    sessions, starts = zip(*(opened(module, path) for module in (rulec, onnxruntime)), strict=True)
    rows, times = np.random.default_rng(1).standard_normal((2000, FEATURES), np.float32), []
    for ours, theirs in zip(*(session.run(None, {"X": rows}) for session in sessions), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    for batches in [np.split(rows[:500], 500), np.split(rows, 2)]:
        rounds = [[microseconds(session, batches) for session in sessions] for _ in range(ROUNDS)]
        times += np.min(rounds, axis=0).tolist()
    table.row(name, nodes, *(table.cell(each, ".1f") for each in times), *map(table.cell, starts))


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the trained models for the next time")
    kept = parser.parse_args().keep
    table.header("model", "nodes", "1 row, µs", "ORT", "1,000 rows, µs", "ORT", "first result, s", "ORT")
    with tempfile.TemporaryDirectory() as scratch:
        for name in MODELS:
            path = Path(kept or scratch, f"{name}.onnx")
            if not path.exists():
                train(name, path)
            measure(name, path)


if __name__ == "__main__":
    main()
