"""Another name for `onnxruntime_pybind11_state`."""

from rulec.ort.capi.onnxruntime_pybind11_state import *  # noqa: F403
