"""Write language models with the builder of ONNX Runtime GenAI.

    python -m generators.onnx.language_models OUT_DIR [NAME...]

SmolLM2-135M has its published weights. The other families have seeded random ones, with the layer sizes of a small
published model and fewer layers. All use SmolLM2's tokeniser. A "split" file has separate products for the queries,
keys and values, an f32 embedding table, and logits for the last token only.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

from huggingface_hub import snapshot_download

from generators.model_folders import write_all
from generators.onnx.models import SMOLLM
from generators.onnx.pytorch import CAUSAL, seeded

TOKENISER = ["generation_config.json", "*token*.json"]
SPLIT = ["fuse_qkv=false", "prune_lm_head=true", "shared_embeddings=false"]
COMMON: dict[str, Any] = {"vocab_size": 49152, "max_position_embeddings": 4096}
COMMON |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}


def published(folder: Path) -> None:
    snapshot_download(SMOLLM, local_dir=folder, allow_patterns=["config.json", "model.safetensors", *TOKENISER])


def family(architecture: str, sizes: tuple[int, int, int, int, int], folder: Path, **more: Any) -> None:
    names = ["num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads"]
    settings: dict[str, Any] = COMMON | dict(zip(names, sizes, strict=True)) | more
    seeded(CAUSAL, architecture, **settings).save_pretrained(folder)
    snapshot_download(SMOLLM, local_dir=folder, allow_patterns=TOKENISER)


# Past 512 tokens the angles change, which the file decides with an `If`.
LONG_ROPE = {"short_factor": [1.0] * 48, "long_factor": [2.0] * 48} | dict.fromkeys(["type", "rope_type"], "longrope")
SOURCES: dict[str, Callable[[Path], None]] = {
    "smollm2": published,
    "qwen3": partial(family, "qwen3", (4, 1024, 3072, 16, 8), head_dim=128, tie_word_embeddings=True),
    "gemma2": partial(family, "gemma2", (6, 640, 2048, 4, 2), head_dim=256, sliding_window=512),
    "phi2": partial(family, "phi", (4, 960, 3840, 12, 12), partial_rotary_factor=0.4),
    "phi4": partial(
        family,
        "phi3",
        (4, 768, 2048, 6, 2),
        original_max_position_embeddings=512,
        rope_parameters=LONG_ROPE | {"partial_rotary_factor": 0.75},
    ),
}
NAMES = [*(f"{source}-{precision}" for source in SOURCES for precision in ("int4", "f32")), "smollm2-split-int4"]


def write(name: str, folder: Path) -> None:
    source, *_, precision = name.split("-")
    with tempfile.TemporaryDirectory() as scratch:
        SOURCES[source](Path(scratch, "source"))
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
        paths = ["-i", f"{scratch}/source", "-o", str(folder), "-c", f"{scratch}/cache"]
        options = ["--extra_options", "hf_token=false", *(SPLIT if "split" in name else [])]
        command = [*builder, "-p", precision.replace("f32", "fp32"), *paths, *options]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(done.stderr[-2000:])
        shutil.copy(Path(scratch, "source", "tokenizer.json"), folder)


if __name__ == "__main__":
    write_all(NAMES, NAMES, write)
