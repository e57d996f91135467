import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import rulec
import rulec.backend

MODEL = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["": 17]>
g (float[N] x) => (float[N] y) {
    same = Identity(x)
    positive = Relu(same)
    y = Abs(positive)
}""")


def ops(model):
    return [node.op_type for node in model.graph.node]


def test_a_proto_or_a_path_goes_in_and_out(tmp_path):
    small = rulec.optimize(MODEL)
    assert "Identity" not in ops(small) and "Identity" in ops(MODEL)
    onnx.save(MODEL, tmp_path / "in.onnx")
    assert onnx.load(rulec.optimize(tmp_path / "in.onnx", tmp_path / "out.onnx")) == small
    assert rulec.optimize(MODEL, opset=21).opset_import[0].version == 21


def test_a_rule_is_tested_and_then_applied(tmp_path):
    rules = tmp_path / "mine.rules"
    rules.write_text("use onnx\nrounding rule mine { Abs(y @ Relu(_: f32)) => y }")
    assert ops(rulec.optimize(MODEL, rules=[rules])) == ["Relu"]
    rules.write_text("use onnx\nrule mine { Abs(Relu(x)) => Abs(x) }")
    with pytest.raises(rulec.RulesError, match="`mine` changes results"):
        rulec.optimize(MODEL, rules=[rules])
    assert ops(rulec.optimize(MODEL, rules=[rules], verify=False)) == ["Abs"]


def test_the_backend_runs_models_and_nodes():
    x = np.array([-1, 2], np.float32)
    assert rulec.backend.prepare(MODEL).run([x])["y"].tolist() == [0, 2]
    assert rulec.backend.run_node(onnx.helper.make_node("Mul", ["a", "b"], ["c"]), [x, x])[0].tolist() == [1, 4]
    assert not rulec.backend.supports_device("TPU")


def test_the_package_holds_the_command(graph):
    def run(*words):
        return subprocess.run([Path(sys.executable).with_name("rulec"), *words], capture_output=True, text=True)

    assert run("--version").stdout == f"rulec {rulec.__version__}\n"
    assert "[3.0]" in run("run", graph("graph() { f32([1]) + 2 }")).stdout
    assert [run("run", "absent.onnx").returncode, run("--absent").returncode] == [1, 2]
