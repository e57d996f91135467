"""Check in the simulator that a model's launches could keep a GPU busy.

    python -m suites.checks.traffic MODEL_DIR... [--data-set N | --cache N] [--sample N] [--most-launches N]

Each launch whose operands and results have over a million elements must have 128 blocks. Nine tenths of all the
bytes that threads load and store must be in accesses that coalesce. The binary is $RULEC.

--cache runs a decoder on one token after N others. --sample is RULEC_SIM_SAMPLE, which spoils the results: it does not
suit a model whose sizes or branches come from what large launches compute.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from harness import command_line
from harness.binary import rulec

LARGE, LEAST_BLOCKS = 1_000_000, 128


def write_step(model: Path, cached: int, folder: Path) -> None:
    """The inputs of a decoder of ONNX Runtime GenAI's builder, for one token."""
    head_size = json.loads((model / "genai_config.json").read_bytes())["model"]["decoder"]["head_size"]
    tokens = {"input_ids": [[1]], "attention_mask": [[1] * (cached + 1)], "position_ids": [[cached]]}
    for number, port in enumerate(onnx.load(model / "model.onnx", load_external_data=False).graph.input):
        heads = port.type.tensor_type.shape.dim[1].dim_value
        value = np.array(tokens[port.name]) if port.name in tokens else np.zeros((1, heads, cached, head_size), "f4")
        onnx.save_tensor(onnx.numpy_helper.from_array(value, port.name), folder / f"input_{number}.pb")


def profile(model: Path, data: Path) -> list[dict[str, Any]]:
    """The launches of one run. The evaluator's steps have no blocks, and are left out."""
    flags = ["--data", str(data), "--device", "cuda-sim", "--once", "--profile", "--json"]
    steps = json.loads(rulec("bench", model / "model.onnx", *flags))["profile"][0]
    return [step for step in steps if "blocks" in step]


def scattered_bytes(kernel: dict[str, Any]) -> float:
    return float(kernel["moved_bytes"] * (1 - kernel["coalesced"]))


def check(name: str, kernels: list[dict[str, Any]], most_launches: int | None, least_coalesced: float) -> bool:
    launches, moved = (sum(kernel[key] for kernel in kernels) for key in ("launches", "moved_bytes"))
    coalesced = 1 - sum(map(scattered_bytes, kernels)) / moved
    large = [kernel for kernel in kernels if kernel["elements"] > LARGE]
    faults = [f"{kernel['blocks']} blocks: {kernel['label']}" for kernel in large if kernel["blocks"] < LEAST_BLOCKS]
    if coalesced < least_coalesced:
        worst = sorted(kernels, key=scattered_bytes, reverse=True)[:5]
        faults += [f"{scattered_bytes(kernel) / 1e6:.2f} MB do not coalesce: {kernel['label']}" for kernel in worst]
    summary = f"{name}: {launches} launches, {moved / 1e6:.0f} MB moved, {coalesced:.1%} coalesced"
    print(summary, *faults, sep="\n  ", flush=True)
    return not faults and launches <= (most_launches or launches)


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--data-set", type=int, default=0)
    parser.add_argument("--cache", type=int)
    parser.add_argument("--sample", default="")
    parser.add_argument("--most-launches", type=int)
    parser.add_argument("--least-coalesced", type=float, default=0.9)
    args = parser.parse_args()
    os.environ["RULEC_SIM_SAMPLE"] = args.sample
    results = []
    for model in args.models:
        with tempfile.TemporaryDirectory() as folder:
            data = model / f"test_data_set_{args.data_set}"
            if args.cache is not None:
                write_step(model, args.cache, data := Path(folder))
            results.append(check(model.name, profile(model, data), args.most_launches, args.least_coalesced))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
