"""What `optimize` and a session take alike."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

if TYPE_CHECKING:
    from onnx import ModelProto

FilePath: TypeAlias = str | os.PathLike[str]


class Choices(TypedDict, total=False):
    """Each is as the command's flag of that name."""

    rules: FilePath | Iterable[FilePath]
    disable: str | Iterable[str]
    pipeline: str | None
    numerics: Literal["exact", "rounding", "lossy"]
    dims: Mapping[str, int]
    signature: str | None
    verify: bool


def texts(items: FilePath | Iterable[FilePath]) -> list[str]:
    return [os.fspath(items)] if isinstance(items, str | os.PathLike) else [os.fspath(item) for item in items]


def with_defaults(choices: Choices) -> dict[str, Any]:
    if unknown := sorted(choices.keys() - Choices.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    return {
        "pipeline": None,
        "numerics": "rounding",
        "signature": None,
        "verify": True,
        **choices,
        "rules": texts(choices.get("rules", [])),
        "disable": texts(choices.get("disable", [])),
        "dims": dict(choices.get("dims", {})),
    }


def source_of(model: FilePath | bytes | ModelProto) -> str | bytes:
    """A path, or the bytes of an ONNX model."""
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if not hasattr(model, "SerializeToString"):
        raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
    return bytes(model.SerializeToString())


def warn(texts: Iterable[str]) -> None:
    for text in texts:
        warnings.warn(text, stacklevel=3)
