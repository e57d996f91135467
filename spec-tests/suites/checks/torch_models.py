"""Compares models of timm and transformers under `torch.compile(backend="rulec")` with eager PyTorch.

Each has random weights and few layers, and runs at two batch sizes, of which the second makes the batch a symbol. It
fails on a difference, and if an op is left to eager PyTorch. Nothing is downloaded.
"""

from __future__ import annotations

import argparse
import logging
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import timm
import torch
from torch.utils._pytree import tree_leaves
from transformers import AutoConfig, AutoModel

from harness.logs import Warnings

TOLERANCE = 1e-4
Case = tuple[torch.nn.Module, Callable[[int], dict[str, torch.Tensor]]]


def image_model(name: str, side: int, **sizes: Any) -> Case:
    return timm.create_model(name, **sizes), lambda batch: {"x": torch.randn(batch, 3, side, side)}


def text_model(kind: str, **sizes: Any) -> Case:
    def inputs(batch: int) -> dict[str, torch.Tensor]:
        tokens, mask = torch.randint(5, 500, (batch, 12)), torch.ones(batch, 12, dtype=torch.int64)
        mask[-1, 9:] = 0
        decoded = {"decoder_input_ids": tokens[:, :5].clone()} if config.is_encoder_decoder else {}
        return {"input_ids": tokens, "attention_mask": mask, **decoded}

    common = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 96}
    config = AutoConfig.for_model(kind, vocab_size=500, use_cache=False, **common, **sizes)
    return AutoModel.from_config(config), inputs


MODELS: dict[str, Callable[[], Case]] = {
    "efficientnet": partial(image_model, "test_efficientnet", 64),
    "nfnet": partial(image_model, "test_nfnet", 64),
    "vit": partial(image_model, "test_vit", 160, depth=2),
    "swin": partial(
        image_model, "swin_tiny_patch4_window7_224", 56, img_size=56, depths=(2, 1), num_heads=(2, 4), embed_dim=32
    ),
    "gpt2": partial(text_model, "gpt2", bos_token_id=1, eos_token_id=1),
    "qwen3": partial(text_model, "qwen3", num_key_value_heads=2, head_dim=16),
    "t5": partial(text_model, "t5", d_kv=16, d_ff=96, num_decoder_layers=1),
    "deberta": partial(text_model, "deberta-v2", relative_attention=True, pos_att_type=["p2c", "c2p"]),
}


def error_of(name: str) -> float:
    """The largest difference, as a share of the largest value of its tensor."""
    torch.manual_seed(0)
    torch.compiler.reset()
    model, inputs = MODELS[name]()
    compiled = torch.compile(model.eval(), backend="rulec")
    errors = []
    for feeds in [inputs(2), inputs(3)]:
        pairs = zip(tree_leaves(compiled(**feeds)), tree_leaves(model(**feeds)), strict=True)
        errors += [(found - expected).abs().max() / expected.abs().max() for found, expected in pairs]
    return float(torch.stack(errors).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    torch.set_grad_enabled(False)
    logging.getLogger("rulec.torch").addHandler(log := Warnings())
    failed = []
    for name in parser.parse_args().models:
        log.texts.clear()
        error = error_of(name)
        print(f"{name}: {error:.0e}", *log.texts, flush=True)
        if log.texts or not error <= TOLERANCE:
            failed.append(name)
    sys.exit(f"failed: {' '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
