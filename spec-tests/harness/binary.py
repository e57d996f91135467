"""The binary under test: $RULEC, or else `rulec` on PATH."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path
from typing import Literal

RULEC = os.environ.get("RULEC", "rulec")


class RulecError(Exception):
    """rulec ended badly. It has `refused` if it exited with 1 and a message."""

    def __init__(self, kind: Literal["refused", "crash", "hang"], detail: str) -> None:
        super().__init__(" ".join(detail.split()))
        self.kind = kind


def rulec(*args: object, timeout_s: int | None = None, cwd: Path | None = None) -> str:
    """What the command prints."""
    command = [RULEC, *map(str, args)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=timeout_s, cwd=cwd)
    except subprocess.TimeoutExpired:
        raise RulecError("hang", f"no answer in {timeout_s} s") from None
    if done.returncode != 0:
        refused = done.returncode == 1 and done.stderr.strip() and "panicked" not in done.stderr
        raise RulecError("refused" if refused else "crash", f"exit {done.returncode}: {done.stderr}")
    return done.stdout
