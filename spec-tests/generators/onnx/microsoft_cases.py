"""Write one-node cases of the `com.microsoft` ops that quantisers, optimisers and model builders make.

    python -m generators.onnx.microsoft_cases OUT_DIR

ONNX Runtime is the oracle. Its products of bytes may saturate, so signed weights stay within 7 bits, but in the cases
called `full_range_*`, whose results come from NumPy.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from generators.onnx.contrib_cases import RANDOM, Case, Operand, case, fixed, floats, given, ints, packed, stored, write
from harness import command_line

Operands = list[Operand | None]


def codes(dtype: type, *shape: int | str, least: int | None = None, most: int | None = None) -> Operand:
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    low, high = limits.min if least is None else least, limits.max if most is None else most
    return Operand(shape, RANDOM.integers(low, high + 1, fixed(shape)).astype(dtype))


def weights(*shape: int) -> Operand:
    return stored(codes(np.int8, *shape, least=-60, most=60))


def scales(size: float, *shape: int) -> Operand:
    return stored(given(RANDOM.uniform(size / 2, size, shape)))


def coding(scale: object, zero: object, dtype: type = np.uint8) -> Operands:
    """A scale and a zero point."""
    return [stored(given(scale)), stored(given(zero, dtype))]


def elementwise() -> Iterator[Case]:
    x, wide = floats("B", 3, 4), coding([1e-4, 2e-5, 3e-4], [0, 30000, 7], np.uint16)
    yield case("quantize_16", "ms.QuantizeLinear", [x, *wide], axis=1)
    yield case("dequantize_16", "ms.DequantizeLinear", [codes(np.uint16, "B", 3, 4), *wide])
    for dtype in [np.uint8, np.int8]:
        name, a, b = dtype.__name__, codes(dtype, "B", "L", 20), codes(dtype, "L", 1)
        left, right, result = coding(0.031, 100, dtype), coding(0.017, 3, dtype), coding(0.053, 61, dtype)
        yield case(f"add_{name}", "ms.QLinearAdd", [a, *left, b, *right, *result])
        yield case(f"mul_{name}", "ms.QLinearMul", [a, *left, b, *right, *result])
        yield case(f"sigmoid_{name}", "ms.QLinearSigmoid", [a, *left, *coding(1 / 250, 2, dtype)])
        yield case(f"leaky_{name}", "ms.QLinearLeakyRelu", [a, *left, *result], alpha=0.2)
        unit = coding(1 / 256, np.iinfo(dtype).min, dtype)
        yield case(f"softmax_{name}", "ms.QLinearSoftmax", [a, *left, *unit], axis=1, opset=13 - (dtype == np.int8))
    a, b, halves, odd = codes(np.uint8, "L", 20), codes(np.uint8, "L", 20, most=9), coding(0.5, 4), coding(1, 3)
    yield case("add_ties", "ms.QLinearAdd", [a, *halves, b, *halves, *odd])
    yield case("mul_ties", "ms.QLinearMul", [b, *halves, b, *coding(1, 1), *odd])
    yield case("sigmoid_no_zeros", "ms.QLinearSigmoid", [b, given(0.3), None, given(0.0041), None])
    yield case("sigmoid_no_zero", "ms.QLinearSigmoid", [b, given(0.3), None, *coding(0.0041, 0)])
    flags = Operand((20,), RANDOM.random(20) < 0.5)
    yield case("where", "ms.QLinearWhere", [flags, a, *coding(0.3, 9), b, *odd, *odd])
    yield case("concat", "ms.QLinearConcat", [*odd, a, *coding(0.31, 9), b, *odd, a, *halves], axis=-1)


def images() -> Iterator[Case]:
    x, source, result = codes(np.uint8, "B", 8, 7, 8), coding(0.031, 100), coding(0.0173, 61)
    window: dict[str, Any] = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
    for last in [0, 1]:
        operands = [x, *source, *result]
        yield case(f"average_{last}", "ms.QLinearAveragePool", operands, channels_last=last, **window)
        yield case(f"global_average_{last}", "ms.QLinearGlobalAveragePool", operands, channels_last=last)
    yield case("max_pool", "ms.NhwcMaxPool", [x], ceil_mode=1, **window)
    bias, filters = (
        stored(codes(np.int32, 12, least=-900, most=900)),
        [scales(0.002, 12), stored(given([0] * 12, np.int8))],
    )
    operands = [x, *source, weights(12, 8, 3, 2), *filters, *result, bias]
    yield case("conv_last", "ms.QLinearConv", operands, channels_last=1, **window)
    yield case("conv_standard", "QLinearConv", operands, **window)
    depthwise = [x, *source, weights(8, 1, 3, 2), *coding(0.002, 0, np.int8), *result]
    yield case("conv_depthwise", "QLinearConv", depthwise, group=8, **window)

    operands = [floats("B", 4, 6, 6), stored(floats(16, 4, 3, 3)), stored(floats(16))]
    for name, parameters in {"LeakyRelu": [0.1], "Clip": [-0.5, 1.0], "HardSigmoid": [0.3, 0.4]}.items():
        yield case(f"fused_conv_{name}", "ms.FusedConv", operands, activation=name, activation_params=parameters)
    yield case("fused_conv_sum", "ms.FusedConv", [*operands, floats("B", 16, 4, 4)], activation="Relu")


def products() -> Iterator[Case]:
    operands: Operands = [floats("L", 6), stored(floats(5, 6)), stored(floats(5))]
    functions: dict[str, dict[str, Any]] = {
        "Tanh": {},
        "Elu": {"activation_alpha": 0.4},
        "Selu": {"activation_alpha": 1.2, "activation_gamma": 0.7},
        "HardSigmoid": {"activation_alpha": 0.3, "activation_beta": 0.4},
    }
    for name, parameters in functions.items():
        yield case(f"fused_gemm_{name}", "ms.FusedGemm", operands, activation=name, transB=1, beta=0.5, **parameters)
    yield case("transposed_product", "ms.TransposeMatMul", operands[:2], transB=1, alpha=0.5)
    yield case("product_16", "ms.MatMulInteger16", [codes(np.int16, "L", 2), codes(np.int16, 2, 3)])

    a, source, bias = codes(np.uint8, "L", 16), coding(0.031, 100), stored(codes(np.int32, 5, least=-900, most=900))
    columns: Operands = [scales(0.002, 5), stored(codes(np.int8, 5, least=-3, most=3))]
    operands = [a, *source, weights(5, 16), *columns, bias]
    yield case("gemm_codes", "ms.QGemm", [*operands, *coding(0.0173, 61)], transB=1, alpha=0.7)
    yield case("gemm_floats", "ms.QGemm", operands, transB=1)
    operands = [codes(np.uint8, 7, "L"), *source, codes(np.uint8, 7, 5), *coding(0.002, 120)]
    yield case("gemm_inputs", "ms.QGemm", operands, transA=1)
    yield case("product_standard", "QLinearMatMul", [a, *source, weights(16, 5), *columns, *coding(0.0173, 61)])
    operands = [codes(np.uint8, "B", "L", 16), weights(16, 5), given(0.03), columns[0], given(9, np.uint8), columns[1]]
    yield case("product_to_float", "ms.MatMulIntegerToFloat", [*operands, floats(5)])
    operands = [codes(np.uint8, "B", "L", 6), codes(np.uint8, "B", 6, 5), given(0.03), given([0.002])]
    yield case("product_to_float_batch", "ms.MatMulIntegerToFloat", operands)
    yield case(
        "dynamic_product", "ms.DynamicQuantizeMatMul", [floats("B", "L", 16), weights(16, 5), *columns, floats(5)]
    )

    a, b = codes(np.uint8, "L", 64, least=200), stored(given(RANDOM.choice([-128, 127], (64, 5)), np.int8))
    gemm = case("full_range_gemm", "ms.QGemm", [a, *coding(0.5, 3), b, *coding(0.25, 0, np.int8)])
    gemm.expected = [((a.values.astype(np.int64) - 3) @ b.values / 8).astype(np.float32)]
    yield gemm


def layers() -> Iterator[Case]:
    x, w, bias = codes(np.uint8, "B", "L", 8), weights(8, 24), stored(floats(24))
    mask, zeros = ints([1, 1, 0, 0, 1, 1], "B", "L"), [given(120, np.uint8), stored(given(1, np.int8))]
    operands: Operands = [x, w, bias, given(0.01), scales(0.01, 24), mask, *zeros]
    yield case("attention", "ms.QAttention", operands, num_heads=2)
    operands = [x, w, bias, given(0.01), scales(0.01), None, *zeros, floats(2, "B", 2, "P", 4)]
    yield case("attention_past", "ms.QAttention", operands, "y,present", num_heads=2, unidirectional=1)

    for name, columns in [("tensor", ()), ("columns", (16,))]:
        zero = stored(given(np.zeros((2, *columns)), np.int8))
        operands = [floats("S", "L", 8), weights(2, 8, 16), weights(2, 4, 16), floats(2, 32), None, floats(2, "L", 4)]
        operands += [None, None, scales(0.01, 2, *columns), zero, scales(0.01, 2, *columns), zero]
        both: dict[str, Any] = {"direction": "bidirectional", "hidden_size": 4}
        yield case(f"lstm_{name}", "ms.DynamicQuantizeLSTM", operands, "y,h,c", **both)

    tokens, tables = ints([4, 0, 2, 1, 1, 3], "B", "L"), [(5, 8), (6, 8), (2, 8), (8,), (8,)]
    operands = [tokens, mask, *(stored(packed(*shape)) for shape in tables), mask]
    operands += [*(scales(0.01) for _ in tables), *(stored(codes(np.uint8)) for _ in tables)]
    yield case("embed", "ms.QEmbedLayerNormalization", operands, "y,kept")


def few_bits() -> Iterator[Case]:
    op, picks = "ms.GatherBlockQuantized", ints([4, 0, -2, 1, 1, 3], "B", "L", dtype=np.int64)
    for bits in [2, 4, 8]:
        operands: Operands = [stored(packed(5, 5 * bits)), picks, scales(0.1, 5, 3)]
        zeros = stored(packed(5, (3 * bits + 7) // 8))
        yield case(f"gather_{bits}", op, operands if bits == 8 else [*operands, zeros], bits=bits, block_size=16)
    signed = case("gather_signed", op, [stored(codes(ml_dtypes.int4, 5, 32)), picks, scales(0.1, 5, 2)], block_size=16)
    table, zeros = stored(codes(ml_dtypes.uint4, 3, 20)), stored(codes(ml_dtypes.uint4, 3, 2))
    operands = [table, ints([19, 0, -6], "L"), scales(0.1, 3, 2), zeros]
    for each in [signed, case("gather_within_blocks", op, operands, block_size=16, gather_axis=1)]:
        each.model.ir_version = 10
        yield each
    for kind in [0, 1]:
        operands = [floats("B", "L", 13), stored(packed(33)), scales(1, 5)]
        yield case(f"bnb_{kind}", "ms.MatMulBnb4", operands, K=13, N=5, block_size=16, quant_type=kind)


def experts() -> Iterator[Case]:
    gated: dict[str, Any] = {"activation_type": "swiglu", "swiglu_fusion": 1, "swiglu_limit": 0.8, "k": 2}
    gated |= {"activation_alpha": 1.702, "activation_beta": 1.0, "normalize_routing_weights": 1}
    x, logits = floats(2, 3, 32), floats(6, 4)
    layer = [stored(floats(4, 32, 32)), stored(floats(4, 32))]
    yield case("experts_gelu", "ms.MoE", [x, logits, *layer, layer[0]], activation_type="gelu", k=2)
    yield case("experts_gated", "ms.MoE", [x, logits, *layer, stored(floats(4, 32, 16)), layer[1]], **gated)
    first, second = (
        [stored(packed(4, 64, 32)), scales(0.003, 4, 64), None],
        [stored(packed(4, 32, 32)), scales(0.01, 4, 32)],
    )
    yield case("experts_8", "ms.QMoE", [x, logits, *first, *second], expert_weight_bits=8, **gated)
    first = [stored(packed(4, 64, 16)), scales(0.05, 4, 64, 2), stored(floats(4, 64))]
    operands = [x, logits, *first, stored(packed(4, 32, 16)), scales(0.05, 4, 32, 2), layer[1], None, None, None]
    yield case("experts_4", "ms.QMoE", operands, "y", block_size=16, **gated | {"normalize_routing_weights": 0})
    operands += [stored(packed(4, 64, 1)), stored(packed(4, 32, 1)), None, Operand((6, 4), floats(6, 4).values + 1)]
    yield case("experts_4_zeros", "ms.QMoE", operands, block_size=16, **gated)


def decoders() -> Iterator[Case]:
    x, heads = floats("B", "L", 8), floats("B", "L", 2)
    operands: Operands = [x, floats("B", "L", 8), floats("B", "L", 6), floats("B", 2, 4, 3), heads, heads]
    yield case("linear_attention", "ms.LinearAttention", operands, "y,state", q_num_heads=2, kv_num_heads=2)
    yield case("attention_gate", "ms.LinearAttentionGate", [heads, floats(2), floats(2), heads], "decay,beta")
    op, filters = "ms.CausalConvWithState", [floats(8, 1, 3), floats(8)]
    yield case("causal_conv", op, [floats("B", 8, "L"), *filters], "y,state", activation="silu")
    yield case("causal_conv_last", op, [x, *filters, floats("B", 4, 8)], "y,state", channels_last=1, dilation=2)
    yield case("gated_norm", "ms.GatedRMSNorm", [x, floats(4), floats("B", "L", 8)])
    yield case("gated_add", "ms.GatedAdd", [x, floats("B", "L", 8), floats("B", "L", 1)])
    operands = [floats("B", "L", 32), codes(np.int64, 3, "B", "L", least=0, most=8), floats(9, 8), floats(9, 8)]
    for layout in [0, 1]:
        sections: dict[str, Any] = {"mrope_section": [4, 2, 2], "mrope_layout": layout, "interleaved": layout}
        yield case(f"rotary_{layout}", "ms.MRotaryEmbedding", operands, num_heads=2, scale=1 - layout / 2, **sections)


def text_and_distances() -> Iterator[Case]:
    texts, common = given(["a cat, two dogs", "", "x;é  yz"], object), {"pad_value": "#", "mincharnum": 1}
    yield case("tokens_matched", "ms.Tokenizer", [texts], tokenexp="[a-z]+", mark=1, pad_value="#", mincharnum=2)
    yield case("tokens_separated", "ms.Tokenizer", [texts], "y", separators=[" ", "[,;]"], mark=0, **common)
    yield case("tokens_letters", "ms.Tokenizer", [texts], "y", tokenexp=".", mark=0, **common)
    yield case("distances", "ms.CDist", [floats("L", 4), floats(5, 4)], metric="euclidean")


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    for family in [elementwise, images, products, layers, few_bits, experts, decoders, text_and_distances]:
        for each in family():
            write(out / each.name, each)


if __name__ == "__main__":
    main()
