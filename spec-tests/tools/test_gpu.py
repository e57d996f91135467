#!/usr/bin/env python3
"""Compare a GPU with rulec's `cpu` device, and then time it beside whichever peers are installed.

    test_gpu.py [CASES...] [--device cuda|cuda-sim] [--runs N] [--batch N]

It checks the built-in models, and each folder of ONNX test data in CASES. It needs only Python itself.
The binary is $RULEC, or else the `rulec` beside this file. The peers are ONNX Runtime's CUDA provider and
`torch.compile`. Every time is the median of whole runs, with the input and the result in the host's memory.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_models import MODELS, Model

RULEC = os.environ.get("RULEC", str(Path(__file__).with_name("rulec")))
# By ONNX's number for the type: how `struct` spells it, and the error allowed, as a share of the largest element.
FLOATS = {1: ("f", 1e-4), 10: ("e", 1e-2), 11: ("d", 1e-9), 16: ("f", 5e-2)}
BFLOAT16, DATA_TYPE, RAW_DATA = 16, 2, 9


def rulec(*words: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([RULEC, *map(str, words)], capture_output=True, text=True, errors="replace")


def fields(message: bytes) -> list[tuple[int, int | bytes]]:
    """Those of a protobuf message, by their numbers."""
    at = 0

    def varint() -> int:
        nonlocal at
        start = at
        at = next(end for end in range(start, len(message)) if message[end] < 128) + 1
        return sum((byte & 127) << (7 * n) for n, byte in enumerate(message[start:at]))

    found: list[tuple[int, int | bytes]] = []
    while at < len(message):
        number, kind = divmod(varint(), 8)
        size = 0 if kind == 0 else varint() if kind == 2 else 8 if kind == 1 else 4
        found.append((number, varint() if kind == 0 else message[at : at + size]))
        at += size
    return found


def agree(got: bytes, wanted: bytes) -> bool:
    """Tensors of floats may differ by rounding, also inside a sequence or an optional."""
    if got == wanted:
        return True
    ours, theirs = fields(got), fields(wanted)
    dtype = dict(theirs).get(DATA_TYPE)

    def same(number: int, a: int | bytes, b: int | bytes) -> bool:
        if a == b or isinstance(a, int) or isinstance(b, int) or len(a) != len(b):
            return a == b
        if number != RAW_DATA or not isinstance(dtype, int) or dtype not in FLOATS:
            return number in (3, 5) and agree(a, b)
        if dtype == BFLOAT16:
            a, b = (b"".join(b"\0\0" + raw[n : n + 2] for n in range(0, len(raw), 2)) for raw in (a, b))
        code, share = FLOATS[dtype]
        xs, ys = ([value for (value,) in struct.iter_unpack("<" + code, raw)] for raw in (a, b))
        allowed = share * max([0.1, *(abs(y) for y in ys if math.isfinite(y))])
        return all(x == y or abs(x - y) <= allowed or (x != x and y != y) for x, y in zip(xs, ys, strict=True))

    return len(ours) == len(theirs) and all(
        m == n and same(n, a, b) for (m, a), (n, b) in zip(ours, theirs, strict=True)
    )


def compare(model: Path, flags: list[object], device: str) -> str | None:
    """What is wrong, if anything. What the CPU refuses, the GPU must refuse too."""
    with tempfile.TemporaryDirectory() as name:
        folders = [Path(name, "gpu"), Path(name, "cpu")]
        ours, theirs = (
            rulec("run", model, *flags, "--seed", 0, "--device", where, "--out", folder)
            for where, folder in zip((device, "cpu"), folders, strict=True)
        )
        if ours.returncode != theirs.returncode:
            return f"{model}: {ours.stderr.strip() or 'only the CPU refuses it'}"
        for wanted in sorted(folders[1].rglob("*.pb")):
            got = folders[0] / wanted.relative_to(folders[1])
            if not got.exists() or not agree(got.read_bytes(), wanted.read_bytes()):
                return f"{model}: {wanted.relative_to(folders[1])} differs"
    return None


def median_ms(infer: Callable[[], object], runs: int) -> str:
    times = []
    for _ in range(3 + runs):
        start = time.perf_counter()
        infer()
        times.append(time.perf_counter() - start)
    return f"{statistics.median(times[3:]) * 1000:.3f}"


def onnxruntime_ms(path: Path, model: Model, batch: int, runs: int) -> str:
    import numpy as np
    import onnxruntime as ort

    if "CUDAExecutionProvider" not in ort.get_available_providers():
        return "-"
    rulec("opt", path, "--dim", f"N={batch}", "-o", path.with_suffix(".onnx")).check_returncode()
    session = ort.InferenceSession(path.with_suffix(".onnx"), providers=[("CUDAExecutionProvider", {"use_tf32": 0})])
    x = np.ones([batch, *model.shape], np.float16 if model.dtype == "f16" else np.float32)
    on_gpu = "CUDAExecutionProvider" in session.get_providers()
    return median_ms(lambda: session.run(None, {"x": x}), runs) if on_gpu else "-"


def torch_ms(_: Path, model: Model, batch: int, runs: int) -> str:
    import torch

    if not torch.cuda.is_available():
        return "-"
    torch.backends.cudnn.allow_tf32 = False
    dtype = torch.float16 if model.dtype == "f16" else torch.float32
    twin = torch.compile(model.twin(torch.nn).to("cuda", dtype).eval(), mode="reduce-overhead")
    x = torch.ones(batch, *model.shape, dtype=dtype)
    with torch.no_grad():
        return median_ms(lambda: twin(x.cuda()).cpu(), runs)


def bench(path: Path, batch: int, device: str, runs: int) -> None:
    ours = rulec("bench", path, "--dim", f"N={batch}", "--device", device, "--runs", runs, "--json")
    ours.check_returncode()
    times = [f"{json.loads(ours.stdout)['median_ms'][0]:.3f}"]
    for peer in (onnxruntime_ms, torch_ms):
        try:
            times.append(peer(path, MODELS[path.stem], batch, runs))
        except ImportError:
            times.append("-")
        except Exception as error:
            times.append(f"failed: {type(error).__name__}")
    print("", path.stem, batch, *times, "", sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--runs", type=int, default=50, help="0 times nothing")
    parser.add_argument("--batch", type=int, help="the only batch size")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RULEC_CACHE_DIR"] = str(Path(folder, "cache"))
        built_in = []
        for name, model in MODELS.items():
            (path := Path(folder, f"{name}.graph")).write_text(model.text())
            built_in += [(path, batch) for batch in ([args.batch] if args.batch else model.batches)]
            if (loaded := rulec("inspect", path)).returncode != 0:
                sys.exit(loaded.stderr)
        if (tried := rulec("run", Path(folder, "one-token.graph"), "--device", args.device)).returncode != 0:
            sys.exit(tried.stderr)

        checks: list[tuple[Path, list[object]]] = [(path, ["--dim", f"N={batch}"]) for path, batch in built_in]
        for path in sorted(path for cases in args.cases for path in cases.rglob("model.onnx")):
            checks.append(
                (path, [word for data in sorted(path.parent.glob("test_data*")) for word in ("--data", data)])
            )
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            faults = [
                fault for fault in pool.map(lambda check: compare(check[0], check[1], args.device), checks) if fault
            ]
        print(*faults, f"{len(checks) - len(faults)} of {len(checks)} agree with the CPU", sep="\n", flush=True)

        if args.runs > 0:
            print(f" | model | batch | rulec {args.device}, ms | ONNX Runtime CUDA, ms | torch.compile, ms |")
            for path, batch in built_in:
                bench(path, batch, args.device, args.runs)
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
