"""Other spellings of the laws that `search_cases` tests, in the same form.

python -m generators.onnx.search_variants OUT_DIR [NAME...]
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from generators.onnx.search_cases import BATCH_AND_LENGTH, Case, Forward, filters, weight, write_all


def feed_forward(width: int) -> Forward:
    up, down = weight(width, 4 * width), weight(4 * width, width)
    return lambda x: x + F.gelu(F.layer_norm(x, [width]) @ up) @ down


def own_rows(x: Tensor, at: Tensor) -> Tensor:
    return x.gather(1, at[:, :, None].expand(-1, -1, x.shape[2]))


# Selections


def span_ends() -> Case:
    layer = feed_forward(256)
    return Case(
        [torch.randn(2, 128, 256), torch.randint(128, (2, 6)), torch.randint(128, (2, 6))],
        lambda x, start, end: (lambda y: torch.cat([own_rows(y, start), own_rows(y, end)], 2))(layer(x)),
        lambda x, start, end: torch.cat(layer(own_rows(x, torch.cat([start, end], 1))).split(6, 1), 2),
        {0: "batch"},
    )


def class_token_and_entity() -> Case:
    layer = feed_forward(256)

    def written(x: Tensor, at: Tensor) -> Tensor:
        y = layer(x)
        return torch.cat([y[:, 0], own_rows(y, at)[:, 0]], 1)

    return Case(
        [torch.randn(4, 128, 256), torch.randint(128, (4, 1))],
        written,
        lambda x, at: layer(torch.cat([x[:, :1], own_rows(x, at)], 1)).flatten(1),
        {0: "batch"},
    )


def window_of_a_run() -> Case:
    layer = feed_forward(256)
    return Case(
        [torch.randn(2, 256, 256), torch.tensor([40])],
        lambda x, at: layer(x)[:, at[0] : at[0] + 16],
        lambda x, at: layer(x[:, at[0] : at[0] + 16]),
    )


def masked_rows() -> Case:
    layer, head = feed_forward(256), weight(256, 2000)
    return Case(
        [torch.randn(2, 128, 256), torch.rand(2, 128)],
        lambda x, draw: (layer(x) @ head).view(-1, 2000)[draw.view(-1) < 0.15],
        lambda x, draw: layer(x.view(-1, 256)[draw.view(-1) < 0.15]) @ head,
        BATCH_AND_LENGTH,
    )


def last_of_each_attends() -> Case:
    """The queries, keys and values come from one product, and the mask is causal."""
    packed, out, layer = weight(256, 768), weight(256, 256), feed_forward(256)

    def attended(x: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        q, k, v = (t.reshape(t.shape[0], t.shape[1], 4, 64).transpose(1, 2) for t in (q, k, v))
        mixed = (q @ k.transpose(2, 3) / 8 + mask).softmax(-1) @ v
        return layer(x + mixed.transpose(1, 2).flatten(2) @ out)

    def causal(x: Tensor) -> Tensor:
        return torch.full((x.shape[1], x.shape[1]), -1e9).triu(1)

    def written(x: Tensor, last: Tensor) -> Tensor:
        q, k, v = (x @ packed).split(256, 2)
        return attended(x, q, k, v, causal(x))[torch.arange(x.shape[0]), last]

    def best(x: Tensor, last: Tensor) -> Tensor:
        row = own_rows(x, last[:, None])
        k, v = (x @ packed[:, 256:]).split(256, 2)
        return attended(row, row @ packed[:, :256], k, v, causal(x)[last][:, None, None])[:, 0]

    return Case([torch.randn(4, 128, 256), torch.randint(128, (4,))], written, best, BATCH_AND_LENGTH, length_inputs=1)


def best_queries() -> Case:
    score, first, second, head = weight(256), weight(256, 256), weight(256, 256), weight(256, 4)

    def boxes(x: Tensor) -> Tensor:
        return (((x @ first).relu() @ second).relu() @ head).sigmoid()

    return Case(
        [torch.randn(2, 1000, 256)],
        lambda x: own_rows(boxes(x), (x @ score).topk(50).indices),
        lambda x: boxes(own_rows(x, (x @ score).topk(50).indices)),
        BATCH_AND_LENGTH,
    )


# Crops


def halved_after_convolution() -> Case:
    w = filters(64, 64, 3)
    return Case(
        [torch.randn(1, 64, 56, 56)],
        lambda x: F.interpolate(F.conv2d(x, w, padding=1).relu(), scale_factor=0.5),
        lambda x: F.conv2d(x, w, padding=1, stride=2).relu(),
        {0: "batch"},
    )


def causal_last_step() -> Case:
    layers = [(weight(64, 64, 3, fan_in=192), 2**depth) for depth in range(3)]

    def written(x: Tensor) -> Tensor:
        for w, dilation in layers:
            x = x + F.conv1d(F.pad(x, [2 * dilation, 0]), w, dilation=dilation).relu()
        return x[:, :, -1]

    def best(x: Tensor) -> Tensor:
        x = x[:, :, -15:]
        for w, dilation in layers:
            x = x[:, :, 2 * dilation :] + F.conv1d(x, w, dilation=dilation).relu()
        return x[:, :, -1]

    return Case([torch.randn(4, 64, 512)], written, best, {0: "batch", 2: "length"})


def crop_after_mirror() -> Case:
    first, second = filters(32, 32, 3), filters(32, 32, 3)

    def mirrored(x: Tensor, w: Tensor) -> Tensor:
        return F.conv2d(F.pad(x, [1, 1, 1, 1], mode="reflect"), w)

    return Case(
        [torch.randn(1, 32, 96, 96)],
        lambda x: mirrored(mirrored(x, first).relu(), second)[:, :, 32:64, 32:64],
        lambda x: F.conv2d(F.conv2d(x[:, :, 30:66, 30:66], first).relu(), second),
    )


def crop_after_pixel_shuffle() -> Case:
    w = filters(128, 64, 3)
    return Case(
        [torch.randn(1, 64, 64, 64)],
        lambda x: F.pixel_shuffle(F.conv2d(x, w, padding=1), 2)[:, :, 32:80, 32:80],
        lambda x: F.pixel_shuffle(F.conv2d(x[:, :, 15:41, 15:41], w), 2),
    )


def crop_after_interpolation() -> Case:
    w = filters(32, 64, 3)

    def grown(x: Tensor) -> Tensor:
        return F.interpolate(x, scale_factor=2, mode="bilinear")

    return Case(
        [torch.randn(1, 64, 64, 64)],
        lambda x: grown(F.conv2d(x, w, padding=1).relu())[:, :, 32:80, 32:80],
        lambda x: grown(F.conv2d(x[:, :, 14:42, 14:42], w).relu())[:, :, 2:50, 2:50],
    )


# Copies


def all_pairs() -> Case:
    w, b = weight(256, 128), torch.randn(128)

    def written(x: Tensor) -> Tensor:
        count = x.shape[1]
        pairs = torch.cat([x.repeat(1, count, 1), x[:, :, None].repeat(1, 1, count, 1).flatten(1, 2)], 2)
        return (pairs @ w + b).relu().sum(1)

    return Case(
        [torch.randn(2, 48, 128)],
        written,
        lambda x: ((x @ w[:128] + b)[:, None] + (x @ w[128:])[:, :, None]).relu().flatten(1, 2).sum(1),
        {0: "batch"},
    )


def one_user_many_items() -> Case:
    w, b = weight(256, 512 + 64, fan_in=576), torch.randn(256)

    def written(items: Tensor, user: Tensor) -> Tensor:
        copies = user.repeat_interleave(items.shape[1], 0)
        return F.linear(torch.cat([copies, items.flatten(0, 1)], 1), w, b).relu()

    return Case(
        [torch.randn(4, 128, 64), torch.randn(4, 512)],
        written,
        lambda items, user: (items @ w[:, 512:].T + F.linear(user, w[:, :512], b)[:, None]).relu().flatten(0, 1),
        BATCH_AND_LENGTH,
        length_inputs=1,
    )


def neighbours() -> Case:
    w = weight(128, 128)
    return Case(
        [torch.randn(512, 128), torch.randint(512, (512, 16))],
        lambda x, near: (x[near] @ w).relu().amax(1),
        lambda x, near: (x @ w).relu()[near].amax(1),
    )


# Products


def soft_experts() -> Case:
    ws, bs = weight(4, 256, 256, fan_in=256), torch.randn(4, 256)

    def written(x: Tensor, gates: Tensor) -> Tensor:
        results = [x @ w + b for w, b in zip(ws, bs, strict=True)]
        return (torch.stack(results, 1) * gates[:, :, None, None]).sum(1)

    return Case(
        [torch.randn(2, 256, 256), torch.randn(2, 4).softmax(1)],
        written,
        lambda x, gates: x @ (gates @ ws.flatten(1)).view(-1, 256, 256) + (gates @ bs)[:, None],
        BATCH_AND_LENGTH,
        length_inputs=1,
    )


def convolution_adapter() -> Case:
    base, down, up = filters(64, 64, 3), filters(16, 64, 3), filters(64, 16, 1)
    merged = base + (up.flatten(1) @ down.flatten(1)).view_as(base)
    return Case(
        [torch.randn(1, 64, 48, 48)],
        lambda x: F.conv2d(x, base, padding=1) + F.conv2d(F.conv2d(x, down, padding=1), up),
        lambda x: F.conv2d(x, merged, padding=1),
    )


def mask_prototypes() -> Case:
    w, b = filters(256, 128, 1), torch.randn(256)
    return Case(
        [torch.randn(1, 8, 256), torch.randn(1, 128, 64, 64)],
        lambda queries, x: queries @ F.conv2d(x, w, b).flatten(2),
        lambda queries, x: queries @ w.flatten(1) @ x.flatten(2) + queries @ b[:, None],
        {0: "batch"},
    )


def outer_product_mean() -> Case:
    return Case(
        [torch.randn(1, 32, 48, 16), torch.randn(1, 32, 48, 16)],
        lambda a, b: (a[:, :, :, None, :, None] * b[:, :, None, :, None]).flatten(4).mean(1),
        lambda a, b: (
            (a.flatten(2).transpose(1, 2) @ b.flatten(2) / 32).view(-1, 48, 16, 48, 16).transpose(2, 3).flatten(3)
        ),
        {0: "batch"},
    )


def graph_propagation() -> Case:
    """Squaring the adjacency would be cheaper only for a few nodes."""
    w = weight(256, 16)
    return Case(
        [weight(512, 512), torch.randn(512, 256)],
        lambda a, x: a @ (a @ x) @ w,
        lambda a, x: a @ (a @ (x @ w)),
    )


CASES = [
    *(span_ends, class_token_and_entity, window_of_a_run, masked_rows, last_of_each_attends, best_queries),
    *(
        halved_after_convolution,
        causal_last_step,
        crop_after_mirror,
        crop_after_pixel_shuffle,
        crop_after_interpolation,
    ),
    *(all_pairs, one_user_many_items, neighbours),
    *(soft_experts, convolution_adapter, mask_prototypes, outer_product_mean, graph_propagation),
]

if __name__ == "__main__":
    write_all(CASES, __doc__)
