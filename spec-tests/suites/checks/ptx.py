"""Check that NVIDIA's assembler accepts the PTX that `rulec build` writes, for each architecture.

    python -m suites.checks.ptx MODEL_DIR... [--arch NAME...] [--most-launches N] [--numerics lossy] [--run]

A product, a convolution or attention fails if it spills any register. With --run, the PTX is what the simulator loads
for the model's first data set, which suits one that `build` refuses. That has no labels, so no kernel may spill.
The assembler is $RULEC_PTXAS, or else that of the package nvidia-cuda-nvcc, or else `ptxas` on PATH.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from harness import command_line
from harness.binary import rulec

PACKAGED_PTXAS = Path(sysconfig.get_path("purelib"), "nvidia/cuda_nvcc/bin/ptxas")
PTXAS = os.environ.get("RULEC_PTXAS") or (str(PACKAGED_PTXAS) if PACKAGED_PTXAS.exists() else "ptxas")
LAUNCH = re.compile(r"^// run (kernel\d+): (.*);", re.MULTILINE)
USAGE = re.compile(r"properties for (kernel\d+)\n.*?(\d+) bytes spill stores.*\n.*?Used (\d+) registers")


def assemble(ptx: Path, architecture: str) -> dict[str, tuple[int, int]]:
    """The bytes that each kernel spills, and its registers."""
    done = subprocess.run([PTXAS, "-v", "-arch", architecture, "-o", os.devnull, ptx], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"ptxas refuses this for {architecture}:\n{done.stderr}")
    return {name: (int(spilt), int(registers)) for name, spilt, registers in USAGE.findall(done.stderr)}


def check_run(model: Path, architecture: str, numerics: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(RULEC_SIM_ARCH=architecture, RULEC_SIM_PTX=folder)
        flags = ["--data", str(model / "test_data_set_0"), "--device", "cuda-sim", "--numerics", numerics]
        rulec("run", model / "model.onnx", *flags)
        programs = [ptx for ptx in Path(folder).iterdir() if ".entry" in ptx.read_text()]
        spills = [spilt > 0 for ptx in programs for spilt, _ in assemble(ptx, architecture).values()]
    summary = f"{len(programs)} programs, {len(spills)} kernels; {sum(spills)} spill"
    print(f"{model.name} {architecture}: {summary}", flush=True)
    return bool(spills) and not any(spills)


def check(model: Path, architecture: str, numerics: str, most_launches: int | None) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        ptx = Path(folder, "model.ptx")
        flags = ["--device", "cuda", "--arch", architecture, "--emit", "ptx", "--numerics", numerics]
        rulec("build", model / "model.onnx", "-o", ptx, *flags)
        text, usage = ptx.read_text(), assemble(ptx, architecture)
    products = {name: label for name, label in LAUNCH.findall(text) if label.startswith(("dot", "conv", "attention"))}
    spilling = [label for name, label in products.items() if usage[name][0] > 0]
    launches = int(text.split()[3])
    print(
        f"{model.name} {architecture}: {launches} launches, {len(usage)} kernels, {len(products)} of them products; "
        f"at most {max(registers for _, registers in usage.values())} registers; {len(spilling)} products spill",
        *spilling,
        sep="\n  ",
        flush=True,
    )
    return bool(products) and not spilling and launches <= (most_launches or launches)


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--arch", nargs="+", default=["sm_75", "sm_80", "sm_86", "sm_90"])
    parser.add_argument("--most-launches", type=int)
    parser.add_argument("--numerics", default="rounding")
    parser.add_argument("--run", action="store_true")
    args = parser.parse_args()
    results = [
        check_run(model, arch, args.numerics) if args.run else check(model, arch, args.numerics, args.most_launches)
        for model in args.models
        for arch in args.arch
    ]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
