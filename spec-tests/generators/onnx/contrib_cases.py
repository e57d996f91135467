"""Write case folders for the judge whose only oracle is ONNX Runtime.

    python -m generators.onnx.contrib_cases OUT_DIR

The cases cover the `com.microsoft` ops, and the forms and corners of standard ops that
onnx.reference lacks. Each is one node. A size written as a letter is symbolic in the model.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from harness import command_line, oracle
from harness.tensors import write_data_sets

DOMAINS = {"": ("", 17), "ms": ("com.microsoft", 1), "ml": ("ai.onnx.ml", 1)}
SIZES = {"B": 2, "L": 3, "P": 4, "S": 5, "T": 7}
RANDOM = np.random.default_rng(0)
Shape = tuple[int | str, ...]


@dataclass
class Operand:
    shape: Shape
    values: NDArray[Any]
    is_stored: bool = False


def stored(operand: Operand) -> Operand:
    """The same values as a constant of the model, and not an input."""
    return Operand(operand.shape, operand.values, is_stored=True)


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
    feed: dict[str, Any]
    expected: list[Any] | None = None  # where ONNX Runtime cannot be the oracle


def case(name: str, op: str, operands: list[Operand | None], results: str = "y", **attributes: Any) -> Case:
    """`op` is `[ms.|ml.]TYPE[@VERSION]`, and `results` has their names between commas."""
    present = {f"x{index}": operand for index, operand in enumerate(operands) if operand}
    constants = [numpy_helper.from_array(each.values, key) for key, each in present.items() if each.is_stored]
    present = {key: operand for key, operand in present.items() if not operand.is_stored}
    names = [f"x{index}" if operand else "" for index, operand in enumerate(operands)]
    op, _, version = op.partition("@")
    prefix, _, op_type = op.rpartition(".")
    domain, usual_version = DOMAINS[prefix]
    node = helper.make_node(op_type, names, results.split(","), domain=domain, **attributes)
    inputs = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(operand.values.dtype), operand.shape)
        for key, operand in present.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(result) for result in node.output if result]
    versions = {"": DOMAINS[""][1], domain: int(version or usual_version)}
    opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
    graph = helper.make_graph([node], name, inputs, outputs, constants)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    return Case(name, model, {key: operand.values for key, operand in present.items()})


def given(values: object, dtype: type = np.float32) -> Operand:
    array: NDArray[Any] = np.array(values, dtype)
    return Operand(array.shape, array)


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
    large = given([[4e4, -4e4, 3e4, 0]], np.float16)
    yield case("skip_norm_half", "ms.SkipLayerNormalization", [large, large, given([1] * 4, np.float16)])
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
            groups = given(RANDOM.integers(0, 3, 40), np.int32)
            yield case("bits4_groups", "ms.MatMulNBits", [*operands, floats(5, 3), groups], "y", **sizes)


def attention() -> Iterator[Case]:
    x, w, bias, op = floats("B", "L", 6), floats(6, 24), floats(24), "ms.Attention"
    masks = {
        "ends": ints([3, 2], "B"),
        "spans": ints([3, 2, 1, 0], 4),
        "offsets": ints([3, 2, 0, 3, 6, 0, 3, 6], 8),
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
    keys = [floats("B", "P", 8), floats("B", "P", 8)]
    yield case("heads_one_query", op, [floats("B", 1, 8), *keys], num_heads=2, unidirectional=1)
    yield case("heads_more_keys", op, [q, *keys], num_heads=2, unidirectional=1)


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
    places = ints([4, 1, 0, 2, 7, 7], "B", "L", dtype=np.int64)
    yield grouped("prompt_positions", [*new, *prompt, *angles, places], do_rotary=1)
    padded = [*new, None, None, ints([2, 0], "B"), ints(3)]
    yield grouped("padded", padded)
    yield grouped("padded_window", padded, local_window_size=2)
    yield grouped("both_ways", padded, causal=0)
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
    wide: list[Operand | None] = [floats("B", "L", 16), positions, floats(9, 4), floats(9, 4)]
    yield case("rotary_wide_tables", op, wide, num_heads=2, rotary_embedding_dim=4, scale=0.5)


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
    yield case("lstm_lower_case", "LSTM", layer(4), "y", activations=["sigmoid", "tanh", "RELU"] * 2, **both)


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


def nearest_pixels() -> Iterator[Case]:
    """Scales and sizes at which a coordinate is within a rounding error of where the choice of pixel flips."""
    shape = (6, 9, 14, 20)
    x = given(np.arange(np.prod(shape)).reshape(shape))
    targets: dict[str, list[Operand | None]] = {
        "scales": [given([1 / 3, 1.1, 1.2, 2 / 3])],
        "sizes": [None, given([9, 2, 21, 6], np.int64)],
    }
    mappings = ["half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"]
    for mapping, rounding, target in product(mappings, ["floor", "round_prefer_floor", "round_prefer_ceil"], targets):
        options = {"coordinate_transformation_mode": mapping, "nearest_mode": rounding}
        yield case(f"nearest_{mapping}_{rounding}_{target}", "Resize@19", [x, None, *targets[target]], "y", **options)
    yield case("resize_same_size", "Resize", [floats(2, "L"), None, given([1, 1.25])], mode="linear")


def long_lines() -> Iterator[Case]:
    """Sizes at which an op's body takes another way."""
    ties = Operand(("B", 1003), RANDOM.choice([-0.0, 0.0, -np.inf, *range(-40, 0)], (2, 1003)).astype(np.float32))
    yield case("top_ties", "TopK", [ties, stored(given([60], np.int64))], "y,at")
    whole = Operand((20011, "L"), RANDOM.integers(-(2**31), 2**31, (20011, 3), np.int32))
    yield case("top_least", "TopK", [whole, stored(given([5], np.int64))], "y,at", axis=0, largest=0)
    sizes: dict[str, int | str] = {"open": "N", "prime": 521}
    for name, size in sizes.items():
        signal = Operand((2, size, 2), RANDOM.uniform(-1, 1, (2, 521, 2)))
        yield case(f"dft_{name}", "DFT", [signal], inverse=int(size == 521))
    yield case("overlaps_wide", "ConvTranspose", [floats("B", 4, "L"), floats(4, 1, 25)], strides=[10], pads=[3, 12])
    options: dict[str, Any] = {"strides": [2, 3], "pads": [1, 0, 1, 0], "output_padding": [1, 2], "group": 2}
    yield case("overlaps_image", "ConvTranspose", [floats("B", 4, "L", 4), floats(4, 3, 3, 2), floats(6)], **options)


def corners() -> Iterator[Case]:
    """Where ONNX's text is silent or stricter."""
    numbers = given([-1.5, -129, -200, 128, 255.9, 300, 70000, 3e9, np.inf, np.nan])
    for name in ["UINT8", "INT8", "UINT16", "INT16"]:
        yield case(f"cast_{name.lower()}", "Cast", [numbers], to=onnx.TensorProto.DataType.Value(name))
    flat = given(np.repeat([[0.1], [12.7], [100.1]], 768, axis=1))
    yield case("flat_rows", "LayerNormalization", [flat, floats(768)], epsilon=1e-12)
    yield case("squeeze_no_axes", "Squeeze", [floats(1, 3, 1), given([], np.int64)])
    yield case("axis_twice", "ReduceMean", [floats("B", "L")], axes=[0, -2])
    yield case("mean_of_large", "ReduceMean", [given([[2e9, 2e9, -7], [-2e9, -2e9, 0]], np.int32)], axes=[1])
    yield case("mean_of_long", "ReduceMean", [given([[2**62] * 3, [5, -9, 0], [-5, 9, 0]], np.int64)], axes=[1])
    yield case("empty_auto_pad", "MaxPool", [floats(1, 1, "S")], kernel_shape=[2], pads=[1, 0], auto_pad="")
    yield case("empty_part", "Concat", [Operand(("N", "N"), np.zeros((0, 0), np.float32)), floats("B", 4)], axis=0)
    step, size = given(4, np.int64), given(16, np.int64)
    yield case("stft_rank_two", "STFT", [floats("B", 40), step, floats(16), size])
    body = onnx.parser.parse_graph(
        """step (int64 i, bool go, float old) => (bool again, float new, float row) <float enough = {9}> {
            new = Add(old, old)  again = Less(new, enough)  row = Neg(new)
        }"""
    )
    yield case("loop_break", "Loop", [given(10, np.int64), None, given(1)], "last,rows", body=body)


def features() -> Iterator[Case]:
    yield case("scaler", "ml.Scaler", [floats("B", 3)], offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, -1.0])
    yield case("classes", "ml.LabelEncoder", [ints([1, 7, 0], "L", dtype=np.int64)], classes_strings=["a", "b"])


def runtime_for(model: onnx.ModelProto) -> Any:
    """With one thread, since the order of a forest's sum and the rows that share a scale depend on their number."""
    return oracle.session(model, log_severity_level=3, intra_op_num_threads=1)


def write(folder: Path, case: Case) -> None:
    expected = case.expected or runtime_for(case.model).run(None, case.feed)
    results = {}
    for output, values in zip(case.model.graph.output, expected, strict=True):
        results[output.name] = values
        if output.type.HasField("sequence_type"):
            continue
        dtype = helper.np_dtype_to_tensor_dtype(values.dtype)
        output.type.CopyFrom(helper.make_tensor_type_proto(dtype, [None] * values.ndim))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    onnx.save(case.model, folder / "model.onnx")
    write_data_sets(folder, [(list(case.feed.items()), list(results.items()))])


def main() -> None:
    parser = command_line.parser(__doc__)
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
        nearest_pixels,
        corners,
        features,
        long_lines,
    ]:
        for each in family():
            write(out / each.name, each)


if __name__ == "__main__":
    main()
