"""Measured child processes. Linux only.

A child's peak memory starts at its parent's, so the benchmarks import nothing large and leave ONNX to peers.py.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import command_line
from harness.binary import RULEC

TIMEOUT_SECONDS = 900


class RunError(Exception):
    """A child that gave no result."""


@dataclass
class Finished:
    stdout: str
    seconds: float
    peak_mb: float

    def result(self) -> Any:
        """What peers.py reported. It is on the last line, since some peers print too."""
        return json.loads(self.stdout.splitlines()[-1])


def available_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def run(command: Sequence[object], cores: int | None = None) -> Finished:
    """Run `command`, pinned to the last `cores` cores."""
    pinned = available_cores()[-cores:] if cores else available_cores()
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+", errors="replace") as out, tempfile.TemporaryFile("w+", errors="replace") as err:
        start = time.perf_counter()
        child = subprocess.Popen(words, stdout=out, stderr=err, preexec_fn=lambda: os.sched_setaffinity(0, pinned))
        watchdog = threading.Timer(TIMEOUT_SECONDS, child.kill)
        watchdog.start()
        try:
            _, status, usage = os.wait4(child.pid, 0)
        finally:
            watchdog.cancel()
            watchdog.join()
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if seconds >= TIMEOUT_SECONDS:
            raise RunError(f"no answer in {TIMEOUT_SECONDS} s")
        if child.returncode != 0:
            raise RunError(f"exit {child.returncode}: {' '.join(err.read().split())[-300:]}")
        return Finished(out.read(), seconds, usage.ru_maxrss * 1024 / 1e6)


def peers(*args: object, cores: int | None = None) -> Finished:
    return run([sys.executable, "-m", "harness.peers", *args], cores)


def alternate(label: str, contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each contender's least figure. Taking turns spreads a machine's slow spells over all of them.

    One that fails is reported on standard error and left out.
    """
    figures: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name in list(figures):
            try:
                figures[name].append(contenders[name]())
            except RunError as error:
                print(f"{label}: {name} failed: {error}", file=sys.stderr)
                del figures[name]
    return {name: min(values) for name, values in figures.items()}


def ratio_to_best_peer(figures: Mapping[str, float]) -> float | None:
    best = min((figure for name, figure in figures.items() if name != "rulec"), default=None)
    return figures["rulec"] / best if best and "rulec" in figures else None


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def benchmark_parser(description: str | None, runs: int) -> argparse.ArgumentParser:
    parser = command_line.parser(description)
    parser.add_argument("model_dirs", nargs="+", type=Path, help="the folder of each model")
    parser.add_argument("--data-set", type=int, default=0, help="the number of the test data set to time")
    parser.add_argument("--rounds", type=positive, default=3, help="turns that each contender gets")
    parser.add_argument("--runs", type=positive, default=runs, help="timed inferences in each turn")
    parser.add_argument("--rulec", default=RULEC, help="default: $RULEC, or else rulec")
    return parser


def parse_arguments(
    parser: argparse.ArgumentParser, model_names: Sequence[str] = ("model.onnx",)
) -> argparse.Namespace:
    args = command_line.parse_with_flags(parser)
    if not shutil.which(args.rulec):
        parser.error(f"cannot find {args.rulec}; build it, then set RULEC")
    for folder in args.model_dirs:
        models = [folder / name for name in model_names]
        for needed in (next(filter(Path.exists, models), models[0]), folder / f"test_data_set_{args.data_set}"):
            if not needed.exists():
                parser.error(f"{needed} does not exist")
    return args
