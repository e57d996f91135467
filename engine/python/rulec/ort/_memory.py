"""A tensor's memory, on the host or on a GPU. `gpu` is a name such as `cuda:0`, or None for the host."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._native import ArgumentError, DeviceError, Gpu, GpuArray
from ._errors import DeviceMemoryError, Misuse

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


@contextlib.contextmanager
def _as_runtime_errors() -> Iterator[None]:
    try:
        yield
    except DeviceError as error:
        raise DeviceMemoryError(*error.args) from None
    except ArgumentError as error:
        raise Misuse(*error.args) from None


def opened(gpu: str) -> Gpu:
    with _as_runtime_errors():
        return Gpu(gpu)


def synchronize(gpu: str) -> None:
    with _as_runtime_errors():
        Gpu(gpu).synchronize()


def wait_for_users(tensor: GpuArray) -> None:
    with _as_runtime_errors():
        tensor.wait_for_users()


def tensor_at(
    address: int, shape: Iterable[int], dtype: np.dtype[Any], gpu: str | None, owner: object, stream: int | None = None
) -> Tensor:
    """The memory stays valid as long as `owner` lives. With none, that is the duty of whoever gave the address.

    On a GPU, `stream` is the only one that may have work on it. With none, each use waits for the whole device.
    """
    address, sizes = operator.index(address), checked_shape(shape)
    if not 0 < address < 2**64 and 0 not in sizes:
        raise Misuse(f"{address} is not the address of a buffer")
    if gpu is None:
        return host_array_at(address, sizes, dtype, owner)
    with _as_runtime_errors():
        return Gpu(gpu).borrow(max(address, 0), sizes, dtype, owner, stream)


def empty(gpu: str | None, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Tensor:
    with _as_runtime_errors():
        return np.zeros(shape, dtype) if gpu is None else Gpu(gpu).empty(shape, dtype)


def copied_to(gpu: str | None, tensor: Tensor) -> Tensor:
    copy = empty(gpu, tensor.shape, tensor.dtype)
    write(copy, tensor)
    return copy


def gpu_of(tensor: Tensor) -> str | None:
    return tensor.gpu if isinstance(tensor, GpuArray) else None


def address_of(tensor: Tensor) -> int:
    """Whoever has it may use it on any stream."""
    return tensor.address_for(None) if isinstance(tensor, GpuArray) else tensor.ctypes.data


def is_writable(tensor: Tensor) -> bool:
    return isinstance(tensor, GpuArray) or tensor.flags.writeable


def read(tensor: Tensor) -> NDArray[Any]:
    """The tensor itself, if it is on the host."""
    if not isinstance(tensor, GpuArray):
        return tensor
    with _as_runtime_errors():
        return tensor.read()


def write(tensor: Tensor, source: Tensor) -> None:
    """`source` has as many elements, of the same dtype."""
    if not isinstance(tensor, GpuArray):
        np.copyto(tensor, read(source).reshape(tensor.shape))
        return
    with _as_runtime_errors():
        tensor.write(source)
