"""Whether there is a GPU, found out without initialising CUDA: a child that is forked after that cannot use it."""

from __future__ import annotations

import ctypes
import functools
import os
import subprocess
import sys
from pathlib import Path

from . import _native

_PROBE = "import sys; sys.path[:0] = sys.argv[1:]; from rulec import _native; sys.exit(not _native.usable_gpus())"


def any_is_usable() -> bool:
    return _ask(os.environ.get("CUDA_VISIBLE_DEVICES"))


@functools.cache
def _ask(_visible: str | None) -> bool:
    """Only CUDA itself knows which GPUs it will start, so another process asks it."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    if getattr(sys, "frozen", False) or not sys.executable:
        # There is no interpreter to start, only the application again.
        return bool(_native.usable_gpus())
    command = [sys.executable, "-P", "-c", _PROBE, str(Path(__file__).parents[1])]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0
