"""Times PyTorch modules under `torch.compile`, with rulec and with Inductor.

The modules have random weights, and run in float32 without gradients. Each module and engine gets a new process in
each round, they take turns, and the best median counts. Freezing is on for every back end, so that each may take
the weights for constants. A module must compile as one graph.

| column | meaning |
|---|---|
| ms, of Inductor | A call's time, and its ratio to Inductor's. |
| cold s, warm s | The first call: with an empty cache, and the best of the later rounds. |
| error | The largest difference from the eager result, as a share of that result's largest value. |

The cache is a temporary folder, named by TORCHINDUCTOR_CACHE_DIR, RULEC_CACHE_DIR and TMPDIR. So Inductor's cold time
includes its probe of the CPU and its precompiled header.

Inductor needs g++, and takes some minutes with an empty cache; `--cache` keeps it. Nothing is downloaded.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from harness import table

Case = tuple[nn.Module, Tensor]


class Hidden(nn.Module):  # type: ignore[misc]
    """A model of transformers, with one tensor in and one out."""

    def __init__(self, kind: str, **sizes: Any) -> None:
        from transformers import AutoConfig, AutoModel

        super().__init__()
        self.model = AutoModel.from_config(AutoConfig.for_model(kind, **sizes))

    def forward(self, x: Tensor) -> Tensor:
        hidden: Tensor = self.model(x).last_hidden_state
        return hidden


class Unusual(nn.Module):  # type: ignore[misc]
    """Elementwise and reduction code for which no library has a kernel."""

    def __init__(self, width: int, centres: int) -> None:
        super().__init__()
        self.frequency = nn.Parameter(torch.rand(width) + 0.5)
        self.centres = nn.Parameter(torch.randn(centres, width))
        self.mix = nn.Linear(centres, width)

    def forward(self, x: Tensor) -> Tensor:
        snake = x + torch.sin(self.frequency * x).square() / self.frequency
        centred = snake - snake.mean(-1, keepdim=True)
        scaled = centred / (centred.abs().pow(3).mean(-1, keepdim=True).pow(1 / 3) + 1e-5)
        distance = (scaled.unsqueeze(-2) - self.centres).abs().mean(-1)
        closeness = torch.exp(-8 * distance - torch.logsumexp(-8 * distance, -1, keepdim=True))
        gate = 3 * torch.tanh(self.mix(closeness) / 3)
        steps = torch.arange(1, x.shape[1] + 1, dtype=x.dtype).unsqueeze(-1)
        running = scaled.cumsum(1) / steps
        mixed = torch.where(gate > 0, gate * scaled.roll(1, 1), nn.functional.softplus(gate) * running)
        return mixed / (1 + mixed.abs().amax(1, keepdim=True))


def vision(kind: str, **sizes: Any) -> Case:
    model = Hidden(kind, **sizes)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):  # the library's own deviation lets a deep network's values vanish
            nn.init.kaiming_normal_(layer.weight)
    return model, torch.randn(1, 3, 224, 224)


def text(kind: str, **sizes: Any) -> Case:
    return Hidden(kind, vocab_size=8000, num_hidden_layers=4, use_cache=False, **sizes), torch.randint(8000, (1, 128))


CASES: dict[str, Callable[[], Case]] = {
    "resnet18": partial(vision, "resnet", layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]),
    "mobilenet-v2": partial(vision, "mobilenet_v2"),
    "convnext-v2": partial(vision, "convnextv2", depths=[2, 2, 6, 2], hidden_sizes=[40, 80, 160, 320]),
    "bert": partial(text, "bert", hidden_size=256, intermediate_size=1024, num_attention_heads=4),
    "llama": partial(
        text, "llama", hidden_size=512, intermediate_size=1376, num_attention_heads=8, num_key_value_heads=2
    ),
    "unusual": lambda: (Unusual(256, 32), torch.randn(4, 256, 256)),
}


@dataclass(frozen=True)
class Result:
    first: float
    median: float
    error: float


def cpu_seconds() -> float:
    """Counts the children that have ended too, since Inductor runs g++."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def measure(case: str, engine: str, args: argparse.Namespace) -> Result:
    torch.set_grad_enabled(False)
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    module, x = CASES[case]()
    expected = module.eval()(x)
    run = module if engine == "eager" else torch.compile(module, backend=engine, fullgraph=True, dynamic=args.dynamic)
    now = cpu_seconds if args.cpu_time else time.perf_counter

    def timed() -> float:
        start = now()
        run(x)
        return now() - start

    first = timed()
    error = float((run(x) - expected).abs().max() / expected.abs().max())
    return Result(first, statistics.median(timed() for _ in range(args.runs)), error)


def attempt(case: str, engine: str, cache: Path, args: argparse.Namespace) -> Result | str:
    """Turns a refusal into text, since not every engine's exceptions can be pickled."""
    cache.mkdir(parents=True, exist_ok=True)
    os.environ.update(dict.fromkeys(["TORCHINDUCTOR_CACHE_DIR", "RULEC_CACHE_DIR", "TMPDIR"], str(cache)))
    tempfile.tempdir = None
    try:
        return measure(case, engine, args)
    except Exception as error:
        return " ".join(f"{type(error).__name__}: {error}".split())[:400]


def attempt_apart(case: str, engine: str, cache: Path, args: argparse.Namespace) -> Result | str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        future = pool.submit(attempt, case, engine, cache, args)
        return "the process died" if future.exception() else future.result()


def print_table(results: dict[tuple[str, str], list[Result]]) -> None:
    best = {row: min(run.median for run in runs) for row, runs in results.items()}
    ratios = {row: time / best[row[0], "inductor"] for row, time in best.items() if (row[0], "inductor") in best}
    table.header("module", "engine", "ms", "of Inductor", "cold s", "warm s", "error")
    for (case, engine), (cold, *warm) in results.items():
        times = [table.cell(best[case, engine] * 1e3), table.cell(ratios.get((case, engine)))]
        firsts = [table.cell(first, ".1f") for first in [cold.first, min((run.first for run in warm), default=None)]]
        table.row(case, engine, *times, *firsts, f"{cold.error:.0e}")
    if ours := [ratio for (_, engine), ratio in ratios.items() if engine == "rulec"]:
        print(f"\nrulec takes {statistics.geometric_mean(ours):.2f} of Inductor's time, as a geometric mean")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--engines", nargs="+", default=["eager", "inductor", "rulec"], help="`eager`, or back ends")
    parser.add_argument("--cache", type=Path, help="a folder to keep the caches in, which are then not cold")
    parser.add_argument("--modules", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--runs", type=int, default=20, help="calls in each median")
    parser.add_argument("--dynamic", action="store_true", help="compile for symbolic shapes")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time: for one thread on a busy machine")
    args = parser.parse_args()
    os.environ.update(TORCHINDUCTOR_FREEZING="1", HF_HUB_OFFLINE="1")
    os.environ.update(dict.fromkeys(["TORCHINDUCTOR_COMPILE_THREADS", "OMP_NUM_THREADS"], str(args.threads)))

    results: dict[tuple[str, str], list[Result]] = {}
    failures: dict[tuple[str, str], str] = {}
    with tempfile.TemporaryDirectory() as caches:
        for case, engine in [(case, engine) for case in args.modules for engine in args.engines] * args.rounds:
            if (case, engine) in failures:
                continue
            outcome = attempt_apart(case, engine, Path(args.cache or caches, f"{case}-{engine}"), args)
            if isinstance(outcome, str):
                failures[case, engine] = outcome
            else:
                results.setdefault((case, engine), []).append(outcome)
            print(case, engine, outcome, file=sys.stderr, flush=True)

    print_table(results)
    sys.exit("\n".join(f"{engine} failed on {case}: {why}" for (case, engine), why in failures.items()) or None)


if __name__ == "__main__":
    main()
