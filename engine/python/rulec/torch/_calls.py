"""A node as a call of the `aten` dialect. It goes by the op's schema, and knows no list of ops.

    add.Tensor(count, 0.5, alpha=2)          aten.add(f32(count), f32(0.5), f32(2))
    sum.dim_IntList(x, [0])                  aten.sum(x, dim = [0], keepdim = false, dtype = f32)
    index.Tensor(x, [None, columns])         aten.index(x, columns, axes = [1])

Tensors and scalars become operands, with a list of tensors last, and the other arguments become attributes. PyTorch's
promotion of dtypes is spelled out here, so that no body needs to know it.
"""

from __future__ import annotations

import json
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from ._sizes import InexpressibleError, Sizes
from ._tensors import DTYPE_NAMES, is_plain, is_whole

aten = torch.ops.aten

# AOTAutograd puts these in after it has decomposed.
_SYNONYMS = {
    torch.ops.prims.convert_element_type.default: aten._to_copy.default,
    aten.true_divide.Tensor: aten.div.Tensor,
}

# These say where a result lies and not what it holds, and the traced result shows that already.
_PLACING = {"device", "implicit", "layout", "memory_format", "non_blocking", "pin_memory"}
_OPERAND_TYPES = {"Tensor", "Optional[Tensor]", "number", "Optional[number]"}
_LIST_TYPES = {"List[Tensor]", "List[Optional[Tensor]]"}

# The dtypes of the numbers that only a run knows.
NUMBER_DTYPES = {torch.SymBool: torch.bool, torch.SymInt: torch.int64, torch.SymFloat: torch.float64}


def traced(argument: Any) -> Any:
    """The fake tensor or the symbolic number that a node stands for."""
    return argument.meta.get("val") if isinstance(argument, fx.Node) else argument


def is_item(node: fx.Node) -> bool:
    """Whether it picks one of another node's results."""
    return node.target is operator.getitem


def is_view(node: fx.Node) -> bool:
    return is_view(node.args[0]) if is_item(node) else bool(getattr(node.target, "is_view", False))


@dataclass(frozen=True)
class Read:
    node: fx.Node
    cast: torch.dtype | None = None


@dataclass
class Call:
    op: str
    operands: list[Read | str] = field(default_factory=list)
    attributes: list[str] = field(default_factory=list)
    # The result's dtype, if it is computed in a wider one.
    narrowed: torch.dtype | None = None
    # The sources of the atoms in the arguments and in the operands' shapes.
    sources: dict[fx.Node, None] = field(default_factory=dict)

    @property
    def reads(self) -> list[fx.Node]:
        return [operand.node for operand in self.operands if isinstance(operand, Read)]

    def text(self, name: Callable[[fx.Node], str]) -> str:
        operands = [it if isinstance(it, str) else _cast(name(it.node), it.cast) for it in self.operands]
        return _cast(f"{self.op}({', '.join(operands + self.attributes)})", self.narrowed)


def _cast(text: str, dtype: torch.dtype | None) -> str:
    return text if dtype is None else f"{DTYPE_NAMES[dtype]}({text})"


def call_of(node: fx.Node, sizes: Sizes) -> Call:
    """Raises `InexpressibleError` if there is none. Whether the dialect has the op is not known here."""
    op, results = _SYNONYMS.get(node.target, node.target), traced(node)
    if not isinstance(op, OpOverload) or op.namespace != "aten":
        raise InexpressibleError("it is not an op of ATen")
    results = results if isinstance(results, list | tuple) else [results]
    if not results or not all(map(is_plain, results)):
        raise InexpressibleError("a result is not a dense tensor, of a dtype and on a device that rulec has")
    if not is_view(node) and not all(map(is_whole, results)) and _shows_strides(node):
        raise InexpressibleError("a result has gaps in its memory")
    return _Speller(op, node, sizes, results[0].dtype).call


def _shows_strides(node: fx.Node) -> bool:
    """Whether it is an output, or the graph has an op that reads a tensor's memory as it lies."""
    readers = [aten.as_strided.default, aten.as_strided_scatter.default]
    is_read = any(node.graph.find_nodes(op="call_function", target=reader) for reader in readers)
    return is_read or any(user.op == "output" for user in node.users)


class _Speller:
    def __init__(self, op: OpOverload, node: fx.Node, sizes: Sizes, result: torch.dtype) -> None:
        self.sizes, self.call = sizes, Call(f"aten.{op.overloadpacket.__name__}")
        operands = self._sort_arguments(node, result)
        values = [traced(argument) for name, argument in operands if argument is not None and name != "condition"]
        if any(isinstance(value, complex | None) or torch.is_tensor(value) != is_plain(value) for value in values):
            raise InexpressibleError("an operand is not a dense tensor, of a dtype and on a device that rulec has")
        common = _promoted(op, values, result)
        if common is not None and result not in (common, torch.bool):
            self.call.narrowed = result
        for name, argument in operands:
            if argument is None:
                self.call.operands.append("none")
            elif torch.is_tensor(traced(argument)):
                self._add_tensor(argument, None if name == "condition" else common)
            else:
                self._add_number(argument, common or _dtype_of_numbers(op, values, result))

    def _sort_arguments(self, node: fx.Node, result: torch.dtype) -> list[tuple[str, Any]]:
        """Spells the attributes, and gives the operands with their names."""
        single: list[tuple[str, Any]] = []
        listed: list[tuple[str, Any]] = []
        for at, parameter in enumerate(node.target._schema.arguments):
            name, kind, default = parameter.name, str(parameter.type), parameter.default_value
            argument = node.args[at] if at < len(node.args) else node.kwargs.get(name, default)
            if kind in _OPERAND_TYPES:
                single.append((name, None if argument == default else argument))
            elif kind in _LIST_TYPES:
                listed += [(name, item) for item in argument if item is not None]
                if "Optional" in kind:
                    self.call.attributes.append(f"axes = {[at for at, it in enumerate(argument) if it is not None]}")
            elif name == "dtype":
                self.call.attributes.append(f"dtype = {DTYPE_NAMES[result]}")
            elif argument is not None and name not in _PLACING:
                self.call.attributes.append(f"{name} = {self._literal(argument)}")
        return single + listed

    def _add_tensor(self, node: fx.Node, dtype: torch.dtype | None) -> None:
        for size in traced(node).shape:
            self.sizes.spell(size, self.call.sources)
        self.call.operands.append(Read(node, None if dtype == traced(node).dtype else dtype))

    def _add_number(self, argument: Any, dtype: torch.dtype) -> None:
        """Bodies and rules can read a literal or a size. Any other number is an input."""
        if isinstance(argument, fx.Node):
            try:
                self.call.operands.append(_cast(f"i64({self._literal(argument)})", dtype))
            except InexpressibleError:
                self.call.operands.append(Read(argument, dtype))
        else:
            number = (
                bool(argument) if dtype == torch.bool else int(argument) if isinstance(argument, bool) else argument
            )
            self.call.operands.append(_cast(self._literal(number), dtype))

    def _literal(self, argument: Any) -> str:
        value = traced(argument)
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._literal, value))}]"
        if isinstance(value, bool | str):
            return json.dumps(value)
        if isinstance(value, float):
            return repr(float(value))
        if isinstance(value, int | torch.SymInt):
            return self.sizes.spell(value, self.call.sources)
        raise InexpressibleError(f"{value} cannot be an attribute")


def _promoted(op: OpOverload, values: list[Any], result: torch.dtype) -> torch.dtype | None:
    """The dtype in which the op takes all its operands, if it is one that promotes them."""
    is_pointwise = torch.Tag.pointwise in op.tags
    has_complex = result.is_complex or any(torch.is_tensor(value) and value.is_complex() for value in values)
    if has_complex or not (is_pointwise or op is aten.cat.default):
        return None
    if result == torch.bool:
        return elementwise_dtypes(*values, type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT)[1]
    # A number that meets a half float is not rounded to one.
    is_mixed = any(not torch.is_tensor(value) or value.dtype != result for value in values)
    return torch.float32 if is_pointwise and is_mixed and result in (torch.float16, torch.bfloat16) else result


def _dtype_of_numbers(op: OpOverload, values: list[Any], result: torch.dtype) -> torch.dtype:
    """Of the scalar operands of an op that does not promote."""
    if op.overloadpacket is aten.arange:
        return torch.int64 if all(isinstance(value, int | torch.SymInt) for value in values) else torch.float64
    if any(parameter.name == "dtype" for parameter in op._schema.arguments):
        return result
    return next((value.dtype for value in values if torch.is_tensor(value)), result)
