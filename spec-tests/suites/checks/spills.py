"""Check that products keep their sums in registers, in the assembly that `rulec build` writes for a CPU.

    python -m suites.checks.spills MODEL_DIR... [--cpu NAME...]

A product's loop is an innermost one that multiplies and adds whole vectors at least eight times, and stores no result.
It fails if it spills any register or reloads a vector. Reloads of addresses, which take no vector unit, are counted.
"""

from __future__ import annotations

import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from harness import command_line, table
from harness.binary import rulec

LEAST_MULTIPLICATIONS = 8
MULTIPLIES = re.compile(r"\s(vfmadd\w+p[sd]|vpdpbusd|vpmaddwd|vpmulld)\s.*%[yz]mm|\s(fmla|mla)\sv")
STORES = re.compile(r"\svmov\w+\s+%[xyz]mm\d+, [^%]|\sst[rp1]\s")
BLOCK = re.compile(r"^(?:\.L(BB\d+_\d+):|(?:#|//) %bb\.\d+:)", re.MULTILINE)
RELOADS_VECTOR = re.compile(r"(16|32|64)-byte (Folded )?Reload|%[xyz]mm.*Reload")


def inner_loops(assembly: str) -> dict[str, list[str]]:
    """The lines of each, by the label of its header. LLVM's comments say which loop a block is in."""
    _, *pieces = BLOCK.split(assembly)
    blocks = list(zip(pieces[::2], pieces[1::2], strict=True))
    inner = {label for label, text in blocks if "Inner Loop Header" in text}
    loops: dict[str, list[str]] = defaultdict(list)
    for label, text in blocks:
        member = re.search(r"in Loop: Header=(\w+)", text)
        if (header := member[1] if member else label) in inner:
            loops[header] += text.splitlines()
    return loops


def is_product(lines: list[str]) -> bool:
    stores = any(STORES.search(line) and "Spill" not in line for line in lines)
    return not stores and sum(bool(MULTIPLIES.search(line)) for line in lines) >= LEAST_MULTIPLICATIONS


def check(folder: Path, cpu: str) -> bool:
    with tempfile.NamedTemporaryFile("r") as file:
        flags = ["--emit", "asm", "--cpu", cpu, "-o", file.name]
        rulec("build", folder / "model.onnx", *flags)
        loops = inner_loops(Path(file.name).read_text())
    products = {header: lines for header, lines in loops.items() if is_product(lines)}
    spilling = [
        header for header, lines in products.items() if any("Spill" in x or RELOADS_VECTOR.search(x) for x in lines)
    ]
    reloads = max((sum("Reload" in line for line in lines) for lines in products.values()), default=0)
    table.row(folder.name, cpu, len(products), " ".join(spilling) or "none", reloads)
    return bool(products) and not spilling


def main() -> int:
    parser = command_line.parser(__doc__)
    parser.add_argument("model_dirs", nargs="+", type=Path)
    parser.add_argument("--cpu", nargs="+", default=["x86-64-v4", "x86-64-v4-vnni"])
    args = parser.parse_args()
    table.header("model", "cpu", "product loops", "that spill", "most reloads in one")
    passed = [check(folder, cpu) for folder in args.model_dirs for cpu in args.cpu]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
