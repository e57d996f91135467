"""Fuzz each reader from seeds that the project's tests have, and say which inputs panic, hang or take too much memory.

    python -m suites.checks.fuzz HARNESS TEST_DIR [READER...] [--seconds N] [--jobs N]

The corpus and the findings stay in TEST_DIR/fuzz. `RULEC_FUZZ=READER HARNESS FILE` replays a finding.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import command_line

ROOT = Path(__file__).resolve().parents[3]
READERS = ("rules", "graph", "stablehlo", "checkpoint", "onnx", "tensorflow")
MAX_BYTES = 24_000
# The instrumented build is several times slower than a release, and one seeded tensor may take 2 GB.
LIMITS = [f"-max_len={MAX_BYTES}", "-timeout=25", "-rss_limit_mb=6000"]


def contents(folder: Path, *patterns: str) -> Iterator[bytes]:
    paths = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
    return (path.read_bytes() for path in paths if path.stat().st_size <= MAX_BYTES)


def seeds(reader: str, tests: Path) -> Iterable[bytes]:
    match reader:
        case "rules":
            texts = contents(ROOT, "stdlib/**/*.rules", "spec-tests/**/*.rules")
            return (b"use onnx\n" + item for text in texts for item in re.split(rb"\n\n(?=\S)", text))
        case "graph":
            tested = re.compile(rb"^    graph\(.*?(?=^    =>)", re.DOTALL | re.MULTILINE)
            graphs = (b"use onnx\n" + at for text in contents(ROOT, "stdlib/**/*.rules") for at in tested.findall(text))
            return [*graphs, *contents(ROOT, "spec-tests/**/*.graph")]
        case "stablehlo":
            return [*contents(ROOT, "engine/**/*.mlir", "lang/**/*.mlir"), *contents(tests, "jax-programs/*/*.mlir")]
        case "onnx":
            return contents(tests, "traps/*/model.onnx", "onnx-cases/*/model.onnx", "node-tests/*/model.onnx")
        case "tensorflow":
            return contents(tests, "tf-*/*/model.pb*", "tf-*/**/saved_model.pb")
        case _:
            shards = sorted(tests.glob("tf-*/**/*.data-00000-of-00001"))
            pairs = [(at.read_bytes()[:8000], at.with_suffix(".index").read_bytes()) for at in shards]
            return (len(shard).to_bytes(2, "little") + shard + index for shard, index in pairs)


def fuzz(harness: Path, tests: Path, reader: str, seconds: int) -> bool:
    folder = tests / "fuzz" / reader
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for seed in seeds(reader, tests):
        (folder / "corpus" / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    if not any((folder / "corpus").iterdir()):
        sys.exit(f"{tests} has no seeds for {reader}")
    if reader == "tensorflow":
        smallest = min(tests.glob("tf-*/**/variables/*.data-*"), key=lambda shard: shard.stat().st_size)
        shutil.copytree(smallest.parent, folder / "variables", dirs_exist_ok=True)
    command = [str(harness), "corpus", f"-max_total_time={seconds}", "-print_final_stats=1", *LIMITS]
    with (folder / "log").open("w") as log:
        status = subprocess.call(command, cwd=folder, env=os.environ | {"RULEC_FUZZ": reader}, stderr=log)
    text = (folder / "log").read_text(errors="replace")
    runs = re.findall(r"number_of_executed_units: (\d+)", text) or ["no"]
    print(f"{reader}: {runs[-1]} inputs, " + (f"FAILED, see {folder / 'log'}" if status else "no fault"), flush=True)
    return status == 0


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("harness", type=Path)
    parser.add_argument("tests", type=Path)
    parser.add_argument("readers", nargs="*", help=f"of {', '.join(READERS)}; by default all")
    parser.add_argument("--seconds", type=int, default=600, help="for each reader")
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    if unknown := set(args.readers) - set(READERS):
        parser.error(f"there is no reader {unknown.pop()}")
    with ThreadPoolExecutor(args.jobs) as pool:
        harness, readers = args.harness.resolve(), args.readers or READERS
        passed = list(pool.map(lambda reader: fuzz(harness, args.tests, reader, args.seconds), readers))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
