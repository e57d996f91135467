import numpy as np
import onnx
import pytest

import rulec


def model(shift):
    return onnx.parser.parse_model(f"""
    <ir_version: 8, opset_import: ["": 17]>
    g (float[N, 2] x) => (float[N, 2] y) <float[2] b = {{1, {shift}}}> {{
        same = Identity(x)
        moved = Add(same, b)
        y = Relu(moved)
    }}""")


def test_a_model_equals_its_optimised_form(tmp_path):
    comparison = rulec.compare(model(2), rulec.optimize(model(2), tmp_path / "small.mlir", dims={"N": 3}))
    assert comparison and comparison.verdict == "equal" and comparison.parting is None
    assert comparison.conditions == ["only the second needs `N == 3`"]


def test_a_changed_weight_is_named_and_measured():
    comparison = rulec.compare(model(2), model(3), inputs={"x": np.zeros((1, 2), np.float32)})
    assert not comparison and comparison.verdict == "different" and comparison.errors == {"y": 0.5}
    assert (comparison.parting.first.name, comparison.parting.second.op) == ("moved", "onnx.Add")
    assert comparison.parting.causes == ["`b` differs in 1 of 2 elements; [1] is 2.0 and 3.0"]
    assert str(comparison).startswith("different: ")
    assert rulec.compare(model(2), model(3), tolerance=1).verdict == "close"


def test_wrong_arguments_are_errors():
    with pytest.raises(rulec.ArgumentError, match="no input `z`"):
        rulec.compare(model(2), model(3), inputs={"z": [1]})
    with pytest.raises(rulec.ArgumentError, match="tolerance"):
        rulec.compare(model(2), model(3), tolerance=-1)
    with pytest.raises(rulec.ArgumentError, match="target"):
        rulec.optimize(model(2), target="other")


def test_a_target_gets_its_own_ops(graph):
    path = graph("graph(x: f32[N, 4]) { Gelu(x + seeded(f32, [4], 1)) }")
    fused = rulec.optimize(path, target="onnxruntime")
    assert [(node.domain, node.op_type) for node in fused.graph.node] == [("com.microsoft", "BiasGelu")]
    assert rulec.compare(path, fused)
