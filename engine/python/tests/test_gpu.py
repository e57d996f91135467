"""Tensors that stay on a GPU. The simulator shows that results are right, and a mock of the driver what is called."""

import contextlib
import ctypes
import os
import queue
import subprocess
import sys
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import rulec
from rulec.ort import _dlpack

SIM = "cuda-sim"
STEP = "graph(x: f32[N], at: i64[]) -> (y, same, picked) { x * 2 + 1, x, Gather(x, at) }"
ZERO = np.array(0)


def floats(*values):
    return np.array(values, np.float32)


def on_gpu(array, number=0):
    return rulec.OrtValue.ortvalue_from_numpy(array, SIM, number)


def copied(session):
    return session._native.copied_bytes()[SIM]


def bound(session, inputs, *outputs):
    binding = session.io_binding()
    for name, value in inputs.items():
        (binding.bind_cpu_input if isinstance(value, np.ndarray) else binding.bind_ortvalue_input)(name, value)
    for name in outputs:
        binding.bind_output(name, SIM)
    return binding


def outputs_of(session, inputs, *outputs):
    binding = bound(session, inputs, *outputs)
    session.run_with_iobinding(binding)
    return binding.get_outputs()


@pytest.fixture
def session(graph):
    return rulec.InferenceSession(graph(STEP), device=SIM)


@pytest.mark.parametrize("dtype", [bool, np.int8, ml_dtypes.bfloat16, np.float32, np.complex64])
@pytest.mark.parametrize("shape", [(), (2, 3), (0, 3)])
def test_a_value_on_a_gpu_is_read_and_updated(dtype, shape):
    value = rulec.OrtValue.ortvalue_from_shape_and_type(shape, dtype, SIM)
    assert (value.device_name(), value.shape()) == (SIM, list(shape))
    for fill, source in enumerate([np.asarray, on_gpu, lambda array: on_gpu(array, 1)]):
        array = np.full(shape, fill % 2, dtype)
        value.update_inplace(source(array))
        value.update_inplace(value)
        np.testing.assert_array_equal(value.numpy(), array, strict=True)
    with pytest.raises(RuntimeError, match="cannot be updated"):
        value.update_inplace(on_gpu(np.zeros(7, dtype)))


def test_an_output_that_feeds_the_next_run_is_not_copied(session):
    x, before = on_gpu(floats(0, 1, 2)), copied(session)
    for _ in range(5):
        (x,) = outputs_of(session, {"x": x, "at": ZERO}, "y")
    # Just `at`.
    assert (x.device_name(), copied(session) - before) == (SIM, 5 * 8)
    assert x.numpy().tolist() == [31, 63, 95]


def test_a_run_fetches_only_the_outputs_that_are_named(session):
    x, before = on_gpu(np.arange(100, dtype=np.float32)), copied(session)
    (picked,) = session.run_with_ort_values(["picked"], {"x": x, "at": on_gpu(np.array(7))})
    assert (picked.device_name(), picked.numpy(), copied(session) - before) == ("cpu", 7, 4)


@pytest.mark.parametrize("options", [{}, {"device": SIM}, {"device": f"{SIM}:1"}, {"device": SIM, "jit": "lazy"}])
def test_any_session_takes_values_and_fills_buffers_on_a_gpu(graph, options):
    session, x = rulec.InferenceSession(graph(STEP), **options), on_gpu(floats(1, 2))
    assert session.run(["y"], {"x": x, "at": ZERO})[0].tolist() == [3, 5]
    binding, address = bound(session, {"x": x, "at": np.array(2)}), x.data_ptr()
    binding.bind_ortvalue_output("y", x)
    with pytest.raises(rulec.RunError, match="out of range"):
        session.run_with_iobinding(binding)
    binding.bind_cpu_input("at", ZERO)
    for wanted in [[3, 5], [7, 11]]:
        session.run_with_iobinding(binding)
        assert binding.copy_outputs_to_cpu()[0].tolist() == x.numpy().tolist() == wanted
    assert x.data_ptr() == address


def test_no_output_shares_memory_with_an_input_or_a_later_output(session):
    x = on_gpu(floats(1, 2))
    y, same = outputs_of(session, {"x": x, "at": ZERO}, "y", "same")
    x.update_inplace(floats(5, 6))
    later = [outputs_of(session, {"x": x, "at": ZERO}, "y")[0] for _ in range(3)]
    assert [value.numpy().tolist() for value in [y, same, *later]] == [[3, 5], [1, 2], *[[11, 13]] * 3]


def test_a_small_result_does_not_hold_the_memory_of_a_large_one(graph):
    session = rulec.InferenceSession(graph("graph(x: f64[N]) -> (y) { Neg(x) }"), device=SIM)
    small, large = on_gpu(np.zeros(2)), on_gpu(np.zeros(40_000))
    addresses = [outputs_of(session, {"x": x}, "y")[0].data_ptr() for x in [large, small] * 2]
    assert addresses[0] != addresses[1]
    assert addresses[:2] == addresses[2:]


def test_a_device_may_be_named_in_any_way(graph):
    session = rulec.InferenceSession(graph(STEP), device="/device:CUDA-SIM:0")
    assert outputs_of(session, {"x": floats(1), "at": ZERO}, "y")[0].device_name() == SIM


@pytest.mark.parametrize("start", [0, 1, 4])
def test_a_buffer_is_bound_at_any_address_within_the_gpu(graph, start):
    """The simulator refuses a load that is not aligned."""
    session = rulec.InferenceSession(graph("graph(x: f32[2048]) -> (y) { Neg(x) }"), device=SIM)
    array = np.arange(2052, dtype=np.float32)
    whole, binding = on_gpu(array), bound(session, {}, "y")
    binding.bind_input("x", SIM, 0, np.float32, [2048], whole.data_ptr() + 4 * start)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], -array[start : start + 2048])
    for address in [whole.data_ptr() + 20, array.ctypes.data, 2**64 - 4]:
        with pytest.raises(RuntimeError, match="not in that GPU's memory"):
            binding.bind_input("x", SIM, 0, np.float32, [2048], address)


def test_variables_and_streams_keep_no_memory_of_the_callers(graph):
    text = """graph(x: f32[2], last: f32[2]) -> (old, older, next) {
        let v = tf.InitializeVariable(tf.VarHandleOp(shared_name = "v", dtype = f32, shape = [2]), f32([0, 0]))
        let old = tf.ReadVariableOp(v)
        let done = tf.AssignVariableOp(v, x)
        old + 0.5, last + 0.5, x
    }"""
    x, first = on_gpu(floats(0, 0)), on_gpu(floats(0, 0))
    stream = rulec.InferenceSession(graph(text), device=SIM).stream({"next": "last"}, {"last": first})
    first.update_inplace(floats(9, 9))
    for step in range(3):
        x.update_inplace(floats(1, 1) + step)
        assert np.all(np.array(stream.run(None, {"x": x})) == step + 0.5)


def test_a_tensor_passes_in_and_out_by_dlpack(session, monkeypatch):
    x = on_gpu(floats(1, 2))
    with pytest.raises(BufferError, match=SIM):
        x.__dlpack__()
    monkeypatch.setattr(_dlpack, "_GPU_KIND", SIM)
    before = copied(session)
    (y,) = outputs_of(session, {"x": rulec.OrtValue.from_dlpack(x), "at": ZERO}, "y")
    shared = rulec.OrtValue.from_dlpack(y)
    assert (shared.data_ptr(), shared.__dlpack_device__(), copied(session) - before) == (y.data_ptr(), (2, 0), 8)
    del y
    assert session.run(["y"], {"x": Foreign(shared), "at": ZERO})[0].tolist() == [7, 11]
    assert shared.numpy().tolist() == [3, 5]


def test_an_empty_value_is_lent_with_no_address(monkeypatch):
    monkeypatch.setattr(_dlpack, "_GPU_KIND", SIM)
    capsule = on_gpu(np.zeros((0, 3), np.float32)).to_dlpack()
    assert _dlpack._contents(capsule).tensor.data is None
    assert rulec.OrtValue.from_dlpack(capsule).shape() == [0, 3]


def test_a_run_takes_tensors_whose_dlpack_has_no_device_or_no_stream(session, monkeypatch):
    class LikeArrow:
        def __array__(self, dtype=None, copy=None):
            return floats(1, 2)

        def __dlpack_device__(self):
            raise TypeError("not compatible with DLPack")

    class LikeTensorFlow(Foreign):
        def __dlpack__(self, *, stream=None):
            if stream is not None:
                raise RuntimeError("a stream is not supported")
            return self.capsule

    monkeypatch.setattr(_dlpack, "_GPU_KIND", SIM)
    for x in [LikeArrow(), LikeTensorFlow(on_gpu(floats(1, 2)))]:
        assert session.run(["y"], {"x": x, "at": ZERO})[0].tolist() == [3, 5]


def test_run_async_borrows_on_the_thread_whose_stream_has_written_the_tensor(session, monkeypatch):
    class Watched(Foreign):
        def __dlpack__(self, *, stream):
            threads.append(threading.current_thread())
            return super().__dlpack__(stream=stream)

    monkeypatch.setattr(_dlpack, "_GPU_KIND", SIM)
    threads, answers, feeds = [], queue.Queue(), {"x": Watched(on_gpu(floats(1, 2))), "at": ZERO}
    session.run_async(["y"], feeds, lambda outputs, *_: answers.put(outputs), None)
    assert (answers.get()[0].tolist(), threads) == ([3, 5], [threading.current_thread()])


class Foreign:
    """Another framework's tensor, for one run. With a driver, it is being written until the consumer's stream ends."""

    def __init__(self, value, driver=None):
        self.capsule, self.driver, self.address = value.to_dlpack(), driver, value.data_ptr()
        self.__dlpack_device__ = value.__dlpack_device__

    def __dlpack__(self, *, stream):
        if self.driver:
            self.driver.use(self.address, stream)
        return self.capsule


class Driver:
    """The mock, in a process that has it as NVIDIA's driver. It ends the process if rulec fails to wait."""

    def __init__(self):
        self.library = ctypes.CDLL("libcuda.so.1")

    def use(self, address, stream):
        self.library.mock_use(ctypes.c_uint64(address), ctypes.c_void_p(stream))

    @contextlib.contextmanager
    def stream(self):
        """Another framework's, which is destroyed afterwards."""
        context, stream = ctypes.c_void_p(), ctypes.c_void_p()
        self.library.cuDevicePrimaryCtxRetain(ctypes.byref(context), 7)
        self.library.cuCtxPushCurrent_v2(context)
        self.library.cuStreamCreate(ctypes.byref(stream), 1)
        yield stream
        self.library.cuStreamDestroy_v2(stream)
        self.library.cuCtxPopCurrent_v2(ctypes.byref(context))
        self.library.cuDevicePrimaryCtxRelease_v2(7)

    def copied(self):
        """Up, down and within."""
        return np.array((ctypes.c_size_t * 3).in_dll(self.library, "mock_copied"))


def calls_of(scenario, driver, *arguments):
    """Runs a function with the mock as its driver, and gives the calls after it has printed `warm`."""
    module, texts = scenario.__module__, list(map(str, arguments))
    code = f"import test_gpu, {module}; {module}.{scenario.__name__}(test_gpu.Driver(), *{texts})"
    environment = os.environ | {"LD_LIBRARY_PATH": str(driver)}
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=Path(__file__).parent, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stderr.partition("warm")[2].split()


def feed_outputs_back(driver, model):
    session = rulec.InferenceSession(model, providers=["CUDAExecutionProvider"], enable_fallback=False)
    x, binding = rulec.OrtValue.ortvalue_from_numpy(np.zeros((64, 64), np.float32), "cuda"), session.io_binding()
    for step in range(9):
        if step == 5:
            print("warm", file=sys.stderr, flush=True)
            before = driver.copied()
        binding.bind_ortvalue_input("x", x)
        binding.bind_output("y", "cuda")
        session.run_with_iobinding(binding)
        (x,) = binding.get_outputs()
    assert (x.device_name(), *(driver.copied() - before)) == ("cuda", 0, 0, 0)


def test_a_warm_run_from_value_to_value_is_one_replay(driver, graph):
    model = graph("graph(x: f32[64, 64]) -> (y) { Softmax(MatMul(x, MatMul(x, x))) }")
    assert calls_of(feed_outputs_back, driver, model) == ["cuGraphLaunch", "cuStreamSynchronize"] * 4


def take_steps(driver, model):
    session = rulec.InferenceSession(model, device="cuda", enable_fallback=False)
    stream = session.stream({"next": "state"}, {"state": np.zeros((64, 64), np.float32)})
    for step in range(9):
        if step == 5:
            print("warm", file=sys.stderr, flush=True)
            before = driver.copied()
        stream.run(["y"], {"x": np.zeros((1, 64), np.float32)})
    assert (driver.copied() - before).tolist() == [4 * 256, 4 * 256, 0]


def test_a_step_with_variables_and_a_stream_copies_only_its_input_and_the_output_that_is_named(driver, graph):
    model = graph("""graph(x: f32[1, 64], state: f32[64, 64]) -> (y, next, unwanted) {
        let handle = tf.VarHandleOp(shared_name = "v", dtype = f32, shape = [64, 64])
        let v = tf.InitializeVariable(handle, seeded(f32, [64, 64], 1))
        let w = tf.ReadVariableOp(v)
        let next = Tanh(MatMul(state, w) + x)
        let done = tf.AssignVariableOp(v, w - MatMul(Transpose(state), next) * 0.01)
        MatMul(x, next), next, Exp(next)
    }""")
    step = ["cuMemcpyHtoDAsync_v2", "cuGraphLaunch", "cuMemcpyDtoHAsync_v2", "cuStreamSynchronize"]
    assert calls_of(take_steps, driver, model) == step * 4


def share_with_a_framework(driver, model):
    session = rulec.InferenceSession(model, device="cuda", enable_fallback=False)
    x = rulec.OrtValue.ortvalue_from_numpy(np.zeros(256, np.float32), "cuda")
    foreign, binding = Foreign(x, driver), session.io_binding()

    # An output is lent to the default stream, or its address given to any, and is dropped with work still on it.
    for lend in [lambda y: rulec.OrtValue.from_dlpack(y.__dlpack__(stream=1)).data_ptr(), rulec.OrtValue.data_ptr] * 2:
        binding.bind_cpu_input("x", np.zeros(256, np.float32))
        binding.bind_output("y", "cuda")
        session.run_with_iobinding(binding)
        driver.use(lend(binding.get_outputs()[0]), 1)
    # An input that is bound by its address may be being written by any stream.
    binding.bind_input("x", "cuda", 0, np.float32, [256], foreign.address)
    driver.use(foreign.address, 1)
    session.run_with_iobinding(binding)

    print("warm", file=sys.stderr, flush=True)
    before = driver.copied()
    session.run(None, {"x": foreign})
    assert (driver.copied() - before).tolist() == [0, 1024, 0]
    print("done", file=sys.stderr, flush=True)


def test_a_run_waits_for_the_work_of_others_and_by_dlpack_for_only_one_stream(driver, graph):
    calls = calls_of(share_with_a_framework, driver, graph("graph(x: f32[256]) -> (y) { Neg(x) }"))
    assert "cuCtxSynchronize" not in calls[: calls.index("done")]


def lend_what_is_being_written(driver):
    x = rulec.OrtValue.ortvalue_from_numpy(np.zeros(256, np.float32), "cuda")
    borrowed = rulec.OrtValue.from_dlpack(x)
    driver.use(x.data_ptr(), 1)
    with driver.stream() as stream:
        _capsule = borrowed.__dlpack__(stream=stream.value)
        driver.library.cuMemsetD8Async(ctypes.c_uint64(x.data_ptr()), 0, ctypes.c_size_t(4), stream)
        driver.library.cuStreamSynchronize(stream)


def test_a_value_that_is_lent_is_ready_for_the_consumers_stream(driver):
    calls_of(lend_what_is_being_written, driver)


def write_on_another_stream(driver, model):
    session = rulec.InferenceSession(model, device="cuda", enable_fallback=False)
    x = rulec.OrtValue.ortvalue_from_numpy(np.zeros(256, np.float32), "cuda")
    binding, address = bound(session, {"x": x}), rulec.OrtValue.from_dlpack(x.__dlpack__(stream=1)).data_ptr()
    binding.bind_output("y")
    with driver.stream() as stream:
        driver.use(address, stream.value)
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)


def test_synchronize_inputs_waits_for_a_stream_that_the_value_was_not_lent_to(driver, graph):
    calls_of(write_on_another_stream, driver, graph("graph(x: f32[256]) -> (y) { Neg(x) }"))


def bind_to_a_missing_gpu(_driver, model):
    session = rulec.InferenceSession(model, providers=["CUDAExecutionProvider"])
    binding = bound(session, {"x": floats(1)})
    binding.bind_output("y", "cuda", 3)
    print("warm", file=sys.stderr, flush=True)
    with pytest.raises(RuntimeError, match="there is no GPU number 3"):
        session.run_with_iobinding(binding)
    assert session.get_providers()[0] == "CUDAExecutionProvider"


def test_an_output_on_a_missing_gpu_is_refused_before_the_run(driver, graph):
    assert "cuLaunchKernel" not in calls_of(bind_to_a_missing_gpu, driver, graph("graph(x: f32[1]) -> (y) { Neg(x) }"))
