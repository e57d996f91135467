"""Measure what a call from Python costs beyond a run from Rust, on a model with three inputs and next to no work."""

from __future__ import annotations

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import rulec
from harness.binary import RULEC

RUNS = 20_000
MODEL = """
<ir_version: 8, opset_import: ["": 17]>
g (int64[B, S] a, int64[B, S] b, int64[B, S] c) => (int64[B, S] y) {
    ab = Mul(a, b)
    y = Add(ab, c)
}"""


def main() -> None:
    feeds = {name: np.ones((1, 128), np.int64) for name in "abc"}
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.onnx")
        onnx.save(onnx.parser.parse_model(MODEL), model)
        command = [RULEC, "bench", str(model), "--json", "--runs", str(RUNS)]
        for name, array in feeds.items():
            np.save(Path(folder, name), array)
            command += ["--input", f"{name}={folder}/{name}.npy"]
        print(f"Rust: {json.loads(subprocess.check_output(command))['median_ms'][0] * 1e3:.1f} µs")
        for module in (rulec, onnxruntime):
            session, times = module.InferenceSession(model), []
            for _ in range(RUNS):
                start = time.perf_counter()
                session.run(None, feeds)
                times.append(time.perf_counter() - start)
            print(f"{module.__name__} from Python: {statistics.median(times) * 1e6:.1f} µs")


if __name__ == "__main__":
    main()
