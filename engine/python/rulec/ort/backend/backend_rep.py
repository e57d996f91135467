"""A model that the back end has prepared."""

from __future__ import annotations

from typing import Any

from onnx.backend.base import BackendRep

from rulec import ArgumentError
from rulec.ort import InferenceSession, RunOptions


class OnnxRuntimeBackendRep(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """Takes a list of inputs, or a lone one. Keywords that are not settings of `RunOptions` are for others."""
        options, names = RunOptions(), [port.name for port in self._session.get_inputs()]
        for name in kwargs.keys() & RunOptions.__annotations__.keys():
            setattr(options, name, kwargs[name])
        given = inputs if isinstance(inputs, list) else [inputs]
        if len(given) < len(names):
            raise ArgumentError(f"the model takes {len(names)} inputs, but was given {len(given)}")
        return self._session.run(None, dict(zip(names, given, strict=False)), options)
