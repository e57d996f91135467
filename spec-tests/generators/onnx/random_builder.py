"""An ONNX graph that grows one node at a time, with each value's contents at several sizes.

ONNX Runtime evaluates each new node at every size, so only valid nodes stay.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from harness import oracle

Array = NDArray[Any]
Dim = tuple[int, ...]  # An axis's size in each run.
Feeds = dict[str, Array]

RUNS = 4
LARGEST_SIZE = 20_000
LARGEST_FLOAT = 2_000.0
LARGEST_INT = 2**20
TOLERANCE = {"float16": 8e-3, "float32": 1e-4, "float64": 1e-6}
FLOATS = ["float32"] * 6 + ["float16", "float64"]
DTYPES = [*FLOATS, "int64", "int32", "int32", "int16", "uint16", "int8", "int8", "uint8", "bool"]
# The larger ones leave one lane, or all but one, of the last vector of a row.
SIZES = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 15, 16, 17, 17, 33, 49, 65]


class Rejected(Exception):
    """The step does not suit the graph so far."""


def fixed(size: int) -> Dim:
    return (size,) * RUNS


def is_fixed(dim: Dim) -> bool:
    return len(set(dim)) == 1


def require(condition: object) -> None:
    if not condition:
        raise Rejected


@dataclass(frozen=True)
class Value:
    """A tensor of the graph, with its contents in each run. `error` bounds its rounding, and is 0 if it has none."""

    name: str
    arrays: tuple[Array, ...]
    error: float = 0.0

    @property
    def dtype(self) -> str:
        return self.arrays[0].dtype.name

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def dims(self) -> list[Dim]:
        return list(zip(*(array.shape for array in self.arrays), strict=True))

    @property
    def rank(self) -> int:
        return self.arrays[0].ndim

    @property
    def magnitude(self) -> float:
        return max(float(np.abs(array.astype(np.float64)).max(initial=0)) for array in self.arrays)

    def as_input(self) -> onnx.ValueInfoProto:
        shape = [dim[0] if is_fixed(dim) else "d" + "_".join(map(str, dim)) for dim in self.dims]
        return helper.make_tensor_value_info(self.name, element_type(self.dtype), shape)

    def as_output(self) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.name, element_type(self.dtype), [None] * self.rank)


def element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def ort_session(model: onnx.ModelProto) -> Any:
    # When it reuses memory, it refuses some valid graphs that have empty axes.
    return oracle.session(model, intra_op_num_threads=1, log_severity_level=4, enable_mem_reuse=False)


@dataclass
class Graph:
    """Nodes in order. A value that no node makes is a constant if it is listed as one, and else an input."""

    opset: int
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    values: dict[str, Value] = field(default_factory=dict)
    constants: set[str] = field(default_factory=set)
    outputs: list[str] = field(default_factory=list)

    def pruned(self) -> Graph:
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                kept.append(node)
                needed.update(node.input)
        return replace(self, nodes=kept[::-1])

    def leaves(self) -> list[Value]:
        made = {name for node in self.nodes for name in node.output}
        read = dict.fromkeys(name for node in self.nodes for name in node.input)
        return [self.values[name] for name in read if name and name not in made]

    def feeds(self, run: int) -> Feeds:
        return {value.name: value.arrays[run] for value in self.leaves() if value.name not in self.constants}

    def model(self, outputs: Sequence[onnx.ValueInfoProto] = ()) -> onnx.ModelProto:
        leaves = self.leaves()
        graph = helper.make_graph(
            self.nodes,
            "random",
            [value.as_input() for value in leaves if value.name not in self.constants],
            outputs or [self.values[name].as_output() for name in self.outputs],
            [numpy_helper.from_array(value.arrays[0], value.name) for value in leaves if value.name in self.constants],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)


class Builder:
    """Grows a graph. Floats start as multiples of 1/4, so that sums and products of them are often exact."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.random.randint(9, 23)
        self.graph = Graph(self.opset)
        self.pool: list[Value] = []
        empty = self.chance(0.4)
        self.symbols: list[Dim] = [(3, 1, 0 if empty else 2, 9), (5, 7, self.choice([0, 1]) if empty else 1, 18)]

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def between(self, low: int, high: int) -> int:
        require(low <= high)
        return self.random.randint(low, high)

    def choice(self, options: Sequence[Any]) -> Any:
        require(options)
        return self.random.choice(options)

    def some(self, count: int, low: int, high: int) -> list[int]:
        return [self.between(low, high) for _ in range(count)]

    def axis(self, rank: int) -> int:
        return self.spelled(self.between(0, rank - 1), rank)

    def axes(self, rank: int) -> list[int]:
        return [self.spelled(axis, rank) for axis in self.random.sample(range(rank), self.between(1, rank))]

    def spelled(self, axis: int, rank: int) -> int:
        return axis - rank if self.opset >= 11 and self.chance(0.3) else axis

    def dim(self) -> Dim:
        return self.choice(self.symbols) if self.chance(0.25) else fixed(self.choice(SIZES))

    def array(self, shape: Sequence[int], dtype: str) -> Array:
        if dtype.startswith("float"):
            return np.asarray(self.numbers.integers(-8, 9, shape) / 4, dtype)
        low, high = {"bool": (0, 2), "uint8": (0, 10), "uint16": (0, 10)}.get(dtype, (-6, 7))
        return np.asarray(self.numbers.integers(low, high, shape), dtype)

    def leaf(self, arrays: Sequence[Array], constant: bool) -> Value:
        value = Value(f"{'c' if constant else 'x'}{len(self.graph.values)}", tuple(arrays))
        self.graph.values[value.name] = value
        if constant:
            self.graph.constants.add(value.name)
        return value

    def constant(self, data: Any, dtype: str = "int64") -> Value:
        return self.leaf([np.asarray(data, dtype)] * RUNS, constant=True)

    def fresh(self, dims: Sequence[Dim], dtype: str, constant: float = 0.7) -> Value:
        shapes = [[dim[run] for dim in dims] for run in range(RUNS)]
        require(max(np.prod(shape) for shape in shapes) <= LARGEST_SIZE)
        if all(map(is_fixed, dims)) and self.chance(constant):
            return self.constant(self.array(shapes[0], dtype), dtype)
        return self.leaf([self.array(shape, dtype) for shape in shapes], constant=False)

    def pick(self, suits: Callable[[Value], object] = lambda _: True) -> Value:
        options = [value for value in self.pool if suits(value)]
        picked: Value = self.choice(options[-2:] if self.chance(0.65) else options)
        return picked

    def partner(self, x: Value, dtype: str | None = None, exact: bool = False) -> Value:
        """Returns a value that broadcasts with `x`."""
        dtype = dtype or x.dtype
        options = [y for y in self.pool if y.dtype == dtype and not (exact and y.error) and broadcasts(x, y)]
        if options and self.chance(0.5):
            return self.pick(lambda y: any(y is option for option in options))
        if self.chance(0.3):
            return self.constant(np.full([1] * self.between(0, 1), self.choice([0, 1, 1, 2, 3])), dtype)
        dims = [self.dim() if dim == fixed(1) and self.chance(0.3) else dim for dim in x.dims]
        dims = [fixed(1) if self.chance(0.35) else dim for dim in dims][self.between(0, x.rank) :]
        return self.fresh([fixed(1)] * self.chance(0.1) + dims, dtype)

    def nodes(self, op: str, inputs: Sequence[Value | None], count: int, **attributes: Any) -> list[Value]:
        """Adds a node with `count` outputs, if ONNX Runtime runs it at every size with tame results."""
        names = [f"v{len(self.graph.values) + index}" for index in range(count)]
        node = helper.make_node(op, [value.name if value else "" for value in inputs], names, **attributes)
        alone = replace(self.graph, nodes=[node])
        require(onnx.defs.has(op, self.opset))
        try:
            session = ort_session(alone.model([helper.make_empty_tensor_value_info(name) for name in names]))
            results = [session.run(None, alone.feeds(run)) for run in range(RUNS)]
        except Exception as error:  # ONNX Runtime's errors have no narrower base.
            raise Rejected from error
        outputs = []
        for name, arrays in zip(names, zip(*results, strict=True), strict=True):
            value = Value(name, arrays)
            require(len({array.ndim for array in arrays}) == 1 and value.rank <= 6)
            require(all(array.size <= LARGEST_SIZE and np.isfinite(array).all() for array in arrays))
            require(value.magnitude <= (LARGEST_FLOAT if value.is_float else LARGEST_INT))
            outputs.append(replace(value, error=rounding_error(op, [x for x in inputs if x], value)))
        self.graph.nodes.append(node)
        self.graph.values.update((value.name, value) for value in outputs)
        return outputs

    def node(self, op: str, *inputs: Value | None, **attributes: Any) -> Value:
        return self.nodes(op, inputs, 1, **attributes)[0]

    def with_axes(self, op: str, x: Value, axes: list[int], input_since: int, **attributes: Any) -> Value:
        if self.opset >= input_since:
            return self.node(op, x, self.constant(axes), **attributes)
        return self.node(op, x, axes=axes, **attributes)

    def positive(self, x: Value) -> Value:
        return self.node("Add", self.node("Abs", x), self.constant(1, x.dtype))

    def sizes(self, x: Value, axes: Sequence[int]) -> list[Value]:
        """Returns the sizes of some axes as exporters compute them, each as a vector of one element."""
        shape = self.node("Shape", x)
        return [self.with_axes("Unsqueeze", self.node("Gather", shape, self.constant(a)), [0], 13) for a in axes]

    def build(self, steps: Sequence[Step]) -> Graph:
        for _ in range(self.between(1, 3)):
            dims = [self.dim() for _ in range(self.choice([1, 2, 2, 3, 3, 4, 4, 4, 5]))]
            while max(np.prod(shape) for shape in zip(*dims, strict=True)) > LARGEST_SIZE // 4:
                dims.pop()
            self.pool.append(self.fresh(dims, self.choice(DTYPES if self.pool else FLOATS), constant=0))
        target, made = self.between(5, 36), []
        for _ in range(1000):
            before = len(self.graph.nodes)
            if before >= target:
                break
            try:
                result = self.choice(steps)(self)
            except Rejected:
                del self.graph.nodes[before:]
                continue
            results = result if isinstance(result, list) else [result]
            self.pool += results
            made += [value.name for value in results]
        read = {name for node in self.graph.nodes for name in node.input}
        self.graph.outputs = [name for name in made if name not in read or self.chance(0.1)]
        return self.graph.pruned()


# Adds a few nodes, or raises `Rejected`.
Step = Callable[[Builder], Value | list[Value]]

MOVES = {
    "Abs", "Ceil", "Clip", "Compress", "Concat", "DepthToSpace", "Expand", "Flatten", "Floor", "Gather",
    "GatherElements", "GatherND", "Identity", "Max", "MaxPool", "Min", "Neg", "Pad", "ReduceMax", "ReduceMin", "Relu",
    "Reshape", "Round", "Sign", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "TopK", "Transpose", "Trilu",
    "Unsqueeze", "Where",
}  # fmt: skip
RING_OPS = {
    "Add", "Cast", "Conv", "ConvTranspose", "CumSum", "Einsum", "Gemm", "MatMul", "Mul", "ReduceSum", "ScatterElements",
    "Sub", "Sum",
}  # fmt: skip


def rounding_error(op: str, inputs: Sequence[Value], output: Value) -> float:
    """Estimates how far two correct implementations may differ in `output`."""
    if not output.is_float:
        return 0.0
    inherited = max((x.error for x in inputs), default=0.0)
    if op in MOVES:
        return inherited
    coarse = output.magnitude < 64 and all((array * 8 % 1 == 0).all() for array in output.arrays)
    if op in RING_OPS and not inherited and coarse:
        return 0.0
    gain = max(1.0, output.magnitude / max([1.0, *(x.magnitude for x in inputs if x.error)]))
    return max(1.5 * inherited * gain, TOLERANCE[output.dtype] * max(1.0, output.magnitude))


def broadcasts(x: Value, y: Value) -> bool:
    return all(a == b or fixed(1) in (a, b) for a, b in zip(x.dims[::-1], y.dims[::-1], strict=False))
