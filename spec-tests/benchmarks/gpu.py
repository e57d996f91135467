"""Latency on an NVIDIA GPU, beside `torch.compile` and ONNX Runtime's CUDA provider.

    python -m benchmarks.gpu [MODEL...] [--dtypes f32 f16] [--batches 1 32] [--runs N] [--rounds N] [--keep DIR]

The models have published architectures and seeded weights, so nothing is downloaded. Each time is the median of whole
runs at fixed shapes, from inputs in the host's memory to results there. The sides take turns, and each one's best round
counts. Nobody may use tf32. rulec's results must agree with PyTorch's. The binary is $RULEC. It needs PyTorch,
transformers and onnx; ONNX Runtime is left out unless it has the provider.
"""

from __future__ import annotations

import itertools
import json
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from generators.onnx.pytorch import CLASSIFIER, Feed, export, image, seeded
from harness import command_line, table, tensors
from harness.binary import rulec
from harness.timing import median_ms

SEQUENCE = 128
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
# The class, the architecture, and the sizes that differ from its defaults.
MODELS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "minilm": ("AutoModel", "bert", MINILM),
    "distilbert": ("AutoModel", "distilbert", {}),
    "distilgpt2": ("AutoModel", "gpt2", {"n_layer": 6, "use_cache": False}),
    "resnet50": (CLASSIFIER, "resnet", {"num_labels": 1000}),
    "vit": (CLASSIFIER, "vit", {"num_labels": 1000}),
}
# The largest error allowed, as a share of the largest result.
TOLERANCES = {"f32": 1e-4, "f16": 3e-2}
SIDES = ["rulec", "torch.compile", "ONNX Runtime"]

Timer = Callable[[], float]


@dataclass
class Case:
    name: str
    dtype: str
    batch: int
    folder: Path

    def module(self, attention: str) -> Any:
        kind, architecture, sizes = MODELS[self.name]
        module = seeded(kind, architecture, "eager" if architecture == "resnet" else attention, **sizes)
        if architecture == "resnet":
            # Sixteen sums of branches as large as their input would overflow f16.
            for name, gain in module.state_dict().items():
                gain.mul_(0.25 if name.endswith("layer.2.normalization.weight") else 1)
        return (module.half() if self.dtype == "f16" else module).cuda()

    def feed(self) -> Feed:
        if MODELS[self.name][0] == CLASSIFIER:
            return {name: x.astype(f"float{self.dtype[1:]}") for name, x in image(self.batch).items()}
        ids = np.random.default_rng(0).integers(1000, 30000, (self.batch, SEQUENCE))
        return {"input_ids": ids, "attention_mask": np.ones_like(ids) * (np.arange(SEQUENCE) < SEQUENCE * 7 // 8)}


def open_rulec(case: Case, feed: Feed, wanted: np.ndarray, runs: int) -> Timer:
    tensors.write(case.folder, "input", feed.items())
    target = [case.folder / "model.onnx", "--data", case.folder, "--device", "cuda"]
    rulec("run", *target, "--out", case.folder / "out")
    _, got = tensors.read(case.folder / "out", "output")[0]
    error = np.abs(got.astype(np.float32) - wanted).max() / np.abs(wanted).max()
    if not error <= TOLERANCES[case.dtype]:
        raise ValueError(f"its results are off by {error:.1e} of the largest")
    return lambda: float(json.loads(rulec("bench", *target, "--runs", runs, "--json"))["median_ms"][0])


def open_torch(case: Case, feed: Feed, _: np.ndarray, runs: int) -> Timer:
    import torch

    module = case.module("sdpa")
    compiled = torch.compile(lambda inputs: module(**inputs)[0], mode="reduce-overhead", dynamic=False)

    def infer() -> object:
        return compiled({name: torch.from_numpy(value).cuda() for name, value in feed.items()}).cpu()

    median_ms(infer, 5)
    return partial(median_ms, infer, runs)


def open_onnxruntime(case: Case, feed: Feed, _: np.ndarray, runs: int) -> Timer:
    import onnxruntime as ort

    provider = "CUDAExecutionProvider"
    if provider not in ort.get_available_providers():
        return lambda: float("nan")
    ort.preload_dlls()
    session = ort.InferenceSession(case.folder / "model.onnx", providers=[(provider, {"use_tf32": 0})])
    if provider not in session.get_providers():
        raise ValueError("its CUDA provider did not start")
    median_ms(partial(session.run, None, feed), 5)
    return partial(median_ms, partial(session.run, None, feed), runs)


def serve(case: Case, runs: int, rounds: int, parent: Connection) -> None:
    """Compiles while the other cases do, and then waits for its turn to be timed."""
    import torch

    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    module, feed = case.module("eager"), case.feed()
    export(case.folder / "model.onnx", module, feed, ["result"], "torchscript", 17, fixed=True)
    wanted = module(**{name: torch.from_numpy(value).cuda() for name, value in feed.items()})[0].float().cpu().numpy()
    timers = {}
    for side, start in zip(SIDES, [open_rulec, open_torch, open_onnxruntime], strict=True):
        try:
            timers[side] = start(case, feed, wanted, runs)
        except Exception as error:  # the three share no narrower base
            print(f"{case.folder.name}: {side} failed: {error}", file=sys.stderr, flush=True)
    parent.send("ready")
    parent.recv()
    times = [{side: timer() for side, timer in timers.items()} for _ in range(rounds)]
    parent.send([min(each.get(side, float("nan")) for each in times) for side in SIDES])


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--dtypes", nargs="+", choices=list(TOLERANCES), default=list(TOLERANCES))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="where to leave the exported models")
    args = parser.parse_args()
    context, workers, ratios = multiprocessing.get_context("spawn"), [], []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"RULEC_CACHE_DIR": f"{scratch}/cache", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        for name, dtype, batch in itertools.product(args.models, args.dtypes, args.batches):
            case = Case(name, dtype, batch, Path(args.keep or scratch, f"{name}-{dtype}-{batch}"))
            case.folder.mkdir(parents=True, exist_ok=True)
            ours, theirs = context.Pipe()
            context.Process(target=serve, args=(case, args.runs, args.rounds, theirs), daemon=True).start()
            theirs.close()
            workers.append((case, ours))
        for _, worker in workers:
            worker.recv()
        table.row("model", "dtype", "batch", *(f"{side}, ms" for side in SIDES), "ratio")
        for case, worker in workers:
            worker.send("go")
            times = worker.recv()
            ratios.append(times[0] / np.nanmin(times[1:]))
            cells = [f"{ms:.3f}".replace("nan", "-") for ms in times]
            table.row(case.name, case.dtype, case.batch, *cells, f"**{ratios[-1]:.2f}**")
    print(f"geometric mean: {np.exp(np.log(ratios).mean()):.2f}")
    sys.exit(0 if np.isfinite(ratios).all() else 1)


if __name__ == "__main__":
    main()
