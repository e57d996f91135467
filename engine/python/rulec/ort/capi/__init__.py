"""ONNX Runtime's inner modules, which programs import for the exception classes."""

from . import _pybind_state, build_and_package_info, onnxruntime_inference_collection, onnxruntime_pybind11_state

__all__ = ["_pybind_state", "build_and_package_info", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
