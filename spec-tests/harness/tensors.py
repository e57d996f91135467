"""A case's data sets as arrays."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from onnx import numpy_helper

from harness.cases import numbered

Side = Literal["input", "output"]
Named = list[tuple[str, np.ndarray]]  # a list, because StableHLO's tensors have no names
DataSet = tuple[Named, Named]  # inputs, outputs


def read(data_set: Path, side: Side) -> Named:
    return [(tensor.name, numpy_helper.to_array(tensor)) for tensor in map(onnx.load_tensor, numbered(data_set, side))]


def write(data_set: Path, side: Side, tensors: Iterable[tuple[str, np.ndarray]]) -> None:
    data_set.mkdir(exist_ok=True)
    for index, (name, array) in enumerate(tensors):
        (data_set / f"{side}_{index}.pb").write_bytes(encoded(array, name).SerializeToString())


def encoded(value: Any, name: str) -> onnx.TensorProto | onnx.MapProto | onnx.SequenceProto:
    """An array, or as ONNX Runtime takes and gives maps: a dict, or a list of them, whose floats have 32 bits."""
    if isinstance(value, list):
        maps = [encoded_map(item, "") for item in value]
        return onnx.SequenceProto(name=name, elem_type=onnx.SequenceProto.MAP, map_values=maps)
    return encoded_map(value, name) if isinstance(value, dict) else numpy_helper.from_array(value, name)


def encoded_map(entries: dict[Any, float], name: str) -> onnx.MapProto:
    values = numpy_helper.from_list([np.array(value, np.float32) for value in entries.values()])
    if all(isinstance(key, str) for key in entries):
        return onnx.helper.make_map(name, onnx.TensorProto.STRING, [key.encode() for key in entries], values)
    return onnx.helper.make_map(name, onnx.TensorProto.INT64, list(entries), values)


def write_data_sets(case: Path, data_sets: Iterable[DataSet]) -> None:
    for index, (inputs, outputs) in enumerate(data_sets):
        write(case / f"test_data_set_{index}", "input", inputs)
        write(case / f"test_data_set_{index}", "output", outputs)
