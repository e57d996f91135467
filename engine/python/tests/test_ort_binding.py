"""`OrtValue` and `IOBinding`."""

import gc
import weakref

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import rulec

PAIR = "g (float[N] x, int64[1] at) => (float[N] y, float[1] z) { y = Neg(x) z = Gather(x, at) }"


def floats(*values):
    return np.array(values, np.float32)


def bind_buffer(bind, name, array, shape=None):
    bind(name, "cpu", 0, array.dtype.type, array.shape if shape is None else shape, array.ctypes.data)


@pytest.fixture
def bound(ort, parse):
    session, x, at = ort.InferenceSession(parse(PAIR).SerializeToString()), floats(1, 2, 3), np.array([1])
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_input("at", "cpu", 0, onnx.TensorProto.INT64, [1], at.ctypes.data)
    return session, binding, x, at


def test_runs_read_and_write_the_callers_buffers(ort, bound):
    (session, binding, x, at), y, z = bound, floats(0, 0, 0), floats(0)
    binding.bind_ortvalue_output("z", ort.OrtValue.ortvalue_from_numpy(z))
    bind_buffer(binding.bind_output, "y", y)
    session.run_with_iobinding(binding)
    assert (y.tolist(), z.tolist()) == ([-1, -2, -3], [2])
    copies = binding.copy_outputs_to_cpu()
    x[:], at[0] = [4, 5, 6], 2
    session.run_with_iobinding(binding)
    assert (y.tolist(), z.tolist()) == ([-4, -5, -6], [6])
    assert [copy.tolist() for copy in copies] == [[2], [-1, -2, -3]]
    assert [value.data_ptr() for value in binding.get_outputs()] == [z.ctypes.data, y.ctypes.data]


def test_an_output_with_no_buffer_is_allocated_once_for_each_binding_of_it(bound):
    session, binding, x, _ = bound
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    (first,) = binding.get_outputs()
    x += 1
    session.run_with_iobinding(binding)
    assert first.numpy().tolist() == [-2, -3, -4]
    binding.bind_ortvalue_input("x", first)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert (first.numpy().tolist(), binding.get_outputs()[0].numpy().tolist()) == ([-2, -3, -4], [2, 3, 4])


def test_mistakes_are_runtime_errors(ort, bound):
    session, binding, _, at = bound
    with pytest.raises(RuntimeError, match="output"):
        session.run_with_iobinding(binding)
    with pytest.raises(RuntimeError, match="absent"):
        binding.bind_cpu_input("absent", at)
    with pytest.raises(RuntimeError):
        binding.bind_output("y", "cpu", 0, np.float32, [3], 0)
    for wrong in [floats(0, 0), floats([0, 0, 0]), np.zeros(3)]:
        binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(wrong))
        with pytest.raises(RuntimeError):
            session.run_with_iobinding(binding)
    binding.bind_output("y")
    at[0] = 9
    with pytest.raises(RuntimeError, match="9"):
        session.run_with_iobinding(binding)
    binding.clear_binding_inputs()
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize("ort", ["rulec"], indirect=True)
def test_a_run_that_fails_writes_nothing(bound, parse):
    (session, binding, _, _), y, short = bound, floats(7, 7, 7), floats()
    bind_buffer(binding.bind_output, "y", y)
    bind_buffer(binding.bind_output, "z", short)
    with pytest.raises(rulec.ArgumentError, match=r"`z` is a tensor\(float\) of shape \[1\], but .* shape \[0\]"):
        session.run_with_iobinding(binding)
    assert y.tolist() == [7, 7, 7]
    with pytest.raises(rulec.ArgumentError, match="read-only"):
        binding.bind_ortvalue_output("z", rulec.OrtValue.ortvalue_from_numpy(np.frombuffer(bytes(4), np.float32)))
    with pytest.raises(rulec.ArgumentError, match="another session"):
        rulec.InferenceSession(parse(PAIR), jit="off").run_with_iobinding(binding)


@pytest.mark.parametrize("jit", ["on", "off"])
def test_a_buffer_may_be_an_input_and_an_output(parse, jit):
    text = """g (float[N] past, float[1] new) => (float[M] present, float[N] same) {
        present = Concat<axis = 0>(new, past)
        same = Identity(past)
    }"""
    session, cache = rulec.InferenceSession(parse(text), jit=jit), np.zeros(4, np.float32)
    binding = session.io_binding()
    binding.bind_output("present")
    binding.bind_output("same")
    for length in range(4):
        binding.bind_cpu_input("new", floats(length + 1))
        bind_buffer(binding.bind_input, "past", cache, [length])
        bind_buffer(binding.bind_output, "present", cache, [length + 1])
        session.run_with_iobinding(binding)
    assert (cache.tolist(), binding.get_outputs()[1].numpy().tolist()) == ([4, 3, 2, 1], [3, 2, 1])


def test_attention_keeps_its_cache_in_one_buffer_as_in_onnx_runtime(parse):
    text = """g (float[1, 1, 32] q, float[1, 1, 16] k, float[1, 1, 16] v, float[1, 1, P, 16] past_k,
                 float[1, 1, P, 16] past_v, int32[1] last, int32 total)
        => (float[1, 1, 32] y, float[1, 1, T, 16] present_k, float[1, 1, T, 16] present_v) {
        y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
            q, k, v, past_k, past_v, last, total)
    }"""

    def generate(module):
        session, random = module.InferenceSession(parse(text).SerializeToString()), np.random.default_rng(0)
        binding, caches, results = session.io_binding(), np.zeros((2, 1, 1, 6, 16), np.float32), []
        binding.bind_output("y")
        for letter, cache in zip("kv", caches, strict=True):
            value = module.OrtValue.ortvalue_from_numpy(cache)
            binding.bind_ortvalue_input(f"past_{letter}", value)
            binding.bind_ortvalue_output(f"present_{letter}", value)
        for step in range(4):
            for name, width in [("q", 32), ("k", 16), ("v", 16)]:
                binding.bind_cpu_input(name, random.normal(size=(1, 1, width)).astype(np.float32))
            binding.bind_cpu_input("last", np.array([step], np.int32))
            binding.bind_cpu_input("total", np.array(step + 1, np.int32))
            session.run_with_iobinding(binding)
            results.append(binding.copy_outputs_to_cpu()[0])
        return results, caches

    for found, wanted in zip(generate(rulec), generate(onnxruntime), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_values_describe_themselves_and_feed_runs(ort, bound):
    session, _, x, at = bound
    value = ort.OrtValue.ortvalue_from_numpy(x)
    described = (value.shape(), value.data_type(), value.element_type(), value.tensor_size_in_bytes())
    assert described == ([3], "tensor(float)", 1, 12)
    assert (value.device_name(), value.is_tensor(), value.data_ptr()) == ("cpu", True, x.ctypes.data)
    value.update_inplace(floats(4, 0, 5, 0, 6)[::2])
    assert x.tolist() == np.asarray(value).tolist() == [4, 5, 6]
    with pytest.raises(RuntimeError):
        value.update_inplace(floats(1))
    assert session.run(["z"], {"x": value, "at": at})[0] == 5
    (y,) = session.run_with_ort_values(["y"], {"x": value, "at": ort.OrtValue.ortvalue_from_numpy(at)})
    assert y.numpy().tolist() == [-4, -5, -6]
    assert ort.OrtValue.ortvalue_from_numpy(np.array(1.0)).shape() == []
    assert ort.OrtValue.ortvalue_from_shape_and_type([2, 0], np.int64).numpy().shape == (2, 0)


def test_a_value_may_be_a_sequence_or_have_a_type_that_numpy_lacks(ort, parse):
    text = "g (bfloat16[2] x) => (seq(float[2]) s) { y = Cast<to = 1>(x) s = SequenceConstruct(y, y) }"
    bits = floats(1.5, -2).astype(ml_dtypes.bfloat16).view(np.uint16)
    x = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    session = ort.InferenceSession(parse(text).SerializeToString())
    (s,) = session.run_with_ort_values(None, {"x": x})
    assert (s.is_tensor(), s.is_tensor_sequence(), s.data_type()) == (False, True, "seq(tensor(float))")
    assert session.run(None, {"x": x})[0][1].tolist() == [1.5, -2]


def test_vectors_of_values(ort, bound):
    (session, _, x, at), native = bound, ort.capi._pybind_state
    feeds, fetches = native.OrtValueVector(), native.OrtValueVector()
    for array in (x, at):
        feeds.push_back(ort.OrtValue.ortvalue_from_numpy(array)._get_c_value())
    cpu = native.OrtDevice(native.OrtDevice.cpu(), native.OrtDevice.default_memory(), 0)
    session.run_with_ortvaluevector(ort.RunOptions(), ["x", "at"], feeds, ["z"], fetches, [cpu])
    assert (len(fetches), fetches[0].numpy().tolist()) == (1, [2])


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int64, np.float16, np.float32, np.complex128])
@pytest.mark.parametrize("shape", [(), (2, 3), (0, 3)])
def test_dlpack_shares_memory_with_numpy(dtype, shape):
    x = np.zeros(shape, dtype)
    for capsule in [x.__dlpack__(), x.__dlpack__(max_version=(1, 0))]:
        back = np.from_dlpack(rulec.OrtValue.from_dlpack(capsule))
        assert (back.dtype, back.shape) == (x.dtype, shape)
        back[...] = 1
        assert x.all()
        x[...] = 0
        with pytest.raises(TypeError, match="unused capsule"):
            rulec.OrtValue.from_dlpack(capsule)


@pytest.mark.parametrize(
    "dtype", [np.float32, bool, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
)
def test_dlpack_agrees_with_onnx_runtime_on_types(dtype):
    ours = rulec.OrtValue.ortvalue_from_numpy(np.ones((2, 3), dtype))
    theirs = onnxruntime.OrtValue.from_dlpack(ours)
    for value in [theirs, rulec.OrtValue.from_dlpack(theirs)]:
        assert (value.data_type(), value.shape(), value.data_ptr()) == (ours.data_type(), [2, 3], ours.data_ptr())


def test_dlpack_keeps_memory_alive_for_just_as_long_as_it_is_used():
    x = floats(1, 2)
    alive = weakref.ref(x)
    last = np.from_dlpack(rulec.OrtValue.from_dlpack(x.__dlpack__()))
    del x
    gc.collect()
    assert alive() is not None and last.tolist() == [1, 2]
    del last
    assert alive() is None


def test_dlpack_refuses_what_it_cannot_share():
    x = np.ones((2, 3), np.float32)
    with pytest.raises(rulec.ArgumentError, match="contiguous"):
        rulec.OrtValue.from_dlpack(x.T)
    with pytest.raises(rulec.UnsupportedError, match="int4"):
        rulec.OrtValue.ortvalue_from_numpy(np.ones(2, ml_dtypes.int4)).__dlpack__()
    assert not np.shares_memory(np.from_dlpack(rulec.OrtValue.ortvalue_from_numpy(x), copy=True), x)
    x.flags.writeable = False
    with pytest.raises(rulec.ArgumentError, match="read-only"):
        rulec.OrtValue.from_dlpack(x.__dlpack__(max_version=(1, 0))).update_inplace(x)
