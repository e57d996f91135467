"""Compare a GPU with rulec's `cpu` device, and then time it.

    python -m suites.checks.gpu [CASES...] [--device cuda|cuda-sim] [--runs N] [--batch N]

It checks the built-in models, and each folder of ONNX test data in CASES.
The GPU bundle carries it as test_gpu.py, so it and all that it imports must need only Python 3.10 itself.
The binary is $RULEC, or else the `rulec` beside this file. A whole run has the input and the result in the host's
memory, and its time is a median. That of the kernels is the sum of the profile.
"""

from __future__ import annotations

import json
import math
import os
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from generators.gpu_models import MODELS
from harness import command_line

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


def bench(path: Path, batch: int, device: str, runs: int) -> None:
    done = rulec("bench", path, "--dim", f"N={batch}", "--device", device, "--runs", runs, "--profile", "--json")
    done.check_returncode()
    report = json.loads(done.stdout)
    kernels = report["profile"][0]
    times = (f"{ms:.3f}" for ms in (report["median_ms"][0], sum(kernel["ms"] for kernel in kernels)))
    print(f"| {path.stem}", batch, *times, f"{sum(kernel['launches'] for kernel in kernels)} |", sep=" | ", flush=True)


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("cases", nargs="*", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--runs", type=int, default=10, help="0 times nothing")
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
            print("| model | batch | whole run, ms | kernels, ms | launches |")
            for path, batch in built_in:
                bench(path, batch, args.device, args.runs)
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
