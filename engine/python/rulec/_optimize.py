"""A smaller model from a larger one."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack, overload

from . import _native
from ._arguments import Choices, FilePath, source_of, warn, with_defaults

if TYPE_CHECKING:
    from onnx import ModelProto


@overload
def optimize(
    model: FilePath | bytes | ModelProto,
    output: None = None,
    *,
    opset: int | None = None,
    target: Literal["onnxruntime"] | None = None,
    **choices: Unpack[Choices],
) -> ModelProto: ...
@overload
def optimize(
    model: FilePath | bytes | ModelProto,
    output: FilePath,
    *,
    opset: int | None = None,
    target: Literal["onnxruntime"] | None = None,
    **choices: Unpack[Choices],
) -> Path: ...
def optimize(
    model: FilePath | bytes | ModelProto,
    output: FilePath | None = None,
    *,
    opset: int | None = None,
    target: Literal["onnxruntime"] | None = None,
    **choices: Unpack[Choices],
) -> ModelProto | Path:
    """Optimises a model, as `rulec opt` does, and leaves the original as it is.

    With `output`, it writes that `.onnx`, `.mlir` or `.graph` file and returns its path. Otherwise it returns an
    `onnx.ModelProto`, which needs the `onnx` package and holds at most 2 GB.
    """
    if target not in (None, "onnxruntime"):
        raise _native.ArgumentError(f'`target` must be "onnxruntime", not {target!r}')
    path = None if output is None else os.fspath(output)
    encoded, remarks = _native.optimize(source_of(model), path, opset, target is not None, with_defaults(choices))
    warn(remarks)
    if path is not None:
        return Path(path)
    from onnx import ModelProto

    optimized = ModelProto()
    optimized.ParseFromString(encoded or b"")
    return optimized
