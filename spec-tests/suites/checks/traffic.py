"""Check in the simulator that a model's launches could keep a GPU busy.

    python -m suites.checks.traffic MODEL_DIR... [--data-set N] [--most-launches N]

Each launch whose operands and results take 4 MB, which is a million f32, must have 128 blocks. Nine tenths of all the
bytes that threads load and store must be in accesses that coalesce. The binary is $RULEC.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

from harness import command_line
from harness.binary import rulec

LARGE_BYTES, LEAST_BLOCKS, LEAST_COALESCED = 4_000_000, 128, 0.9


def check(model: Path, data_set: int, most_launches: int | None) -> bool:
    flags = ["--data", str(model / f"test_data_set_{data_set}"), "--device", "cuda-sim", "--runs", "1"]
    kernels = json.loads(rulec("bench", model / "model.onnx", *flags, "--profile", "--json"))["profile"][0]
    launches, moved = (sum(kernel[key] for kernel in kernels) for key in ("launches", "moved_bytes"))
    coalesced = sum(kernel["moved_bytes"] * kernel["coalesced"] for kernel in kernels) / moved
    large = [kernel for kernel in kernels if kernel["bytes"] >= LARGE_BYTES * kernel["launches"]]
    idle = [f"{kernel['blocks']} blocks: {kernel['label']}" for kernel in large if kernel["blocks"] < LEAST_BLOCKS]
    summary = f"{model.name}: {launches} launches, {moved / 1e6:.0f} MB moved, {coalesced:.1%} coalesced"
    print(summary, *idle, sep="\n  ", flush=True)
    return not idle and coalesced >= LEAST_COALESCED and launches <= (most_launches or launches)


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--data-set", type=int, default=0)
    parser.add_argument("--most-launches", type=int)
    args = parser.parse_args()
    results = [check(model, args.data_set, args.most_launches) for model in args.models]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
