"""Divides a graph into compiled parts, and what PyTorch, the *host*, does between them.

Each node gets the earliest *stage* that its operands allow. The even stages are the host's, and each odd one is a part.
If rulec lacks `eig`, then `eig(x @ w).sin() + x.exp()` is:

    stage 1: mm, exp        stage 2: eig        stage 3: sin, add

Two kinds of node may be done more than once. A constant is computed in each part that needs it, so that it is a
constant there. A view that the host needs is made by the host, so that it shares memory as it would in eager PyTorch.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass, field

import torch
from torch import fx

from ._calls import NUMBER_DTYPES, Call, is_item, is_view, traced
from ._tensors import is_whole, typical


@dataclass
class Stage:
    """Its nodes are in the graph's order. The host's stages have no inputs or outputs."""

    nodes: list[fx.Node] = field(default_factory=list)
    inputs: dict[fx.Node, None] = field(default_factory=dict)
    outputs: list[fx.Node] = field(default_factory=list)


def does_work(node: fx.Node) -> bool:
    """Whether it is more than a view or arithmetic on sizes, and so may draw random numbers, print or fail."""
    is_number = isinstance(traced(node), (int, float, *NUMBER_DTYPES))
    return node.op == "call_function" and not (is_number or is_item(node) or is_view(node))


class Partition:
    def __init__(self, graph: fx.Graph, calls: Mapping[fx.Node, Call], weights: Set[fx.Node]) -> None:
        # What each compiled node needs.
        self._needs = {node: [*call.reads, *call.sources] for node, call in calls.items()}
        self._needs |= {user: [node] for node in calls for user in node.users if is_item(user)}
        self._constants = set(weights)
        # The part that can first compute a node, and the stage at which the host can first have it.
        self._part: dict[fx.Node, int] = {}
        self._host: dict[fx.Node, int] = {}
        self._schedule(graph)
        self.stages = self._gather(graph)

    def _is_hosts(self, node: fx.Node) -> bool:
        """Whether the host, if it needs the node, computes it."""
        return node not in self._needs or (is_view(node) and not self._only_rearranges(node))

    def _only_rearranges(self, view: fx.Node) -> bool:
        """Whether it shows all of a compiled result that nothing else can see."""
        base = view
        while is_view(base):
            base = base.args[0]
            if base not in self._needs or len(base.users) > 1:
                return False
        tensor = traced(view)
        return torch.is_tensor(tensor) and is_whole(tensor) and typical(tensor.numel()) == typical(traced(base).numel())

    def _schedule(self, graph: fx.Graph) -> None:
        latest_work = 0
        for node in graph.nodes:
            if node in self._needs:
                self._part[node] = self._earliest_part(self._needs[node])
                if all(need in self._constants for need in self._needs[node]):
                    self._constants.add(node)
            if not self._is_hosts(node):
                self._host[node] = self._part[node] + 1
                continue
            self._host[node] = max((self._host[operand] for operand in node.all_input_nodes), default=0)
            if does_work(node):
                self._host[node] = latest_work = max(self._host[node], latest_work)

    def _earliest_part(self, needs: list[fx.Node]) -> int:
        part = max((self._part.get(need, self._host[need] + 1) for need in needs), default=1)
        while late := [need for need in needs if not self._is_within(need, part) and self._host[need] > part]:
            part = self._host[late[0]] + 1
        return part

    def _is_within(self, node: fx.Node, part: int) -> bool:
        return node in self._needs and (self._part[node] == part or node in self._constants)

    def _gather(self, graph: fx.Graph) -> dict[int, Stage]:
        """Goes from the results back, so that a stage holds only what is needed of it."""
        stages: dict[int, Stage] = defaultdict(Stage)
        parts_of: dict[fx.Node, set[int]] = defaultdict(set)
        wanted = set(graph.output_node().all_input_nodes)
        for node in reversed(graph.nodes):
            if node in wanted or node.op == "placeholder" or (node not in self._needs and does_work(node)):
                if self._is_hosts(node):
                    stages[self._host[node]].nodes.append(node)
                    wanted.update(node.all_input_nodes)
                else:
                    stages[self._part[node]].outputs.append(node)
                    parts_of[node].add(self._part[node])
            for part in parts_of[node]:
                stages[part].nodes.append(node)
                for need in self._needs[node]:
                    if self._is_within(need, part):
                        parts_of[need].add(part)
                    else:
                        stages[part].inputs[need] = None
                        wanted.add(need)
        for stage in stages.values():
            stage.nodes.reverse()
        return dict(sorted(stages.items()))
