"""Lending tensors to other frameworks through DLPack, and borrowing theirs, without a copy.

NumPy's own DLPack lacks bfloat16, the 8-bit floats and GPUs. To lend such a tensor, NumPy makes a capsule for unsigned
integers of that width at that address, and the type and the device are then corrected in it. The capsule's deleter is
thus NumPy's, in C, which is safe to call from any thread and while Python shuts down.

On a GPU, work is queued on streams. None of rulec's is ever pending, but that of others may be. So before it reads what
it has borrowed, or lends anything, it waits: for one stream if it knows which, and otherwise for the device.
"""

from __future__ import annotations

import ctypes
import weakref
from ctypes import POINTER, PYFUNCTYPE, c_char_p, c_int, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any

import numpy as np

from .._native import GpuArray, UnsupportedError
from . import _memory
from ._elements import ELEMENTS, plain_element_of
from ._errors import Misuse
from ._memory import Tensor

_CPU, _CUDA, _PINNED = 1, 2, 3
_READ_ONLY = 1
# The kind of rulec's device that is DLPack's CUDA.
_GPU_KIND = "cuda"
# The handle of CUDA's default stream, which DLPack does not allow to be 0.
DEFAULT_STREAM = 1


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Managed(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("context", c_void_p), ("deleter", c_void_p))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_int32),
        ("minor", c_int32),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_is_valid = PYFUNCTYPE(c_int, ctypes.py_object, c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_pointer = PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_rename = PYFUNCTYPE(c_int, ctypes.py_object, c_char_p)(("PyCapsule_SetName", ctypes.pythonapi))
_Deleter = PYFUNCTYPE(None, c_void_p)

_USED_NAMES = {_Managed: b"used_dltensor", _Versioned: b"used_dltensor_versioned"}
# A capsule does not copy its name, and may outlive this module.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_USED_NAMES))


def _contents(capsule: object) -> _Managed | _Versioned:
    if _is_valid(capsule, b"dltensor"):
        return _Managed.from_address(_pointer(capsule, b"dltensor"))
    if not _is_valid(capsule, b"dltensor_versioned"):
        raise TypeError(f"a {type(capsule).__name__} is neither a tensor with `__dlpack__` nor an unused capsule")
    managed = _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
    if managed.major != 1:
        raise UnsupportedError(f"the capsule is of DLPack {managed.major}, and only version 1 is supported")
    return managed


def gpu_numbered(number: int) -> str:
    return f"{_GPU_KIND}:{number}"


def device_of(tensor: Tensor) -> tuple[int, int]:
    if not isinstance(tensor, GpuArray):
        return _CPU, 0
    kind, _, number = tensor.gpu.partition(":")
    if kind != _GPU_KIND:
        raise BufferError(f"no other framework can reach the memory of `{kind}`")
    return _CUDA, int(number)


def lend(tensor: Tensor, max_version: tuple[int, int] | None = None, stream: int | None = None) -> Any:
    """A capsule that shares the tensor's memory and keeps it alive.

    `stream` is the only one that will use it, and lasts as long as the memory does. With none, any may.
    """
    element, device = plain_element_of(tensor.dtype), device_of(tensor)
    carried = tensor.dtype if tensor.dtype.kind == "c" else np.dtype(f"u{tensor.dtype.itemsize}")
    if isinstance(tensor, GpuArray):
        _memory.wait_for_users(tensor)
        # NumPy only describes this array, and never reads it.
        carrier = _memory.host_array_at(tensor.address_for(stream), tensor.shape, carried, tensor)
    else:
        carrier = tensor.view(carried)
    # NumPy 1 has no such keyword. A consumer then asks again without it.
    capsule = carrier.__dlpack__(max_version=max_version) if max_version else carrier.__dlpack__()
    described = _contents(capsule).tensor
    described.code = element.dlpack
    described.device_type, described.device_id = device
    if isinstance(tensor, GpuArray) and tensor.nbytes == 0:
        # As DLPack asks. NumPy has given an address of the host's.
        described.data = None
    return capsule


class _Loan:
    """Gives a borrowed tensor back when nothing refers to it any more."""


def borrow_for_a_run(source: Any) -> Any:
    """The same tensor, if it is on a GPU. A run waits for what its lender has queued so far, and nothing else."""
    try:
        kind, number = source.__dlpack_device__()
    except (BufferError, TypeError, ValueError):
        # Arrow's strings and JAX's sharded arrays have no such device, and yet NumPy can read them.
        return source
    if kind != _CUDA:
        return source
    gpu = _memory.opened(gpu_numbered(number))
    gate = gpu.gate()
    try:
        capsule = source.__dlpack__(stream=gate)
    except (RuntimeError, TypeError):
        # TensorFlow takes no stream, so the run waits for the whole device.
        return borrow(source)
    return borrow(capsule, gate)


def borrow(source: Any, stream: int | None = None) -> Tensor:
    """From a capsule, which it uses up, or from anything with `__dlpack__`. `stream` is as for `lend`."""
    capsule = source.__dlpack__() if hasattr(source, "__dlpack__") else source
    managed, loan = _contents(capsule), _Loan()
    described = managed.tensor
    if described.device_type not in (_CPU, _CUDA, _PINNED):
        raise UnsupportedError(f"the tensor is on a device of DLPack's type {described.device_type}")
    shape = described.shape[: described.rank]
    if described.strides and not _is_contiguous(shape, described.strides[: described.rank]):
        raise Misuse("the tensor is not contiguous, so its memory cannot be shared")
    gpu = gpu_numbered(described.device_id) if described.device_type == _CUDA else None
    address = (described.data or 0) + described.byte_offset
    tensor = _memory.tensor_at(address, shape, _dtype_of(described), gpu, loan, stream)
    if isinstance(tensor, np.ndarray) and isinstance(managed, _Versioned) and managed.flags & _READ_ONLY:
        tensor.flags.writeable = False
    _rename(capsule, _USED_NAMES[type(managed)])
    if managed.deleter:
        # Exit handlers may still use the tensor.
        weakref.finalize(loan, _Deleter(managed.deleter), ctypes.addressof(managed)).atexit = False
    return tensor


def _dtype_of(described: _Tensor) -> np.dtype[Any]:
    for element in ELEMENTS:
        if element.dlpack == described.code and (element.dtype.itemsize * 8, 1) == (described.bits, described.lanes):
            return element.dtype
    raise UnsupportedError(f"the tensor's elements are of DLPack's type {described.code}, in {described.bits} bits")


def _is_contiguous(shape: list[int], strides: list[int]) -> bool:
    step = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size > 1 and stride != step:
            return 0 in shape
        step *= size
    return True
