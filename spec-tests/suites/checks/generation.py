"""Check text generation beside ONNX Runtime, on the files of `generators.onnx.language_models`.

    python -m suites.checks.generation MODEL_DIR...

On an f32 file the greedy tokens must be the same, after a short prompt and after one that the steps take past a window
of 512. On a quantised one, the perplexity of spec-tests/english.txt must be within 1%.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np

import rulec
from harness import command_line, oracle
from harness.generation import TEXT, Decoder, prompt, tokens_of

GENERATED, TOLERANCE = 32, 0.01
# A file that gives logits for its last token only takes a step for each. Others take pieces, after the first steps.
FIRST_STEPS, PIECE = 64, 100


def perplexity(session: Any, folder: Path) -> float:
    ids, decoder, losses = tokens_of(folder, TEXT.read_text()), Decoder(session, folder), list[float]()
    has_all_logits = session.get_outputs()[0].shape[1] != 1
    while (done := len(losses)) < len(ids) - 1:
        piece = ids[done:-1][: PIECE if has_all_logits and done >= FIRST_STEPS else 1]
        logits = decoder.logits(piece).astype(np.float64)
        logits -= logits.max(-1, keepdims=True)
        losses += list(np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(piece)), ids[done + 1 :][: len(piece)]])
    return float(np.exp(np.mean(losses)))


def agrees(folder: Path) -> bool:
    sessions = rulec.InferenceSession(folder / "model.onnx"), oracle.session(folder / "model.onnx")
    if folder.name.endswith("f32"):
        prompts = [prompt(folder, length) for length in (16, 560)]
        ours, theirs = ([list(Decoder(each, folder).generate(ids, GENERATED)) for ids in prompts] for each in sessions)
        print(f"{folder.name}: the greedy tokens are {'the same' if ours == theirs else f'{ours}, not {theirs}'}")
        return ours == theirs
    got, wanted = (perplexity(session, folder) for session in sessions)
    print(f"{folder.name}: perplexity {got:.3f}, and {wanted:.3f} in ONNX Runtime ({got / wanted - 1:+.2%})")
    return abs(got / wanted - 1) <= TOLERANCE


def main() -> int:
    parser = command_line.parser(__doc__)
    parser.add_argument("model_dirs", nargs="+", type=Path)
    verdicts = [agrees(folder) for folder in parser.parse_args().model_dirs]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
