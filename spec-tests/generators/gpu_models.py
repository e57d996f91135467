"""Models with seeded weights, as graph text, which between them have every kind of GPU kernel."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count

WIDTH, HEADS, HIDDEN, LAYERS = 384, 12, 1536, 6
# The channels and the stride of each bottleneck block.
BLOCKS = [(64, 1), (128, 2), (256, 2), (512, 2)]
LINE = [1 << 15]
SEEDS = count(1)


def weights(shape: list[int], terms: int, dtype: str = "f32") -> str:
    return f"{dtype}(seeded(f32, {shape}, {next(SEEDS)}) * {terms**-0.5:.6f})"


def linear(x: str, inputs: int, outputs: int, dtype: str = "f32") -> str:
    return f"(MatMul({x}, {weights([inputs, outputs], inputs, dtype)}) + {weights([outputs], inputs, dtype)})"


def encoder() -> list[str]:
    def heads(perm: list[int]) -> str:
        return f"Transpose(Reshape({linear('x', WIDTH, WIDTH)}, [0, 0, {HEADS}, {WIDTH // HEADS}]), perm = {perm})"

    def add_and_norm(y: str) -> str:
        return f"let x = LayerNormalization(x + {y}, {weights([WIDTH], 1)}, {weights([WIDTH], WIDTH)})"

    lines = []
    for _ in range(LAYERS):
        lines += [
            f"let scores = MatMul({heads([0, 2, 1, 3])}, {heads([0, 2, 3, 1])}) * {(WIDTH // HEADS) ** -0.5:.6f}",
            f"let mixed = Transpose(MatMul(Softmax(scores), {heads([0, 2, 1, 3])}), perm = [0, 2, 1, 3])",
            add_and_norm(linear(f"Reshape(mixed, [0, 0, {WIDTH}])", WIDTH, WIDTH)),
            add_and_norm(linear(f"Gelu({linear('x', WIDTH, HIDDEN)})", HIDDEN, WIDTH)),
        ]
    return lines


def convnet() -> list[str]:
    def conv(x: str, inputs: int, outputs: int, size: int, stride: int = 1) -> str:
        filters = weights([outputs, inputs, size, size], inputs * size * size // 4)
        return f"Conv({x}, {filters}, {weights([outputs], 100)}, strides = {[stride] * 2}, pads = {[size // 2] * 4})"

    lines, channels = [f"let x = MaxPool(Relu({conv('x', 3, 64, 7, 2)}), kernel_shape = [2, 2], strides = [2, 2])"], 64
    for width, stride in BLOCKS:
        lines += [
            f"let y = Relu({conv('x', channels, width, 1)})",
            f"let y = Relu({conv('y', width, width, 3, stride)})",
            f"let x = Relu({conv('y', width, 4 * width, 1)} + {conv('x', channels, 4 * width, 1, stride)})",
        ]
        channels = 4 * width
    return lines


def separable() -> list[str]:
    """Depthwise convolutions between pointwise ones."""
    lines, width = [], 64
    for size in (3, 7):
        filters = weights([width, 1, size, size], size * size)
        lines += [
            f"let x = Relu(Conv(x, {weights([width, width, 1, 1], width)}))",
            f"let x = Conv(x, {filters}, group = {width}, pads = {[size // 2] * 4})",
        ]
    return lines


def long_rows() -> list[str]:
    return [f"let x = Softmax(LayerNormalization(x, {weights(LINE, 1)}, {weights(LINE, 1)}))", "let x = x * 1e3"]


def perceptron(dtype: str) -> list[str]:
    hidden = [f"Relu({linear('x', WIDTH, HIDDEN, dtype)})" for _ in range(LAYERS)]
    return [f"let x = x + {linear(layer, HIDDEN, WIDTH, dtype)}" for layer in hidden]


def cached_attention() -> list[str]:
    """One query of each head, over keys and values of which the last quarter is masked."""
    return [
        "let q = Slice(x, [0], [1], [2])",
        "let k, v = Split(Slice(x, [1], [8193], [2]), [4096, 4096], axis = 2)",
        "let mask = Concat(Expand(f16(0), [3072]), Expand(f16(-65504), [1024]), axis = 0)",
        "let x = MatMul(Softmax(MatMul(q, Transpose(k, perm = [0, 1, 3, 2])) * 0.125 + mask), v)",
    ]


def four_bits() -> list[str]:
    size, block = 2048, 32
    lines = []
    for _ in range(4):
        codes = f"seeded(u8, [{size}, {size // block}, {block // 2}], {next(SEEDS)})"
        scales = weights([size * size // block], 16 * size)
        lines += [
            f"let x = com.microsoft.MatMulNBits(x, {codes}, {scales}, K = {size}, N = {size}, block_size = {block})"
        ]
    return lines


def bytes_product() -> list[str]:
    return [
        "let codes, scale, zero = DynamicQuantizeLinear(x)",
        f"let x = f32(MatMulInteger(codes, seeded(i8, [{WIDTH}, {HIDDEN}], 1), zero)) * scale",
        "let x = ReduceMax(x, [1])",
    ]


def long_line(result: str) -> list[str]:
    """`result` may use the whole input as `line`, and as positions in it, `places`. Only a sample comes back."""
    return [
        "let line = Reshape(x, [-1])",
        "let places = Mod(i64(Abs(line) * 1e7), Size(line))",
        f"let x = Slice({result}, [0], [2147483647], [0], [1009])",
    ]


@dataclass
class Model:
    dtype: str
    # The first axis is left out.
    shape: list[int]
    batches: list[int]
    lines: list[str]

    def text(self) -> str:
        body = "".join(f"    {line}\n" for line in [*self.lines, "x"])
        return f"use onnx\ngraph(x: {self.dtype}[N, {', '.join(map(str, self.shape))}]) {{\n{body}}}\n"


MODELS = {
    "encoder": Model("f32", [128, WIDTH], [1, 32], encoder()),
    "convnet": Model("f32", [3, 224, 224], [1, 16], convnet()),
    "separable": Model("f32", [64, 28, 28], [1, 16], separable()),
    "one-token": Model("f32", [1, WIDTH], [1], perceptron("f32")),
    "halves": Model("f16", [128, WIDTH], [1, 32], perceptron("f16")),
    "long-cache": Model("f16", [8, 8193, 64], [1], cached_attention()),
    "four-bits": Model("f32", [2048], [1, 8], four_bits()),
    "bytes": Model("f32", [128, WIDTH], [1, 32], bytes_product()),
    "long-rows": Model("f32", LINE, [32], long_rows()),
    "sum": Model("f32", LINE, [1024], long_line("ReduceL1(line)")),
    "deep-product": Model("f32", LINE, [1024], ["let x = Reshape(x, [8, -1])", "let x = MatMul(x, Transpose(x))"]),
    "scan": Model("f32", LINE, [1024], long_line("CumSum(i32(line * 100), 0)")),
    "top-k": Model("f32", LINE, [32], ["let x, _ = TopK(Reshape(x, [-1]), [100])"]),
    "scatter": Model("f32", LINE, [1024], long_line('ScatterElements(line, places, line, reduction = "add")')),
}
