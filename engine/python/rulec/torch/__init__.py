"""`torch.compile(model, backend="rulec")`. PyTorch finds `backend` through the package's entry point.

Dynamo's graph goes through AOTAutograd, which gives ATen ops with no side effects. Then:

| module | job |
|---|---|
| `_decompositions` | Which ops PyTorch is to spell in others. |
| `_calls`, `_sizes` | A node as a call of the `aten` dialect, and a `SymInt` as a dimension. |
| `_text` | Calls as graph text. |
| `_sessions` | Opens that text, and finds the calls that the dialect refuses. |
| `_partition` | Divides a graph into compiled parts, and what PyTorch does between them. |
| `_graph` | Puts those together as one function, and logs what is left to PyTorch. |
| `_part` | Runs a part, and compiles it again when a weight has changed. |
| `_tensors` | Tensors as arrays and back, without copies. |
| `_cuda` | The same for tensors on a GPU. |
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext

from ._decompositions import decompositions
from ._graph import CompiledGraph
from ._sessions import Sessions

__all__ = ["backend"]


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are the keywords of an `InferenceSession`. A `mode` only tunes Inductor, and so has no effect."""
    sessions = Sessions(options or {})

    def for_inference(graph: fx.GraphModule, _examples: Sequence[Any]) -> CompiledGraph:
        return CompiledGraph(graph, _weights_of(graph), sessions)

    def for_training(graph: fx.GraphModule, _examples: Sequence[Any]) -> CompiledGraph:
        return CompiledGraph(graph, set(), sessions)

    compiler = aot_autograd(fw_compiler=for_training, inference_compiler=for_inference, decompositions=decompositions())
    compiled: Callable[..., Any] = compiler(module, example_inputs)
    return compiled


def _weights_of(module: fx.GraphModule) -> set[fx.Node]:
    """The parameters and buffers that the graph does not itself change. A wrong guess here costs only time."""
    context = TracingContext.try_get()
    if context is None or context.fw_metadata is None:
        return set()
    changed = {at for at, info in enumerate(context.fw_metadata.input_info) if info.mutates_data}
    steady = set(context.fw_metadata.static_input_indices) - changed
    return {node for at, node in enumerate(module.graph.find_nodes(op="placeholder")) if at in steady}
