"""Streams, beside runs of ONNX Runtime that feed the outputs back."""

import copy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx.numpy_helper import from_array

import rulec

RNG = np.random.default_rng(0)
CARRY = {"keys": "past_keys", "values": "past_values"}


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


@pytest.fixture
def decoder(parse):
    """One layer of grouped attention, with a cache."""

    def make(attributes="", heads=4, size=16):
        return parse(f"""
            decoder (
                float[B, L, {(heads + 4) * size}] x,
                float[B, 2, P, {size}] past_keys, float[B, 2, P, {size}] past_values,
                int32[B] last, int8[T] mask, float[999, 8] cos, float[999, 8] sin
            ) => (float[B, L, {heads * size}] y, float[B, 2, Q, {size}] keys, float[B, 2, Q, {size}] values) {{
                count = Size(mask)
                total = Cast<to = 6>(count)
                y, keys, values = com.microsoft.GroupQueryAttention
                    <num_heads = {heads}, kv_num_heads = 2, do_rotary = 1 {attributes}>
                    (x, "", "", past_keys, past_values, last, total, cos, sin)
            }}
        """).SerializeToString()

    return make


def steps(lengths, width, batch=1, padding=0):
    """The feeds of each step. The last sample of the batch is shorter by `padding`."""
    angles, total = floats(999, 8), 0
    for length in lengths:
        total += length
        last = np.full(batch, total - 1, np.int32)
        last[-1] -= padding
        mask = np.ones(total, np.int8)
        yield {
            "x": floats(batch, length, width),
            "last": last,
            "mask": mask,
            "cos": np.cos(angles),
            "sin": np.sin(angles),
        }


def caches(rows, batch=1, size=16):
    return {name: np.zeros((batch, 2, rows, size), np.float32) for name in CARRY.values()}


def follow(model, feeds, start, first=None):
    """Checks each step of a stream, and gives it with ONNX Runtime's last state."""
    stream, peer = (
        rulec.InferenceSession(model, threads=2).stream(CARRY, first or start),
        onnxruntime.InferenceSession(model),
    )
    for feed in feeds:
        wanted, *carried = peer.run(None, feed | start)
        start = dict(zip(CARRY.values(), carried, strict=True))
        (got,) = stream.run(None, feed)
        for sample, last in enumerate(feed["last"]):
            np.testing.assert_allclose(got[sample, : last + 1], wanted[sample, : last + 1], atol=2e-5)
    return stream, start


@pytest.mark.parametrize(
    ("attributes", "heads", "size"),
    [("", 4, 16), (", local_window_size = 70", 6, 48), (", softcap = 2.0, rotary_interleaved = 1", 2, 160)],
)
def test_a_cache_grows_past_its_buffer_in_steps_of_any_length(decoder, attributes, heads, size):
    feeds = steps([3, 1, 1, 2, 70, 1, 300, 1, 1, 5, 120, 1], (heads + 4) * size)
    stream, state = follow(decoder(attributes, heads, size), feeds, caches(0, size=size))
    for name, value in stream.read().items():
        np.testing.assert_allclose(value, state[name], atol=1e-6)


def test_a_step_on_a_gpu_copies_only_its_inputs_and_its_output(decoder):
    session, peer = (rulec.InferenceSession(decoder(), device=device) for device in ["cuda-sim", "cpu"])
    stream, wanted = session.stream(CARRY, caches(0)), peer.stream(CARRY, caches(0))
    for number, feed in enumerate(steps([9, 1, 1], 128)):
        before = session._native.copied_bytes()["cuda-sim"]
        (y,) = stream.run(["y"], feed)
        copied = session._native.copied_bytes()["cuda-sim"] - before
        assert copied == y.nbytes + sum(array.nbytes for array in feed.values()), number
        np.testing.assert_allclose(y, wanted.run(["y"], feed)[0], atol=2e-5)


def test_each_sample_of_a_padded_batch_has_its_own_length(decoder):
    follow(decoder(", local_window_size = 9"), steps([40, 1, 1, 1], 128, batch=2, padding=23), caches(0, batch=2))


@pytest.mark.parametrize(("capacity", "given"), [(16, 16), (21, 21), (18, 0)])
def test_a_sliding_cache_keeps_its_size(decoder, capacity, given):
    model, lengths = decoder(", local_window_size = 16, sliding_window_cache = 1"), [5, *[1] * 30, 40, 1, 3, 1]
    stream, state = follow(model, steps(lengths, 128), caches(capacity), caches(given))
    for name, value in stream.read().items():
        assert value.shape == state[name].shape
        np.testing.assert_allclose(value[:, :, :16], state[name][:, :, :16], atol=1e-6)


def test_a_sliding_cache_is_not_used_after_a_step_that_failed(decoder):
    session = rulec.InferenceSession(decoder(", local_window_size = 16, sliding_window_cache = 1"))
    stream, (first, second) = session.stream(CARRY, caches(16)), steps([20, 1], 128)
    stream.run(None, first)
    with pytest.raises(rulec.RunError, match="out of range"):
        stream.run(None, second | {"last": np.array([5000], np.int32)})
    with pytest.raises(rulec.ArgumentError, match=r"`past_keys`.*reset"):
        stream.run(None, second)
    stream.reset()
    stream.run(None, first)


def test_one_buffer_for_past_and_present_gets_only_the_new_rows(decoder, ort):
    session, plain = ort.InferenceSession(decoder()), onnxruntime.InferenceSession(decoder())
    buffers, state = {name: np.full_like(rows, np.nan) for name, rows in caches(50).items()}, caches(0)
    binding = session.io_binding()
    for output, name in CARRY.items():
        value = ort.OrtValue.ortvalue_from_numpy(buffers[name])
        binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(output, value)
    for feed in steps([20, 1, 1], 128):
        for name, value in feed.items():
            binding.bind_cpu_input(name, value)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        wanted, *carried = plain.run(None, feed | state)
        state = dict(zip(CARRY.values(), carried, strict=True))
        np.testing.assert_allclose(binding.get_outputs()[2].numpy(), wanted, atol=2e-5)
    np.testing.assert_allclose(buffers["past_keys"][:, :, :22], state["past_keys"], atol=1e-6)
    assert np.isnan(buffers["past_keys"][:, :, 22:]).all()


JOINED = """graph(x: f32[2, L], past: f32[2, P], sum: f32[], at: i64[]) -> (y, present, total) {
    let present = Concat(past, x, axis = 1)
    Gather(present, at, axis = 1), present, sum + ReduceSum(x, keepdims = 0)
}"""


BRANCH = "If(at > -9, then_branch = graph() { x }, else_branch = graph() { -x })"


@pytest.fixture(params=[("cpu", "x"), ("cpu", BRANCH), ("reference", "x"), ("cuda-sim", "x")])
def joined(graph, request):
    device, new = request.param
    path = graph(JOINED.replace("past, x,", f"past, {new},"))
    start = {"past": np.zeros((2, 0), np.float32), "sum": np.float32(0)}
    return rulec.InferenceSession(path, device=device).stream({"present": "past", "total": "sum"}, start)


def feed(*values, at=-1):
    return {"x": np.array([values, values], np.float32), "at": at}


def test_a_copy_goes_its_own_way_and_a_reset_starts_again(joined):
    joined.run(None, feed(1, 2))
    beam = copy.copy(joined)
    assert beam.run(["total", "y"], feed(3, at=0))[0] == 12
    assert joined.run(["present"], feed(4))[0].tolist() == [[1, 2, 4]] * 2
    assert beam.read()["past"].tolist() == [[1, 2, 3]] * 2
    joined.reset()
    assert joined.run(["present"], feed(5))[0].tolist() == [[5]] * 2


def test_a_failed_step_changes_nothing_and_a_feed_replaces_the_state(joined):
    joined.run(None, feed(1, 2))
    for more in [{}, {"past": floats(2, 1)}]:
        with pytest.raises(rulec.RunError, match="out of range"):
            joined.run(None, feed(3, at=9) | more)
    assert joined.read()["past"].tolist() == [[1, 2]] * 2
    shorter = joined.read()["past"][:, :1]
    assert joined.run(["present"], feed(7) | {"past": shorter})[0].tolist() == [[1, 7]] * 2
    with pytest.raises(rulec.ArgumentError, match="`x`"):
        joined.run(None, feed(1) | {"x": floats(3, 1)})
    assert joined.run(["present"], feed(8))[0].tolist() == [[1, 7, 8]] * 2


def test_it_keeps_none_of_the_callers_arrays(graph):
    session, x = rulec.InferenceSession(graph("graph(x: f32[2], old: f32[2]) -> (y, new) { old * 2, x }")), floats(2)
    stream, wanted = session.stream({"new": "old"}, {"old": x}), 2 * x
    x += 1
    assert (stream.run(None, {"x": x})[0] == wanted).all()
    wanted, x[:] = 2 * x, 0
    assert (stream.run(None, {"x": x})[0] == wanted).all()


@pytest.mark.parametrize(
    ("carry", "start", "cause"),
    [
        ({"presnt": "past"}, {}, "did you mean `present`"),
        ({"present": "past", "y": "past"}, {}, "carried already"),
        ({"present": "at"}, {}, "cannot feed `at`"),
        ({"present": "past"}, {"sum": 0}, "no output is carried to the input `sum`"),
        ({"present": "past"}, {}, "`past`.* is missing"),
    ],
)
def test_mistakes_are_named(graph, carry, start, cause):
    with pytest.raises(rulec.ArgumentError, match=cause):
        rulec.InferenceSession(graph(JOINED)).stream(carry, start).run(None, feed(1) | {"sum": 0})


def test_the_manuals_loop_gives_the_tokens_of_onnx_runtime(parse, tmp_path):
    model = parse("""
        tiny (
            int64[B, L] input_ids, int64[B, T] attention_mask,
            float[B, 1, P, 64] "past_key_values.0.key", float[B, 1, P, 64] "past_key_values.0.value"
        ) => (float[B, L, 50] logits, float[B, 1, T, 64] "present.0.key", float[B, 1, T, 64] "present.0.value")
        <int32[1] one = {1}> {
            x = Gather(table, input_ids)
            count = Shape<start = 1>(attention_mask)
            total = Cast<to = 6>(count)
            last = Sub(total, one)
            y, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>
                (x, "", "", "past_key_values.0.key", "past_key_values.0.value", last, total)
            logits = MatMul(y, head)
        }
    """)
    model.graph.initializer.extend([from_array(floats(50, 256), "table"), from_array(floats(128, 50), "head")])
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    manual, names = (Path(__file__).parents[3] / "docs/python.md").read_text(), {}
    exec(manual.split("### Streams")[1].split("```python")[1].split("```")[0], names)
    tokens = names["generate"](path, [3, 1, 4], 20)

    empty = {f"past_key_values.0.{part}": floats(1, 1, 0, 64) for part in ("key", "value")}
    feeds = {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, 23), np.int64)}
    logits = onnxruntime.InferenceSession(path).run(["logits"], feeds | empty)[0]
    assert logits[0, 2:-1].argmax(-1).tolist() == tokens[3:]
    assert len(set(tokens[3:])) > 1
