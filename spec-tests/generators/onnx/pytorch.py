"""Models of `transformers`, and their export to ONNX. Importing this needs only NumPy."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

Feed = dict[str, np.ndarray]
Exporter = Literal["torchscript", "dynamo", "dynamo-raw"]  # raw: without the exporter's optimiser

CLASSIFIER, CAUSAL = "AutoModelForImageClassification", "AutoModelForCausalLM"


def image(batch: int) -> Feed:
    """Normalised images with structure at several scales, as photographs have."""
    rng = np.random.default_rng(0)
    cells = (56, 28, 8, 4, 1)
    layers = (rng.normal(size=(batch, 3, 224 // c, 224 // c)).repeat(c, 2).repeat(c, 3) * c**0.5 for c in cells)
    return {"pixel_values": (sum(layers) / sum(cells) ** 0.5).clip(-2, 2).astype(np.float32)}


def pretrained(kind: str, repo: str, attention: str = "eager") -> Any:
    import torch
    import transformers

    return getattr(transformers, kind).from_pretrained(repo, attn_implementation=attention, dtype=torch.float32).eval()


def seeded(kind: str, architecture: str, attention: str = "eager", **sizes: Any) -> Any:
    """A model with random weights. Biases, gains and running statistics vary too, so none is neutral."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **sizes)
    model = getattr(transformers, kind).from_config(config, attn_implementation=attention).eval()
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if tensor.ndim > 1:
            tensor.normal_(std=tensor[0].numel() ** -0.5)
        elif name.endswith(("bias", "mean")):
            tensor.normal_(std=0.1)
        else:
            tensor.uniform_(0.5, 1.5)
    return model


def export(
    path: Path,
    model: Any,
    feed: Feed,
    outputs: Sequence[str],
    exporter: Exporter,
    opset: int,
    axes: Mapping[str, Mapping[int, str]] | None = None,
    call: Callable[..., Any] | None = None,
    fold: bool = True,
    fixed: bool = False,
) -> None:
    """Export `call(**feed)`, by default the model's first output. Axis 0 is the batch, unless shapes are `fixed`."""
    import torch

    class Wrapper(torch.nn.Module):  # type: ignore[misc]  # torch is untyped here
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *args: Any) -> Any:
            named = dict(zip(feed, args, strict=True))
            return call(**named) if call else self.model(**named)[0]

    dynamic = {name: {} if fixed else {0: "batch", **(axes or {}).get(name, {})} for name in [*feed, *outputs]}
    options: dict[str, Any]
    if exporter == "torchscript":
        options = {"dynamo": False, "dynamic_axes": dynamic, "do_constant_folding": fold}
    else:
        shapes = (tuple(dynamic[name] for name in feed),)
        options = {"dynamo": True, "dynamic_shapes": shapes, "optimize": exporter == "dynamo", "external_data": False}
    args = tuple(torch.from_numpy(value).to(model.device) for value in feed.values())
    with torch.no_grad():
        torch.onnx.export(
            Wrapper().eval(),
            args,
            str(path),
            input_names=list(feed),
            output_names=list(outputs),
            opset_version=opset,
            verbose=False,
            **options,
        )
