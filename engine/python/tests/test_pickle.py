import pickle
import shutil

import numpy as np
import onnx
import pytest

import rulec

COUNTER = """graph(x: f32[]) {
    let v = tf.InitializeVariable(tf.VarHandleOp(shared_name = "v", dtype = f32, shape = []), f32(0))
    let sum = tf.ReadVariableOp(v) + x
    let done = tf.AssignVariableOp(v, sum)
    sum
}"""


@pytest.fixture
def pickled(tmp_path):
    """A session of a model with external data and a rule file that imports another, none of which exists any more."""
    folder = tmp_path / "files"
    (folder / "rules").mkdir(parents=True)
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]> g (float[N, 64] x) => (float[N, 64] y) {}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(64, dtype=np.float32) * 3, "w"))
    model.graph.node.extend(
        [onnx.helper.make_node("MatMul", ["x", "w"], ["p"]), onnx.helper.make_node("Abs", ["p"], ["y"])]
    )
    onnx.save(model, folder / "model.onnx", save_as_external_data=True)
    rule = "lossy rule r within 9 { Abs(x) => flip(x) }"
    (folder / "rules/main.rules").write_text(f'use onnx\nuse "../other.rules"\n{rule}')
    (folder / "other.rules").write_text("use onnx\nfn flip(x: tensor) -> tensor = Neg(x)")
    session = rulec.InferenceSession(
        folder / "model.onnx", rules=folder / "rules/main.rules", numerics="lossy", cache=False
    )
    assert not session.cached
    shutil.rmtree(folder)
    return pickle.dumps(session)


def check(session):
    assert session.run(None, {"x": np.ones((2, 64), np.float32)})[0].tolist() == [[-3] * 64] * 2


def test_a_pickle_needs_no_files_and_no_compilation(pickled):
    for _ in range(2):
        session = pickle.loads(pickled)
        assert session.cached
        check(session)
        pickled = pickle.dumps(session)


def test_code_for_another_cpu_is_compiled_again(pickled, monkeypatch):
    monkeypatch.setenv("RULEC_CPU", "x86-64-v2")
    session = pickle.loads(pickled)
    assert not session.cached
    check(session)


def test_damaged_code_is_compiled_again(pickled):
    state, session = pickle.loads(pickled).__getstate__(), rulec.InferenceSession.__new__(rulec.InferenceSession)
    session.__setstate__(
        state | {"code": {key: code[:100] + bytes(len(code) - 100) for key, code in state["code"].items()}}
    )
    assert not session.cached
    check(session)


def test_variables_travel_and_then_part(graph):
    first = rulec.InferenceSession(graph(COUNTER))
    first.run(None, {"x": 5})
    second = pickle.loads(pickle.dumps(first))
    assert [session.run(None, {"x": 1})[0] for session in (second, second, first)] == [6, 7, 6]
