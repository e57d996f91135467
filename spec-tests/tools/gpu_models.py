"""Models with seeded weights, as graph text, and for timing their twins in PyTorch. They need no download."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

WIDTH, HEADS, HIDDEN, LAYERS = 384, 12, 1536, 6
# The channels and the stride of each bottleneck block.
BLOCKS = [(64, 1), (128, 2), (256, 2), (512, 2)]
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


def perceptron(dtype: str) -> list[str]:
    hidden = [f"Relu({linear('x', WIDTH, HIDDEN, dtype)})" for _ in range(LAYERS)]
    return [f"let x = x + {linear(layer, HIDDEN, WIDTH, dtype)}" for layer in hidden]


def torch_encoder(nn: Any) -> Any:
    return nn.Sequential(
        *(nn.TransformerEncoderLayer(WIDTH, HEADS, HIDDEN, 0.0, "gelu", batch_first=True) for _ in range(LAYERS))
    )


def torch_sum(nn: Any, first: Any, second: Any) -> Any:
    module = nn.ModuleList([first, second])
    module.forward = lambda x: first(x) + second(x)
    return module


def torch_convnet(nn: Any) -> Any:
    layers, channels = [nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(2)], 64
    for width, stride in BLOCKS:
        steps = [nn.Conv2d(channels, width, 1), nn.ReLU(), nn.Conv2d(width, width, 3, stride, 1), nn.ReLU()]
        main = nn.Sequential(*steps, nn.Conv2d(width, 4 * width, 1))
        layers += [torch_sum(nn, main, nn.Conv2d(channels, 4 * width, 1, stride)), nn.ReLU()]
        channels = 4 * width
    return nn.Sequential(*layers)


def torch_perceptron(nn: Any) -> Any:
    blocks = [nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, WIDTH)) for _ in range(LAYERS)]
    return nn.Sequential(*(torch_sum(nn, nn.Identity(), block) for block in blocks))


@dataclass
class Model:
    dtype: str
    # The first axis is left out.
    shape: list[int]
    batches: list[int]
    lines: list[str]
    twin: Callable[[Any], Any]

    def text(self) -> str:
        body = "".join(f"    {line}\n" for line in [*self.lines, "x"])
        return f"use onnx\ngraph(x: {self.dtype}[N, {', '.join(map(str, self.shape))}]) {{\n{body}}}\n"


MODELS = {
    "encoder": Model("f32", [128, WIDTH], [1, 32], encoder(), torch_encoder),
    "convnet": Model("f32", [3, 224, 224], [1, 16], convnet(), torch_convnet),
    "one-token": Model("f32", [1, WIDTH], [1], perceptron("f32"), torch_perceptron),
    "halves": Model("f16", [128, WIDTH], [1, 32], perceptron("f16"), torch_perceptron),
}
