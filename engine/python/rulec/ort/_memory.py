"""A tensor's memory, on the host or on a GPU. `gpu` is None for the host."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._cuda import GpuArray
from ._errors import Misuse

# Either is contiguous.
Tensor: TypeAlias = NDArray[Any] | GpuArray


class _Span:
    """The base of an array over memory that is not NumPy's."""

    def __init__(self, address: int, size: int, owner: object) -> None:
        self.__array_interface__ = {"version": 3, "data": (address, False), "shape": (size,), "typestr": "|u1"}
        self.owner = owner


def checked_shape(shape: Iterable[int]) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, shape))
    if any(size < 0 for size in sizes):
        raise Misuse(f"the shape {list(sizes)} has a negative size")
    return sizes


def host_array_at(address: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: object) -> NDArray[Any]:
    size = math.prod(shape) * dtype.itemsize
    return np.asarray(_Span(address, size, owner)).view(dtype).reshape(shape) if size else np.empty(shape, dtype)


def tensor_at(address: int, shape: Iterable[int], dtype: np.dtype[Any], gpu: int | None, owner: object) -> Tensor:
    """The memory stays valid as long as `owner` lives. With none, that is the duty of whoever gave the address."""
    address, sizes = operator.index(address), checked_shape(shape)
    if address <= 0 and 0 not in sizes:
        raise Misuse(f"{address} is not the address of a buffer")
    return host_array_at(address, sizes, dtype, owner) if gpu is None else GpuArray(gpu, address, sizes, dtype, owner)


def moved_to(gpu: int | None, array: NDArray[Any]) -> Tensor:
    if gpu is None:
        return array
    copy = GpuArray.empty(gpu, array.shape, array.dtype)
    copy.write(array)
    return copy


def gpu_of(tensor: Tensor) -> int | None:
    return tensor.gpu if isinstance(tensor, GpuArray) else None


def address_of(tensor: Tensor) -> int:
    return tensor.address if isinstance(tensor, GpuArray) else tensor.ctypes.data


def is_writable(tensor: Tensor) -> bool:
    return isinstance(tensor, GpuArray) or tensor.flags.writeable


def read(tensor: Tensor) -> NDArray[Any]:
    """The tensor itself, if it is on the host."""
    return tensor.read() if isinstance(tensor, GpuArray) else tensor


def write(tensor: Tensor, array: NDArray[Any]) -> None:
    """`array` has as many elements, of the same dtype."""
    if isinstance(tensor, GpuArray):
        tensor.write(array)
    else:
        np.copyto(tensor, array.reshape(tensor.shape))
