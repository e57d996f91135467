"""Check `rulec compare` on real models, and print a Markdown table with its times.

    python -m suites.checks.compare MODEL_DIR... [--cases NAME...]

A model must be `equal` to what `opt`, `opt --target onnxruntime` and onnxslim make of it. With one epsilon, one axis or
one element of a weight changed it must not be, and the changed node must be named. The binary is $RULEC.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from harness import command_line, peers, table
from harness.binary import RULEC, rulec

PRODUCTS = {"MatMul", "MatMulInteger", "Gemm", "Conv"}


def constants(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    made = {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    return made | {tensor.name: tensor for tensor in graph.initializer}


def middle(nodes: list[onnx.NodeProto]) -> onnx.NodeProto | None:
    return nodes[len(nodes) // 2] if nodes else None


def set_attribute(node: onnx.NodeProto, name: str, value: float) -> None:
    kept = [attribute for attribute in node.attribute if attribute.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, value)])


def set_second_operand(graph: onnx.GraphProto, node: onnx.NodeProto, array: np.ndarray) -> None:
    """Other nodes keep the constant that they share with this one."""
    graph.initializer.append(numpy_helper.from_array(array, "changed"))
    node.input[1] = "changed"


def change_epsilon(graph: onnx.GraphProto) -> onnx.NodeProto | None:
    if node := middle([node for node in graph.node if node.op_type.endswith("Normalization")]):
        set_attribute(node, "epsilon", 2e-5)
        return node
    stored, roots = constants(graph), {node.input[0] for node in graph.node if node.op_type == "Sqrt"}
    sums = [node for node in graph.node if node.op_type == "Add" and node.output[0] in roots]
    if node := middle([node for node in sums if node.input[1] in stored]):
        set_second_operand(graph, node, np.asarray(numpy_helper.to_array(stored[node.input[1]]) * np.float32(2)))
    return node


def change_axis(graph: onnx.GraphProto) -> onnx.NodeProto | None:
    if node := middle([node for node in graph.node if node.op_type == "Softmax"]):
        set_attribute(node, "axis", -2)
    return node


def change_weight(graph: onnx.GraphProto) -> onnx.NodeProto | None:
    """By the least that its dtype allows."""
    stored = constants(graph)
    if node := middle([node for node in graph.node if node.op_type in PRODUCTS and node.input[1] in stored]):
        weight = numpy_helper.to_array(stored[node.input[1]]).copy()
        weight.reshape(-1).view(np.uint8)[weight.size // 3 * weight.itemsize] ^= 1
        set_second_operand(graph, node, weight)
    return node


REWRITES: dict[str, Callable[[Path, Path], object]] = {
    "opt": lambda model, other: rulec("opt", model, "-o", other),
    "target": lambda model, other: rulec("opt", model, "-o", other, "--target", "onnxruntime"),
    "onnxslim": lambda model, other: peers.simplify(model, "onnxslim", other),
}
CHANGES = {"epsilon": change_epsilon, "axis": change_axis, "weight": change_weight}


def check(model: Path, case: str, other: Path) -> bool:
    """A model that has nothing of the kind to change passes."""
    wanted = None
    if case in REWRITES:
        REWRITES[case](model, other)
    else:
        proto = onnx.load(model)
        if not (node := CHANGES[case](proto.graph)):
            return True
        wanted = node.name or node.output[0]
        onnx.save(proto, other)
    start = time.perf_counter()
    done = subprocess.run([RULEC, "compare", model, other, "--json"], stdout=subprocess.PIPE, check=False)
    seconds, found = time.perf_counter() - start, json.loads(done.stdout)
    named = [found["parting"][side]["name"] for side in ("first", "second")] if found["parting"] else []
    if wanted is None:
        is_right = (found["verdict"], done.returncode) == ("equal", 0)
    else:
        is_right = found["verdict"] in ("close", "different") and done.returncode == 1 and named == [wanted, wanted]
    table.row(
        model.parent.name, case, found["verdict"], "".join(named[:1]), f"{seconds:.1f}", "ok" if is_right else "WRONG"
    )
    return is_right


def main() -> int:
    parser = command_line.parser(__doc__)
    parser.add_argument("model_dirs", nargs="+", type=Path)
    parser.add_argument("--cases", nargs="+", choices=[*REWRITES, *CHANGES], default=[*REWRITES, *CHANGES])
    args = parser.parse_args()
    table.header("model", "beside", "verdict", "parts at", "seconds", "check")
    with tempfile.TemporaryDirectory() as scratch:
        other = Path(scratch) / "other.onnx"
        results = [check(folder / "model.onnx", case, other) for folder in args.model_dirs for case in args.cases]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
