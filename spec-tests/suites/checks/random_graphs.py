"""Compare rulec with ONNX Runtime on seeded random graphs, with odd widths, narrow dtypes and empty axes.

    python -m suites.checks.random_graphs FIRST_SEED COUNT [--faults DIR]

Both `rulec run` and the model that `rulec opt` writes must agree with ONNX Runtime, or else with `onnx.reference`.
Each failing seed prints one line. With `--faults`, its graph is shrunk and saved with its inputs.
"""

from __future__ import annotations

import multiprocessing
import sys
import tempfile
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from generators.onnx.random_builder import RUNS, Array, Builder, Graph, ort_session
from generators.onnx.random_steps import STEPS
from harness import command_line, tensors
from harness.binary import RulecError, rulec

TIMEOUT_S = 60


@dataclass(frozen=True)
class Fault:
    stage: str
    kind: str
    detail: str


class Unusable(Exception):
    """The checker or ONNX Runtime rejects the model that `rulec opt` wrote."""


def save(graph: Graph, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(graph.model(), folder / "model.onnx")
    for run in range(RUNS):
        tensors.write(folder / f"data{run}", "input", graph.feeds(run).items())


def compiled_results(graph: Graph, folder: Path) -> dict[int, list[Array]]:
    data = [f"--data={folder}/data{run}" for run in range(RUNS)]
    rulec("run", folder / "model.onnx", *data, "--out", folder / "out", "--no-cache", timeout_s=TIMEOUT_S)
    return {run: [array for _, array in tensors.read(folder / f"out/data{run}", "output")] for run in range(RUNS)}


def optimised_results(graph: Graph, folder: Path) -> dict[int, list[Array]]:
    rulec("opt", folder / "model.onnx", "-o", folder / "opt.onnx", timeout_s=TIMEOUT_S)
    model = onnx.load(folder / "opt.onnx")
    try:
        onnx.checker.check_model(model)
        session = ort_session(model)
        return {run: session.run(None, graph.feeds(run)) for run in range(RUNS)}
    except Exception as error:  # ONNX Runtime's errors have no narrower base.
        raise Unusable(" ".join(str(error).split())) from error


def difference(actual: Array, expected: Array, tolerance: float) -> str | None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    wrong = ~np.isclose(actual.astype(np.float64), expected.astype(np.float64), rtol=0, atol=tolerance)
    return f"{wrong.sum()} of {wrong.size}, as {actual[wrong][0]}, not {expected[wrong][0]}" if wrong.any() else None


def reference_agrees(graph: Graph, run: int, name: str, actual: Array) -> bool:
    part = replace(graph, outputs=[name]).pruned()
    try:
        (result,) = ReferenceEvaluator(part.model()).run(None, part.feeds(run))
        expected = np.asarray(result)
    except Exception:  # The reference has gaps, and fails on them in any way.
        return False
    return difference(actual, expected, graph.values[name].error) is None


STAGES = {"run": compiled_results, "opt": optimised_results}


def check(graph: Graph, stage: str) -> Fault | None:
    """Compares with the values that ONNX Runtime gave, node by node, while the graph grew."""
    with tempfile.TemporaryDirectory() as folder:
        save(graph, Path(folder))
        try:
            results = STAGES[stage](graph, Path(folder))
        except (RulecError, Unusable) as error:
            return Fault(stage, error.kind if isinstance(error, RulecError) else "unusable", str(error)[:300])
    for run, outputs in results.items():
        for name, actual in zip(graph.outputs, outputs, strict=True):
            value = graph.values[name]
            detail = difference(actual, value.arrays[run], value.error)
            if detail and not reference_agrees(graph, run, name, actual):
                return Fault(stage, "wrong", f"{name} in run {run}: {detail}")
    return None


def shrink(graph: Graph, fault: Fault) -> tuple[Graph, Fault]:
    """Looks for the first output that fails alone, then turns nodes into inputs while it still fails."""

    def attempt(candidate: Graph) -> bool:
        nonlocal graph, fault
        candidate = candidate.pruned()
        found = check(candidate, fault.stage) if candidate.feeds(0) else None
        if found is None or found.kind != fault.kind:
            return False
        graph, fault = candidate, found
        return True

    any(attempt(replace(graph, outputs=[name])) for node in graph.nodes for name in node.output)
    for node in graph.nodes[::-1]:
        if node in graph.nodes and not set(node.output) & set(graph.outputs):
            attempt(replace(graph, nodes=[other for other in graph.nodes if other is not node]))
    return graph, fault


def test_seed(seed: int, faults: Path | None) -> None:
    """Exits with 1 if the seed fails."""
    graph = Builder(seed).build(STEPS)
    for stage in STAGES:
        fault = check(graph, stage)
        if fault is None:
            continue
        if faults:
            graph, fault = shrink(graph, fault)
            save(graph, faults / f"seed{seed}")
            (faults / f"seed{seed}/model.txt").write_text(onnx.printer.to_text(graph.model()))
        ops = " ".join(node.op_type for node in graph.nodes) if len(graph.nodes) <= 8 else f"{len(graph.nodes)} nodes"
        print(f"seed {seed}: {fault.stage} {fault.kind} (opset {graph.opset}; {ops}): {fault.detail}", flush=True)
        sys.exit(1)


def main() -> int:
    parser = command_line.parser(__doc__)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--faults", type=Path, help="a folder for the shrunk graphs")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)
    failures = 0
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        # ONNX Runtime itself crashes on a few odd nodes, so each seed has a process.
        child = multiprocessing.get_context("fork").Process(target=test_seed, args=(seed, arguments.faults))
        child.start()
        child.join()
        if child.exitcode is not None and child.exitcode < 0:
            print(f"seed {seed}: skipped, as ONNX Runtime died of signal {-child.exitcode}", file=sys.stderr)
        failures += child.exitcode == 1
    print(f"{failures} of {arguments.count} random graphs failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
