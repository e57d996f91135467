"""Time XLA:CPU on one data set of a StableHLO or TensorFlow case, for benchmarks/xla.py.

    python -m harness.xla DATA_SET RUNS

The last line is {"median_ms"}. Inputs are converted before the clock starts, and XLA is told their shapes.
model.mlir goes to jaxlib. A TensorFlow model goes through tf.function(jit_compile=True), so each call
includes TensorFlow's dispatch. It fails if XLA refuses the model, or its first result is wrong.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harness.tensors import Named, read
from harness.timing import median_ms

Run = Callable[[], Sequence[Any]]  # returns when the results are ready
TOLERANCE = 1e-3  # relative to the largest expected value
WARM_UP = 3


def specialize(module: Any, inputs: Named) -> Any:
    """XLA needs static shapes: call @main from a new one that has them, and propagate them."""
    from jax._src.interpreters import mlir
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import func, stablehlo

    symbols = ir.SymbolTable(module.operation)
    inner = symbols["main"]
    dynamic, results = inner.type.inputs, inner.type.results
    if all(t.has_static_shape for t in dynamic):
        return module
    symbols.set_symbol_name(inner, "dynamic_main")
    symbols.set_visibility(inner, "private")
    static = [
        ir.RankedTensorType.get(value.shape, t.element_type) for (_, value), t in zip(inputs, dynamic, strict=True)
    ]
    outer = func.FuncOp("main", (static, results), ip=ir.InsertionPoint.at_block_begin(module.body))
    with ir.InsertionPoint(outer.add_entry_block()):
        args = [stablehlo.convert(t, arg) for t, arg in zip(dynamic, outer.arguments, strict=True)]
        func.ReturnOp(func.CallOp(results, "dynamic_main", args).results)
    return mlir.refine_polymorphic_shapes(module)


def load_stablehlo(case: Path, inputs: Named) -> Run:
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax
    from jax._src import compiler
    from jax._src.interpreters import mlir
    from jaxlib import xla_client
    from jaxlib.mlir import ir

    jax.config.update("jax_enable_x64", True)  # or 64-bit inputs are narrowed
    device = jax.devices()[0]
    args = [jax.device_put(value.copy(), device) for _, value in inputs]
    with mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse((case / "model.mlir").read_text())
        options = compiler.get_compile_options(num_replicas=1, num_partitions=1)
        program = device.client.compile_and_load(specialize(module, inputs), xla_client.DeviceList((device,)), options)
    return lambda: [result.block_until_ready() for result in program.execute(args)]


def load_tensorflow(case: Path, inputs: Named, outputs: Sequence[str]) -> Run:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    import tensorflow as tf
    from google.protobuf import text_format

    if (case / "saved_model").is_dir():
        model = tf.saved_model.load(str(case / "saved_model"))

        def call(feed: dict[str, Any]) -> list[Any]:
            results = model.signatures["serving_default"](**feed)
            return [results[name] for name in outputs]

    else:
        graph = tf.compat.v1.GraphDef()
        if (case / "model.pb").exists():
            graph.ParseFromString((case / "model.pb").read_bytes())
        else:
            text_format.Parse((case / "model.pbtxt").read_text(), graph)

        def call(feed: dict[str, Any]) -> list[Any]:
            return list(tf.import_graph_def(graph, feed, [f"{name}:0" for name in outputs]))

    compiled, tensors = (
        tf.function(call, jit_compile=True, autograph=False),
        {name: tf.constant(v) for name, v in inputs},
    )
    return lambda: compiled(tensors)


def main() -> None:
    data_set, runs = Path(sys.argv[1]), int(sys.argv[2])
    case, inputs, expected = data_set.parent, read(data_set, "input"), read(data_set, "output")
    if (case / "model.mlir").exists():
        run = load_stablehlo(case, inputs)
    else:
        run = load_tensorflow(case, inputs, [name for name, _ in expected])
    for result, (_, wanted) in zip(run(), expected, strict=True):
        if not np.allclose(np.asarray(result), wanted, rtol=0, atol=TOLERANCE * float(np.abs(wanted).max())):
            sys.exit("XLA's result is wrong")
    print(json.dumps({"median_ms": median_ms(run, runs, WARM_UP)}))


if __name__ == "__main__":
    main()
