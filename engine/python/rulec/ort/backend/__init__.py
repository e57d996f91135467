"""`onnx.backend` as ONNX Runtime has it: outputs are a list, and keywords are settings of the options."""

from rulec.ort.backend.backend import is_compatible, prepare, run, supports_device

__all__ = ["is_compatible", "prepare", "run", "supports_device"]
