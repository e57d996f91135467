"""Download or export real models as ONNX, with reference inputs and outputs.

    python -m generators.onnx.models OUT_DIR [NAME...]

Each model gets OUT_DIR/NAME/model.onnx (one file, dynamic batch and sequence axes) and
test_data_set_N/{input,output}_M.pb in the ONNX test-data layout:

    set 0   batch 1, sequence 128 (images 224 x 224)
    set 1   batch 2, sequence 37: catches shapes that were baked in
    set 2   decoders only: one generation step

Outputs come from ONNX Runtime with optimisations off. Models already there are skipped.
torch and transformers are imported only by the models that are exported.

With no NAME it makes the six benchmark models. Six more are for timing what was not tuned for. The
others are small, have seeded random weights, and are there to cover more architectures and exporters.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from generators.model_folders import write_all
from generators.onnx.pytorch import CAUSAL, CLASSIFIER, Exporter, Feed, export, image, pretrained, seeded
from harness import oracle

Recipe = Callable[[Path], list[Feed]]  # writes the model, returns one feed per data set
Source = Callable[[], Any]  # builds a torch model

SHAPES = [(1, 128), (2, 37)]  # (batch, sequence); the second is also the tracing example
PAST = 16  # tokens already in a decoder's cache
SENTENCES = [
    "The harbour was quiet before dawn, and the boats had not yet gone out.",
    "A compiler turns a program into another program that means the same thing.",
    "She measured the flour twice because the first loaf had not risen.",
    "Prices rose by 3.4 percent in March, mostly because of fuel and rent.",
    "Why does the moon look larger when it is close to the horizon?",
    "The committee will publish its report on the new railway next week.",
]


def text(repo: str, vocabulary: int, batch: int, length: int, padded: bool = True) -> Feed:
    """Token ids of shuffled English sentences; with `padded`, each row ends in masked padding."""
    rng = np.random.default_rng(0)
    tokenizer = Tokenizer.from_file(hf_hub_download(repo, "tokenizer.json"))
    tokenizer.no_padding()
    pad = next((i for t in ("[PAD]", "<pad>") if (i := tokenizer.token_to_id(t)) is not None), 0)
    ids = np.full((batch, length), pad, np.int64)
    mask = np.zeros_like(ids)
    for row in range(batch):
        used = length - (row + 1) * (length // 8) if padded else length
        tokenizer.enable_truncation(used)
        ids[row, :used] = tokenizer.encode(" ".join(rng.choice(SENTENCES, length))).ids
        mask[row, :used] = 1
    return {"input_ids": ids % vocabulary, "attention_mask": mask}


def minilm(file: str, path: Path) -> list[Feed]:
    repo = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(hf_hub_download(repo, file), path)
    if "quantized" in file:  # a 1e-6 change in one weight moves its output by 8e-2
        (path.parent / "check.txt").write_text("cosine 0.98\n")
    return [{**text(repo, 30522, *shape), "token_type_ids": np.zeros(shape, np.int64)} for shape in SHAPES]


def encoder(source: Source, tokenizer: str, exporter: Exporter, opset: int, path: Path) -> list[Feed]:
    model = source()
    feeds = [text(tokenizer, model.config.vocab_size, *shape) for shape in SHAPES]
    axes = {name: {1: "sequence"} for name in [*feeds[0], "last_hidden_state"]}
    export(path, model, feeds[1], ["last_hidden_state"], exporter, opset, axes)
    return feeds


def vision(source: Source, exporter: Exporter, opset: int, path: Path) -> list[Feed]:
    feeds = [image(batch) for batch, _ in SHAPES]
    # Without constant folding the TorchScript exporter keeps BatchNormalization.
    export(path, source(), feeds[1], ["logits"], exporter, opset, fold=False)
    return feeds


def speech(source: Source, exporter: Exporter, opset: int, path: Path) -> list[Feed]:
    """The encoder of a speech model, which takes a spectrogram of a fixed length."""
    model, rng = source().encoder, np.random.default_rng(0)
    spectrogram = (model.config.num_mel_bins, 2 * model.config.max_source_positions)
    feeds = [{"input_features": rng.normal(size=(batch, *spectrogram)).astype(np.float32)} for batch, _ in SHAPES]
    export(path, model, feeds[1], ["last_hidden_state"], exporter, opset)
    return feeds


def decoder(source: Source, tokenizer: str, exporter: Exporter, opset: int, path: Path) -> list[Feed]:
    """A causal language model that takes and returns its key/value cache."""
    import torch
    from transformers import DynamicCache

    model = source()
    slots = [f"{i}.{part}" for i in range(model.config.num_hidden_layers) for part in ("key", "value")]
    past, present = [f"past_key_values.{s}" for s in slots], [f"present.{s}" for s in slots]

    def step(input_ids: Any, attention_mask: Any, **cached: Any) -> tuple[Any, ...]:
        cache, tensors = DynamicCache(), list(cached.values())
        for layer, (key, value) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
            cache.update(key, value, layer)
        out = model(input_ids=input_ids, attention_mask=attention_mask, past_key_values=cache, use_cache=True)
        return out.logits, *(t for layer in out.past_key_values.layers for t in (layer.keys, layer.values))

    def feed(batch: int, length: int, seen: int) -> Feed:
        ids, mask = text(tokenizer, model.config.vocab_size, batch, seen + length, padded=False).values()
        with torch.no_grad():
            _, *cache = step(torch.from_numpy(ids[:, :seen]), torch.from_numpy(mask[:, :seen]))
        tensors = {name: t.contiguous().numpy() for name, t in zip(past, cache, strict=True)}
        return {"input_ids": ids[:, seen:].copy(), "attention_mask": mask, **tensors}

    feeds = [*(feed(*shape, PAST) for shape in SHAPES), feed(1, 1, 128)]
    axes = {"input_ids": {1: "sequence"}, "logits": {1: "sequence"}, "attention_mask": {1: "total"}}
    axes |= {name: {2: "past"} for name in past} | {name: {2: "total"} for name in present}
    export(path, model, feeds[1], ["logits", *present], exporter, opset, axes, step)
    return feeds


DISTILBERT, DISTILGPT2 = "distilbert/distilbert-base-uncased", "distilbert/distilgpt2"
MODELS: dict[str, Recipe] = {
    "minilm": partial(minilm, "onnx/model.onnx"),
    "minilm-int8": partial(minilm, "onnx/model_quantized.onnx"),
    "distilbert": partial(encoder, partial(pretrained, "AutoModel", DISTILBERT), DISTILBERT, "torchscript", 17),
    "distilgpt2": partial(decoder, partial(pretrained, CAUSAL, DISTILGPT2), DISTILGPT2, "dynamo", 18),
    "resnet50": partial(vision, partial(pretrained, CLASSIFIER, "microsoft/resnet-50"), "torchscript", 17),
    "vit": partial(vision, partial(pretrained, CLASSIFIER, "google/vit-base-patch16-224", "sdpa"), "dynamo", 18),
}

LAYERS: dict[str, Any] = {"vocab_size": 512, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
BERT = partial(seeded, "AutoModel", "bert", intermediate_size=128, **LAYERS)
LLAMA = partial(seeded, CAUSAL, "llama", intermediate_size=128, num_key_value_heads=2, **LAYERS)
T5 = partial(seeded, "AutoModelForTextEncoding", "t5", d_ff=128, d_kv=16, feed_forward_proj="gated-gelu", **LAYERS)
WHISPER = partial(
    seeded,
    "AutoModel",
    "whisper",
    d_model=48,
    encoder_layers=2,
    encoder_ffn_dim=96,
    decoder_layers=1,
    max_source_positions=50,
)
MOBILENET = partial(seeded, CLASSIFIER, "mobilenet_v2", depth_multiplier=0.35)
CONVNEXT = partial(seeded, CLASSIFIER, "convnext", num_stages=2, hidden_sizes=[16, 32], depths=[1, 2])
SWIN = partial(seeded, CLASSIFIER, "swin", embed_dim=16, depths=[2, 2], num_heads=[2, 4])
SMALL_MODELS: dict[str, Recipe] = {
    "llama": partial(decoder, LLAMA, DISTILGPT2, "dynamo", 18),
    "llama-sdpa": partial(decoder, partial(LLAMA, "sdpa"), DISTILGPT2, "dynamo", 18),
    "llama-raw": partial(decoder, LLAMA, DISTILGPT2, "dynamo-raw", 18),
    "llama-sdpa-raw": partial(decoder, partial(LLAMA, "sdpa"), DISTILGPT2, "dynamo-raw", 18),
    "llama-script": partial(decoder, LLAMA, DISTILGPT2, "torchscript", 17),
    "llama-sdpa-script": partial(decoder, partial(LLAMA, "sdpa"), DISTILGPT2, "torchscript", 17),
    "bert-opset12": partial(encoder, BERT, DISTILBERT, "torchscript", 12),
    "bert-raw": partial(encoder, partial(BERT, "sdpa"), DISTILBERT, "dynamo-raw", 18),
    "t5": partial(encoder, T5, DISTILBERT, "torchscript", 17),
    "whisper": partial(speech, partial(WHISPER, "sdpa"), "torchscript", 17),
    "mobilenet": partial(vision, MOBILENET, "torchscript", 13),
    "convnext": partial(vision, CONVNEXT, "dynamo", 18),
    "swin": partial(vision, SWIN, "torchscript", 17),
}

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
RESNET18 = partial(seeded, CLASSIFIER, "resnet", layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
QWEN = partial(seeded, CAUSAL, "qwen2", vocab_size=16000, hidden_size=640, intermediate_size=2432, num_hidden_layers=6)
UNTUNED_MODELS: dict[str, Recipe] = {
    "mobilenet-v2": partial(vision, partial(seeded, CLASSIFIER, "mobilenet_v2", num_labels=1000), "torchscript", 17),
    "mobilenet-v1": partial(vision, partial(seeded, CLASSIFIER, "mobilenet_v1", num_labels=1000), "dynamo", 18),
    "whisper-tiny": partial(speech, partial(pretrained, "AutoModel", "openai/whisper-tiny", "sdpa"), "dynamo", 18),
    "smollm2": partial(decoder, partial(pretrained, CAUSAL, SMOLLM, "sdpa"), SMOLLM, "dynamo", 18),
    "qwen2": partial(decoder, partial(QWEN, num_attention_heads=8, num_key_value_heads=2), SMOLLM, "torchscript", 17),
    "resnet18": partial(vision, partial(RESNET18, num_labels=1000), "dynamo", 18),
}


def main() -> None:
    models = MODELS | UNTUNED_MODELS | SMALL_MODELS
    write_all(models, MODELS, lambda name, at: oracle.record(at / "model.onnx", models[name](at / "model.onnx")))


if __name__ == "__main__":
    main()
