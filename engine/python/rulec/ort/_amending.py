"""The options that change an ONNX model before it is read: weights from elsewhere, and sizes by denotation.

The changed model is written to a temporary folder with all its external data, so it may be of any size, and the session
that reads it can be pickled like any other. Only these options need the package `onnx`.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._native import ArgumentError, FileError, ModelError, UnsupportedError
from ._options import SessionOptions
from ._value import OrtValue, describe

DATA_FOLDER = "session.model_external_initializers_file_folder_path"


def require_onnx(purpose: str) -> None:
    if importlib.util.find_spec("onnx") is None:
        raise UnsupportedError(f"{purpose} needs the package `onnx`; install it with pip")


@contextlib.contextmanager
def amended(source: str | bytes, options: SessionOptions) -> Iterator[str | bytes]:
    weights = options._shared_weights | options._external_weights
    if not (weights or options._files or options._denotations or options._config.get(DATA_FOLDER)):
        yield source
        return
    require_onnx("an option that supplies weights or fixes sizes by denotation")
    model = _parse(source)
    _fix_sizes(model.graph, options._denotations)
    if missing := options._external_weights.keys() - {tensor.name for tensor in model.graph.initializer}:
        raise ArgumentError(f"the model has no initializer `{min(missing)}`")
    with tempfile.TemporaryDirectory() as folder:
        replaced = [tensor for tensor in model.graph.initializer if tensor.name in weights]
        for tensor in replaced:
            tensor.ClearField("external_data")
        _gather_data(model, source, options, Path(folder))
        for number, tensor in enumerate(replaced):
            _replace(tensor, weights[tensor.name], Path(folder, f"weight{number}"))
        Path(folder, "model.onnx").write_bytes(model.SerializeToString())
        yield os.path.join(folder, "model.onnx")


def _parse(source: str | bytes) -> Any:
    import onnx
    from google.protobuf.message import DecodeError

    name = source if isinstance(source, str) else "<model>"
    try:
        return onnx.ModelProto.FromString(Path(source).read_bytes() if isinstance(source, str) else source)
    except OSError as error:
        raise FileError(f"{name}: {error.strerror}") from None
    except DecodeError:
        raise ModelError(f"{name}: this is not an ONNX model, which the session's options need") from None


def _fix_sizes(graph: Any, sizes: dict[str, int]) -> None:
    for port in graph.input:
        for axis in port.type.tensor_type.shape.dim:
            if (size := sizes.get(axis.denotation.lower())) is None:
                continue
            if axis.HasField("dim_value") and 0 <= axis.dim_value != size:
                raise ArgumentError(f"`{axis.denotation}` cannot be {size}: it is {axis.dim_value} in `{port.name}`")
            axis.dim_value = size


def _tensors(message: Any) -> Iterator[Any]:
    """At any depth: in attributes, subgraphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(item)


def _gather_data(model: Any, source: str | bytes, options: SessionOptions, folder: Path) -> None:
    """Puts the external data in `folder`, under new names."""
    names: dict[str, str] = {}
    for entry in (entry for tensor in _tensors(model) for entry in tensor.external_data if entry.key == "location"):
        location = os.path.normpath(entry.value)
        if location not in names:
            names[location] = f"data{len(names)}"
            if location in options._files:
                (folder / names[location]).write_bytes(options._files[location])
            else:
                shutil.copyfile(_data_file(location, source, options), folder / names[location])
        entry.value = names[location]


def _data_file(location: str, source: str | bytes, options: SessionOptions) -> Path:
    """As for any model, the file must lie in the model's folder, or in the one that a linked model really lies in."""
    if chosen := options._config.get(DATA_FOLDER):
        homes = [Path(chosen).resolve()]
    elif isinstance(source, str):
        homes = [Path(source).parent.resolve(), Path(source).resolve().parent]
    else:
        raise FileError(f"the model is given as bytes, and no option supplies its external data file `{location}`")
    file = (homes[0] / location).resolve()
    if not any(file.is_relative_to(home) for home in homes):
        raise ModelError(f"the external data file `{location}` may not lie outside {homes[0]}")
    if not file.is_file():
        raise FileError(f"{homes[0] / location}: no such external data file")
    return file


def _replace(tensor: Any, value: OrtValue, file: Path) -> None:
    from onnx import TensorProto, numpy_helper

    if (value.element_type(), value.shape()) != (tensor.data_type, list(tensor.dims)):
        wanted = f"{TensorProto.DataType.Name(tensor.data_type).lower()} of shape {list(tensor.dims)}"
        raise ArgumentError(f"the initializer `{tensor.name}` is {wanted}, but is given a {describe(value._tensor())}")
    given = numpy_helper.from_array(value.numpy(), tensor.name)
    if data := given.raw_data:
        file.write_bytes(data)
        given.ClearField("raw_data")
        given.data_location = TensorProto.EXTERNAL
        given.external_data.add(key="location", value=file.name)
    tensor.CopyFrom(given)
