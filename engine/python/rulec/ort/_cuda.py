"""Tensors in a GPU's memory, through NVIDIA's driver. A session takes and gives the host's, so these are copied."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import weakref
from collections.abc import Iterator
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import DeviceMemoryError


@dataclass(frozen=True, eq=False)
class GpuArray:
    """Contiguous elements, which `owner` keeps alive."""

    gpu: int
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object = None

    @classmethod
    def empty(cls, gpu: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> GpuArray:
        allocation = _Allocation(gpu, math.prod(shape) * dtype.itemsize)
        return cls(gpu, allocation.address, shape, dtype, allocation)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> NDArray[Any]:
        array = np.empty(self.shape, self.dtype)
        self._copy("cuMemcpyDtoH_v2", array.ctypes.data, self.address)
        return array

    def write(self, array: NDArray[Any]) -> None:
        """`array` has as many elements, of this dtype."""
        array = np.ascontiguousarray(array.reshape(self.shape), self.dtype)
        self._copy("cuMemcpyHtoD_v2", self.address, array.ctypes.data)

    def _copy(self, function: str, target: int, source: int) -> None:
        if self.nbytes:
            with _context(self.gpu):
                # The caller's streams are unknown: any may still be using the memory, or be the next to.
                _call("cuCtxSynchronize")
                _call(function, c_uint64(target), c_uint64(source), c_size_t(self.nbytes))
                _call("cuCtxSynchronize")


class _Allocation:
    def __init__(self, gpu: int, size: int) -> None:
        address = c_uint64()
        with _context(gpu) as device:
            _call("cuMemAlloc_v2", byref(address), c_size_t(max(size, 1)))
            # Memory dies with its context, so it holds on to that.
            _call("cuDevicePrimaryCtxRetain", byref(c_void_p()), device)
        self.address = address.value
        weakref.finalize(self, _free, gpu, address)


def _free(gpu: int, address: c_uint64) -> None:
    # A device that has failed, or that of a forked child's parent, has nothing to give back.
    with contextlib.suppress(DeviceMemoryError), _context(gpu) as device:
        _driver().cuMemFree_v2(address)
        _driver().cuDevicePrimaryCtxRelease_v2(device)


@contextlib.contextmanager
def _context(gpu: int) -> Iterator[c_int]:
    """Makes current the primary context, which PyTorch and others use too, and gives the driver's name for the GPU."""
    count, device, context = c_int(), c_int(), c_void_p()
    _call("cuInit", 0)
    _call("cuDeviceGetCount", byref(count))
    if not 0 <= gpu < count.value:
        raise DeviceMemoryError(f"there is no GPU {gpu}; this machine has {count.value}")
    _call("cuDeviceGet", byref(device), gpu)
    with contextlib.ExitStack() as undo:
        _call("cuDevicePrimaryCtxRetain", byref(context), device)
        undo.callback(_driver().cuDevicePrimaryCtxRelease_v2, device)
        _call("cuCtxPushCurrent_v2", context)
        undo.callback(_driver().cuCtxPopCurrent_v2, byref(context))
        yield device


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise DeviceMemoryError("there is no memory on `cuda`, as NVIDIA's driver is not installed") from None


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_driver(), function)(*arguments):
        name = ctypes.c_char_p()
        _driver().cuGetErrorName(status, byref(name))
        raise DeviceMemoryError(f"{function} failed with {name.value.decode() if name.value else status}")
