"""Weights and inputs for the models of JAX and TensorFlow."""

from __future__ import annotations

from typing import Any

import numpy as np

Params = dict[str, Any]


class Random:
    """Seeded float32 data, and weights scaled to keep activations near 1."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)

    def normal(self, *shape: int, mean: float = 0, std: float = 1) -> np.ndarray:
        return self.rng.normal(mean, std, shape).astype(np.float32)

    def ids(self, limit: int, *shape: int) -> np.ndarray:
        return self.rng.integers(limit, size=shape, dtype=np.int32)

    def layer(self, *shape: int) -> Params:
        """A dense or convolution kernel, output features last, and its bias."""
        return {"w": self.normal(*shape, std=np.prod(shape[:-1]) ** -0.5), "b": self.normal(shape[-1], std=0.1)}

    def norm(self, size: int) -> Params:
        return {"w": self.normal(size, mean=1, std=0.1), "b": self.normal(size, std=0.1)}

    def image(self, batch: int, size: int) -> np.ndarray:
        """Normalised NHWC images with structure at several scales, as photographs have."""
        cells = (32, 16, 8, 4, 1)
        layers = (self.normal(batch, size // c, size // c, 3).repeat(c, 1).repeat(c, 2) * c**0.5 for c in cells)
        return np.asarray(sum(layers) / sum(cells) ** 0.5).clip(-2, 2)
