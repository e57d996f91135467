"""What ONNX Runtime keeps for the whole process: the logger, the seed, and the size of the shared thread pool."""

from __future__ import annotations

import inspect
import platform
import sys
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .. import _native
from ._errors import Misuse

# The release whose interface this is. Programs compare it with the one that they need.
VERSION = "1.32.0"
WARNING, FATAL = 2, 4

Logger = Callable[[int, str, str, str, str], None]


@dataclass
class Process:
    severity: int = WARNING
    logger: Logger | None = None
    seed: int | None = None
    threads: int = 0
    # Whether `import onnxruntime` has given rulec.
    stands_in: bool = False


PROCESS = Process()


def warn(text: str) -> None:
    """A Python warning, at the line that called into rulec."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "rulec":
        frame, level = frame.f_back, level + 1
    warnings.warn(text, stacklevel=level)


def log_warnings(texts: Iterable[str], severity: int, logid: str) -> None:
    """Remarks on a model, which a session's `severity`, or where that is negative the default one, may silence."""
    if (severity if severity >= 0 else PROCESS.severity) > WARNING:
        return
    for text in texts:
        if PROCESS.logger:
            PROCESS.logger(WARNING, "rulec", logid, "", text)
        else:
            warn(text)


def _checked(severity: int) -> int:
    if not 0 <= severity <= FATAL:
        raise Misuse(f"a severity is from 0 (verbose) to {FATAL} (fatal), not {severity}")
    return severity


def set_default_logger_severity(severity: int, /) -> None:
    PROCESS.severity = _checked(severity)


def set_default_logger_callback(callback: Logger | None, severity: int = WARNING) -> None:
    """`callback` takes the severity, the category, the log's id, a place in the code and the message."""
    _checked(severity)
    if callback is not None:
        PROCESS.severity = severity
    PROCESS.logger = callback


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """rulec logs nothing below a warning."""


def set_seed(seed: int, /) -> None:
    """Random ops draw from it, in the sessions that are opened afterwards."""
    PROCESS.seed = int(seed) % 2**64


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """For the sessions whose options turn `use_per_session_threads` off. Each still has threads of its own."""
    PROCESS.threads = intra_op_num_threads


def disable_telemetry_events() -> None:
    """rulec reports nothing to anyone."""


def enable_telemetry_events() -> None:
    """rulec reports nothing to anyone, even so."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """There is nothing to load: rulec needs only the GPU's driver."""


def has_collective_ops() -> bool:
    return False


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"rulec {_native.VERSION}, with the interface of ONNX Runtime {VERSION}"


def print_debug_info() -> None:
    print(get_build_info(), f"Python {sys.version}", platform.platform(), sep="\n")
