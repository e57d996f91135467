"""The small types that scripts written for ONNX Runtime use."""

from __future__ import annotations

import ctypes
import enum
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class NodeArg(NamedTuple):
    """An input or output. A size is a number, a name, or None if it has neither."""

    name: str
    type: str
    shape: list[int | str | None]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Only the threads and the fixed dimensions have an effect. The rest tune parts that rulec does not have."""

    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.log_severity_level = 2
        self.enable_cpu_mem_arena = True
        self.enable_mem_pattern = True
        self._dims: dict[str, int] = {}

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dims[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""


class RunOptions:
    """Has no effect."""


def _gpu_count() -> int:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if _gpu_count() else [CPU]


def device_for(providers: Sequence[Any], options: Sequence[dict[str, Any]] | None) -> str:
    """The first of the providers that this machine has, as a device."""
    for number, provider in enumerate(providers):
        name, own = provider if isinstance(provider, tuple) else (provider, options[number] if options else {})
        if name == CPU:
            break
        if name == CUDA and _gpu_count():
            return f"cuda:{own.get('device_id', 0)}"
        warnings.warn(f"the provider {name} is not available", stacklevel=3)
    return "cpu"
