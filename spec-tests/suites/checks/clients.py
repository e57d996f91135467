"""Run other people's libraries, unchanged, on ONNX Runtime and on rulec, and compare what they answer.

Each runs in a process of its own. For rulec, that process is started by `python -m rulec`. The libraries are those of
`generators/client_libraries.py`, whose folder must be in PYTHONPATH.
"""

from __future__ import annotations

import argparse
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from harness import command_line

Answer = list[Any]  # arrays, which must be close, and other values, which must be equal
Client = Callable[[Path], Answer]  # takes a folder that both runs share; ONNX Runtime's comes first

LIMIT_S = 300
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
MINILM = "Xenova/all-MiniLM-L6-v2"
TEXTS = ["A compiler turns graphs into code.", "Short.", "The quick brown fox jumps over the lazy dog, twice a day."]


def download(repo: str, file: str) -> str:
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download(repo, file))


def minilm_folder() -> str:
    """In the Hugging Face cache, where every file is a link."""
    for file in ("onnx/model.onnx", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
        download(MINILM, file)
    return str(Path(download(MINILM, "config.json")).parent)


def sound() -> np.ndarray:
    """Three seconds at 16 kHz: syllable-like sounds between silences."""
    t = np.arange(48000) / 16000
    phase = 2 * np.pi * np.cumsum(130 + 30 * np.sin(5 * t)) / 16000
    formants = [sum(np.exp(-(((130 * k - f) / 150) ** 2)) for f in (700, 1200, 2600)) + 0.3 / k for k in range(1, 25)]
    wave = sum(gain * np.sin(k * phase) for k, gain in enumerate(formants, 1))
    envelope = np.abs(np.sin(12 * t)) * ((t > 0.5) & (t < 2.3))
    return np.asarray(0.1 * wave * envelope + np.random.default_rng(0).normal(0, 0.002, t.size), np.float32)


def piper_voice() -> Any:
    from piper import PiperVoice

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return PiperVoice.load(download("rhasspy/piper-voices", file), download("rhasspy/piper-voices", f"{file}.json"))


def piper(_: Path) -> Answer:
    from piper import SynthesisConfig

    quiet = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return [chunk.audio_float_array for chunk in piper_voice().synthesize("Hello there. This is a test.", quiet)]


def piper_paragraph(_: Path) -> Answer:
    """With the voice's own noise, the data gives each sentence a new length. Most must be faster than speech."""
    voice, shares = piper_voice(), []
    for number in range(7):
        start = time.perf_counter()
        (chunk,) = voice.synthesize(f"Take number {'very ' * number}large.")
        shares.append((time.perf_counter() - start) * chunk.sample_rate / chunk.audio_float_array.size)
    return ["faster than speech" if np.median(shares) < 1 else "slower than speech"]


def piper_hebrew(_: Path) -> Answer:
    from piper.hebrew import NakdimonDiacritizer

    return [NakdimonDiacritizer()("שלום עולם")]


def kokoro(folder: Path) -> Answer:
    from kokoro_onnx import Kokoro

    np.savez(folder / "voices.npz", plain=np.random.default_rng(0).normal(0, 0.1, (510, 1, 256)).astype(np.float32))
    model = Kokoro(download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), str(folder / "voices.npz"))
    audio, rate = model.create("həlˈO", "plain", is_phonemes=True, trim=False)  # noqa: RUF001
    # With a made-up voice the samples are chaotic: ONNX Runtime's own optimisation levels disagree about them.
    return [rate, audio.shape, bool(np.isfinite(audio).all())]


def silero_vad(_: Path) -> Answer:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, audio = load_silero_vad(onnx=True), torch.from_numpy(sound())
    return [get_speech_timestamps(audio, model), *(model.audio_forward(audio, sr).numpy() for sr in (16000, 8000))]


def magika(_: Path) -> Answer:
    from magika import Magika

    model = Magika()
    files = [b"import os\n\ndef add(a, b):\n    return a + b\n" * 9, b"<html><body><p>Hello</p></body></html>\n" * 9]
    results = [model.identify_bytes(file) for file in files]
    return [[str(result.output.label) for result in results], np.array([result.score for result in results])]


def optimum_encoder(_: Path) -> Answer:
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    source = minilm_folder()
    model = ORTModelForFeatureExtraction.from_pretrained(source, subfolder="onnx", file_name="model.onnx")
    batch = AutoTokenizer.from_pretrained(source)(TEXTS, padding=True, return_tensors="pt")
    plain = model(**batch).last_hidden_state.numpy()
    model.use_io_binding = True
    return [plain, model(**batch).last_hidden_state.numpy()]


def optimum_generate(folder: Path) -> Answer:
    import torch
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import LlamaConfig, LlamaForCausalLM

    if not (folder / "onnx").exists():
        torch.manual_seed(0)
        config = LlamaConfig(500, 64, 128, num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2)
        LlamaForCausalLM(config).save_pretrained(folder / "torch")
        ORTModelForCausalLM.from_pretrained(folder / "torch", export=True).save_pretrained(folder / "onnx")
    models = [ORTModelForCausalLM.from_pretrained(folder / "onnx", use_io_binding=binds) for binds in (False, True)]
    prompt = torch.tensor([[1, 40, 41, 42]])
    return [model.generate(prompt, max_new_tokens=20, do_sample=False).tolist() for model in models]


def sentence_transformers(_: Path) -> Answer:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(minilm_folder(), backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"})
    return [model.encode(TEXTS)]


def fastembed(folder: Path) -> Answer:
    """With `parallel`, workers that `multiprocessing` starts afresh import ONNX Runtime for themselves."""
    from fastembed import TextEmbedding

    for file in [*Path(minilm_folder()).glob("*.json"), Path(download(MINILM, "onnx/model.onnx"))]:
        shutil.copyfile(file, folder / file.name)
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = TextEmbedding(name, cache_dir=str(folder), threads=1, specific_model_path=str(folder))
    return [np.stack(list(model.embed(TEXTS, batch_size=2, parallel=workers))) for workers in (None, 2)]


def faster_whisper_vad(_: Path) -> Answer:
    from faster_whisper.vad import get_speech_timestamps, get_vad_model

    return [get_speech_timestamps(sound()), get_vad_model()(sound()[: 512 * 90])]


def rapidocr(_: Path) -> Answer:
    import cv2
    from rapidocr import RapidOCR

    page = np.full((160, 640, 3), 255, np.uint8)
    for number, line in enumerate(["Graphs become code", "Invoice 2048"]):
        cv2.putText(page, line, (20, 60 + 70 * number), cv2.FONT_HERSHEY_SIMPLEX, 1.5, (0, 0, 0), 3)
    found = RapidOCR()(page)
    return [found.txts, np.asarray(found.boxes), np.asarray(found.scores)]


CLIENTS: dict[str, Client] = {
    client.__name__: client
    for client in (
        piper,
        piper_paragraph,
        piper_hebrew,
        kokoro,
        silero_vad,
        magika,
        optimum_encoder,
        optimum_generate,
        sentence_transformers,
        fastembed,
        faster_whisper_vad,
        rapidocr,
    )
}


def child(name: str, engine: str, folder: Path) -> None:
    answer = CLIENTS[name](folder)
    used = sys.modules["onnxruntime"].InferenceSession.__module__.partition(".")[0]
    if used != engine:
        sys.exit(f"the client ran on {used}")
    (folder / f"{engine}.pickle").write_bytes(pickle.dumps(answer))


def difference(wanted: Answer, got: Answer) -> str | None:
    if len(wanted) != len(got):
        return f"{len(got)} results, not {len(wanted)}"
    for number, (a, b) in enumerate(zip(wanted, got, strict=True)):
        if not isinstance(a, np.ndarray):
            if a != b:
                return f"result {number} is {b}, not {a}"
        elif a.shape != np.shape(b):
            return f"result {number} has shape {np.shape(b)}, not {a.shape}"
        elif not np.allclose(a, b, rtol=0, atol=1e-2 * np.abs(a).max()):
            return f"result {number} is off by {np.abs(a - b).max():.3g}, of {np.abs(a).max():.3g}"
    return None


def judge(name: str, folder: Path) -> tuple[bool, str]:
    answers, times = [], []
    for engine in ("onnxruntime", "rulec"):
        start = time.perf_counter()
        python = [sys.executable, "-m", "rulec"] if engine == "rulec" else [sys.executable]
        command = [*python, "-m", "suites.checks.clients", name, "--child", engine, str(folder)]
        try:
            run = subprocess.run(command, env=os.environ | QUIET, capture_output=True, text=True, timeout=LIMIT_S)
        except subprocess.TimeoutExpired:
            return False, f"on {engine}: not done in {LIMIT_S} s"
        if run.returncode:
            last = run.stderr.strip().rpartition("\n")[2]
            return False, f"on {engine}, status {run.returncode}: {last}"
        times.append(f"{engine} {time.perf_counter() - start:.1f} s")
        answers.append(pickle.loads((folder / f"{engine}.pickle").read_bytes()))
    fault = difference(*answers)
    return fault is None, fault or ", ".join(times)


def main() -> int:
    parser = command_line.parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=f"default: {', '.join(CLIENTS)}")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in CLIENTS]:
        parser.error(f"unknown client {', '.join(unknown)}")
    if args.child:
        child(args.names[0], args.child[0], Path(args.child[1]))
        return 0
    verdicts = []
    for name in args.names or CLIENTS:
        with tempfile.TemporaryDirectory() as folder:
            passed, detail = judge(name, Path(folder))
        verdicts.append(passed)
        print(f"{'pass' if passed else 'FAIL'} {name}: {detail}", flush=True)
    print(f"{sum(verdicts)} passed, {verdicts.count(False)} failed")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
