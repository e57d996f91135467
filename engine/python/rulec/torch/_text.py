"""Calls as graph text. A part that doubles an image with its channels last, for any batch size, is:

    graph(size_s0: bool[0, s0], in_v0: f32[s0, 8, 8, 3]) {
        let v0 = onnx.Transpose(in_v0, perm = [0, 3, 1, 2])
        let v1 = aten.mul(v0, f32(2))
        onnx.Transpose(v1, perm = [0, 2, 3, 1])
    }

Each symbol comes as the size of an empty input, since it need not be the size of any real one.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import torch
from torch import fx

from ._calls import NUMBER_DTYPES, Call, is_item, traced
from ._sizes import Sizes
from ._tensors import DTYPE_NAMES, Order, inverse, permutation_of

WEIGHTS_FILE = "weights"


class GraphText:
    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._names: dict[fx.Node, str] = {}
        self._symbols: dict[fx.Node, str] = {}
        self._inputs: list[str] = []
        self._lines: list[str] = []

    def _new_name(self) -> str:
        return f"v{len(self._inputs) + len(self._lines)}"

    def add_symbol(self, source: fx.Node) -> str:
        """Gives the name of the input. So does `add_input`."""
        symbol = self._sizes.names[source]
        self._symbols[source] = f"size_{symbol}: bool[0, {symbol}]"
        return f"size_{symbol}"

    def add_input(self, node: fx.Node, order: Order | None = None) -> str:
        name = self._names[node] = self._new_name()
        if order is not None:
            self._lines.append(f"let {name} = {_transposed(f'in_{name}', inverse(order))}")
            name = f"in_{name}"
        self._inputs.append(f"{name}: {type_of(node, self._sizes, order)}")
        return name

    def add_weight(self, node: fx.Node, offset: int) -> None:
        name = self._names[node] = self._new_name()
        dtype, shape = DTYPE_NAMES[traced(node).dtype], list(traced(node).shape)
        self._lines.append(f'let {name} = stored("{WEIGHTS_FILE}", {offset}, {dtype}, {shape})')

    def add_call(self, node: fx.Node, call: Call) -> None:
        name, text = self._new_name(), call.text(self._names.__getitem__)
        if torch.is_tensor(traced(node)):
            self._names[node] = name
            self._lines.append(f"let {name} = {text}")
            return
        results = [f"{name}_{at}" for at in range(len(traced(node)))]
        self._names |= {user: results[user.args[1]] for user in node.users if is_item(user)}
        self._lines.append(f"let {', '.join(results)} = {text}{'[0]' if len(results) == 1 else ''}")

    def require_traced_type(self, node: fx.Node) -> None:
        """The dtype, the rank and the fixed sizes."""
        name, tensor = self._names[node], traced(node)
        sizes = [f"{name}.shape[{axis}] == {size}" for axis, size in enumerate(tensor.shape) if isinstance(size, int)]
        conditions = [f"{name}.dtype == {DTYPE_NAMES[tensor.dtype]}", f"{name}.rank == {tensor.dim()}", *sizes]
        self._lines.append(f'require {" and ".join(conditions)}, "{{{name}}} is not the result that PyTorch gives"')

    def finish(self, outputs: Iterable[fx.Node]) -> str:
        """Each output has its axes in the order that PyTorch expects of its memory."""
        results = [_transposed(self._names[node], permutation_of(traced(node))) for node in outputs] or ["true"]
        body = "".join(f"    {line}\n" for line in [*self._lines, ", ".join(results)])
        return f"graph({', '.join([*self._symbols.values(), *self._inputs])}) {{\n{body}}}\n"


def _transposed(name: str, order: Order | None) -> str:
    return name if order is None else f"onnx.Transpose({name}, perm = {list(order)})"


def type_of(node: fx.Node, sizes: Sizes, order: Order | None = None) -> str:
    value = traced(node)
    if not torch.is_tensor(value):
        return f"{DTYPE_NAMES[NUMBER_DTYPES[type(value)]]}[]"
    shape = [sizes.spell(value.shape[axis], {}) for axis in order or range(value.dim())]
    return f"{DTYPE_NAMES[value.dtype]}[{', '.join(shape)}]"


def trial_of(calls: Mapping[fx.Node, Call], sizes: Sizes) -> str:
    """A graph that is well typed if the dialect takes each call, and gives those of its results that are used."""
    text = GraphText(sizes)
    for node, call in calls.items():
        for source in call.sources:
            text.add_symbol(source)
        for operand in call.reads:
            text.add_input(operand)
        text.add_call(node, call)
        for result in used_results(node):
            text.require_traced_type(result)
    return text.finish([])


def used_results(node: fx.Node) -> list[fx.Node]:
    return [node] if torch.is_tensor(traced(node)) else [user for user in node.users if is_item(user) and user.users]
