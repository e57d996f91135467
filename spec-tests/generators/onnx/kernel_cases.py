"""Write case folders for the judge that reach each of the CPU's kernels, and the edges of their tiles and strips.

    python -m generators.onnx.kernel_cases OUT_DIR

Weights are seeded, each model is run at several sizes, and ONNX Runtime is the oracle, with optimisations off.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from harness import command_line, oracle

RANDOM = np.random.default_rng(0)
Array = NDArray[Any]


def floats(*shape: int) -> Array:
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def scales(*shape: int) -> Array:
    return np.asarray(RANDOM.uniform(0.01, 0.02, shape), np.float32)


def codes(dtype: type, least: int, most: int, *shape: int) -> Array:
    return np.asarray(RANDOM.integers(least, most + 1, shape)).astype(dtype)


@dataclass
class Case:
    name: str
    nodes: str  # in ONNX's text syntax, ending in `y`
    weights: Mapping[str, Array]
    feeds: Sequence[dict[str, Array]]  # a size that differs between them is symbolic
    result: type = np.float32
    oracle: str | None = None  # what ONNX Runtime runs in place of `nodes`


def convolutions() -> Iterator[Case]:
    layers: list[tuple[str, tuple[int, ...], int, str]] = [
        ("winograd", (110, 96, 3, 3), 1, "pads = [1, 1, 1, 1]"),
        ("winograd-uneven", (128, 88, 3, 3), 1, "pads = [0, 2, 1, 0]"),
        ("first-layer", (24, 3, 7, 7), 1, "pads = [3, 3, 3, 3], strides = [2, 2]"),
        ("strided", (40, 200, 3, 3), 1, "pads = [1, 1, 1, 1], strides = [2, 2]"),
        ("dilated", (16, 70, 3, 3), 1, "pads = [2, 2, 2, 2], dilations = [2, 2]"),
        ("pointwise", (72, 600, 1, 1), 1, "strides = [1, 2]"),
        ("grouped", (48, 5, 2, 3), 3, 'auto_pad = "SAME_LOWER"'),
        ("depthwise", (23, 1, 3, 3), 23, "pads = [1, 1, 1, 1], strides = [2, 1]"),
        ("depthwise-wide", (16, 1, 5, 5), 16, "pads = [2, 2, 2, 2]"),
        ("depthwise-strided", (80, 1, 5, 5), 80, "pads = [2, 2, 2, 2], strides = [2, 2]"),
        ("depthwise-dilated", (80, 1, 3, 3), 80, "pads = [2, 2, 2, 2], strides = [1, 2], dilations = [2, 2]"),
        ("one-filter", (1, 9, 3, 3), 1, "pads = [1, 1, 1, 1]"),
        ("line", (32, 20, 5), 1, "pads = [2, 1], strides = [2]"),
        ("volume", (16, 6, 2, 3, 2), 1, "pads = [1, 1, 0, 0, 1, 1]"),
    ]
    for name, shape, group, attributes in layers:
        nodes = f"c = Conv<group = {group}, {attributes}>(x, w, b) y = Relu(c)"
        weights = {"w": floats(*shape), "b": floats(shape[0])}
        sizes = [(1, 7, 10, 3), (2, 22, 13, 4), (1, 2, 3, 5)]
        images = [floats(batch, shape[1] * group, *space[: len(shape) - 2]) for batch, *space in sizes]
        yield Case(f"conv-{name}", nodes, weights, [{"x": image} for image in images])
        yield Case(f"conv-{name}-fixed", nodes, weights, [{"x": images[1]}])
    image = floats(1, 128, 16, 18)
    image[0, 3, 4, 5] = np.nan
    yield Case("conv-nan-stays-local", "y = Conv(x, w)", {"w": floats(128, 128, 3, 3)}, [{"x": image}])
    block = """
        a = Conv<pads = [1, 1, 1, 1]>(x, w) r = Relu(a) p = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(r)
        c = Conv<pads = [1, 1, 1, 1]>(p, v) s = Add(c, p) j = Concat<axis = 1>(s, r) y = GlobalAveragePool(j)"""
    weights = {"w": floats(64, 8, 3, 3), "v": floats(64, 64, 3, 3)}
    yield Case("conv-residual", block, weights, [{"x": floats(batch, 8, 9, 12)} for batch in (1, 3)])


def upsampling() -> Iterator[Case]:
    """Each follows a convolution, which leaves the channels innermost."""
    layers: list[tuple[str, tuple[int, ...], str]] = [
        ("blocks", (16, 24, 2, 2), "strides = [2, 2]"),
        ("overlaps", (16, 9, 4, 3), "strides = [2, 1], pads = [1, 0, 2, 1], output_padding = [1, 0]"),
        ("gaps", (16, 8, 3, 2), "strides = [2, 1], dilations = [1, 2]"),
        ("few-filters", (16, 3, 4, 4), "strides = [2, 2], pads = [1, 1, 1, 1]"),
        ("line", (16, 10, 16), "strides = [8], pads = [4, 4]"),
    ]
    for name, shape, attributes in layers:
        rank = len(shape) - 2
        weights = {"v": floats(16, 5, *[1] * rank), "w": floats(*shape), "b": floats(shape[1])}
        feeds = [{"x": floats(batch, 5, *space[:rank])} for batch, *space in [(1, 3, 1), (2, 19, 35)]]
        yield Case(f"transposed-{name}", f"c = Conv(x, v) y = ConvTranspose<{attributes}>(c, w, b)", weights, feeds)
    feeds = [{"x": floats(batch, 5, *space)} for batch, *space in [(1, 3, 1), (2, 19, 35)]]
    for mode, across in [("nearest", 3.0), ("nearest", 1.5), ("linear", 2.0)]:
        weights = {"v": floats(16, 5, 1, 1), "s": np.array([1, 1, 2, across], np.float32)}
        nodes = f'c = Conv(x, v) r = Resize<mode = "{mode}">(c, , s) y = Relu(r)'
        yield Case(f"resize-{mode}-{across}", nodes, weights, feeds)


def lines() -> Iterator[Case]:
    # Few distinct values, so that many tie.
    feeds = [{"x": np.round(floats(2, length) * 50)} for length in (7, 8, 55, 56, 1000, 40_003)]
    for largest in (0, 1):
        nodes = f"v, y = TopK<largest = {largest}>(x, k)"
        yield Case(f"top-k-open-{largest}", nodes, {"k": np.array([7])}, feeds, np.int64)
    for length in (128, 1024):
        yield Case(f"dft-{length}", "y = DFT(x)", {}, [{"x": floats(n, length, 2)} for n in (1, 3)])
    for size in (1, 2, 3, 4):
        yield Case(f"det-{size}", "y = Det(x)", {}, [{"x": floats(n, size, size)} for n in (2, 37)])
    rows = [
        {"x": floats(n, 300), "i": RANDOM.permutation(n)[: n // 2, None], "u": floats(n // 2, 300)} for n in (5, 900)
    ]
    yield Case("scatter-rows", "y = ScatterND(x, i, u)", {}, rows)
    yield Case("scatter-rows-fixed", "y = ScatterND(x, i, u)", {}, rows[1:])
    weights = {"p": np.array([0, 2, 4, 0, 1, 3])}
    yield Case("pad-reflect", 'y = Pad<mode = "reflect">(x, p)', weights, [{"x": floats(n, 4, 5)} for n in (1, 3)])
    feeds = [{"x": np.round(floats(3, length) * 9)} for length in (1, 70, 4100)]
    yield Case("log-softmax", "y = LogSoftmax(x)", {}, feeds)
    weights = {"s": floats(6), "b": floats(6)}
    feeds = [{"x": floats(2, 6, length)} for length in (5, 2500)]
    yield Case("instance-norm", "n = InstanceNormalization(x, s, b) y = Relu(n)", weights, feeds)


def attention() -> Iterator[Case]:
    def feed(queries: int, keys: int) -> dict[str, Array]:
        mask = np.where(floats(queries, keys) < -0.5, -np.inf, 0).astype(np.float32)
        mask[1:2] = -np.inf  # a query that sees nothing,
        mask[2:3, :300] = -np.inf  # one that sees nothing of the first strip,
        mask[3:4, -1] = np.nan  # and two that meet trouble in the last
        mask[4:5, -1] = np.inf
        return {"q": floats(2, queries, 20), "k": floats(2, keys, 20), "v": floats(2, keys, 27), "mask": mask}

    scores = "t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, t) m = Add(s, mask) "
    softmax = "p = Softmax(m) "
    guard = "n = IsNaN(p) g = Where(n, zero, p) "
    feeds = [feed(*sizes) for sizes in [(1, 1), (1, 530), (7, 33), (300, 257), (9, 700)]]
    finite = [each | {"mask": np.nan_to_num(each["mask"], nan=0, posinf=9, neginf=-3e38)} for each in feeds]
    yield Case("attention", f"{scores}{softmax}y = MatMul(p, v)", {}, finite)
    yield Case("attention-fixed", f"{scores}{softmax}y = MatMul(p, v)", {}, finite[3:4])
    yield Case("attention-not-finite", f"{scores}{softmax}y = MatMul(p, v)", {}, feeds)
    yield Case(
        "attention-guarded", f"{scores}{softmax}{guard}y = MatMul(g, v)", {"zero": np.zeros((), np.float32)}, feeds
    )


def integers() -> Iterator[Case]:
    rows = (1, 7, 130)
    for name, left, depth, bound in [
        ("small", np.uint8, 2100, 64),
        ("full", np.uint8, 64, 127),
        ("signed", np.int8, 64, 64),
        ("odd", np.uint8, 33, 64),
    ]:
        least = int(np.iinfo(left).min)
        weights = {"w": codes(np.int8, -bound, bound, depth, 50)}
        weights["w"][:, :2] = [bound, -bound]
        feeds = [{"x": codes(left, least, least + 255, n, depth), "z": codes(left, least, least + 255)} for n in rows]
        feeds[1]["x"][0] = least + 255
        # ONNX Runtime's own MatMulInteger saturates on AVX2.
        exact = "a = Cast<to = 6>(x) b = Cast<to = 6>(w) c = Cast<to = 6>(z) d = Sub(a, c) y = MatMul(d, b)"
        yield Case(f"bytes-{name}", "y = MatMulInteger(x, w, z)", weights, feeds, np.int32, exact)
    weights = {"s": scales(), "z": codes(np.uint8, 9, 200), "ws": scales(24), "b": floats(24)}
    dequantise = "d = DequantizeLinear(x, s, z) e = DequantizeLinear<axis = {}>(w, ws) "
    feeds = [{"x": codes(np.uint8, 0, 255, n, 40)} for n in rows]
    weights["w"] = codes(np.int8, -127, 127, 40, 24)
    yield Case("qdq-product", dequantise.format(1) + "m = MatMul(d, e) y = Add(m, b)", dict(weights), feeds)
    for channels, bound in [(3, 127), (8, 64), (6, 127)]:
        weights["w"] = codes(np.int8, -bound, bound, 24, channels, 3, 3)
        feeds = [{"x": codes(np.uint8, 0, 255, n, channels, 6 + n, 9)} for n in (1, 2)]
        nodes = dequantise.format(0) + "y = Conv<pads = [1, 0, 1, 2]>(d, e, b)"
        yield Case(f"qdq-conv-{channels}", nodes, dict(weights), feeds)


def narrow_weights() -> Iterator[Case]:
    feeds = [{"x": floats(n, 640)} for n in (1, 2, 45)]
    yield Case("weights-f32", "y = Gemm<transB = 1>(x, w)", {"w": floats(75, 640)}, feeds)
    few = [{"x": floats(n, 6)} for n in (1, 3, 700)]
    yield Case("weights-shallow", "y = MatMul(x, w)", {"w": floats(6, 1100)}, few)
    yield Case("weights-f16", "e = Cast<to = 1>(w) y = MatMul(x, e)", {"w": floats(640, 75).astype(np.float16)}, feeds)
    for name, bound in [("i8", 127), ("i4", 7)]:
        weights = {"w": codes(np.int8, -bound - 1, bound, 75, 640), "s": scales(75)}
        nodes = "e = DequantizeLinear<axis = 0>(w, s) t = Transpose(e) y = MatMul(x, t)"
        yield Case(f"weights-{name}", nodes, weights, feeds)
    weights = {"w": codes(np.uint8, 0, 255, 75, 20, 16), "s": scales(1500), "z": codes(np.uint8, 0, 255, 750)}
    nodes = "y = com.microsoft.MatMulNBits<K = 640, N = 75, bits = 4, block_size = 32>(x, w, s, z)"
    yield Case("weights-blocks", nodes, weights, feeds)


def block_products() -> Iterator[Case]:
    for bits, size, depth, has_zeros in [
        (4, 32, 96, False),
        (4, 16, 40, True),
        (8, 128, 256, True),
        (8, 32, 64, False),
    ]:
        blocks = -(-depth // size)
        weights = {
            "w": codes(np.uint8, 0, 255, 43, blocks, size * bits // 8),
            "s": scales(43 * blocks),
            "b": floats(43),
        }
        if has_zeros:
            weights["z"] = codes(np.uint8, 0, 255, 43 * -(-blocks * bits // 8))
        else:  # scales that are stored as bf16
            weights["s"] = (weights["s"].view(np.uint32) & 0xFFFF0000).view(np.float32)
        attributes = f"K = {depth}, N = 43, bits = {bits}, block_size = {size}, accuracy_level = 4"
        nodes = f"""m = com.microsoft.MatMulNBits<{attributes}>(x, w, s{", z" * has_zeros}) y = Add(m, b)"""
        yield Case(f"blocks-{bits}-{size}", nodes, weights, [{"x": floats(n, depth)} for n in (1, 2, 7, 101)])


def model_of(case: Case, nodes: str) -> onnx.ModelProto:
    header = '<ir_version: 9, opset_import: ["": 19, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} kernel () => () {{ {nodes} }}")
    symbols: dict[tuple[int, ...], str] = {}
    for name, values in case.feeds[0].items():
        sizes = zip(*(feed[name].shape for feed in case.feeds), strict=True)
        shape = [each[0] if len(set(each)) == 1 else symbols.setdefault(each, f"n{len(symbols)}") for each in sizes]
        model.graph.input.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values.dtype), shape)
        )
    result = helper.np_dtype_to_tensor_dtype(np.dtype(case.result))
    model.graph.output.append(helper.make_tensor_value_info("y", result, None))
    model.graph.initializer.extend(numpy_helper.from_array(values, name) for name, values in case.weights.items())
    return model


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    for family in [convolutions, upsampling, lines, attention, integers, narrow_weights, block_products]:
        for case in family():
            path = out / case.name / "model.onnx"
            path.parent.mkdir(parents=True)
            onnx.save(model_of(case, case.oracle or case.nodes), path)
            oracle.record(path, case.feeds)
            onnx.save(model_of(case, case.nodes), path)


if __name__ == "__main__":
    main()
