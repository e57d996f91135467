#!/usr/bin/env python3
"""Write case folders for judge.py whose only oracle is ONNX Runtime.

Usage: make_contrib_cases.py OUT_DIR        (needs numpy, onnx and onnxruntime)

The cases cover the `com.microsoft` ops, and the forms of standard ops that onnx.reference
lacks. Each is one node. A size written as a letter is symbolic in the model.
"""

from __future__ import annotations

import argparse
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import helper, numpy_helper

DOMAINS = {"": ("", 17), "ms": ("com.microsoft", 1), "ml": ("ai.onnx.ml", 1)}
SIZES = {"B": 2, "L": 3, "P": 4, "S": 5, "T": 7}
RANDOM = np.random.default_rng(0)
Shape = tuple[int | str, ...]


@dataclass
class Operand:
    shape: Shape
    values: NDArray[Any]


def fixed(shape: Shape) -> list[int]:
    return [SIZES[size] if isinstance(size, str) else size for size in shape]


def floats(*shape: int | str) -> Operand:
    return Operand(shape, RANDOM.uniform(-1, 1, fixed(shape)).astype(np.float32))


def packed(*shape: int) -> Operand:
    return Operand(shape, RANDOM.integers(0, 256, shape, dtype=np.uint8))


def ints(values: object, *shape: int | str, dtype: type = np.int32) -> Operand:
    return Operand(shape, np.array(values, dtype).reshape(fixed(shape)))


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    feed: dict[str, NDArray[Any]]


def case(name: str, op: str, operands: list[Operand | None], results: str = "y", **attributes: Any) -> Case:
    """`op` is `[ms.|ml.]TYPE[@VERSION]`, and `results` has their names between commas."""
    given = {f"x{index}": operand for index, operand in enumerate(operands) if operand}
    names = [f"x{index}" if operand else "" for index, operand in enumerate(operands)]
    op, _, version = op.partition("@")
    prefix, _, op_type = op.rpartition(".")
    domain, usual_version = DOMAINS[prefix]
    node = helper.make_node(op_type, names, results.split(","), domain=domain, **attributes)
    inputs = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(operand.values.dtype), operand.shape)
        for key, operand in given.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(result) for result in node.output if result]
    versions = {"": DOMAINS[""][1], domain: int(version or usual_version)}
    opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
    model = helper.make_model(helper.make_graph([node], name, inputs, outputs), opset_imports=opsets, ir_version=8)
    return Case(name, model, {key: operand.values for key, operand in given.items()})


def activations_and_norms() -> Iterator[Case]:
    x, skip, scale, shift, bias = floats("B", "L", 8), floats("B", "L", 8), floats(8), floats(8), floats(8)
    yield case("gelu", "ms.Gelu", [x])
    yield case("bias_gelu", "ms.BiasGelu", [x, bias])
    yield case("fast_gelu", "ms.FastGelu", [x, bias])
    yield case("quick_gelu", "ms.QuickGelu", [x])
    yield case("simplified_norm", "SimplifiedLayerNormalization", [x, scale], "y,inverse", epsilon=0.01)
    yield case("skip_norm", "ms.SkipLayerNormalization", [x, skip, scale, shift, bias], "y,,,total")
    yield case("skip_norm_shared", "ms.SkipLayerNormalization", [x, floats("L", 8), scale], epsilon=0.01)
    yield case("skip_simplified_norm", "ms.SkipSimplifiedLayerNormalization", [x, skip, scale, bias], "y,,,total")
    tokens, flags = ints([4, 0, 2, 1, 1, 3], "B", "L"), ints([1, 1, 0, 1, 0, 0], "B", "L")
    words, places, embed = floats(5, 8), floats(6, 8), "ms.EmbedLayerNormalization"
    yield case("embed", embed, [tokens, flags, words, places, floats(2, 8), scale, shift, flags], "y,kept,total")
    yield case("embed_positions", embed, [tokens, None, words, places, None, scale, shift, None, tokens], "y,kept")


def products() -> Iterator[Case]:
    yield case("fused_product", "ms.FusedMatMul", [floats("B", 4, "L"), floats(5, 4)], transA=1, transB=1, alpha=0.5)
    flags = {"transBatchA": 1, "transBatchB": 1, "transB": 1}
    yield case("fused_product_batch", "ms.FusedMatMul", [floats("L", "B", 6, 4), floats(5, "B", 6, 4)], "y", **flags)
    for bits in [2, 4, 8]:
        scales = Operand((5, 3), floats(5, 3).values / 2**bits)
        operands: list[Operand | None] = [floats("B", "L", 40), packed(5, 3, 2 * bits), scales]
        sizes = {"K": 40, "N": 5, "bits": bits, "block_size": 16}
        yield case(f"bits{bits}", "ms.MatMulNBits", operands, "y", **sizes)
        zeros = packed(5, (3 * bits + 7) // 8)
        yield case(f"bits{bits}_zeros", "ms.MatMulNBits", [*operands, zeros, None, floats(5)], "y", **sizes)
        if bits == 4:
            yield case("bits4_float_zeros", "ms.MatMulNBits", [*operands, floats(5, 3)], "y", **sizes)


def attention() -> Iterator[Case]:
    x, w, bias, op = floats("B", "L", 6), floats(6, 24), floats(24), "ms.Attention"
    masks = {
        "ends": ints([3, 2], "B"),
        "spans": ints([3, 2, 1, 0], 4),
        "keys": ints([1, 1, 0, 0, 1, 1], "B", "L"),
        "pairs": ints([1, 0, 1, 1, 1, 0] * 3, "B", "L", "L"),
    }
    for name, mask in masks.items():
        yield case(f"attention_{name}", op, [x, w, bias, mask], num_heads=2)
    yield case("attention_sizes", op, [x, w, bias], num_heads=2, qkv_hidden_sizes=[6, 6, 12], scale=0.3)
    yield case("attention_bias", op, [x, w, bias, None, None, floats(1, 2, "L", "L")], num_heads=2)
    past = floats(2, "B", 2, "P", 4)
    yield case("attention_past", op, [x, w, bias, None, past], "y,present", num_heads=2, unidirectional=1)

    q, op = floats("B", "L", 8), "ms.MultiHeadAttention"
    mask = ints([1, 1, 0, 1, 0, 0, 1, 1, 1, 1], "B", "S")
    yield case("heads_cross", op, [q, floats("B", "S", 8), floats("B", "S", 12), floats(28), mask], num_heads=2)
    yield case("heads_apart", op, [q, floats("B", 2, "S", 4), floats("B", 2, "S", 4), floats(24)], num_heads=2)
    cache = [floats("B", 2, "P", 4), floats("B", 2, "P", 4)]
    operands = [q, floats("B", "L", 8), floats("B", "L", 8), None, None, floats("B", 1, "L", "T"), *cache]
    yield case("heads_past", op, operands, "y,keys,values", num_heads=2, unidirectional=1)


def grouped_attention() -> Iterator[Case]:
    def grouped(name: str, operands: list[Operand | None], **attributes: Any) -> Case:
        op, results = "ms.GroupQueryAttention", "y,keys,values"
        return case(f"grouped_{name}", op, operands, results, num_heads=4, kv_num_heads=2, **attributes)

    new = [floats("B", "L", 64), floats("B", "L", 32), floats("B", "L", 32)]
    prompt, angles = [None, None, ints([2, 2], "B"), ints(3)], [floats(9, 8), floats(9, 8)]
    yield grouped("prompt", [*new, *prompt], softcap=0.7, scale=0.4)
    yield grouped("packed", [floats("B", "L", 128), None, None, *prompt, *angles], do_rotary=1)
    yield grouped("smooth", [*new, *prompt], smooth_softmax=1)
    yield grouped("sinks", [*new, *prompt, None, None, None, floats(1, 4, "L", "L"), floats(4)], softcap=0.7)
    token = [floats("B", 1, 64), floats("B", 1, 32), floats("B", 1, 32)]
    step = [*token, floats("B", 2, "P", 16), floats("B", 2, "P", 16), ints([4, 2], "B"), ints(5)]
    yield grouped("step", [*step, *angles], do_rotary=1, rotary_interleaved=1)
    yield grouped("positions", [*step, *angles, ints([7, 1], "B", 1, dtype=np.int64)], do_rotary=1)
    yield grouped("window", [*step], local_window_size=2)
    chunk = [floats(1, "L", 64), floats(1, "L", 32), floats(1, "L", 32), floats(1, 2, "P", 16), floats(1, 2, "P", 16)]
    yield grouped("chunk", [*chunk, ints([6], 1), ints(7), *angles], do_rotary=1)


def rotation() -> Iterator[Case]:
    op, angles = "ms.RotaryEmbedding", [floats(9, 2), floats(9, 2)]
    positions = ints([0, 1, 2, 8, 3, 5], "B", "L", dtype=np.int64)
    yield case("rotary", op, [floats("B", "L", 8), positions, *angles])
    yield case("rotary_offset", op, [floats("B", 2, "L", 4), ints([3], 1, dtype=np.int64), *angles], interleaved=1)
    yield case("rotary_part", op, [floats("B", "L", 12), positions, *angles], num_heads=2, rotary_embedding_dim=4)


def recurrence() -> Iterator[Case]:
    def layer(gates: int) -> list[Operand | None]:
        weights = [floats(2, 4 * gates, 3), floats(2, 4 * gates, 4), floats(2, 8 * gates)]
        return [floats("S", "L", 3), *weights, ints([5, 2, 0], "L"), floats(2, "L", 4)]

    both = {"direction": "bidirectional", "hidden_size": 4}
    yield case("rnn_lengths", "RNN", layer(1), "y,h", **both)
    yield case("gru_lengths", "GRU", layer(3), "y,h", clip=0.8, **both)
    yield case("gru_linear", "GRU", layer(3), ",h", linear_before_reset=1, **both)
    names = ["LeakyRelu", "ScaledTanh", "Sigmoid", "Softsign"]
    functions = {"activations": names, "activation_alpha": [0.2, 0.7], "activation_beta": [1.5]}
    yield case("gru_functions", "GRU", layer(3), "y", **functions, **both)
    yield case("lstm_lengths", "LSTM", [*layer(4), floats(2, "L", 4), floats(2, 12)], "y,h,c", clip=0.8, **both)
    yield case("lstm_coupled", "LSTM", layer(4), "y,h,c", input_forget=1, **both)


def scans() -> Iterator[Case]:
    body = onnx.parser.parse_graph(
        "step (float[4] s, float[4] a, float[4] b) => (float[4] t, float[4] y) { y = Mul(s, a) t = Add(y, b) }"
    )
    loop: dict[str, Any] = {"body": body, "num_scan_inputs": 2}
    axes = {"scan_input_axes": [-1, 0], "scan_output_axes": [1]}
    directions = {"scan_input_directions": [0, 1], "scan_output_directions": [1]}
    inputs: list[Operand | None] = [floats(4), floats(4, "S"), floats("S", 4)]
    yield case("scan_axes", "Scan", inputs, "last,rows", **loop, **axes, **directions)
    operands = [ints([5, 2], "B", dtype=np.int64), floats("B", 4), floats("B", "S", 4), floats("B", "S", 4)]
    yield case("scan_lengths", "Scan@8", [*operands], "last,rows", directions=[0, 1], **loop)


def features() -> Iterator[Case]:
    yield case("scaler", "ml.Scaler", [floats("B", 3)], offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, -1.0])
    yield case("classes", "ml.LabelEncoder", [ints([1, 7, 0], "L", dtype=np.int64)], classes_strings=["a", "b"])


def write(folder: Path, case: Case) -> None:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    runtime = ort.InferenceSession(case.model.SerializeToString(), options, ["CPUExecutionProvider"])
    results = {}
    for output, values in zip(case.model.graph.output, runtime.run(None, case.feed), strict=True):
        results[output.name] = values
        dtype = helper.np_dtype_to_tensor_dtype(values.dtype)
        output.type.CopyFrom(helper.make_tensor_type_proto(dtype, [None] * values.ndim))
    shutil.rmtree(folder, ignore_errors=True)
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    onnx.save(case.model, folder / "model.onnx")
    for prefix, tensors in [("input", case.feed), ("output", results)]:
        for index, (name, values) in enumerate(tensors.items()):
            onnx.save_tensor(numpy_helper.from_array(values, name), data / f"{prefix}_{index}.pb")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    for family in [
        activations_and_norms,
        products,
        attention,
        grouped_attention,
        rotation,
        recurrence,
        scans,
        features,
    ]:
        for each in family():
            write(out / each.name, each)


if __name__ == "__main__":
    main()
