"""Measure the first answer with an empty cache, and memory over many sequence lengths. Prints Markdown tables.

    python -m benchmarks.jit MODEL_DIR [-- RULEC_FLAGS]

The model's inputs must all be int64[batch, sequence]. The least figure of the rounds counts.
"""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import measure, table

WRITE_LENGTHS = """
import sys, pathlib, numpy, onnx
for length in range(1, 201):
    folder = pathlib.Path(sys.argv[2], str(length))
    folder.mkdir()
    for source in pathlib.Path(sys.argv[1]).glob("input_*.pb"):
        ones = onnx.numpy_helper.from_array(numpy.ones((1, length), numpy.int64), onnx.load_tensor(source).name)
        onnx.save_tensor(ones, folder / source.name)
"""


def main() -> None:
    args = measure.parse_arguments(measure.benchmark_parser(__doc__, runs=20))
    model, data_set = args.model_dirs[0] / "model.onnx", args.model_dirs[0] / f"test_data_set_{args.data_set}"

    def bench(*flags: object) -> Any:
        return json.loads(measure.run([args.rulec, "bench", model, "--no-cache", "--json", *flags, *args.flags]).stdout)

    reports: dict[str, list[Any]] = {"on": [], "lazy": []}
    for jit in [*reports] * args.rounds:
        reports[jit].append(bench("--data", data_set, "--runs", args.runs, "--jit", jit))
    table.header("`--jit`", "first answer, ms", "later answers, ms")
    for jit, rounds in reports.items():
        first, later = min(one["first_result_ms"] for one in rounds), min(one["median_ms"][0] for one in rounds)
        table.row(jit, table.cell(first, ".0f"), table.cell(later, ".1f"))
    sys.stdout.write("\n")
    table.header("lengths", "compilations", "peak MiB")
    with tempfile.TemporaryDirectory() as folder:
        measure.run([sys.executable, "-c", WRITE_LENGTHS, data_set, folder])
        for label, lengths in [("200 only", [200]), ("1 to 200", range(1, 201))]:
            report = bench("--runs", 1, *(word for length in lengths for word in ("--data", Path(folder, str(length)))))
            table.row(label, report["compilations"], table.cell(report["peak_rss_mb"], ".0f"))


if __name__ == "__main__":
    main()
