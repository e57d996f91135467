"""Sessions for graph text, with the caller's options."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import fx

from .. import InferenceSession, LimitError, ModelError, RulesError, UnsupportedError
from ._calls import Call
from ._sizes import Sizes
from ._text import trial_of


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A session has its own copy of what it reads, so the files can go as soon as it is open."""
    with tempfile.TemporaryDirectory(prefix="rulec-") as folder:
        yield Path(folder)


class Sessions:
    def __init__(self, options: Mapping[str, Any]) -> None:
        """Fails on a wrong option or rule, so that no later failure is put down to an op."""
        if options:
            with scratch_folder() as folder:
                _open(folder, "graph(x: f32[1]) { x }", {**options, "device": "reference"})
        self._options = {**options, "verify": False}

    def open(self, folder: Path, text: str, gpu: str | None) -> InferenceSession:
        return _open(folder, text, {"threads": torch.get_num_threads(), "device": gpu, **self._options})

    def refusals(self, calls: Mapping[fx.Node, Call], sizes: Sizes) -> dict[fx.Node, str]:
        """The calls that are not to be compiled, and why. Equal ones are tried once."""
        alike: dict[str, list[fx.Node]] = {}
        for node, call in calls.items():
            alike.setdefault(trial_of({node: call}, sizes), []).append(node)
        options = {"rules": self._options.get("rules", []), "verify": False, "device": "reference"}
        refusals: dict[fx.Node, str] = {}
        batches = [list(alike.values())] if alike else []
        with scratch_folder() as folder:
            while batches:
                batch = batches.pop()
                try:
                    _open(folder, trial_of({first: calls[first] for first, *_ in batch}, sizes), options)
                except (LimitError, ModelError, RulesError, UnsupportedError) as error:
                    if len(batch) == 1:
                        refusals |= dict.fromkeys(batch[0], str(error))
                    else:
                        batches += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
        return refusals


def _open(folder: Path, text: str, options: Mapping[str, Any]) -> InferenceSession:
    path = folder / "torch.graph"
    path.write_text(text)
    return InferenceSession(path, **options)
