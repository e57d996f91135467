"""The files of a case, which is a folder in ONNX's test-data layout.

It holds one model, and data sets: test_data_set_N/input_M.pb and test_data_set_N/output_M.pb.
"""

from __future__ import annotations

from pathlib import Path

MODEL_NAMES = ["model.onnx", "model.mlir", "model.pb", "model.pbtxt", "saved_model"]


def model_in(folder: Path) -> Path | None:
    return next((folder / name for name in MODEL_NAMES if (folder / name).exists()), None)


def numbered(folder: Path, prefix: str) -> list[Path]:
    """PREFIX_0, PREFIX_1 and so on, in the order of their numbers."""
    return sorted(folder.glob(f"{prefix}_*"), key=lambda path: int(path.stem.rpartition("_")[2]))
