"""Measure start time and peak memory beside ONNX Runtime, and print a Markdown table.

    python -m benchmarks.start MODEL_DIR... [--threads N] [-- RULEC_FLAGS]

Each has its own process, which loads the model and runs it a few times. They take turns over several rounds,
and each one's least figure counts.

    cold     `rulec bench`'s compile_ms with an empty cache: all the time before the first result, less one run
    cached   the same, with the cache that the cold start left
    ORT      the time to make an InferenceSession, with Python and the package loaded already

Memory is each process's peak. The last column is the part of ONNX Runtime's that Python, NumPy and onnx held
before it was imported.
The exit status is 1 if a cached start is not the faster, if rulec's peak is the larger, or if a cold start
takes 5 s.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from pathlib import Path

from harness import measure, table

COLD_LIMIT_MS = 5000


def one_round(folder: Path, args: argparse.Namespace) -> list[float]:
    """The cold, the cached and ONNX Runtime's milliseconds, then their mebibytes and Python's."""
    model, data_set = folder / "model.onnx", folder / f"test_data_set_{args.data_set}"
    effort = ["--threads", args.threads, "--runs", args.runs]
    with tempfile.TemporaryDirectory() as cache:
        command = ["env", f"RULEC_CACHE_DIR={cache}", args.rulec, "bench", model, "--data", data_set, *effort]
        cold, cached = (json.loads(measure.run([*command, "--json", *args.flags], args.threads).stdout) for _ in "12")
    if cold["cached"] or not cached["cached"]:
        raise measure.RunError("the cache was not used as expected")
    peer = measure.peers("start", model, data_set, *effort, cores=args.threads).result()
    times = [cold["compile_ms"], cached["compile_ms"], peer["load_ms"]]
    return [*times, cold["peak_rss_mb"], cached["peak_rss_mb"], peer["peak_rss_mb"], peer["python_rss_mb"]]


def main() -> int:
    parser = measure.benchmark_parser(__doc__, runs=3)
    parser.add_argument("--threads", type=measure.positive, default=min(2, len(measure.available_cores())))
    args = measure.parse_arguments(parser)
    columns = [f"{name} {unit}" for unit in ("ms", "MiB") for name in ("cold", "cached", "ORT")]
    table.header("model", *columns, "of which Python")
    met = True
    for folder in args.model_dirs:
        try:
            rounds = [one_round(folder, args) for _ in range(args.rounds)]
        except measure.RunError as error:
            print(f"{folder.name}: {error}", file=sys.stderr)
            met = False
            continue
        figures = [min(column) for column in zip(*rounds, strict=True)]
        table.row(folder.name, *(table.cell(figure, ".0f") for figure in figures))
        cold, cached, load, *peaks, peer_peak, _ = figures
        met &= cold < COLD_LIMIT_MS and cached < load and max(peaks) <= peer_peak
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
