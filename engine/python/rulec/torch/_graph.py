"""One of AOTAutograd's graphs, as a function that calls compiled parts and PyTorch in turn."""

from __future__ import annotations

import logging
import operator
from collections.abc import Callable, Mapping, Set
from typing import Any

import torch
from torch import fx

from .. import ArgumentError, DeviceError, InternalError, LimitError, ModelError, RunError, UnsupportedError
from ._calls import Call, call_of
from ._part import Part
from ._partition import Partition, does_work
from ._sessions import Sessions
from ._sizes import InexpressibleError, Sizes

log = logging.getLogger("rulec.torch")

# These compute nothing. They raise PyTorch's own errors.
_CHECKS = ("aten._assert_", "aten._linalg_check_errors", "aten.sym_constrain_range")


class CompiledGraph:
    def __init__(self, module: fx.GraphModule, weights: Set[fx.Node], sessions: Sessions) -> None:
        # AOTAutograd then passes one list of arguments. Its wrappers would not copy an attribute of the class.
        self._boxed_call = True
        self._eager: Callable[..., Any] = module.forward
        self._run = _assemble(module, weights | set(module.graph.find_nodes(op="get_attr")), sessions)

    def __call__(self, arguments: list[Any]) -> Any:
        try:
            return self._run(*arguments)
        except (ModelError, UnsupportedError, InternalError, DeviceError) as error:
            failure, self._run = str(error), self._eager
        except (RunError, ArgumentError, LimitError) as error:
            failure = str(error)
        # The graph has changed nothing. So PyTorch can start afresh, and raise its own error if the data is at fault.
        results = self._eager(*arguments)
        log.warning("a whole graph ran in eager PyTorch: %s", failure)
        return results


def _assemble(module: fx.GraphModule, weights: Set[fx.Node], sessions: Sessions) -> Callable[..., Any]:
    # Nodes are done out of their order, which a write to a tensor would not allow.
    if writers := [node for node in module.graph.nodes if _writes(node)]:
        log.warning("a whole graph runs in eager PyTorch, as it has %s", writers[0].target)
        return module.forward  # type: ignore[no-any-return]
    sizes = Sizes(module.graph)
    calls = _accepted_calls(module.graph, sizes, sessions)
    graph = fx.Graph()
    values: dict[fx.Node, fx.Node] = {}
    for number, stage in Partition(module.graph, calls, weights).stages.items():
        if number % 2 == 0:
            for node in sorted(stage.nodes, key=lambda node: node.op != "placeholder"):
                values[node] = graph.node_copy(node, values.__getitem__)
        else:
            part = _as_function(Part(stage, calls, weights, sizes, sessions))
            results = graph.call_function(part, tuple(values[node] for node in stage.inputs))
            values |= {
                node: graph.call_function(operator.getitem, (results, at)) for at, node in enumerate(stage.outputs)
            }
    graph.node_copy(module.graph.output_node(), values.__getitem__)
    return fx.GraphModule(module, graph).forward  # type: ignore[no-any-return]


def _as_function(part: Part) -> Callable[..., Any]:
    """FX calls only what has a name."""

    def compiled_part(*values: Any) -> list[torch.Tensor]:
        return part(*values)

    return compiled_part


def _writes(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _accepted_calls(graph: fx.Graph, sizes: Sizes, sessions: Sessions) -> dict[fx.Node, Call]:
    calls, refusals = {}, {}
    for node in graph.nodes:
        try:
            calls[node] = call_of(node, sizes)
        except InexpressibleError as error:
            refusals[node] = str(error)
    refusals |= sessions.refusals(calls, sizes)
    _report(refusals)
    return {node: call for node, call in calls.items() if node not in refusals}


def _report(refusals: Mapping[fx.Node, str]) -> None:
    reasons = {_name_of(node): reason for node, reason in refusals.items() if does_work(node)}
    reasons = {name: reason for name, reason in sorted(reasons.items()) if not name.startswith(_CHECKS)}
    if reasons:
        log.warning("left to eager PyTorch: %s", ", ".join(reasons))
    for name, reason in reasons.items():
        log.info("%s: %s", name, reason)


def _name_of(node: fx.Node) -> str:
    """An op that has effects or writes to its operands comes wrapped in another."""
    ops = [it for it in [node.target, *node.args] if isinstance(it, torch._ops.OpOverload)]
    return str(ops[0] if ops else getattr(node.target, "__name__", node.target))
