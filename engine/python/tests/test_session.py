import ctypes
import multiprocessing
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import rulec

PORTS = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["": 17]>
g (float[N, ?, 3] x, float[1] gain) => (float[N, M, 3] y, int64[3] shape) <float[1] gain = {2}> {
    y = Mul(x, gain)
    shape = Shape(x)
}""")


def test_a_script_for_onnx_runtime_runs_with_only_its_import_changed(minilm, tmp_path):
    script = Path(__file__).with_name("embed.py").read_text()
    for module in ["onnxruntime", "rulec"]:
        text = script.replace("import onnxruntime as ort", f"import {module} as ort")
        subprocess.run([sys.executable, "-c", text, minilm, tmp_path / f"{module}.npy"], check=True)
    wanted, found = np.load(tmp_path / "onnxruntime.npy"), np.load(tmp_path / "rulec.npy")
    np.testing.assert_allclose(found, wanted, atol=1e-5)
    assert found[0] @ found[1] > found[0] @ found[2] + 0.3


@pytest.mark.parametrize("method", ["get_inputs", "get_outputs", "get_overridable_initializers"])
def test_ports_are_those_of_onnx_runtime(minilm, method):
    for model in [minilm, PORTS.SerializeToString()]:
        ours, theirs = rulec.InferenceSession(model, jit="off"), onnxruntime.InferenceSession(model)
        assert getattr(ours, method)() == [(port.name, port.type, port.shape) for port in getattr(theirs, method)()]


def test_outputs_are_chosen_by_name_and_defaults_can_be_overridden():
    session, x = rulec.InferenceSession(PORTS), np.ones((1, 2, 3), np.float32)
    shape, y = session.run(["shape", "y"], {"x": x})
    assert (shape.tolist(), y.max()) == ([1, 2, 3], 2)
    assert session.run([], {"x": x, "gain": [5.0]})[0].max() == 5


def test_any_layout_gives_the_same(graph):
    session = rulec.InferenceSession(graph("graph(x: f32[A, B]) { x + 1 }"))
    x = np.arange(24, dtype=np.float32).reshape(4, 6)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(4, 6)
    for given in [x, x.T, x[::-1, 1::2], np.broadcast_to(x[0], (3, 6)), x.astype(">f4"), unaligned, x[:0], x.tolist()]:
        np.testing.assert_array_equal(session.run(None, {"x": given})[0], np.asarray(given) + 1)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("bool", bool), ("u8", np.uint8), ("f16", np.float16), ("bf16", ml_dtypes.bfloat16), ("i4", ml_dtypes.int4)],
)
def test_dtypes_go_in_and_out(graph, name, dtype):
    x = np.array([[0, 1, -3]]).astype(dtype)
    turned, wide = rulec.InferenceSession(graph(f"graph(x: {name}[1, 3]) {{ Transpose(x), f32(x) }}")).run(
        None, {"x": x}
    )
    assert (turned.dtype, turned.tobytes(), wide.tolist()) == (x.dtype, x.tobytes(), x.astype(np.float32).tolist())


def test_strings_and_sequences(graph):
    text = "graph(s: str[N], xs: sequence(f32)) { StringConcat(s, s), SequenceInsert(xs, f32([7])) }"
    doubled, longer = rulec.InferenceSession(graph(text)).run(None, {"s": np.array(["é", ""]), "xs": [[1.0, 2.0]]})
    assert (doubled.tolist(), [x.tolist() for x in longer]) == (["éé", ""], [[1, 2], [7]])


def megabytes(key):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(key))
    return int(line.split()[1]) / 1024


def test_large_arrays_are_not_copied(graph):
    session = rulec.InferenceSession(graph("graph(x: f32[N]) { x + 1 }"))
    x = np.ones(50 << 20, np.float32)
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    assert session.run(None, {"x": x})[0][-1] == 2
    assert megabytes("VmHWM") - before < 250


def test_an_output_is_the_callers_to_change(graph):
    session = rulec.InferenceSession(graph("graph(x: f32[2]) { x, f32([1, 2]) }"))
    x = np.ones(2, np.float32)
    for output in session.run(None, {"x": x}):
        output[:] = 9
    assert [output.tolist() for output in session.run(None, {"x": x})] == [[1, 1], [1, 2]]


def test_nothing_keeps_an_input(graph):
    session, axes = (
        rulec.InferenceSession(graph("graph(x: f32[2, 3], axes: i64[1]) { ReduceSum(x, axes) }")),
        np.array([0]),
    )
    for axes[0], shape in [(0, (1, 3)), (1, (2, 1))]:
        assert session.run(None, {"x": np.ones((2, 3), np.float32), "axes": axes})[0].shape == shape

    delay = """graph(x: f32[2]) {
        let v = tf.InitializeVariable(tf.VarHandleOp(shared_name = "v", dtype = f32, shape = [2]), f32([0, 0]))
        let old = tf.ReadVariableOp(v)
        let done = tf.AssignVariableOp(v, x)
        old
    }"""
    session, x = rulec.InferenceSession(graph(delay)), np.zeros(2, np.float32)
    assert [session.run(None, {"x": x})[0][0] for x[:] in (1, 2, 3)] == [0, 1, 2]


def test_errors_name_their_cause(graph, tmp_path):
    session = rulec.InferenceSession(graph("graph(x: f32[4], at: i64[]) { Gather(x, at) }"))
    x = np.ones(4, np.float32)
    for names, feeds, cause in [
        (None, {"x": x}, "`at`.* is missing"),
        (None, {"x": x, "at": 4}, "out of range"),
        (None, {"x": x.astype(float), "at": 0}, "f64"),
        (None, {"x": x[1:], "at": 0}, r"f32\[4\]"),
        (None, {"x": None, "at": 0}, "the input `x`: it is None"),
        (None, {"y": x}, "no input `y`; it has `x`, `at`"),
        (["z"], {"x": x, "at": 0}, "no output `z`"),
    ]:
        with pytest.raises(rulec.RunError if cause == "out of range" else rulec.ArgumentError, match=cause):
            session.run(names, feeds)
    (tmp_path / "bad.rules").write_text("use onnx\nrule r { Relo(x) => x }")
    with pytest.raises(rulec.RulesError, match=r"(?s)bad.rules:2:10.*Relo\(x\) => x.*Relu"):
        rulec.InferenceSession(PORTS, rules=tmp_path / "bad.rules")
    with pytest.raises(rulec.ModelError, match="Git LFS pointer"):
        rulec.InferenceSession(b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(rulec.FileError, match="no such file") as raised:
        rulec.InferenceSession(tmp_path / "missing.onnx")
    assert isinstance(raised.value, rulec.Error) and isinstance(raised.value, ValueError)
    assert type(pickle.loads(pickle.dumps(raised.value))) is rulec.FileError
    with pytest.raises(TypeError, match="numerix"):
        rulec.InferenceSession(PORTS, numerix="exact")


def test_other_threads_run_meanwhile(graph):
    session = rulec.InferenceSession(graph("graph(x: f32[N, N]) { MatMul(x, x) }"), threads=1)
    x, is_running, seen = np.ones((2000, 2000), np.float32), [False], []

    def run():
        is_running[0] = True
        session.run(None, {"x": x})
        is_running[0] = False

    # So that the thread gives up the GIL only where the call does.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        thread = threading.Thread(target=run)
        thread.start()
        seen.append(is_running[0])
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen == [True]


def test_deep_nesting_needs_no_deep_stack(graph):
    path = graph("graph(x: f32[2]) { " + "Neg(" * 40 + "x" + ")" * 40 + " }")
    threading.stack_size(128 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            found = pool.submit(lambda: rulec.InferenceSession(path, jit="off").run(None, {"x": [1.0, 2.0]})).result()
    finally:
        threading.stack_size(0)
    assert found[0].tolist() == [1, 2]


@pytest.mark.parametrize("shape", [(2, 1, 3), (2, 1, 0), (0, 1, 3)])
def test_an_old_softmax_is_over_all_later_axes_though_they_be_empty(shape):
    model = onnx.parser.parse_model("""
    <ir_version: 6, opset_import: ["": 11]>
    g (float[N, 1, W] x) => (float[N, 1, W] y, float[N, 1, W] z) {
        y = Softmax<axis = 0>(x)
        z = LogSoftmax<axis = 1>(x)
    }""").SerializeToString()
    feeds = {"x": np.random.default_rng(0).normal(size=shape).astype(np.float32)}
    found, wanted = (module.InferenceSession(model).run(None, feeds) for module in [rulec, onnxruntime])
    np.testing.assert_allclose(found, wanted, rtol=1e-5, strict=True)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_and_drops_a_session(graph):
    sessions = [rulec.InferenceSession(graph("graph(x: f32[N, N]) { MatMul(x, x) }"), threads=2)]

    def check():
        assert sessions.pop().run(None, {"x": np.ones((300, 300), np.float32)})[0].min() == 300

    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.fixture
def small_pages():
    """Keeps Linux from filling out huge pages in the background, which raises the resident size with no allocation."""
    prctl, set_thp_disable = ctypes.CDLL(None).prctl, 41
    prctl.argtypes = [ctypes.c_int] + 4 * [ctypes.c_ulong]
    assert prctl(set_thp_disable, 1, 0, 0, 0) == 0
    yield
    prctl(set_thp_disable, 0, 0, 0, 0)


def test_eight_threads_share_a_session_for_ten_thousand_calls(minilm, small_pages):
    session, random = rulec.InferenceSession(minilm, threads=2), np.random.default_rng(0)
    names, cases = [port.name for port in session.get_inputs()], []
    for shape in [(batch, length) for batch in (1, 2) for length in (1, 2, 3, 5, 8, 13)]:
        columns = [random.integers(0, 30000, shape), np.ones(shape, int), np.zeros(shape, int)]
        feeds = dict(zip(names, columns, strict=True))
        cases.append((feeds, session.run(None, feeds)[0]))

    def is_right(number):
        feeds, wanted = cases[number * 7 % len(cases)]
        return np.array_equal(session.run(None, feeds)[0], wanted)

    with ThreadPoolExecutor(8) as pool:
        sizes = []
        for _ in range(10):
            assert all(pool.map(is_right, range(1000)))
            sizes.append(megabytes("VmRSS"))
    assert sizes[-1] - sizes[1] < 8, sizes
