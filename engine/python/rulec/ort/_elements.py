"""The types of a tensor's elements, as ONNX, NumPy and DLPack know them."""

from __future__ import annotations

import functools
import importlib
from typing import Any, NamedTuple

import numpy as np

from .._native import UnsupportedError
from ._errors import Misuse


class Element(NamedTuple):
    # In `onnx.TensorProto`.
    code: int
    # As in `tensor(float)`.
    spelling: str
    # In NumPy or `ml_dtypes`, and in PyTorch.
    name: str
    # DLPack's type code. There is none where rulec's layout is not that of others: they pack what is under a byte.
    dlpack: int | None

    @property
    def dtype(self) -> np.dtype[Any]:
        return _dtype_called(self.name)

    @property
    def tensor_type(self) -> str:
        return f"tensor({self.spelling})"


ELEMENTS = [
    Element(1, "float", "float32", 2),
    Element(2, "uint8", "uint8", 1),
    Element(3, "int8", "int8", 0),
    Element(4, "uint16", "uint16", 1),
    Element(5, "int16", "int16", 0),
    Element(6, "int32", "int32", 0),
    Element(7, "int64", "int64", 0),
    Element(8, "string", "object", None),
    Element(9, "bool", "bool", 6),
    Element(10, "float16", "float16", 2),
    Element(11, "double", "float64", 2),
    Element(12, "uint32", "uint32", 1),
    Element(13, "uint64", "uint64", 1),
    Element(14, "complex64", "complex64", 5),
    Element(15, "complex128", "complex128", 5),
    Element(16, "bfloat16", "bfloat16", 4),
    Element(17, "float8e4m3fn", "float8_e4m3fn", 10),
    Element(18, "float8e4m3fnuz", "float8_e4m3fnuz", 11),
    Element(19, "float8e5m2", "float8_e5m2", 12),
    Element(20, "float8e5m2fnuz", "float8_e5m2fnuz", 13),
    Element(21, "uint4", "uint4", None),
    Element(22, "int4", "int4", None),
    Element(23, "float4e2m1", "float4_e2m1fn", None),
    Element(24, "float8e8m0", "float8_e8m0fnu", 14),
    Element(25, "uint2", "uint2", None),
    Element(26, "int2", "int2", None),
    Element(27, "float6e2m3", "float6_e2m3fn", None),
    Element(28, "float6e3m2", "float6_e3m2fn", None),
]


@functools.cache
def _dtype_called(name: str) -> np.dtype[Any]:
    try:
        return np.dtype(name)
    except TypeError:
        dtype: np.dtype[Any] = np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
        return dtype


@functools.lru_cache(maxsize=256, typed=True)
def element_of(given: Any) -> Element:
    """Of ONNX's number for it, or of whatever NumPy takes for a dtype."""
    if isinstance(given, int):
        found = [element for element in ELEMENTS if element.code == given]
    else:
        dtype = np.dtype(given)
        found = [element for element in ELEMENTS if element.name == ("object" if dtype.kind in "SUT" else dtype.name)]
    if not found:
        raise Misuse(f"{given} is not one of ONNX's element types")
    return found[0]


def plain_element_of(given: Any) -> Element:
    """For memory that others lay out or read."""
    element = element_of(given)
    if element.dlpack is None:
        raise UnsupportedError(f"a {element.tensor_type} cannot be passed as raw memory; pass a NumPy array")
    return element
