"""A session's profile, in the trace format that ONNX Runtime writes and Chrome and Perfetto show."""

from __future__ import annotations

import datetime
import json
import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import _native
from ._files import drafting
from ._process import warn

# So that a server which is left profiling does not fill its memory.
MAX_EVENTS = 1_000_000


class Profile:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._origin = time.perf_counter_ns()
        now = datetime.datetime.now()
        self._name = f"{prefix}_{now:%Y-%m-%d_%H-%M-%S}_{now.microsecond // 1000:03}.json"
        self._path = Path(self._name).absolute()
        self._events: list[dict[str, Any]] = []

    def note_start(self) -> None:
        self._add("Session", "session_initialization", self._origin, time.perf_counter_ns() - self._origin, {})

    def run(
        self,
        session: _native.Session,
        provider: str,
        names: Sequence[str] | None,
        feeds: dict[str, Any],
        options: object,
        gpus: Sequence[str | None] = (),
    ) -> list[Any]:
        """A `Node` is a kernel, which may do the work of many nodes. Each is drawn where the one before it ends."""
        timings: list[tuple[str, int, int, int]] = []
        start = at = time.perf_counter_ns()
        outputs = session.run(names, feeds, options, timings, gpus)
        whole = time.perf_counter_ns() - start
        for number, (label, duration, flops, size) in enumerate(timings):
            op = label.partition(" ")[0]
            details = {"op_name": op, "provider": provider, "node_index": str(number), "flops": flops, "bytes": size}
            self._add("Node", f"{label}_kernel_time", at, duration, details)
            at += duration
        self._add("Session", "model_run", start, whole, {})
        return outputs

    def _add(self, category: str, name: str, start_ns: int, duration_ns: int, details: dict[str, Any]) -> None:
        if len(self._events) < MAX_EVENTS:
            when = {"ph": "X", "ts": (start_ns - self._origin) // 1000, "dur": duration_ns // 1000}
            where = {"pid": os.getpid(), "tid": threading.get_native_id()}
            self._events.append({"cat": category, "name": name, **when, **where, "args": details})

    def write(self) -> str:
        """Gives the file's name."""
        if len(self._events) >= MAX_EVENTS:
            warn(f"{self._name} has only the first {MAX_EVENTS:,} events")
        with drafting(self._path) as draft:
            draft.write_text("[\n" + ",\n".join(map(json.dumps, self._events)) + "\n]\n")
        return self._name if Path(self._name).absolute() == self._path else str(self._path)
