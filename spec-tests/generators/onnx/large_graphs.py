"""Graphs of any size, made by repeating a layer."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Maker:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def op(self, kind: str, *operands: str, **attributes: Any) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, operands, [name], **attributes))
        return name

    def constant(self, value: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(value, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def floats(self, *shape: int) -> str:
        return self.constant(np.asarray(self.random.uniform(0.5, 1, shape), np.float32))

    def ints(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))


def attention(make: Maker, x: str) -> str:
    """A layer with computed shapes and a scale of its own, so that no two are solved as one."""
    heads = make.op("Concat", make.op("Shape", x, end=2), make.ints(2, 4), axis=0)
    projected = (make.op("Add", make.op("MatMul", x, make.floats(8, 8)), make.floats(8)) for _ in range(3))
    q, k, v = (make.op("Transpose", make.op("Reshape", p, heads), perm=[0, 2, 1, 3]) for p in projected)
    scores = make.op("Div", make.op("MatMul", q, make.op("Transpose", k, perm=[0, 1, 3, 2])), make.floats())
    mixed = make.op("Transpose", make.op("MatMul", make.op("Softmax", scores), v), perm=[0, 2, 1, 3])
    return make.op("Add", make.op("Reshape", mixed, make.op("Shape", x)), x)


def chain(make: Maker, x: str) -> str:
    """No fork anywhere, and transposes that meet only by sinking."""
    turned = make.op("Relu", make.op("Transpose", make.op("Identity", x), perm=[0, 2, 1]))
    return make.op("Transpose", make.op("Tanh", turned), perm=[0, 2, 1])


def fan(make: Maker, x: str) -> str:
    """One long sum, all of whose terms read the input."""
    return make.op("Add", x, make.op("Mul", make.op("Relu", make.op("Add", "x", make.floats(8))), "x"))


def write(path: Path, layer: Callable[[Maker, str], str], count: int) -> None:
    make, x = Maker(), "x"
    while len(make.nodes) < count:
        x = layer(make, x)
    inputs, outputs = ([helper.make_tensor_value_info(name, 1, ["batch", "sequence", 8])] for name in ("x", x))
    graph = helper.make_graph(make.nodes, "generated", inputs, outputs, make.weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8), path)
