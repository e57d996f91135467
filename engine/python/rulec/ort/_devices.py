"""ONNX Runtime's names for devices, their memory and its allocators."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field

from .._native import ArgumentError
from ._enums import (
    OrtAllocatorType,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtHardwareDeviceType,
    OrtMemoryInfoDeviceType,
    OrtMemType,
)
from ._errors import DeviceMemoryError
from ._process import warn

_CPU, _GPU = OrtMemoryInfoDeviceType.CPU, OrtMemoryInfoDeviceType.GPU
_NONE, _NVIDIA = OrtDeviceVendorId.NONE, OrtDeviceVendorId.NVIDIA


class OrtDevice:
    """The CPU or an NVIDIA GPU. `numbers` is the device's, or the vendor's and then the device's."""

    def __init__(self, device_type: int, memory_type: int, *numbers: int) -> None:
        self._type, self._memory_type = int(device_type), int(memory_type)
        self._vendor, self._id = map(operator.index, numbers if len(numbers) == 2 else (_NONE, *numbers))
        if self._type != _CPU and (self._type != _GPU or self._vendor not in (_NONE, _NVIDIA)):
            raise DeviceMemoryError("rulec reaches only the memory of the CPU and of NVIDIA's GPUs")
        if self._type == _GPU and not 0 <= self._id < 2**32:
            raise DeviceMemoryError(f"there is no GPU {self._id}")
        is_on_gpu = self._type == _GPU and self._memory_type == OrtDeviceMemoryType.DEFAULT
        self._gpu = f"cuda:{self._id}" if is_on_gpu else None

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        name = ort_device_name.lower()
        if name not in ("cpu", "cuda", "cuda-sim", "gpu"):
            raise DeviceMemoryError(f"rulec reaches the memory of `cpu` and `cuda`, but not of `{ort_device_name}`")
        vendor = vendor_id if vendor_id >= 0 else _NVIDIA if name == "cuda" else _NONE
        device = OrtDevice(_CPU if name == "cpu" else _GPU, OrtDeviceMemoryType.DEFAULT, vendor, device_id)
        if name == "cuda-sim":
            device._gpu = f"{name}:{device._id}"
        return device

    @staticmethod
    def cpu() -> int:
        return int(_CPU)

    @staticmethod
    def cuda() -> int:
        return int(_GPU)

    gpu = cuda

    @staticmethod
    def default_memory() -> int:
        return int(OrtDeviceMemoryType.DEFAULT)

    def device_type(self) -> int:
        return self._type

    def device_id(self) -> int:
        return self._id

    def device_vendor_id(self) -> int:
        return self._vendor

    def device_mem_type(self) -> int:
        return self._memory_type

    vendor_id = device_vendor_id
    mem_type = device_mem_type

    def _get_c_device(self) -> OrtDevice:
        return self


class OrtMemoryInfo:
    """Where memory lies. `name` is `Cpu`, `Cuda` or `CudaPinned`."""

    def __init__(self, name: str, allocator_type: OrtAllocatorType, device_id: int, mem_type: OrtMemType) -> None:
        self.name, self.allocator_type, self.device_id, self.mem_type = name, allocator_type, device_id, mem_type
        self.device_vendor_id: int = _NVIDIA if name.startswith("Cuda") else _NONE
        self.device_mem_type = OrtDeviceMemoryType["HOST_ACCESSIBLE" if name == "CudaPinned" else "DEFAULT"]
        self._device_type = _CPU if name == "Cpu" else _GPU

    @staticmethod
    def create_v2(
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        device_mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
    ) -> OrtMemoryInfo:
        info = OrtMemoryInfo(name, allocator_type, device_id, OrtMemType.DEFAULT)
        info._device_type, info.device_vendor_id, info.device_mem_type = device_type, vendor_id, device_mem_type
        return info

    def _device(self) -> OrtDevice:
        return OrtDevice(self._device_type, self.device_mem_type, self.device_vendor_id, self.device_id)


def memory_info(gpu: int | None) -> OrtMemoryInfo:
    name = "Cpu" if gpu is None else "Cuda"
    return OrtMemoryInfo(name, OrtAllocatorType.ORT_ARENA_ALLOCATOR, gpu or 0, OrtMemType.DEFAULT)


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType
    device_id: int = 0
    vendor: str = ""
    vendor_id: int = _NONE
    metadata: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class OrtEpDevice:
    """A provider, on one device."""

    ep_name: str
    device: OrtHardwareDevice
    ep_options: dict[str, str] = field(default_factory=dict, hash=False)
    ep_metadata: dict[str, str] = field(default_factory=dict, hash=False)
    ep_vendor: str = "rulec"

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> OrtMemoryInfo:
        on_gpu = self.device.type == OrtHardwareDeviceType.GPU and memory_type == OrtDeviceMemoryType.DEFAULT
        return memory_info(self.device.device_id if on_gpu else None)


class OrtArenaCfg:
    """Tunes an arena, which rulec has no need of. It takes a dict, or the first four fields in order."""

    max_mem: int = 0
    arena_extend_strategy: int = -1
    initial_chunk_size_bytes: int = -1
    max_dead_bytes_per_chunk: int = -1
    initial_growth_chunk_size_bytes: int = -1
    max_power_of_two_extend_bytes: int = -1

    def __init__(self, *values: int | Mapping[str, int]) -> None:
        fields = OrtArenaCfg.__annotations__
        given = values[0] if values and isinstance(values[0], Mapping) else dict(zip(fields, values, strict=False))
        for name, value in given.items():
            if name not in fields:
                raise ArgumentError(f"an arena has no setting `{name}`")
            setattr(self, name, value)


def create_and_register_allocator(memory: OrtMemoryInfo, arena: OrtArenaCfg | None, /) -> None:
    """All sessions share one allocator already."""
    if arena and arena.max_mem > 0:
        warn("rulec does not hold its memory under the arena's `max_mem`")


def create_and_register_allocator_v2(
    provider: str, memory: OrtMemoryInfo, options: Mapping[str, str], arena: OrtArenaCfg | None, /
) -> None:
    create_and_register_allocator(memory, arena)
