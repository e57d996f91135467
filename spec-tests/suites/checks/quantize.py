"""Check what `rulec opt --pipeline quantize` does to distilgpt2.

    python -m suites.checks.quantize MODEL_DIR

The file must be 3.5 times smaller. On spec-tests/english.txt its most likely next token, in rulec and in ONNX Runtime,
must be that of the f32 model at 90% of the positions. The binary is $RULEC.
"""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import numpy_helper
from tokenizers import Tokenizer

from harness import command_line, oracle, tensors
from harness.binary import rulec

TEXT = Path(__file__).parents[2] / "english.txt"
LEAST_RATIO, LEAST_AGREEMENT = 3.5, 0.9

Feed = dict[str, np.ndarray]


def paragraphs(model: Path) -> list[Feed]:
    """Each paragraph, with an empty cache."""
    tokenizer = Tokenizer.from_file(hf_hub_download("distilbert/distilgpt2", "tokenizer.json"))
    caches = [value for value in onnx.load(model).graph.input if value.name.startswith("past")]
    empty = {c.name: np.zeros([1, *(d.dim_value for d in c.type.tensor_type.shape.dim[1:])], "float32") for c in caches}
    tokens = [np.array([tokenizer.encode(text).ids]) for text in TEXT.read_text().strip().split("\n\n")]
    return [{"input_ids": ids, "attention_mask": np.ones_like(ids), **empty} for ids in tokens]


def choices_in_ort(model: Path, feeds: list[Feed]) -> np.ndarray:
    runtime = oracle.session(model)
    return np.concatenate([runtime.run(["logits"], feed)[0][0].argmax(-1) for feed in feeds])


def choices_in_rulec(model: Path, feeds: list[Feed], scratch: Path) -> np.ndarray:
    folders = [scratch / f"paragraph_{index}" for index in range(len(feeds))]
    for folder, feed in zip(folders, feeds, strict=True):
        tensors.write(folder, "input", feed.items())
    rulec("run", model, *(word for folder in folders for word in ("--data", folder)), "--out", scratch / "out")
    logits = (numpy_helper.to_array(onnx.load_tensor(scratch / "out" / f.name / "output_0.pb")) for f in folders)
    return np.concatenate([rows[0].argmax(-1) for rows in logits])


def main() -> int:
    parser = command_line.parser(__doc__)
    parser.add_argument("model_dir", type=Path)
    model = parser.parse_args().model_dir / "model.onnx"
    feeds = paragraphs(model)
    wanted = choices_in_ort(model, feeds)
    with tempfile.TemporaryDirectory() as scratch:
        small = Path(scratch) / "small.onnx"
        rulec("opt", model, "-o", small, "--pipeline", "quantize", "--numerics", "lossy")
        ratio = model.stat().st_size / small.stat().st_size
        found = {"rulec": choices_in_rulec(small, feeds, Path(scratch)), "ONNX Runtime": choices_in_ort(small, feeds)}
    print(f"the file is {ratio:.3f} times smaller")
    agreements = [int((choices == wanted).sum()) for choices in found.values()]
    for name, count in zip(found, agreements, strict=True):
        print(f"{name}: the same next token at {count} of {wanted.size} positions")
    return 0 if ratio >= LEAST_RATIO and min(agreements) >= LEAST_AGREEMENT * wanted.size else 1


if __name__ == "__main__":
    sys.exit(main())
