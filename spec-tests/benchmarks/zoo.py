"""Time models in rulec and in ONNX Runtime, on one thread.

    python -m benchmarks.zoo MODEL_DIR...

"Cold" is the time to the first result with no compile cache, on all cores. The exit status is 1 if a result is wrong.
"""

from __future__ import annotations

import statistics
import sys
import time
from pathlib import Path

import rulec
from harness import command_line, side_by_side, table, tensors
from harness.judge import Case

BUDGET_S = 0.3


def measure(folder: Path) -> float:
    """Prints the model's row, and gives rulec's time over ONNX Runtime's."""
    model, data_set = folder / "model.onnx", folder / "test_data_set_0"
    feed, wanted = (dict(tensors.read(data_set, side)) for side in ("input", "output"))
    start = time.perf_counter()
    got = rulec.InferenceSession(model, cache=False).run(list(wanted), feed)
    cold = time.perf_counter() - start
    if not Case(folder, model, 1e-3, False, []).same(got, list(wanted.values())):
        sys.exit(f"{folder.name} is wrong")
    sessions = [rulec.InferenceSession(model, threads=1), side_by_side.peer(model)]
    ours, theirs = side_by_side.best_ms(sessions, feed, BUDGET_S)
    table.row(folder.name, f"{ours:.4g}", f"{theirs:.4g}", table.cell(ours / theirs), table.cell(cold, ".1f"))
    return ours / theirs


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    folders = parser.parse_args().folders
    table.header("model", "rulec ms", "ORT ms", "ratio", "cold s")
    table.row("geometric mean", "", "", table.cell(statistics.geometric_mean(list(map(measure, folders)))), "")


if __name__ == "__main__":
    main()
