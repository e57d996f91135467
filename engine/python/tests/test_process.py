"""What a session must bear in a long-lived process: changing files, forks, signals and ever new sizes."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import rulec

ENDLESS = "graph(x: f32[2]) { Loop(none, true, x, body = graph(i: i64[], go: bool[], y: f32[2]) { go, Sin(y) }) }"
PAIR = {"x": np.ones(2, np.float32)}


def lookup(fill):
    """Its table is read in place by every run, and its matrix is packed."""
    model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17]>
    g (int64[N] x) => (float[N, 256] y) { rows = Gather(table, x)  y = MatMul(rows, matrix) }""")
    for name in ["table", "matrix"]:
        weights = np.full((256, 256), fill, np.float32) + np.eye(256, dtype=np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("keywords", [{}, {"jit": "lazy"}, {"device": "reference"}])
def test_nothing_done_to_its_files_affects_a_session(tmp_path, external, keywords):
    path, feeds = tmp_path / "model.onnx", {"x": np.array([255, 3])}
    onnx.save(lookup(1), path, save_as_external_data=external, location="weights")
    sessions = [rulec.InferenceSession(path, **keywords) for _ in ["cold", "cached"]]
    wanted = np.full((2, 256), 258) + np.eye(256)[feeds["x"]]
    files = [file for file in tmp_path.rglob("*") if file.is_file() and not file.name.startswith(".")]
    rulec.optimize(path, path)
    for damage in [lambda file: file.write_bytes(bytes(file.stat().st_size)), lambda file: file.write_bytes(b"")]:
        for file in files:
            damage(file)
        for session in [*sessions, pickle.loads(pickle.dumps(sessions[0]))]:
            assert np.array_equal(session.run(None, feeds)[0], wanted)


def test_a_model_runs_straight_from_a_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    onnx.save(lookup(0), snapshot / "model.onnx", save_as_external_data=True, location="model.onnx_data")
    for number, file in enumerate(list(snapshot.iterdir())):
        file.rename(blobs / str(number))
        file.symlink_to(f"../../blobs/{number}")
    session = rulec.InferenceSession(snapshot / "model.onnx")
    for each in [session, pickle.loads(pickle.dumps(session))]:
        assert each.run(None, {"x": [7]})[0].argmax() == 7


def in_a_child(work):
    """Whether `work` gives true in a forked child. One that hangs is ended by the alarm."""
    child = os.fork()
    if child == 0:
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            status = 0 if work() else 1
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_while_another_thread_compiles_can_compile(graph):
    path, done = graph("graph(x: f32[2]) { Softmax(x * 3) }"), threading.Event()

    def works():
        return rulec.InferenceSession(path, cache=False).run(None, PAIR)[0].tolist() == [0.5, 0.5]

    def compile_until_done():
        while not done.is_set():
            works()

    thread = threading.Thread(target=compile_until_done)
    thread.start()
    try:
        for number in range(40):
            time.sleep(number / 2000)
            assert in_a_child(works)
    finally:
        done.set()
        thread.join()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_uses_a_lazy_session_without_its_thread(graph):
    sessions = [rulec.InferenceSession(graph("graph(x: f32[2]) { NonZero(x) + 1 }"), jit="lazy", cache=False)]

    def works():
        session = sessions.pop()
        return pickle.dumps(session) and session.run(None, PAIR)[0].tolist() == [[1, 2]]

    assert in_a_child(works)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("keywords", [{}, {"device": "reference"}])
def test_a_run_without_end_allows_a_fork_and_stops_on_terminate(graph, keywords):
    session, options, errors = rulec.InferenceSession(graph(ENDLESS), **keywords), rulec.RunOptions(), []

    def run():
        with pytest.raises(rulec.Interrupted, match="terminate") as raised:
            session.run(None, PAIR, options)
        errors.append(raised)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    time.sleep(0.3)
    assert in_a_child(lambda: True)
    options.terminate = True
    thread.join(60)
    run()
    assert len(errors) == 2


@pytest.mark.parametrize("jit", ["on", "lazy"])
def test_ctrl_c_stops_a_run(graph, jit):
    script = f"""
import os, signal, sys, threading, numpy, rulec
signal.signal(signal.SIGINT, signal.default_int_handler)
session = rulec.InferenceSession(sys.argv[1], jit="{jit}")
threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    session.run(None, {{"x": numpy.ones(2, "f")}})
except KeyboardInterrupt:
    print("stopped")
"""
    ended = subprocess.run([sys.executable, "-c", script, graph(ENDLESS)], capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stdout) == (0, "stopped\n"), ended.stderr


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_ever_new_sizes_take_no_more_memory(graph, device):
    """In a process of its own, where memory that other tests have freed cannot hide the growth."""
    path = graph("""graph(x: f32[1, 1, H, W]) {
        Resize(x, none, none, i64([1, 1, 4, 4]), mode = "linear", antialias = 1)
    }""")
    script = """
import sys, numpy, rulec
session = rulec.InferenceSession(sys.argv[1], device=sys.argv[2], threads=1)
for height in range(8, 48):
    for width in range(8, 48):
        assert abs(session.run(None, {"x": numpy.ones((1, 1, height, width), "f")})[0] - 1).max() < 1e-5
    print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
    kilobytes = list(map(int, subprocess.check_output([sys.executable, "-c", script, path, device]).split()))
    assert kilobytes[-1] - kilobytes[len(kilobytes) // 3] < 16 << 10, kilobytes


def test_a_pickle_of_the_last_release_opens_with_its_rules_and_variables():
    pickled = Path(__file__).parents[3].joinpath("spec-tests/release/session.pickle").read_bytes()
    session = pickle.loads(pickled)
    assert session.run(None, {"x": np.array([1, 2], np.float32)})[0].tolist() == [6, 12]
