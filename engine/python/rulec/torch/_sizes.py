"""A `SymInt` as a dimension in graph text.

PyTorch's `(s77 - 1)//2 + 1` is spelled `(1 + ((-1 + s0) / 2))`, where rulec's `s0` stands for the *atom* `s77`. An atom
is a symbol, or any expression that dimensions cannot say, such as one that goes by way of a float. Each has a *source*,
which is the node that gives its value in a run.
"""

from __future__ import annotations

from functools import reduce

import sympy
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.functions import FloorDiv, Max, Min, Mod, PythonMod

_OPERATORS = {sympy.Add: " + ", sympy.Mul: " * ", FloorDiv: " / ", Mod: " % ", PythonMod: " % "}
_FUNCTIONS = {Max: "max", sympy.Max: "max", Min: "min", sympy.Min: "min"}


class InexpressibleError(Exception):
    """Graph text has no way to say it."""


def _is_atom(expr: sympy.Expr) -> bool:
    is_power = expr.is_Pow and expr.exp.is_Integer and expr.exp > 0
    return not (expr.is_Integer or is_power or isinstance(expr, (*_OPERATORS, *_FUNCTIONS)))


class Sizes:
    """The atoms of one graph. It adds a node to be the source of any that is only the size of a tensor."""

    def __init__(self, graph: fx.Graph) -> None:
        self._sources: dict[sympy.Expr, fx.Node] = {}
        self._of_tensors: set[sympy.Expr] = set()
        self.names: dict[fx.Node, str] = {}
        for node in graph.find_nodes(op="placeholder"):
            self._note_source(node)
        for node in list(graph.nodes):
            self._note_source(node)
            if isinstance(value := node.meta.get("val"), torch.Tensor) and value.layout == torch.strided:
                self._note_sizes(node, value)

    def _note_source(self, node: fx.Node) -> None:
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt) and _is_atom(value.node.expr):
            self._sources.setdefault(value.node.expr, node)

    def _note_sizes(self, node: fx.Node, tensor: torch.Tensor) -> None:
        for axis, size in enumerate(tensor.shape):
            if isinstance(size, torch.SymInt) and _is_atom(size.node.expr):
                self._of_tensors.add(size.node.expr)
                if size.node.expr not in self._sources:
                    with node.graph.inserting_after(node):
                        source = node.graph.call_function(torch.ops.aten.sym_size.int, (node, axis))
                    source.meta["val"] = size
                    self._note_source(source)

    def spell(self, size: int | torch.SymInt, sources: dict[fx.Node, None]) -> str:
        """Adds the sources of its atoms to `sources`."""
        return str(size) if isinstance(size, int) else self._spell(size.node.expr, size.node.shape_env, sources)

    def _spell(self, expr: sympy.Expr, shapes: ShapeEnv, sources: dict[fx.Node, None]) -> str:
        if expr.is_Integer:
            return str(expr)
        if _is_atom(expr):
            # rulec's symbols are never negative.
            if expr not in self._sources or not (expr in self._of_tensors or shapes.bound_sympy(expr).lower >= 0):
                raise InexpressibleError(f"{expr} is not a size")
            sources[self._sources[expr]] = None
            return self.names.setdefault(self._sources[expr], f"s{len(self.names)}")
        parts = [self._spell(part, shapes, sources) for part in expr.args]
        if expr.is_Pow:
            return f"({' * '.join([parts[0]] * int(expr.exp))})"
        for kind, function in _FUNCTIONS.items():
            if isinstance(expr, kind):
                return reduce(f"{function}({{}}, {{}})".format, parts)
        return f"({next(sign for kind, sign in _OPERATORS.items() if isinstance(expr, kind)).join(parts)})"
