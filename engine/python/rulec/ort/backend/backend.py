"""The back end's class, and its methods as functions."""

from __future__ import annotations

from typing import Any

from onnx.backend.base import Backend

from rulec import DeviceError
from rulec.ort import InferenceSession, SessionOptions, get_available_providers, get_device
from rulec.ort.backend.backend_rep import OnnxRuntimeBackendRep


class OnnxRuntimeBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU" or (device in ("CUDA", "GPU") and get_device() == "GPU")

    @classmethod
    def is_compatible(cls, model: Any, device: str | None = None, **kwargs: Any) -> bool:
        return device is None or cls.supports_device(device)

    @classmethod
    def prepare(cls, model: Any, device: str | None = None, **kwargs: Any) -> OnnxRuntimeBackendRep:
        """Takes a model or a session. Keywords that are not settings of `SessionOptions` are for others."""
        if isinstance(model, OnnxRuntimeBackendRep):
            return model
        if isinstance(model, InferenceSession):
            return OnnxRuntimeBackendRep(model)
        if not cls.is_compatible(model, device):
            raise DeviceError(f"there is no device `{device}`")
        options = SessionOptions()
        for name in kwargs.keys() & SessionOptions.__annotations__.keys():
            setattr(options, name, kwargs[name])
        providers = None if device == "CPU" else get_available_providers()
        return OnnxRuntimeBackendRep(InferenceSession(model, options, providers))

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str | None = None, **kwargs: Any) -> Any:
        return cls.prepare(model, device, **kwargs).run(inputs, **kwargs)


is_compatible = OnnxRuntimeBackend.is_compatible
prepare = OnnxRuntimeBackend.prepare
run = OnnxRuntimeBackend.run_model
supports_device = OnnxRuntimeBackend.supports_device
