"""Write cases of small models that ONNX Runtime's own quantisers and optimisers have rewritten.

    python -m generators.onnx.tool_cases OUT_DIR

Each must hold the ops that its tool is here to make. One rounding that flips changes all that follows it, so the
results are compared by their cosine.
"""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from generators.onnx.contrib_cases import RANDOM, Case, write
from harness import command_line

Feed = dict[str, Any]
Tool = Callable[[Path, Feed], None]


def parsed(name: str, text: str, feed: Feed, **shapes: tuple[int, ...]) -> Case:
    """`shapes` are those of the weights."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]> {name} {text}')
    for key, shape in shapes.items():
        model.graph.initializer.append(numpy_helper.from_array(RANDOM.normal(0, 0.2, shape).astype(np.float32), key))
    for node in model.graph.node:
        node.name = node.output[0]
    return Case(name, model, feed)


def image_net() -> Case:
    text = """(float[N,4,12,12] x) => (float[N,10] y) {
        c1 = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)  r1 = Relu(c1)
        c2 = Conv<pads = [1, 1, 1, 1], group = 16>(r1, w2)  gate = Sigmoid(c2)  swish = Mul(c2, gate)
        sum = Add(swish, r1)  leaky = LeakyRelu<alpha = 0.1>(sum)
        mean = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(leaky)
        peak = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(leaky)
        both = Concat<axis = 1>(mean, peak)  pooled = GlobalAveragePool(both)  flat = Flatten(pooled)
        dense = Gemm<transB = 1>(flat, w3, b3)  hidden = Tanh(dense)  logits = MatMul(hidden, w4)  y = Softmax(logits)
    }"""
    feed = {"x": RANDOM.normal(0, 1, (3, 4, 12, 12)).astype(np.float32)}
    return parsed("image", text, feed, w1=(16, 4, 3, 3), b1=(16,), w2=(16, 1, 3, 3), w3=(24, 32), b3=(24,), w4=(24, 10))


def text_net() -> Case:
    text = """(int32[B,L] tokens) => (float[B,L,16] y) <int64[1] one = {1}, float[B,L,32] sum> {
        embedded, kept = com.microsoft.EmbedLayerNormalization(tokens, "", words, places, "", gain, shift)
        attended = com.microsoft.Attention<num_heads = 2>(embedded, w1, b1)
        again = Gather(others, tokens)  sum = Add(attended, again)
        steps = LSTM<hidden_size = 32>(sum, w2, r2)  rows = Squeeze(steps, one)
        product = MatMul(rows, w3)  y = Add(product, b3)
    }"""
    tables = {"words": (50, 32), "places": (9, 32), "others": (50, 32), "gain": (32,), "shift": (32,)}
    layers = {"w1": (32, 96), "b1": (96,), "w2": (1, 128, 32), "r2": (1, 128, 32), "w3": (32, 16), "b3": (16,)}
    return parsed("text", text, {"tokens": RANDOM.integers(0, 50, (2, 7), np.int32)}, **tables, **layers)


class OneFeed(quantization.CalibrationDataReader):  # type: ignore[misc]  # the package has no types
    def __init__(self, feed: Feed) -> None:
        self.feeds = iter([feed])

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def static(path: Path, feed: Feed, form: str, **options: Any) -> None:
    """With 7-bit weights, no sum of ONNX Runtime's saturates."""
    options = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True, "reduce_range": True} | options
    quantization.quantize_static(path, path, OneFeed(feed), quantization.QuantFormat[form], **options)


def dynamic(path: Path, _: Feed) -> None:
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(path, path, reduce_range=True, extra_options=options)


def four_bits(path: Path, _: Feed) -> None:
    tool = MatMulNBitsQuantizer(onnx.load(path), block_size=16, op_types_to_quantize=("MatMul", "Gather"))
    tool.process()
    onnx.save(tool.model.model, path)


def normal_floats(path: Path, _: Feed) -> None:
    tool = MatMulBnb4Quantizer(onnx.load(path), MatMulBnb4Quantizer.NF4, 16)
    tool.process()
    onnx.save(tool.model.model, path)


def extended(path: Path, _: Feed) -> None:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    ort.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])


OPERATORS, PAIRS = partial(static, form="QOperator"), partial(static, form="QDQ")
OWN_PAIRS = partial(PAIRS, activation_type=quantization.QuantType.QUInt16, extra_options={"UseQDQContribOps": True})
LINEAR = "QGemm QLinearAdd QLinearMul QLinearSigmoid QLinearLeakyRelu QLinearAveragePool QLinearConcat QLinearSoftmax"

# Each has a model, the tools that it goes through, and the `com.microsoft` ops that they must make.
RECIPES: dict[str, tuple[Callable[[], Case], list[Tool], str]] = {
    "image_operators": (image_net, [OPERATORS], f"{LINEAR} QLinearGlobalAveragePool"),
    "image_pairs_extended": (image_net, [PAIRS, extended], LINEAR),
    "image_own_pairs": (image_net, [OWN_PAIRS], "QuantizeLinear DequantizeLinear"),
    "image_extended": (image_net, [extended], "FusedConv FusedGemm"),
    "text_dynamic": (text_net, [dynamic], "QAttention DynamicQuantizeLSTM"),
    "text_dynamic_extended": (text_net, [dynamic, extended], "DynamicQuantizeMatMul"),
    "text_four_bits": (text_net, [four_bits], "MatMulNBits GatherBlockQuantized"),
    "text_normal_floats": (text_net, [normal_floats], "MatMulBnb4"),
}


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    logging.disable(logging.WARNING)
    for name, (make, tools, wanted) in RECIPES.items():
        case = make()
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch) / "model.onnx"
            onnx.save(case.model, path)
            for tool in tools:
                tool(path, case.feed)
            case.model = onnx.load(path)
        made = {node.op_type for node in case.model.graph.node if node.domain == "com.microsoft"}
        if missing := set(wanted.split()) - made:
            raise SystemExit(f"{name} has only {sorted(made)}, and lacks {sorted(missing)}")
        write(out / name, case)
        (out / name / "check.txt").write_text("cosine 0.9999\n")


if __name__ == "__main__":
    main()
