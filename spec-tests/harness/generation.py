"""Greedy generation from the files of `generators.onnx.language_models`, in rulec and in ONNX Runtime."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

TEXT = Path(__file__).parents[1] / "english.txt"
PAST = "past_key_values"


def tokens_of(folder: Path, text: str) -> list[int]:
    ids: list[int] = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    return ids


def prompt(folder: Path, length: int) -> list[int]:
    """No two lengths start alike, so that no engine can reuse a cache."""
    return tokens_of(folder, TEXT.read_text() * 3)[length % 97 :][:length]


def empty_caches(session: Any, folder: Path) -> dict[str, np.ndarray]:
    """ONNX Runtime wants a sliding cache at its full size from the start."""
    decoder = json.loads((folder / "genai_config.json").read_bytes())["model"]["decoder"]
    window = decoder.get("sliding_window", {}).get("window_size", 0)

    def empty(port: Any) -> np.ndarray:
        rows = window + window // 8 if "sliding" in str(port.shape[2]) else 0
        return np.zeros((1, port.shape[1], rows, decoder["head_size"]), np.float32)

    return {port.name: empty(port) for port in session.get_inputs() if port.name.startswith(PAST)}


class Decoder:
    """One text. It goes through a stream if the session has those, and otherwise feeds the caches back."""

    def __init__(self, session: Any, folder: Path) -> None:
        self.session, self.caches, self.length = session, empty_caches(session, folder), 0
        self.carry = {name.replace(PAST, "present"): name for name in self.caches}
        self.stream = session.stream(self.carry, self.caches) if hasattr(session, "stream") else None
        self.takes_positions = any(port.name == "position_ids" for port in session.get_inputs())

    def logits(self, ids: list[int]) -> Any:
        """Those that follow each of `ids`, or only the last."""
        self.length += len(ids)
        feeds = {"input_ids": np.array([ids]), "attention_mask": np.ones((1, self.length), np.int64)}
        if self.takes_positions:
            feeds["position_ids"] = np.arange(self.length - len(ids), self.length)[None]
        if self.stream:
            return self.stream.run(["logits"], feeds)[0][0]
        logits, *caches = self.session.run(["logits", *self.carry], feeds | self.caches)
        self.caches = dict(zip(self.carry.values(), caches, strict=True))
        return logits[0]

    def generate(self, ids: list[int], count: int) -> Iterator[int]:
        for _ in range(count):
            ids = [int(self.logits(ids)[-1].argmax())]
            yield ids[0]
