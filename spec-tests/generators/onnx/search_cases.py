"""Models as people write them, each beside the form that an expert would rewrite it to.

    python -m generators.onnx.search_cases OUT_DIR [NAME...]

Each case has a model.onnx, and a best.onnx that is equal to it over the reals. Weights are random and seeded.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from harness import tensors

Forward = Callable[..., Tensor]
BATCH_AND_LENGTH = {0: "batch", 1: "length"}


@dataclass
class Case:
    inputs: list[Tensor]
    written: Forward
    best: Forward
    # The axes of every input that a second copy of the case leaves symbolic.
    open_axes: dict[int, str] | None = None
    # How many of the inputs have the length, if not all. The later ones have only the batch.
    length_inputs: int | None = None


def weight(*shape: int, fan_in: int | None = None) -> Tensor:
    return torch.randn(shape) / (fan_in or shape[0]) ** 0.5


def filters(count: int, channels: int, size: int) -> Tensor:
    return weight(count, channels, size, size, fan_in=channels * size * size)


class Block:
    """A pre-norm transformer block. `rows` picks the positions whose results are wanted."""

    def __init__(self, width: int, heads: int) -> None:
        self.width, self.heads = width, heads
        self.q, self.k, self.v, self.o = (weight(width, width) for _ in range(4))
        self.up, self.down = weight(width, 4 * width), weight(4 * width, width)
        self.bias = 0.1 * torch.randn(4 * width)

    def split(self, x: Tensor) -> Tensor:
        return x.reshape(x.shape[0], -1, self.heads, self.width // self.heads).transpose(1, 2)

    def __call__(self, x: Tensor, mask: Tensor | None = None, rows: Forward = lambda x: x) -> Tensor:
        normed = F.layer_norm(x, [self.width])
        scores = self.split(rows(normed) @ self.q) @ self.split(normed @ self.k).transpose(2, 3) / 8
        if mask is not None:
            scores = scores + rows(mask)
        mixed = (scores.softmax(-1) @ self.split(normed @ self.v)).transpose(1, 2)
        x = rows(x) + mixed.reshape(x.shape[0], -1, self.width) @ self.o
        return x + F.gelu(F.layer_norm(x, [self.width]) @ self.up + self.bias) @ self.down


def last_token() -> Case:
    first, last, head = Block(256, 4), Block(256, 4), weight(256, 8000)
    mask = torch.full((1, 128, 128), -1e9).triu(1)
    return Case(
        [torch.randn(1, 128, 256)],
        lambda x: (last(first(x, mask), mask) @ head)[:, -1],
        lambda x: (last(first(x, mask), mask, lambda t: t[:, -1:]) @ head)[:, 0],
        {0: "batch"},
    )


def class_token() -> Case:
    first, last, head = Block(384, 6), Block(384, 6), weight(384, 10)
    return Case(
        [torch.randn(1, 197, 384)],
        lambda x: F.layer_norm(last(first(x)), [384])[:, 0] @ head,
        lambda x: F.layer_norm(last(first(x), rows=lambda t: t[:, :1]), [384])[:, 0] @ head,
        BATCH_AND_LENGTH,
    )


def adapters() -> Case:
    layers = [(weight(384, 384), weight(384, 128), weight(128, 384)) for _ in range(4)]
    merged = [w + 0.5 * a @ b for w, a, b in layers]

    def written(x: Tensor) -> Tensor:
        for w, a, b in layers:
            x = F.relu(x @ w + (x @ a) @ b * 0.5)
        return x

    def best(x: Tensor) -> Tensor:
        for w in merged:
            x = F.relu(x @ w)
        return x

    return Case([torch.randn(1, 256, 384)], written, best, BATCH_AND_LENGTH)


def linear_attention() -> Case:
    return Case(
        [torch.randn(1, 4, 1024, 32) for _ in range(3)],
        lambda q, k, v: (q.relu() @ k.relu().transpose(2, 3) / 1024) @ v,
        lambda q, k, v: q.relu() @ (k.relu().transpose(2, 3) @ v / 1024),
        {0: "batch", 2: "length"},
    )


def einsum_order() -> Case:
    return Case(
        [weight(384, 384), weight(384, 384), weight(384, 384), weight(384, 16)],
        lambda a, b, c, d: torch.einsum("ij,jk,kl,lm->im", a, b, c, d),
        lambda a, b, c, d: a @ (b @ (c @ d)),
    )


def upsample_then_project() -> Case:
    w, b = filters(128, 256, 1), torch.randn(128)
    return Case(
        [torch.randn(1, 256, 32, 32)],
        lambda x: F.conv2d(F.interpolate(x, scale_factor=2), w, b).relu(),
        lambda x: F.interpolate(F.conv2d(x, w, b).relu(), scale_factor=2),
    )


def parallel_branches() -> Case:
    wide, other, point = filters(64, 64, 3), filters(64, 64, 3), filters(64, 64, 1)
    merged = wide + other + F.pad(point + torch.eye(64).reshape(64, 64, 1, 1), [1, 1, 1, 1])
    return Case(
        [torch.randn(1, 64, 56, 56)],
        lambda x: (F.conv2d(x, wide, padding=1) + F.conv2d(x, other, padding=1) + F.conv2d(x, point) + x).relu(),
        lambda x: F.conv2d(x, merged, padding=1).relu(),
    )


def mean_after_projection() -> Case:
    up, down, bias = weight(256, 1024), weight(1024, 768), torch.randn(768)
    return Case(
        [torch.randn(2, 128, 256)],
        lambda x: (F.gelu(x @ up) @ down + bias).mean(1),
        lambda x: F.gelu(x @ up).mean(1) @ down + bias,
        BATCH_AND_LENGTH,
    )


def masked_positions() -> Case:
    block, head = Block(256, 4), weight(256, 4000)

    def picked(x: Tensor, at: Tensor) -> Tensor:
        return x.gather(1, at[:, :, None].expand(-1, -1, x.shape[2]))

    return Case(
        [torch.randn(2, 128, 256), torch.randint(128, (2, 10))],
        lambda x, at: picked(block(x) @ head, at),
        lambda x, at: block(x, rows=lambda t: picked(t, at)) @ head,
    )


def last_of_each() -> Case:
    up, down, head = weight(256, 1024), weight(1024, 256), weight(256, 2000)

    def logits(x: Tensor) -> Tensor:
        return (x + F.gelu(F.layer_norm(x, [256]) @ up) @ down) @ head

    return Case(
        [torch.randn(4, 64, 256), torch.randint(64, (4,))],
        lambda x, last: logits(x)[torch.arange(4), last],
        lambda x, last: logits(x[torch.arange(4), last]),
    )


def crop_after_convolutions() -> Case:
    first, second = filters(32, 32, 3), filters(32, 32, 3)
    return Case(
        [torch.randn(1, 32, 96, 96)],
        lambda x: F.conv2d(F.conv2d(x, first, padding=1).relu(), second, padding=1)[:, :, 32:64, 32:64],
        lambda x: F.conv2d(F.conv2d(x[:, :, 30:66, 30:66], first).relu(), second),
        {0: "batch"},
    )


def pool_after_projection() -> Case:
    w, b = filters(256, 512, 1), torch.randn(256)
    return Case(
        [torch.randn(1, 512, 28, 28)],
        lambda x: F.avg_pool2d(F.conv2d(x, w, b), 2),
        lambda x: F.conv2d(F.avg_pool2d(x, 2), w, b),
    )


def shared_feature() -> Case:
    w = weight(64 + 1024, 256)
    return Case(
        [torch.randn(1, 512, 64), torch.randn(1, 1, 1024)],
        lambda x, shared: (torch.cat([x, shared.expand(-1, x.shape[1], -1)], 2) @ w).relu(),
        lambda x, shared: (x @ w[:64] + shared @ w[64:]).relu(),
    )


def upsampled_skip() -> Case:
    w = filters(128, 512 + 64, 1)
    coarse, fine = w[:, :512].clone(), w[:, 512:].clone()
    return Case(
        [torch.randn(1, 512, 20, 20), torch.randn(1, 64, 40, 40)],
        lambda deep, skip: F.conv2d(torch.cat([F.interpolate(deep, scale_factor=2), skip], 1), w),
        lambda deep, skip: F.interpolate(F.conv2d(deep, coarse), scale_factor=2) + F.conv2d(skip, fine),
    )


def pairwise_products() -> Case:
    return Case(
        [torch.randn(2, 128, 128), torch.randn(2, 160, 128)],
        lambda a, b: (a[:, :, None] * b[:, None]).sum(-1),
        lambda a, b: a @ b.transpose(1, 2),
        {0: "batch"},
    )


def crop_after_residual() -> Case:
    first, second = filters(32, 32, 3), filters(32, 32, 3)

    def written(x: Tensor) -> Tensor:
        skip = F.conv2d(x, first, padding=1).relu()
        return (skip + F.conv2d(skip, second, padding=1))[:, :, 32:64, 32:64]

    def best(x: Tensor) -> Tensor:
        skip = F.conv2d(x[:, :, 30:66, 30:66], first).relu()
        return skip[:, :, 1:-1, 1:-1] + F.conv2d(skip, second)

    return Case([torch.randn(1, 32, 96, 96)], written, best, {0: "batch"})


def pool_after_window() -> Case:
    w = filters(64, 64, 3)
    return Case(
        [torch.randn(1, 64, 56, 56)],
        lambda x: F.avg_pool2d(F.conv2d(x, w, padding=1), 2),
        lambda x: F.conv2d(F.avg_pool2d(x, 2, stride=1, padding=1), w, stride=2),
        {0: "batch"},
    )


def bottleneck() -> Case:
    """Merging its two products would cost 16 times as much."""
    down, up = weight(1024, 32), weight(32, 1024)
    return Case([torch.randn(1, 256, 1024)], lambda x: x @ down @ up, lambda x: x @ down @ up)


CASES = [
    *(last_token, class_token, adapters, linear_attention, einsum_order, upsample_then_project, parallel_branches),
    *(mean_after_projection, masked_positions, last_of_each, crop_after_convolutions, pool_after_projection),
    *(shared_feature, upsampled_skip, pairwise_products, crop_after_residual, pool_after_window, bottleneck),
]


def export(function: Forward, case: Case, names: list[str], open_axes: dict[int, str], path: Path) -> None:
    module = torch.nn.Module()
    module.forward = function
    batch = {axis: name for axis, name in open_axes.items() if axis == 0}
    axes = dict.fromkeys(names, batch) | dict.fromkeys(names[: case.length_inputs], open_axes)
    torch.onnx.export(
        module,
        tuple(case.inputs),
        path,
        input_names=names,
        output_names=["y"],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


def write(folder: Path, case: Case, open_axes: dict[int, str]) -> None:
    expected = case.written(*case.inputs)
    error = float((case.best(*case.inputs) - expected).abs().max() / expected.abs().max())
    if error > 1e-4:
        sys.exit(f"{folder.name}: the two forms differ by {error:.0e}")
    (data_set := folder / "test_data_set_0").mkdir(parents=True, exist_ok=True)
    names = [f"x{number}" for number in range(len(case.inputs))]
    export(case.written, case, names, open_axes, folder / "model.onnx")
    export(case.best, case, names, open_axes, folder / "best.onnx")
    tensors.write(data_set, "input", zip(names, (value.numpy() for value in case.inputs), strict=True))
    tensors.write(data_set, "output", [("y", expected.numpy())])


def write_all(cases: list[Callable[[], Case]], usage: str) -> None:
    if len(sys.argv) < 2:
        sys.exit(usage)
    warnings.simplefilter("ignore")
    for make in cases:
        name = make.__name__.replace("_", "-")
        if name in sys.argv[2:] or len(sys.argv) == 2:
            torch.manual_seed(0)
            case = make()
            write(Path(sys.argv[1], name), case, {})
            if case.open_axes:
                write(Path(sys.argv[1], f"{name}-symbolic"), case, case.open_axes)


if __name__ == "__main__":
    write_all(CASES, __doc__)
