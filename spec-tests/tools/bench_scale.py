#!/usr/bin/env python3
"""Time `rulec opt` and clustering on generated graphs of 10,000 and 100,000 nodes, and on a tiny one.

    bench_scale.py [--rounds N]

Seconds are the best of the rounds, for the whole process. The exit status is 1 if rulec fails, or if two runs on
one graph give different bytes.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Maker:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def op(self, kind: str, *operands: str, **attributes: Any) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, operands, [name], **attributes))
        return name

    def constant(self, value: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(value, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def floats(self, *shape: int) -> str:
        return self.constant(np.asarray(self.random.uniform(0.5, 1, shape), np.float32))

    def ints(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))


def attention(make: Maker, x: str) -> str:
    """A layer with computed shapes and a scale of its own, so that no two are solved as one."""
    heads = make.op("Concat", make.op("Shape", x, end=2), make.ints(2, 4), axis=0)
    projected = (make.op("Add", make.op("MatMul", x, make.floats(8, 8)), make.floats(8)) for _ in range(3))
    q, k, v = (make.op("Transpose", make.op("Reshape", p, heads), perm=[0, 2, 1, 3]) for p in projected)
    scores = make.op("Div", make.op("MatMul", q, make.op("Transpose", k, perm=[0, 1, 3, 2])), make.floats())
    mixed = make.op("Transpose", make.op("MatMul", make.op("Softmax", scores), v), perm=[0, 2, 1, 3])
    return make.op("Add", make.op("Reshape", mixed, make.op("Shape", x)), x)


def chain(make: Maker, x: str) -> str:
    """No fork anywhere, and transposes that meet only by sinking."""
    turned = make.op("Relu", make.op("Transpose", make.op("Identity", x), perm=[0, 2, 1]))
    return make.op("Transpose", make.op("Tanh", turned), perm=[0, 2, 1])


def fan(make: Maker, x: str) -> str:
    """One long sum, all of whose terms read the input."""
    return make.op("Add", x, make.op("Mul", make.op("Relu", make.op("Add", "x", make.floats(8))), "x"))


def write(path: Path, layer: Callable[[Maker, str], str], count: int) -> None:
    make, x = Maker(), "x"
    while len(make.nodes) < count:
        x = layer(make, x)
    inputs, outputs = ([helper.make_tensor_value_info(name, 1, ["batch", "sequence", 8])] for name in ("x", x))
    graph = helper.make_graph(make.nodes, "generated", inputs, outputs, make.weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8), path)


# Clustering gets the graph as it is, with ops on three devices.
PLACES = ["--place", "Softmax=cpu:1", "--place", "Relu=cpu:1", "--place", "Tanh=reference"]
JOBS = {"opt": ["opt", "-o", "out.onnx"], "clusters": ["inspect", "--clusters", "--pipeline", "none", *PLACES]}


def seconds(job: str, layer: Callable[[Maker, str], str], count: int, rounds: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return seconds_in(Path(folder), job, layer, count, rounds)


def seconds_in(folder: Path, job: str, layer: Callable[[Maker, str], str], count: int, rounds: int) -> float:
    write(folder / "model.onnx", layer, count)
    times, results = [], set()
    for _ in range(rounds):
        start = time.perf_counter()
        command = [os.environ.get("RULEC", "rulec"), *JOBS[job], "model.onnx"]
        shown = subprocess.run(command, check=True, capture_output=True, cwd=folder).stdout
        times.append(time.perf_counter() - start)
        results.add((folder / "out.onnx").read_bytes() if job == "opt" else shown)
    if len(results) > 1:
        sys.exit(f"{layer.__name__}, {count} nodes: the runs gave different bytes")
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=2)
    rounds = parser.parse_args().rounds
    print("| job | graph | one layer, s | 10,000 nodes, s | 100,000 nodes, s | ratio |\n|---|---|---|---|---|---|")
    for job in JOBS:
        for layer in (attention, chain, fan):
            tiny, small, large = (seconds(job, layer, count, rounds) for count in (1, 10_000, 100_000))
            cells = f"{tiny:.3f} | {small:.2f} | {large:.2f} | {large / small:.1f}"
            print(f"| {job} | {layer.__name__} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
