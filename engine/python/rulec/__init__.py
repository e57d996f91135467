"""A tensor compiler whose passes are `.rules` files.

It has the names of ONNX Runtime, such as `InferenceSession`, and `replace_onnxruntime` puts it in that package's place.
`optimize` stands in for a model simplifier.
"""

# ruff: noqa: F403, F405

import importlib
from typing import TYPE_CHECKING

from . import _native
from ._compare import Comparison, compare
from ._native import (
    ArgumentError,
    DeviceError,
    Error,
    FileError,
    InternalError,
    Interrupted,
    LimitError,
    ModelError,
    RulesError,
    RunError,
    UnsupportedError,
)
from ._optimize import optimize
from ._replace import replace_onnxruntime
from ._stream import Stream

if TYPE_CHECKING:
    from .ort import *
    from .ort import capi
else:
    # ONNX Runtime's names need NumPy, which the command would only wait for.

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'rulec' has no attribute {name!r}")
        ort = importlib.import_module(".ort", __name__)
        found = globals()[name] = (
            importlib.import_module(".ort.capi", __name__) if name == "capi" else getattr(ort, name)
        )
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = _native.VERSION

__all__ = [
    "ArgumentError",
    "Comparison",
    "DeviceError",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "FileError",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InternalError",
    "Interrupted",
    "LimitError",
    "ModelError",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtDeviceMemoryType",
    "OrtDeviceVendorId",
    "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtMemoryInfoDeviceType",
    "OrtValue",
    "RulesError",
    "RunError",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "Stream",
    "UnsupportedError",
    "capi",
    "compare",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "optimize",
    "preload_dlls",
    "print_debug_info",
    "register_execution_provider_library",
    "replace_onnxruntime",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "unregister_execution_provider_library",
]
