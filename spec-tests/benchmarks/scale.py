"""Time `rulec opt` and clustering on generated graphs of 10,000 and 100,000 nodes, and on a tiny one.

    python -m benchmarks.scale [--rounds N]

Seconds are the best of the rounds, for the whole process. The exit status is 1 if rulec fails, or if two runs on
one graph give different bytes.
"""

from __future__ import annotations

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from generators.onnx.large_graphs import Maker, attention, chain, fan, write
from harness import command_line
from harness.binary import rulec

# Clustering gets the graph as it is, with ops on three devices.
PLACES = ["--place", "Softmax=cpu:1", "--place", "Relu=cpu:1", "--place", "Tanh=reference"]
JOBS = {"opt": ["opt", "-o", "out.onnx"], "clusters": ["inspect", "--clusters", "--pipeline", "none", *PLACES]}


def seconds(job: str, layer: Callable[[Maker, str], str], count: int, rounds: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return seconds_in(Path(folder), job, layer, count, rounds)


def seconds_in(folder: Path, job: str, layer: Callable[[Maker, str], str], count: int, rounds: int) -> float:
    write(folder / "model.onnx", layer, count)
    times, results = [], set()
    for _ in range(rounds):
        start = time.perf_counter()
        shown = rulec(*JOBS[job], "model.onnx", cwd=folder)
        times.append(time.perf_counter() - start)
        results.add((folder / "out.onnx").read_bytes() if job == "opt" else shown)
    if len(results) > 1:
        sys.exit(f"{layer.__name__}, {count} nodes: the runs gave different bytes")
    return min(times)


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    rounds = parser.parse_args().rounds
    print("| job | graph | one layer, s | 10,000 nodes, s | 100,000 nodes, s | ratio |\n|---|---|---|---|---|---|")
    for job in JOBS:
        for layer in (attention, chain, fan):
            tiny, small, large = (seconds(job, layer, count, rounds) for count in (1, 10_000, 100_000))
            cells = f"{tiny:.3f} | {small:.2f} | {large:.2f} | {large / small:.1f}"
            print(f"| {job} | {layer.__name__} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
