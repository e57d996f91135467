"""Write JAX programs as StableHLO text, with reference inputs and outputs.

    python -m generators.jax.models OUT_DIR [NAME...]

Each model gets OUT_DIR/NAME/model.mlir, as JAX prints it, and test_data_set_N/{input,output}_M.pb
in the ONNX test-data layout. Tensors have no names: M is the position among the arguments or
results of @main. Weights are seeded random numbers, passed as arguments unless they are small.

Outputs come from JAX on the CPU. Models already there are skipped.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, export, lax

from generators.model_folders import Recipe, write_recipes
from generators.seeded import Params, Random
from harness.tensors import DataSet, Named


def write(
    folder: Path, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]], specs: Any = None
) -> list[DataSet]:
    """Print `function` through lower(), or with `specs` through jax.export, which adds locations."""

    def unnamed(tree: Any) -> Named:
        return [("", np.asarray(leaf)) for leaf in jax.tree.leaves(tree)]

    jitted = jax.jit(function, keep_unused=True)
    text = jitted.lower(*calls[0]).as_text() if specs is None else export.export(jitted)(*specs).mlir_module()
    (folder / "model.mlir").write_text(text)
    return [(unnamed(args), unnamed(jitted(*args))) for args in calls]


def dense(p: Params, x: Array) -> Array:
    return x @ p["w"] + p["b"]


def conv(p: Params, x: Array, stride: int = 1, groups: int = 1) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    y = lax.conv_general_dilated(
        x, p["w"], (stride, stride), "SAME", dimension_numbers=layout, feature_group_count=groups
    )
    return y + p["b"]


def normalize(p: Params, x: Array, axes: int | tuple[int, ...] = -1) -> Array:
    return (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + 1e-5) * p["w"] + p["b"]


def gpt(folder: Path) -> list[DataSet]:
    r, vocabulary, length, d, heads = Random(), 1024, 128, 256, 4
    blocks = [
        {
            "norm1": r.norm(d),
            "qkv": r.layer(d, 3 * d),
            "out": r.layer(d, d),
            "norm2": r.norm(d),
            "up": r.layer(d, 4 * d),
            "down": r.layer(4 * d, d),
        }
        for _ in range(2)
    ]
    params = {
        "tokens": r.normal(vocabulary, d, std=0.1),
        "positions": r.normal(length, d, std=0.1),
        "blocks": blocks,
        "norm": r.norm(d),
    }

    def logits(p: Params, ids: Array) -> Array:
        x = p["tokens"][ids] + p["positions"]
        causal = jnp.tril(jnp.ones((length, length), bool))
        for b in p["blocks"]:
            q, k, v = jnp.split(dense(b["qkv"], normalize(b["norm1"], x)).reshape(*ids.shape, 3 * heads, -1), 3, 2)
            scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * (d // heads) ** -0.5
            weights = jax.nn.softmax(jnp.where(causal, scores, -jnp.inf))
            x += dense(b["out"], jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape))
            x += dense(b["down"], jax.nn.gelu(dense(b["up"], normalize(b["norm2"], x))))
        return normalize(p["norm"], x) @ p["tokens"].T

    return write(folder, logits, [(params, r.ids(vocabulary, 1, length)) for _ in range(2)])


def cnn(folder: Path) -> list[DataSet]:
    """The weights are constants in the text."""
    r = Random()
    stem, inner, depthwise, wide = (
        r.layer(7, 7, 3, 32),
        r.layer(3, 3, 32, 32),
        r.layer(3, 3, 1, 32),
        r.layer(1, 1, 32, 64),
    )
    last, head, norms = r.layer(3, 3, 64, 64), r.layer(64, 10), [r.norm(32), r.norm(64), r.norm(64)]

    def classify(x: Array) -> tuple[Array, Array]:
        x = jax.nn.relu(normalize(norms[0], conv(stem, x, stride=2), (0, 1, 2)))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        x = jax.nn.relu(x + conv(inner, x))
        x = jax.nn.silu(normalize(norms[1], conv(wide, conv(depthwise, x, groups=32))))
        x = lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") / 4
        x = normalize(norms[2], jax.nn.relu(conv(last, x, stride=2)), (0, 1, 2))
        logits = dense(head, 8 * x.mean((1, 2)))  # scaled so that the image, not the bias, picks the class
        return logits, logits.argmax(-1)

    calls = [(r.image(4, 128),) for _ in range(2)]
    return write(folder, classify, calls, specs=calls[0])


def scan(folder: Path) -> list[DataSet]:
    r, steps, batch, features, units = Random(), 64, 8, 128, 256

    def lstm(p: Params, xs: Array) -> Any:
        def step(state: tuple[Array, Array], x: Array) -> Any:
            h, c = state
            i, f, g, o = jnp.split(dense(p, jnp.concatenate([x, h], -1)), 4, -1)
            c = jax.nn.sigmoid(f + 1) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        return lax.scan(step, (jnp.zeros((batch, units)),) * 2, xs)

    params = r.layer(features + units, 4 * units)
    return write(folder, lstm, [(params, r.normal(steps, batch, features)) for _ in range(2)])


def poly(folder: Path) -> list[DataSet]:
    """One program with a symbolic batch; the data sets have 32, 1 and 7 rows."""
    r = Random()
    params = [r.layer(784, 512), r.layer(512, 256), r.layer(256, 10)]

    def mlp(p: list[Params], x: Array) -> Array:
        x = x.reshape(x.shape[0], -1)
        return jax.nn.log_softmax(dense(p[2], jnp.tanh(dense(p[1], jax.nn.relu(dense(p[0], x))))))

    images = jax.ShapeDtypeStruct(export.symbolic_shape("batch, 28, 28"), np.float32)
    return write(folder, mlp, [(params, r.normal(batch, 28, 28)) for batch in (32, 1, 7)], specs=(params, images))


def elementwise(folder: Path) -> list[DataSet]:
    """Little arithmetic on 4 million floats per operand: the time goes to memory unless it is fused."""
    r, rows, columns = Random(), 2048, 2048

    def chain(x: Array, y: Array, scale: Array) -> tuple[Array, Array, Array]:
        z = jnp.clip(x * scale + 0.5 * y, -3, 3)
        z = jnp.where(z > 0, z, 0.1 * z) + jnp.abs(x - y) / (1 + y * y)
        z = z * lax.rsqrt(jnp.mean(z * z, -1, keepdims=True) + 1e-6) - jnp.minimum(x, y)
        return z, z.max(-1), jnp.sqrt(jnp.sum(z * z, 0))

    return write(
        folder, chain, [(r.normal(rows, columns), r.normal(rows, columns), r.normal(columns, mean=1, std=0.2))]
    )


def train(folder: Path) -> list[DataSet]:
    """One step of gradient descent with momentum, through a convolution, pooling, attention and an embedding."""
    r, d, classes = Random(), 64, 10
    params = {"conv": r.layer(3, 3, 3, d), "norm": r.norm(d), "qkv": r.layer(d, 3 * d), "head": r.layer(d, classes)}
    params["sources"] = {"w": r.normal(32, d, std=0.1)}

    def loss(p: Params, images: Array, sources: Array, labels: Array) -> Array:
        x = jnp.tanh(conv(p["conv"], images, stride=2))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID").reshape(len(labels), -1, d)
        x += p["sources"]["w"][sources][:, None]
        q, k, v = jnp.split(dense(p["qkv"], normalize(p["norm"], x)), 3, -1)
        x += jax.nn.gelu(jax.nn.softmax(q @ k.mT * d**-0.5) @ v)
        return -jnp.take_along_axis(jax.nn.log_softmax(dense(p["head"], x.mean(1))), labels[:, None], 1).mean()

    def step(p: Params, velocity: Params, *batch: Array) -> Any:
        value, gradients = jax.value_and_grad(loss)(p, *batch)
        velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, gradients)
        return value, jax.tree.map(lambda w, v: w - 0.05 * v, p, velocity), velocity

    still = jax.tree.map(np.zeros_like, params)
    return write(folder, step, [(params, still, r.image(16, 32), r.ids(32, 16), r.ids(classes, 16)) for _ in range(2)])


MODELS: dict[str, Recipe] = {
    "jax-gpt": gpt,
    "jax-cnn": cnn,
    "jax-scan": scan,
    "jax-poly": poly,
    "jax-elementwise": elementwise,
    "jax-train": train,
}


if __name__ == "__main__":
    write_recipes(MODELS)
