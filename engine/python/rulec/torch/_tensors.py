"""Tensors as NumPy's arrays and back, in the same memory.

rulec reads and writes row-major elements. So a tensor whose strides are a permutation of those, as with channels last,
passes with its axes in their *order* in memory, and the graph has a transpose, which costs nothing.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import torch

Order: TypeAlias = tuple[int, ...]

# What rulec and NumPy call each dtype. NumPy lacks bfloat16, which crosses as an integer.
_DTYPES: dict[torch.dtype, tuple[str, str]] = {
    torch.bool: ("bool", "?"),
    torch.uint8: ("u8", "u1"),
    torch.int8: ("i8", "i1"),
    torch.int16: ("i16", "i2"),
    torch.int32: ("i32", "i4"),
    torch.int64: ("i64", "i8"),
    torch.bfloat16: ("bf16", "i2"),
    torch.float16: ("f16", "f2"),
    torch.float32: ("f32", "f4"),
    torch.float64: ("f64", "f8"),
    torch.complex64: ("c64", "c8"),
}
DTYPE_NAMES = {dtype: name for dtype, (name, _) in _DTYPES.items()}
_TYPE_STRINGS = {dtype: np.dtype(code).str for dtype, (_, code) in _DTYPES.items()}
# A build for AMD's GPUs calls those `cuda` too.
_DEVICES = ("cpu",) if torch.version.hip else ("cpu", "cuda")


def is_plain(value: Any) -> bool:
    """Whether it is a tensor that rulec can hold."""
    is_tensor = isinstance(value, torch.Tensor)
    return is_tensor and value.dtype in _DTYPES and value.device.type in _DEVICES and value.layout == torch.strided


def typical(size: int | torch.SymInt) -> int:
    """The size at which the graph was traced. One that depends on data gets any value but the special 0 and 1."""
    if isinstance(size, int):
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    return int(size.node.expr.xreplace(dict.fromkeys(size.node.expr.free_symbols, 64)))


def order_of(traced: torch.Tensor) -> Order | None:
    """The axes from the outermost in, if the elements lie without gaps or repeats."""
    sizes, strides = [typical(size) for size in traced.shape], [typical(stride) for stride in traced.stride()]

    def is_dense_in(order: Order) -> bool:
        step = 1
        for axis in reversed(order):
            if sizes[axis] != 1 and strides[axis] != step:
                return False
            step *= sizes[axis]
        return True

    row_major = tuple(range(len(sizes)))
    by_stride = tuple(sorted(row_major, key=lambda axis: -strides[axis]))
    return row_major if 0 in sizes else next(filter(is_dense_in, [row_major, by_stride]), None)


def permutation_of(traced: torch.Tensor) -> Order | None:
    """That order, unless it is row-major or there is none. In the last case the tensor is copied."""
    order = order_of(traced)
    return None if order == tuple(range(traced.dim())) else order


def inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def is_whole(traced: torch.Tensor) -> bool:
    """Whether a new tensor can have the same strides and offset."""
    return order_of(traced) is not None and typical(traced.storage_offset()) == 0


def span_of(tensor: torch.Tensor) -> tuple[int, int]:
    """The address and the length of the memory that its elements lie in. It must have some."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return _address_of(tensor), (last + 1) * tensor.element_size()


def _address_of(tensor: torch.Tensor) -> int:
    address: int = tensor.data_ptr()
    if address == 0:
        raise RuntimeError(f"a tensor of shape {list(tensor.shape)} has no memory")
    return address


class _Lent:
    """`Tensor.numpy` would do, but for ever forbids the caller to resize the tensor."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, width = tensor, tensor.element_size()
        self.__array_interface__ = {
            "version": 3,
            "typestr": _TYPE_STRINGS[tensor.dtype],
            "data": (_address_of(tensor), True),
            "shape": tuple(tensor.shape),
            "strides": None if tensor.is_contiguous() else tuple(stride * width for stride in tensor.stride()),
        }


def to_array(tensor: torch.Tensor, order: Order | None = None) -> np.ndarray[Any, Any]:
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    array = np.asarray(_Lent(tensor)) if tensor.numel() else np.empty(tensor.shape, _TYPE_STRINGS[tensor.dtype])
    if tensor.dtype == torch.bfloat16:
        array = array.view(ml_dtypes.bfloat16)
    return array if order is None else array.transpose(order)


def from_array(array: np.ndarray[Any, Any], axes: Order | None) -> torch.Tensor:
    """NumPy does the transposing, since autograd restricts what may be done to a view that it did not see made."""
    if axes is not None:
        array = array.transpose(axes)
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
