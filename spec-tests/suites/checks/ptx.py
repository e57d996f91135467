"""Check that NVIDIA's assembler accepts the PTX that `rulec build` writes, for each architecture.

    python -m suites.checks.ptx MODEL_DIR... [--arch NAME...] [--most-launches N] [--numerics lossy]

A product, a convolution or attention fails if it spills any register.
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


def check(model: Path, architecture: str, numerics: str, most_launches: int | None) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        ptx = Path(folder, "model.ptx")
        flags = ["--device", "cuda", "--arch", architecture, "--emit", "ptx", "--numerics", numerics]
        rulec("build", model / "model.onnx", "-o", ptx, *flags)
        ptxas = [PTXAS, "-v", "-arch", architecture, "-o", os.devnull, str(ptx)]
        assembled = subprocess.run(ptxas, capture_output=True, text=True)
        text = ptx.read_text()
    if assembled.returncode != 0:
        print(f"{model.name} {architecture}: refused\n{assembled.stderr}")
        return False
    usage = {name: (int(spilt), int(registers)) for name, spilt, registers in USAGE.findall(assembled.stderr)}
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
    args = parser.parse_args()
    results = [check(m, arch, args.numerics, args.most_launches) for m in args.models for arch in args.arch]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
