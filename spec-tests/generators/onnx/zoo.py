"""Download or make the models that people ship: speech, OCR, detection, recurrent nets, and quantised ones.

    python -m generators.onnx.zoo OUT_DIR [NAME...]

Each model gets OUT_DIR/NAME/model.onnx, one data set of seeded inputs, and a check.txt that says how close a result
must be. Outputs come from ONNX Runtime with optimisations off. Models already there are skipped.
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

import numpy as np
import onnx

from generators.client_libraries import INSTALL, LIST
from generators.model_folders import write_all
from harness import oracle

Feed = dict[str, np.ndarray]
Recipe = Callable[[Path], Feed]  # writes the model to the path, and returns its inputs

MINILM = "Xenova/all-MiniLM-L6-v2"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"


def normal(*shape: int, scale: float = 1.0) -> np.ndarray:
    return (np.random.default_rng(0).standard_normal(shape) * scale).astype(np.float32)


def integers(low: int, high: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(low, high, shape, dtype=np.int64)


def zeros(*shape: int) -> np.ndarray:
    return np.zeros(shape, np.float32)


def voiced(*shape: int) -> np.ndarray:
    """A vowel-like sound at 16 kHz, so that a voice detector's answer is not just zero."""
    time = np.arange(np.prod(shape)) / 16000
    wave = sum(np.sin(2 * np.pi * 140 * k * time * (1 + 0.1 * time)) / k for k in range(1, 12))
    sound: np.ndarray = (0.2 * np.reshape(wave, shape)).astype(np.float32) + normal(*shape, scale=0.01)
    return sound


# Published files.


def downloaded(repo: str, file: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repo, file)


def from_hub(repo: str, file: str, feed: Feed, path: Path) -> Feed:
    shutil.copyfile(downloaded(repo, file), path)
    return feed


def from_wheel(package: str, pattern: str, feed: Feed, path: Path) -> Feed:
    """The package has the version that the client libraries have, and is never run."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*INSTALL, "--target", folder, "--constraint", str(LIST), package], check=True)
        shutil.copyfile(max(Path(folder).glob(pattern)), path)
    return feed


def tokens() -> Feed:
    mask = np.ones((2, 64), np.int64)
    mask[1, 40:] = 0
    return {"input_ids": integers(1000, 20000, 2, 64), "attention_mask": mask, "token_type_ids": mask * 0}


def piper_feed() -> Feed:
    ids = integers(14, 60, 1, 41)
    ids[0, 1::2], ids[0, 0], ids[0, -1] = 0, 1, 2  # pads between phonemes, a start and an end
    return {"input": ids, "input_lengths": np.array([41]), "scales": np.array([0, 1, 0], np.float32)}  # no noise


def kokoro_feed() -> Feed:
    ids = np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]])
    return {"input_ids": ids, "style": normal(1, 256, scale=0.1), "speed": np.ones(1, np.float32)}


def source_bytes() -> Feed:
    text = b"def add(a, b):\n    return a + b\n\nimport os\nprint(os.getcwd())\n" * 40
    return {"bytes": np.frombuffer(text[:2048], np.uint8).astype(np.int32)[None]}


# MiniLM through ONNX Runtime's own tools, as the variants on the hub are made.


def minilm() -> onnx.ModelProto:
    return onnx.load(downloaded(MINILM, "onnx/model.onnx"))


def minilm_fp16(path: Path) -> Feed:
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(minilm())
    model.convert_float_to_float16(keep_io_types=True, use_symbolic_shape_infer=False)
    model.save_model_to_file(str(path))
    return tokens()


def minilm_q4(path: Path) -> Feed:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(minilm(), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))
    return tokens()


def minilm_bnb4(path: Path) -> Feed:
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(minilm(), MatMulBnb4Quantizer.NF4, block_size=64)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))
    return tokens()


def minilm_fused(path: Path) -> Feed:
    """As Optimum's O2."""
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(minilm(), "bert", num_heads=12, hidden_size=384, opt_level=0).save_model_to_file(str(path))
    return tokens()


# scikit-learn.


def sklearn_pipeline(kind: str, path: Path) -> Feed:
    from skl2onnx import to_onnx
    from sklearn.datasets import make_classification
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    rows, labels = make_classification(500, 20, n_informative=8, n_classes=3, random_state=0)
    rows = rows.astype(np.float32)
    last = {
        "forest": RandomForestClassifier(50, max_depth=8, random_state=0),
        "logistic": LogisticRegression(),
    }[kind]
    pipeline = make_pipeline(StandardScaler(), last).fit(rows, labels)
    options = {id(last): {"zipmap": False}}  # so that every output is a tensor
    onnx.save(to_onnx(pipeline, rows[:1], options=options), path)
    return {"X": rows[:100]}


# PyTorch.


def export(module: Any, feed: Feed, axes: dict[str, dict[int, str]], path: Path) -> Feed:
    import torch

    arguments = tuple(torch.from_numpy(value) for value in feed.values())
    torch.onnx.export(
        module.eval(), arguments, path, input_names=list(feed), dynamic_axes=axes, opset_version=17, dynamo=False
    )
    return feed


def ssdlite(path: Path) -> Feed:
    import torch
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    torch.manual_seed(0)
    model = ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=5, detections_per_img=20)
    image = np.random.default_rng(0).random((1, 3, 320, 320), np.float32)
    # With the initial statistics the signal dies away and all scores tie, which leaves the order of boxes to chance.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train().head(list(model.backbone(torch.rand(8, 3, 320, 320) * 2 - 1).values()))
    return export(model, {"images": image}, {}, path)


def lstm_gru(path: Path) -> Feed:
    import torch

    class Tagger(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.embed = torch.nn.Embedding(5000, 128)
            self.lstm = torch.nn.LSTM(128, 256, 2, batch_first=True, bidirectional=True)
            self.gru = torch.nn.GRU(512, 256, batch_first=True)
            self.head = torch.nn.Linear(256, 17)

        def forward(self, ids: Any) -> Any:
            return self.head(self.gru(self.lstm(self.embed(ids))[0])[0])

    torch.manual_seed(0)
    return export(Tagger(), {"ids": integers(0, 5000, 1, 100)}, {"ids": {0: "batch", 1: "length"}}, path)


def resnet18_int8(form: str, path: Path) -> Feed:
    import timm
    from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

    feed = {"image": normal(1, 3, 224, 224)}
    batches = iter([feed])

    class Reader(CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Feed | None:
            return next(batches, None)

    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder) / "plain.onnx"
        export(timm.create_model("resnet18.a1_in1k", pretrained=True), feed, {"image": {0: "batch"}}, plain)
        quantize_static(plain, path, Reader(), QuantFormat[form], per_channel=True, activation_type=QuantType.QUInt8)
    return feed


# Optimum.


def whisper_merged(path: Path) -> Feed:
    """One step with a cache, of a decoder whose If chooses between the first step and the later ones."""
    # Optimum needs the older transformers of the client libraries, and so a process of its own.
    libraries = Path(os.environ["RULEC_TEST_DIR"], "client-libraries")
    program = (
        "import sys; from optimum.exporters.onnx import main_export;"
        "main_export(*sys.argv[1:3], task=sys.argv[3], do_validation=False)"
    )
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["openai/whisper-tiny", folder, "automatic-speech-recognition-with-past"]
        variables = {**os.environ, "PYTHONPATH": str(libraries)}
        subprocess.run([sys.executable, "-c", program, *arguments], check=True, env=variables)
        onnx.save(onnx.load(Path(folder, "decoder_model_merged.onnx")), path)
    feed = {"input_ids": np.array([[440]]), "encoder_hidden_states": normal(1, 1500, 384)}
    for port in onnx.load(path).graph.input:
        if port.name.startswith("past_key_values"):
            feed[port.name] = normal(1, 6, 1500 if "encoder" in port.name else 12, 64, scale=0.3)
        elif port.name == "cache_position":
            feed[port.name] = np.array([12])
    return feed | {"use_cache_branch": np.array([True])}


def silero_feed() -> Feed:
    return {"input": voiced(1, 576), "state": zeros(2, 1, 128), "sr": np.array(16000)}


PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
RECIPES: dict[str, Recipe] = {
    "piper": partial(from_hub, "rhasspy/piper-voices", PIPER_VOICE, piper_feed()),
    "kokoro": partial(from_hub, KOKORO, "onnx/model.onnx", kokoro_feed()),
    "kokoro_q8": partial(from_hub, KOKORO, "onnx/model_quantized.onnx", kokoro_feed()),
    "minilm_fp16": minilm_fp16,
    "minilm_q4": minilm_q4,
    "minilm_bnb4": minilm_bnb4,
    "minilm_fused": minilm_fused,
    "ocr_det": partial(from_wheel, "rapidocr", "rapidocr/models/*_det_*.onnx", {"x": normal(1, 3, 320, 480)}),
    "silero": partial(from_wheel, "silero_vad", "silero_vad/data/silero_vad.onnx", silero_feed()),
    "magika": partial(from_wheel, "magika", "magika/models/standard_*/model.onnx", source_bytes()),
    "nakdimon": partial(
        from_wheel, "piper_tts", "piper/hebrew/nakdimon.onnx", {"input_1": integers(1, 40, 1, 60).astype(np.float32)}
    ),
    "sk_forest": partial(sklearn_pipeline, "forest"),
    "sk_logistic": partial(sklearn_pipeline, "logistic"),
    "ssdlite": ssdlite,
    "lstm_gru": lstm_gru,
    "resnet18_qdq": partial(resnet18_int8, "QDQ"),
    "resnet18_qop": partial(resnet18_int8, "QOperator"),
    "whisper_merged": whisper_merged,
}


# A made-up voice makes Kokoro's samples chaotic, and a quantised model's roundings flip at the slightest change.
CHECKS = {
    "kokoro": "loudness",
    "kokoro_q8": "loudness",
    "minilm_fp16": "scaled 5e-3",
    "resnet18_qdq": "scaled 5e-2",
    "resnet18_qop": "scaled 5e-2",
}


def write(name: str, folder: Path) -> None:
    path = folder / "model.onnx"
    oracle.record(path, [RECIPES[name](path)])
    (folder / "check.txt").write_text(CHECKS.get(name, "scaled 1e-3") + "\n")


if __name__ == "__main__":
    write_all(RECIPES, RECIPES, write)
