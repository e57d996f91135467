"""Time single ops and small graphs in rulec and in ONNX Runtime, on one thread.

    python -m benchmarks.ops [PATTERN...]

Each case runs at a usual size and at ten times that work. Patterns choose cases by name, as in a shell. The exit status
is 1 if the two disagree.
"""

from __future__ import annotations

import fnmatch
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import rulec
from harness import command_line, side_by_side, table

Array = NDArray[Any]

OPSET = 20
SCALES = (1, 10)
BUDGET_S = 0.03
RANDOM = np.random.default_rng(0)


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    feeds: dict[str, Array]


@dataclass(frozen=True)
class Fixed:
    """An operand that is stored in the model, where a bare array is fed to it."""

    array: Array


def floats(*shape: int, dtype: str = "float32") -> Array:
    return RANDOM.standard_normal(shape, np.float32).astype(dtype)


def uniform(*shape: int, low: float = 0.1, high: float = 2.0) -> Array:
    return RANDOM.uniform(low, high, shape).astype(np.float32)


def positions(limit: int, *shape: int) -> Array:
    return RANDOM.integers(0, limit, shape)


def weights(*shape: int, dtype: str = "float32") -> Fixed:
    return Fixed((floats(*shape) * 0.05).astype(dtype))


def ints(values: Any) -> Fixed:
    return Fixed(np.asarray(values, np.int64))


def reals(values: Any) -> Fixed:
    return Fixed(np.asarray(values, np.float32))


def op(op_type: str, *operands: Array | Fixed | None, outputs: int = 1, **attributes: Any) -> Case:
    names = ["" if operand is None else f"x{index}" for index, operand in enumerate(operands)]
    feeds = {name: x for name, x in zip(names, operands, strict=True) if isinstance(x, np.ndarray)}
    results = [f"y{index}" for index in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, **attributes)],
        op_type,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(x.array, n) for n, x in zip(names, operands, strict=True) if isinstance(x, Fixed)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)
    return Case(onnx.shape_inference.infer_shapes(model), feeds)


def conv(image: Sequence[int], filters: Sequence[int], op_type: str = "Conv", **attributes: Any) -> Case:
    return op(op_type, floats(*image), weights(*filters), **attributes)


def recurrent(op_type: str, gates: int, steps: int, batch: int, direction: str = "forward") -> Case:
    size, ways = 128, 2 if direction == "bidirectional" else 1
    w, r, bias = weights(ways, gates * size, size), weights(ways, gates * size, size), weights(ways, 2 * gates * size)
    return op(op_type, floats(steps, batch, size), w, r, bias, outputs=2, hidden_size=size, direction=direction)


def resize(channels: int, scale: float, **attributes: Any) -> Case:
    return op("Resize", floats(1, channels, 80, 80), None, reals([1, 1, scale, scale]), **attributes)


def nms(count: int, classes: int) -> Case:
    corners = uniform(1, count, 2, high=600)
    boxes = np.concatenate([corners, corners + uniform(1, count, 2, low=20, high=120)], axis=2)
    scores = uniform(1, classes, count, low=0, high=1) ** 8
    return op("NonMaxSuppression", boxes, scores, ints([100]), reals([0.5]), reals([0.25]))


def roi_align(count: int) -> Case:
    corners = uniform(count, 2, high=30)
    boxes = np.concatenate([corners, corners + uniform(count, 2, low=4, high=18)], axis=1)
    batches = np.zeros(count, np.int64)
    return op("RoiAlign", floats(1, 64, 50, 50), boxes, batches, output_height=7, output_width=7, sampling_ratio=2)


def loop(trips: int, body: str, state: Array, outputs: int = 1) -> Case:
    return op(
        "Loop", np.array(trips), Fixed(np.array(True)), state, outputs=outputs, body=onnx.parser.parse_graph(body)
    )


STACKING_BODY = """body (int64 i, bool go, float[64] h) => (bool again, float[64] next, float[64] row) {
    again = Identity(go)  next = Tanh(h)  row = Neg(next)
}"""
GROWING_BODY = """body (int64 i, bool go, float[n] h) => (bool again, float[m] next) {
    again = Identity(go)  one = Constant<value = float[1] {1}>()  next = Concat<axis = 0>(h, one)
}"""
WRITING_BODY = """body (int64 i, bool go, float[n, 16] h) => (bool again, float[n, 16] next) {
    again = Identity(go)  axes = Constant<value = int64[1] {0}>()  at = Unsqueeze(i, axes)
    row = Gather(h, i)  new = Tanh(row)  next = ScatterND(h, at, new)
}"""
SCAN_BODY = """body (float[64] h, float[64] x) => (float[64] next, float[64] row) {
    sum = Add(h, x)  next = Tanh(sum)  row = Identity(next)
}"""

# Each takes the scale, by which the work grows.
CASES: dict[str, Callable[[int], Case]] = {
    "topk_vocabulary": lambda n: op("TopK", floats(1, 50_000 * n), ints([50]), outputs=2),
    "topk_rows": lambda n: op("TopK", floats(64 * n, 1000), ints([5]), outputs=2),
    "topk_full_sort": lambda n: op("TopK", floats(50_000 * n), ints([50_000 * n]), outputs=2),
    "unique": lambda n: op("Unique", positions(5000 * n, 20_000 * n), outputs=4),
    "cumsum_last": lambda n: op("CumSum", floats(8, 50_000 * n), ints(1)),
    "cumsum_first": lambda n: op("CumSum", floats(512 * n, 768), ints(0)),
    "nonzero": lambda n: op("NonZero", floats(300 * n, 1000) > 1),
    "compress": lambda n: op("Compress", floats(8400 * n, 84), floats(8400 * n) > 1, axis=0),
    "nms": lambda n: nms(1000 * n, 1),
    "nms_80_classes": lambda n: nms(840 * n, 80),
    "roi_align": lambda n: roi_align(50 * n),
    "resize_nearest": lambda n: resize(32 * n, 2, mode="nearest"),
    "resize_linear": lambda n: resize(32 * n, 2, mode="linear"),
    "resize_cubic": lambda n: resize(3 * n, 2, mode="cubic"),
    "resize_antialias": lambda n: resize(32 * n, 0.3, mode="linear", antialias=1),
    "grid_sample": lambda n: op("GridSample", floats(n, 32, 64, 64), uniform(n, 64, 64, 2, low=-1, high=1)),
    "conv_transpose_2x2": lambda n: conv((n, 64, 32, 32), (64, 32, 2, 2), "ConvTranspose", strides=[2, 2]),
    "conv_transpose_4x4": lambda n: conv(
        (n, 64, 32, 32), (64, 32, 4, 4), "ConvTranspose", strides=[2, 2], pads=[1] * 4
    ),
    "conv_transpose_vocoder": lambda n: conv(
        (1, 256, 100 * n), (256, 128, 16), "ConvTranspose", strides=[8], pads=[4, 4]
    ),
    "conv_transpose_istft": lambda n: conv((1, 514, 20 * n), (514, 1, 512), "ConvTranspose", strides=[128]),
    "conv1d": lambda n: conv((1, 80, 1000 * n), (256, 80, 3), pads=[1, 1]),
    "conv1d_waveform": lambda n: conv((1, 1, 16_000 * n), (512, 1, 10), strides=[5]),
    "conv1d_depthwise": lambda n: conv((1, 256, 500 * n), (256, 1, 31), group=256, pads=[15, 15]),
    "conv3d": lambda n: conv((1, 16, 8 * n, 32, 32), (32, 16, 3, 3, 3), pads=[1] * 6),
    "conv_dilated": lambda n: conv((n, 64, 33, 33), (64, 64, 3, 3), dilations=[12, 12], pads=[12] * 4),
    "conv_3x3": lambda n: conv((n, 64, 56, 56), (64, 64, 3, 3), pads=[1] * 4),
    "conv_one_channel": lambda n: conv((1, 1, 256 * n, 256), (1, 1, 7, 7), pads=[3] * 4),
    "conv_batch_32": lambda n: conv((32, 32, 7 * n, 28), (64, 32, 3, 3), pads=[1] * 4),
    "max_pool": lambda n: op("MaxPool", floats(n, 64, 112, 112), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    "max_pool_indices": lambda n: op("MaxPool", floats(n, 64, 56, 56), outputs=2, kernel_shape=[2, 2], strides=[2, 2]),
    "average_pool": lambda n: op("AveragePool", floats(n, 64, 56, 56), kernel_shape=[3, 3], pads=[1] * 4),
    "lrn": lambda n: op("LRN", floats(n, 96, 27, 27), size=5),
    "instance_norm": lambda n: op("InstanceNormalization", floats(n, 64, 64, 64), weights(64), weights(64)),
    "lstm": lambda n: recurrent("LSTM", 4, 100 * n, 1),
    "lstm_batch_32": lambda n: recurrent("LSTM", 4, 20 * n, 32, "bidirectional"),
    "gru": lambda n: recurrent("GRU", 3, 100 * n, 1),
    "loop_stacking": lambda n: loop(1000 * n, STACKING_BODY, floats(64), outputs=2),
    "loop_growing": lambda n: loop(1000 * n, GROWING_BODY, floats(1)),
    "loop_writing_rows": lambda n: loop(300 * n, WRITING_BODY, floats(300 * n, 16)),
    "scan": lambda n: op(
        "Scan", floats(64), floats(1000 * n, 64), outputs=2, num_scan_inputs=1, body=onnx.parser.parse_graph(SCAN_BODY)
    ),
    "scatter_nd_rows": lambda n: op(
        "ScatterND", floats(2000 * n, 256), RANDOM.permutation(2000 * n)[: 500 * n, None], floats(500 * n, 256)
    ),
    "scatter_elements_add": lambda n: op(
        "ScatterElements",
        floats(1000 * n, 64),
        positions(1000 * n, 5000 * n, 64),
        floats(5000 * n, 64),
        reduction="add",
    ),
    "gather_rows": lambda n: op("Gather", weights(10_000, 384), positions(10_000, 512 * n)),
    "gather_elements": lambda n: op("GatherElements", floats(256 * n, 512), positions(512, 256 * n, 512), axis=1),
    "gather_nd": lambda n: op("GatherND", floats(200, 200, 64), positions(200, 5000 * n, 2)),
    "one_hot": lambda n: op("OneHot", positions(1000, 512 * n), ints(1000), reals([0, 1])),
    "einsum_attention": lambda n: op(
        "Einsum", floats(n, 128, 8, 64), floats(n, 128, 8, 64), equation="bqhd,bkhd->bhqk"
    ),
    "einsum_chain": lambda n: op(
        "Einsum", floats(64 * n, 128), floats(128, 128), floats(128, 128), equation="ij,jk,kl->il"
    ),
    "pow": lambda n: op("Pow", uniform(300_000 * n), reals(1.7)),
    "pow_half": lambda n: op("Pow", uniform(300_000 * n), reals(0.5)),
    "log": lambda n: op("Log", uniform(300_000 * n)),
    "sin": lambda n: op("Sin", floats(300_000 * n)),
    "exp": lambda n: op("Exp", floats(300_000 * n)),
    "exp_f64": lambda n: op("Exp", floats(300_000 * n, dtype="float64")),
    "softplus": lambda n: op("Softplus", floats(300_000 * n)),
    "mish": lambda n: op("Mish", floats(300_000 * n)),
    "elu": lambda n: op("Elu", floats(300_000 * n)),
    "log_softmax": lambda n: op("LogSoftmax", floats(8 * n, 32_000)),
    "softmax_channels": lambda n: op("Softmax", floats(n, 21, 128, 128), axis=1),
    "stft": lambda n: op("STFT", floats(1, 16_000 * n, 1), ints(160), reals(np.hanning(512)), ints(512)),
    "dft": lambda n: op("DFT", floats(1, 1024 if n == 1 else 8192, 1), None, ints(1)),
    "argmax_last": lambda n: op("ArgMax", floats(8 * n, 50_000), axis=1),
    "argmax_channels": lambda n: op("ArgMax", floats(n, 21, 128, 128), axis=1),
    "reduce_sum_first": lambda n: op("ReduceSum", floats(1000 * n, 512), ints([0])),
    "reduce_max_short_rows": lambda n: op("ReduceMax", floats(100_000 * n, 3), ints([1])),
    "transpose": lambda n: op("Transpose", floats(512 * n, 1024)),
    "transpose_image": lambda n: op("Transpose", positions(256, n, 480, 640, 3).astype(np.uint8), perm=[0, 3, 1, 2]),
    "depth_to_space": lambda n: op("DepthToSpace", floats(n, 48, 96, 96), blocksize=4, mode="CRD"),
    "pad_reflect": lambda n: op("Pad", floats(n, 32, 128, 128), ints([0, 0, 3, 3] * 2), mode="reflect"),
    "tile": lambda n: op("Tile", floats(64 * n, 256), ints([4, 4])),
    "matmul_f16": lambda n: op("MatMul", floats(64 * n, 768, dtype="float16"), weights(768, 768, dtype="float16")),
    "matmul_f64": lambda n: op("MatMul", floats(64 * n, 768, dtype="float64"), weights(768, 768, dtype="float64")),
    "matmul_batch_32": lambda n: op("MatMul", floats(32, 8 * n, 384), weights(384, 1536)),
    "matmul_tiny_batched": lambda n: op("MatMul", floats(10_000 * n, 4, 4), floats(10_000 * n, 4, 4)),
    "matmul_vector": lambda n: op("MatMul", floats(2000 * n, 384), floats(384)),
    "matmul_query": lambda n: op("Gemm", floats(1, 384), floats(2000 * n, 384), transB=1),
    "det": lambda n: op("Det", floats(1000 * n, 3, 3)),
    "concat_500": lambda n: op("Concat", *(floats(32, 16) for _ in range(500 * n)), axis=1),
    "split_100": lambda n: op("Split", floats(32, 1600 * n), outputs=100 * n, axis=1, num_outputs=100 * n),
}


def agree(actual: Sequence[Array], expected: Sequence[Array]) -> bool:
    return all(
        a.shape == b.shape and np.allclose(a, b, rtol=0, atol=2e-3 * np.abs(b).max(initial=0) * (b.dtype.kind == "f"))
        for a, b in zip(actual, expected, strict=True)
    )


def measure(name: str) -> list[float]:
    """Prints the case's row, and gives rulec's time over ONNX Runtime's at each size."""
    cells, ratios = [], []
    for case in map(CASES[name], SCALES):
        model = case.model.SerializeToString()
        sessions = [rulec.InferenceSession(model, threads=1, cache=False), side_by_side.peer(model)]
        if not agree(*(session.run(None, case.feeds) for session in sessions)):
            sys.exit(f"{name} differs")
        ours, theirs = side_by_side.best_ms(sessions, case.feeds, BUDGET_S)
        cells += [table.cell(ours, ".3f"), table.cell(theirs, ".3f"), table.cell(ours / theirs)]
        ratios.append(ours / theirs)
    table.row(name, *cells)
    return ratios


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    patterns = parser.parse_args().patterns
    names = [name for name in CASES if any(fnmatch.fnmatch(name, pattern) for pattern in patterns)]
    if not names:
        parser.error(f"no case matches; choose from {', '.join(CASES)}")
    table.header("case", "rulec ms", "ORT ms", "ratio", "ten times the work", "ORT ms", "ratio")
    usual, large = zip(*map(measure, names), strict=True)
    means = statistics.geometric_mean(usual), statistics.geometric_mean(large)
    for title, (first, second) in [("geometric mean", means), ("worst", (max(usual), max(large)))]:
        table.row(title, "", "", table.cell(first), "", "", table.cell(second))


if __name__ == "__main__":
    main()
