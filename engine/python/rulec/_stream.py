"""Runs that each start from what the one before left."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from typing import Any

from . import _native


class Stream:
    """What `InferenceSession.stream` gives. Threads that share one take turns."""

    def __init__(self, native: _native.Stream, carried: Iterable[str]) -> None:
        self._native, self._carried, self._turn = native, tuple(carried), threading.Lock()

    def run(self, names: Iterable[str] | None, feeds: Mapping[str, Any], run_options: object = None) -> list[Any]:
        """The outputs that are named, or with none named those that are not carried.

        A carried input among `feeds` takes the place of what the stream has for it.
        """
        if isinstance(names, str):
            raise TypeError(f"the names of the outputs must be in a list, as in [{names!r}]")
        with self._turn:
            return self._native.run(None if names is None else list(names), dict(feeds), run_options)

    def read(self) -> dict[str, Any]:
        """A copy of what the next run will take, by the names of the carried inputs."""
        with self._turn:
            return {name: self._native.read(name) for name in self._carried}

    def reset(self) -> None:
        """Goes back to the first values."""
        with self._turn:
            self._native.reset()

    def copy(self) -> Stream:
        """A stream that goes on by itself from where this one is, as a beam does."""
        with self._turn:
            return Stream(self._native.copy(), self._carried)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Stream:
        return self.copy()
