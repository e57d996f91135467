"""ONNX Runtime with its optimisations off, which gives the expected outputs of ONNX models."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from harness import tensors


def session(model: onnx.ModelProto | Path, **settings: int) -> ort.InferenceSession:
    """`settings` are fields of `SessionOptions`."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    for name, value in settings.items():
        setattr(options, name, value)
    source = model if isinstance(model, Path) else model.SerializeToString()
    return ort.InferenceSession(source, options, ["CPUExecutionProvider"])


def record(model: Path, feeds: Iterable[Mapping[str, np.ndarray]]) -> None:
    """Writes a data set for each feed, beside the model."""
    runtime = session(model)

    def data_set(feed: Mapping[str, np.ndarray]) -> tensors.DataSet:
        inputs = [(value.name, feed[value.name]) for value in runtime.get_inputs()]
        names = [value.name for value in runtime.get_outputs()]
        return inputs, list(zip(names, runtime.run(None, dict(inputs)), strict=True))

    tensors.write_data_sets(model.parent, map(data_set, feeds))
