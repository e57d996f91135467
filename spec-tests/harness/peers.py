"""One measurement of another runtime or simplifier, printed as a line of JSON. The benchmarks call this."""

from __future__ import annotations

import argparse
import importlib
import json
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx

from harness import tensors
from harness.timing import median_ms

Tensors = dict[str, np.ndarray]
Sizes = dict[str, int]  # the value of each symbolic dimension; empty to stay symbolic
Infer = Callable[[], list[np.ndarray]]

WARM_UP_RUNS = 3
SIMPLIFIERS = {"onnxsim": "onnxsim", "onnxslim": "onnxslim", "onnxscript": "onnxscript.optimizer"}


def symbolic_sizes(model: Path, data_set: Path) -> Sizes:
    feed = dict(tensors.read(data_set, "input"))
    inputs = [value for value in onnx.load(model, load_external_data=False).graph.input if value.name in feed]
    pairs = (pair for i in inputs for pair in zip(i.type.tensor_type.shape.dim, feed[i.name].shape, strict=False))
    return {dim.dim_param: size for dim, size in pairs if dim.dim_param}


def load_onnxruntime(model: Path, feed: Tensors, sizes: Sizes, threads: int) -> Infer:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    runtime = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: runtime.run(None, feed)


def load_openvino(model: Path, feed: Tensors, sizes: Sizes, threads: int) -> Infer:
    import openvino as ov

    core = ov.Core()
    graph = core.read_model(model)
    if sizes:
        graph.reshape({name: list(value.shape) for name, value in feed.items()})
    # Left alone, it computes in bf16 wherever the CPU has it.
    config = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(graph, "CPU", config).create_infer_request()
    return lambda: list(request.infer(feed, share_inputs=True, share_outputs=True).to_tuple())


RUNTIMES = {"onnxruntime": load_onnxruntime, "openvino": load_openvino}


def relative_error(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The worst output's largest error over its largest expected value; infinite for a wrong shape or a NaN."""
    if [a.shape for a in actual] != [e.shape for e in expected]:
        return float("inf")
    pairs = [(a.astype(np.float64), e.astype(np.float64)) for a, e in zip(actual, expected, strict=True)]
    worst = np.max([np.abs(a - e).max(initial=0) / np.abs(e).max(initial=1e-30) for a, e in pairs])
    return float("inf") if np.isnan(worst) else float(worst)


def latency(model: Path, runtime: str, data_set: Path, threads: int, runs: int, fixed: bool) -> dict[str, float]:
    sizes = symbolic_sizes(model, data_set) if fixed else {}
    infer = RUNTIMES[runtime](model, dict(tensors.read(data_set, "input")), sizes, threads)
    median = median_ms(infer, runs, WARM_UP_RUNS)
    error = relative_error(infer(), [array for _, array in tensors.read(data_set, "output")])
    return {"median_ms": median, "error": error}


def memory_mb(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def start_up(model: Path, data_set: Path, threads: int, runs: int) -> dict[str, float]:
    """ONNX Runtime's load time, imports aside, and its peak memory once it has run."""
    python = memory_mb("VmRSS")
    importlib.import_module("onnxruntime")
    feed = dict(tensors.read(data_set, "input"))
    start = time.perf_counter()
    infer = load_onnxruntime(model, feed, {}, threads)
    seconds = time.perf_counter() - start
    for _ in range(1 + runs):
        infer()
    return {"load_ms": seconds * 1e3, "peak_rss_mb": memory_mb("VmHWM"), "python_rss_mb": python}


def simplify(model: Path, simplifier: str, target: Path) -> float:
    """The seconds that the simplifier's leanest file-to-file interface takes, imports aside."""
    module = importlib.import_module(SIMPLIFIERS[simplifier])
    start = time.perf_counter()
    if simplifier == "onnxsim":
        module.simplify(str(model), output_path=str(target), certify=False)
    elif simplifier == "onnxslim":
        onnx.save(module.slim(str(model)), target)
    else:
        import onnx_ir

        onnx_ir.save(module.optimize(onnx_ir.load(model)), target)
    return time.perf_counter() - start


def count_nodes(model: Path) -> int:
    """Constants do not count, since they could be initializers. Subgraphs and function bodies do."""

    def count(nodes: Iterable[onnx.NodeProto]) -> int:
        return sum(
            (node.op_type != "Constant") + sum(count(graph.node) for a in node.attribute for graph in (a.g, *a.graphs))
            for node in nodes
        )

    proto = onnx.load(model, load_external_data=False)
    return count(proto.graph.node) + sum(count(function.node) for function in proto.functions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)

    def command(name: str, function: Callable[..., object]) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name)
        subparser.set_defaults(function=function)
        subparser.add_argument("model", type=Path)
        return subparser

    command("nodes", count_nodes)
    command("sizes", symbolic_sizes).add_argument("data_set", type=Path)
    timing = command("latency", latency)
    timing.add_argument("runtime", choices=RUNTIMES)
    timing.add_argument("data_set", type=Path)
    timing.add_argument("--threads", type=int, required=True)
    timing.add_argument("--runs", type=int, required=True)
    timing.add_argument("--fixed", action="store_true", help="tell the runtime the input shapes")
    starting = command("start", start_up)
    starting.add_argument("data_set", type=Path)
    starting.add_argument("--threads", type=int, required=True)
    starting.add_argument("--runs", type=int, required=True)
    simplifying = command("simplify", simplify)
    simplifying.add_argument("simplifier", choices=SIMPLIFIERS)
    simplifying.add_argument("target", type=Path)
    args = vars(parser.parse_args())
    print("\n" + json.dumps(args.pop("function")(**args)), flush=True)


if __name__ == "__main__":
    main()
