"""A tensor compiler whose passes are `.rules` files.

`InferenceSession` stands in for ONNX Runtime's, and `optimize` for a model simplifier.
"""

from . import _native
from ._compat import (
    ExecutionMode,
    GraphOptimizationLevel,
    NodeArg,
    RunOptions,
    SessionOptions,
    get_available_providers,
)
from ._native import Error
from ._optimize import optimize
from ._session import InferenceSession

__version__ = _native.VERSION

__all__ = [
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "optimize",
]
