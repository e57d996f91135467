"""`OrtValue`: an input or an output that stays where it is between runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._native import GpuArray
from . import _dlpack, _memory
from ._devices import OrtDevice, OrtMemoryInfo
from ._elements import element_of, plain_element_of
from ._errors import Misuse
from ._memory import Tensor


class OrtValue:
    """A tensor, a sequence, or an optional that has no value. Make one with the class's methods.

    A tensor on the host shares its memory with the array or the buffer that it was made from.
    """

    def __init__(self, ortvalue: Any, numpy_obj: object = None) -> None:
        self._data: Any = ortvalue._data if isinstance(ortvalue, OrtValue) else ortvalue

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """An array that is not contiguous is copied, as is one for a GPU."""
        if not isinstance(numpy_obj, np.ndarray | np.generic):
            raise Misuse(f"a value is made from a NumPy array, not from a {type(numpy_obj).__name__}")
        gpu = OrtDevice.make(device_type, device_id, vendor_id)._gpu
        element = element_of(numpy_obj.dtype) if gpu is None else plain_element_of(numpy_obj.dtype)
        array = np.asarray(numpy_obj, element.dtype, order="C")
        return cls(array if gpu is None else _memory.copied_to(gpu, array))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], /, onnx_element_type: int) -> OrtValue:
        """The same bits, as another type of that width."""
        array, wanted = cls.ortvalue_from_numpy(data).numpy(), plain_element_of(onnx_element_type)
        if array.dtype.hasobject or array.dtype.itemsize != wanted.dtype.itemsize:
            raise Misuse(f"an array of {array.dtype} does not have the bits of a {wanted.tensor_type}")
        return cls(array.view(wanted.dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        """`element_type` is NumPy's, or ONNX's number for it. The elements are not set."""
        gpu = (memory_info._device() if memory_info else OrtDevice.make(device_type, device_id, vendor_id))._gpu
        return cls(_memory.empty(gpu, _memory.checked_shape(shape), plain_element_of(element_type).dtype))

    @classmethod
    def from_dlpack(cls, data: Any, /, is_bool_tensor: bool = False) -> OrtValue:
        """Shares the memory of another framework's contiguous tensor, or of a capsule."""
        is_plain_array = isinstance(data, np.ndarray) and data.flags.c_contiguous
        tensor = cls.ortvalue_from_numpy(data)._tensor() if is_plain_array else _dlpack.borrow(data)
        if is_bool_tensor and tensor.dtype == np.uint8:
            address, gpu = _memory.address_of(tensor), _memory.gpu_of(tensor)
            tensor = _memory.tensor_at(address, tensor.shape, np.dtype(bool), gpu, tensor)
        return cls(tensor)

    def has_value(self) -> bool:
        return self._data is not None

    def is_tensor(self) -> bool:
        return isinstance(self._data, np.ndarray | GpuArray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._data, list) and all(isinstance(item, np.ndarray) for item in self._data)

    def is_sparse_tensor(self) -> bool:
        return False

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def data_type(self) -> str:
        """As in `tensor(float)`."""
        if self.is_tensor_sequence() and self._data:
            return f"seq({element_of(self._data[0].dtype).tensor_type})"
        return element_of(self._tensor().dtype).tensor_type

    def element_type(self) -> int:
        """ONNX's number for it."""
        return element_of((self._data[0] if self.is_tensor_sequence() and self._data else self._tensor()).dtype).code

    def tensor_size_in_bytes(self) -> int:
        return self._tensor().nbytes

    def device_name(self) -> str:
        return self._data.gpu.partition(":")[0] if isinstance(self._data, GpuArray) else "cpu"

    def data_ptr(self) -> int:
        plain_element_of(self._tensor().dtype)
        return _memory.address_of(self._tensor())

    def numpy(self) -> NDArray[Any]:
        """It shares the value's memory, unless that is a GPU's."""
        return _memory.read(self._tensor()).view()

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        """Overwrites the elements with as many others of the same type."""
        if not isinstance(data, np.ndarray | OrtValue):
            raise TypeError(f"a value is updated from a NumPy array or an OrtValue, not from a {type(data).__name__}")
        target, source = self._writable(), data._tensor() if isinstance(data, OrtValue) else data
        if element_of(source.dtype) != element_of(target.dtype) or math.prod(source.shape) != math.prod(target.shape):
            raise Misuse(f"a {describe(target)} cannot be updated from a {describe(source)}")
        _memory.write(target, source)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(), dtype) if copy is None else np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """It waits for any work that is pending on the value, so any stream may use it at once."""
        tensor = self._tensor()
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError("the value is on another device than the one that was asked for")
        if copy:
            tensor = _memory.copied_to(_memory.gpu_of(tensor), tensor)
        # Any other stream may be gone by the time that rulec would wait for it.
        return _dlpack.lend(tensor, max_version, _dlpack.DEFAULT_STREAM if stream == _dlpack.DEFAULT_STREAM else None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.device_of(self._tensor())

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def _get_c_value(self) -> OrtValue:
        return self

    # ONNX Runtime wraps one class of this name in another, and programs reach for the inner one.
    _ortvalue = property(_get_c_value)

    def _tensor(self) -> Tensor:
        if not self.is_tensor():
            raise Misuse("the value is not a tensor" if self.has_value() else "the value is empty")
        tensor: Tensor = self._data
        return tensor

    def _writable(self) -> Tensor:
        if not _memory.is_writable(self._tensor()):
            raise Misuse("the value's array is read-only")
        return self._tensor()


def as_input(value: Any) -> Any:
    """What a run takes for a value or another framework's tensor. Anything else stays as it is. `_native` calls it."""
    if isinstance(value, OrtValue):
        return value._data
    return _dlpack.borrow_for_a_run(value) if hasattr(value, "__dlpack_device__") else value


def describe(tensor: Tensor) -> str:
    return f"{element_of(tensor.dtype).tensor_type} of shape {list(tensor.shape)}"


def checked_value(value: object) -> OrtValue:
    if not isinstance(value, OrtValue):
        raise TypeError(f"an OrtValue is needed, not a {type(value).__name__}")
    return value


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    if len(src) != len(dst):
        raise Misuse(f"there are {len(src)} values to copy, but {len(dst)} to copy to")
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)


class OrtValueVector(list[OrtValue]):
    def push_back(self, value: Any, is_bool_tensor: bool = False) -> None:
        """Takes a value or a DLPack capsule."""
        self.append(value if isinstance(value, OrtValue) else OrtValue.from_dlpack(value, is_bool_tensor))

    def reserve(self, count: int) -> None:
        """A list grows by itself."""

    def shrink_to_fit(self) -> None:
        """A list shrinks by itself."""

    def element_type_at(self, index: int) -> int:
        return self[index].element_type()

    def dlpack_at(self, index: int) -> Any:
        return self[index].to_dlpack()

    def to_dlpacks(self, to_tensor: Callable[[Any], Any] | None) -> list[Any]:
        return [to_tensor(value.to_dlpack()) if to_tensor else value.to_dlpack() for value in self]
