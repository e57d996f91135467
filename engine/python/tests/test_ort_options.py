"""What a session does with ONNX Runtime's options, and the errors that it raises."""

import copy
import gc
import json
import pickle
import queue
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import rulec
import rulec.ort.backend
from rulec.ort._effects import RULES_OF
from rulec.ort._process import PROCESS, Process

CPU = "CPUExecutionProvider"
NEG = "g (float[N, 2] x) => (float[N, 2] y) { same = Identity(x) y = Neg(same) }"
GATHER = "g (float[A] x, float[B] w, int64[1] at) => (float[1] y) { sum = Add(x, w) y = Gather(sum, at) }"
X = {"x": np.ones((1, 2), np.float32)}
FEEDS = {"x": np.ones(2, np.float32), "w": np.ones(2, np.float32), "at": np.array([0])}


@pytest.fixture(autouse=True)
def fresh_process():
    yield
    vars(PROCESS).update(vars(Process()))


@pytest.fixture
def neg(parse):
    return parse(NEG).SerializeToString()


def options_of(ort, config=(), **settings):
    options = ort.SessionOptions()
    for name, value in settings.items():
        setattr(options, name, value)
    for key, value in dict(config).items():
        options.add_session_config_entry(key, value)
    return options


def test_the_model_describes_itself(ort, parse, tmp_path):
    text = "g (float[N, 2] x) => (float[?, ?] y, float[Q, R] z) { y = Concat<axis = 1>(x, x) z = Neg(x) }"
    model, path = parse(text), tmp_path / "m.onnx"
    model.producer_name, model.domain, model.model_version = "me", "org.me", 7
    model.doc_string, model.graph.doc_string = "Model.", "Graph."
    onnx.helper.set_model_props(model, {"labels": "é\nב", "empty": ""})
    onnx.save(model, path)
    session = ort.InferenceSession(path)
    path.unlink()
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.version, meta.graph_name) == ("me", "org.me", 7, "g")
    assert (meta.description, meta.graph_description) == ("Model.", "Graph.")
    assert meta.custom_metadata_map == {"labels": "é\nב", "empty": ""}
    assert [port.shape[1] for port in session.get_outputs()] == [4, 2]
    assert (session._model_path, session._model_bytes, session._providers) == (str(path), None, [CPU])


def test_errors_are_of_onnx_runtimes_classes(ort, parse, tmp_path):
    errors = ort.capi.onnxruntime_pybind11_state
    for model, error in [
        (tmp_path / "absent.onnx", errors.NoSuchFile),
        (b"not a model", errors.InvalidProtobuf),
        (parse("g (float[2] x) => (float[2] y) { y = Absent(x) }").SerializeToString(), errors.InvalidGraph),
        (parse("g (float[2] x, float[3] w) => (float[2] y) { y = Add(x, w) }").SerializeToString(), errors.Fail),
    ]:
        with pytest.raises(error):
            ort.InferenceSession(model)
    session, stopped = ort.InferenceSession(parse(GATHER).SerializeToString()), ort.RunOptions()
    stopped.terminate = True
    for arguments, error in [
        ((None, {"x": FEEDS["x"]}), ValueError),
        ((["absent"], FEEDS), errors.InvalidArgument),
        ((None, FEEDS | {"x": np.ones(2)}), errors.InvalidArgument),
        ((None, FEEDS | {"at": np.array([5])}), errors.InvalidArgument),
        ((None, FEEDS | {"x": np.ones(3, np.float32)}), errors.Fail),
        ((None, FEEDS, stopped), errors.Fail),
    ]:
        with pytest.raises(error):
            session.run(*arguments)
    assert not issubclass(errors.InvalidArgument, errors.Fail | errors.NoSuchFile)
    assert issubclass(errors.Fail, rulec.Error) == (ort is rulec)


def test_options_hold_entries_and_refuse_mistakes(ort):
    options, run = options_of(ort, {"mine": "1"}), ort.RunOptions()
    run.add_run_config_entry("mine", "2")
    assert (options.get_session_config_entry("mine"), run.get_run_config_entry("mine")) == ("1", "2")
    for lookup in (options.get_session_config_entry, run.get_run_config_entry):
        with pytest.raises(RuntimeError, match="absent"):
            lookup("absent")
    with pytest.raises(AttributeError, match="intra_op_threads"):
        options.intra_op_threads = 1
    with pytest.raises(TypeError):
        options.intra_op_num_threads = "1"


def test_sizes_are_overridden_and_unknown_ones_ignored(ort, parse):
    model, options = parse("g (float[N, M, K] x) => (float[N, M, K] y) { y = Neg(x) }"), ort.SessionOptions()
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    options.add_free_dimension_override_by_name("N", 2)
    options.add_free_dimension_override_by_name("absent", 5)
    assert ort.InferenceSession(model.SerializeToString(), options).get_inputs()[0].shape == [2, "M", "K"]
    options.add_free_dimension_override_by_denotation("DATA_CHANNEL", 3)
    assert ort.InferenceSession(model.SerializeToString(), options).get_inputs()[0].shape == [2, 3, "K"]


@pytest.mark.parametrize(
    ("name", "level", "disabled", "ops"),
    [
        ("o.onnx", "ORT_ENABLE_BASIC", None, ["Neg"]),
        ("o.optimized", "ORT_ENABLE_BASIC", None, ["Neg"]),
        ("o.onnx", "ORT_DISABLE_ALL", None, ["Identity", "Neg"]),
        ("o.onnx", "ORT_ENABLE_BASIC", ["EliminateIdentity"], ["Identity", "Neg"]),
    ],
)
def test_the_optimised_model_is_written(ort, neg, tmp_path, name, level, disabled, ops):
    level, path = getattr(ort.GraphOptimizationLevel, level), tmp_path / name
    options = options_of(ort, optimized_model_filepath=str(path), graph_optimization_level=level)
    ort.InferenceSession(neg, options, disabled_optimizers=disabled)
    assert [node.op_type for node in onnx.load(path, "protobuf").graph.node] == ops


@pytest.fixture
def split(parse, tmp_path):
    """A model that adds 300 ones, which are in `data/w.bin`."""
    model, folder = parse("g (float[300] x) => (float[300] y) { y = Add(x, w) }"), tmp_path / "data"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(300, np.float32), "w"))
    folder.mkdir()
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w.bin")
    return folder / "m.onnx"


def added(session):
    return set(session.run(None, {"x": np.zeros(300, np.float32)})[0].tolist())


def test_weights_come_from_where_the_options_say(ort, split):
    twos, encoded = np.full(300, 2, np.float32), split.read_bytes()
    value, (shared, external, in_memory) = ort.OrtValue.ortvalue_from_numpy(twos), (options_of(ort) for _ in range(3))
    shared.add_initializer("w", value)
    shared.add_initializer("of_another_model", value)
    external.add_external_initializers(["w"], [value])
    in_memory.add_external_initializers_from_files_in_memory(["w.bin"], [twos], [twos.nbytes])
    in_folder = options_of(ort, {"session.model_external_initializers_file_folder_path": str(split.parent)})
    for model, options, wanted in [(split, shared, 2), (encoded, external, 2), (encoded, in_memory, 2)]:
        assert added(ort.InferenceSession(model, options)) == {wanted}
    assert added(ort.InferenceSession(encoded, in_folder)) == {1}


def test_supplied_weights_are_checked_and_pickled(split):
    options = rulec.SessionOptions()
    options.add_external_initializers(["w"], [rulec.OrtValue.ortvalue_from_numpy(np.ones(3, np.float32))])
    with pytest.raises(rulec.ArgumentError, match=r"`w` is float of shape \[300\]"):
        rulec.InferenceSession(split, options)
    options.add_external_initializers(["w"], [rulec.OrtValue.ortvalue_from_numpy(np.full(300, 3, np.float32))])
    assert added(pickle.loads(pickle.dumps(rulec.InferenceSession(split, options)))) == {3}
    model = onnx.load(split, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../data/w.bin"
    elsewhere = {"session.model_external_initializers_file_folder_path": str(split.parent.with_name("other"))}
    with pytest.raises(rulec.ModelError, match="may not lie outside"):
        rulec.InferenceSession(model, options_of(rulec, elsewhere))


def test_the_optimised_model_may_have_external_data(ort, split, tmp_path):
    config, path = {"session.optimized_model_external_initializers_file_name": "o.bin"}, tmp_path / "o.onnx"
    for _ in range(2):
        ort.InferenceSession(split, options_of(ort, config, optimized_model_filepath=str(path)))
    assert path.with_name("o.bin").stat().st_size == 1200
    assert added(ort.InferenceSession(path)) == {1}


def test_disabling_optimisers_keeps_the_written_rounding(parse):
    text = """g (float[1, 8, 4, 4] x) => (float[1, 8, 4, 4] y) { c = Conv(x, w) y = Mul(c, k) }"""
    model, random = parse(text), np.random.default_rng(0)
    w, x = (random.normal(size=shape).astype(np.float32) for shape in [(8, 8, 1, 1), (1, 8, 4, 4)])
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, [w, np.float32(0.3)], "wk"))

    def result(options=None, **keywords):
        return rulec.InferenceSession(model, options, jit="off", **keywords).run(None, {"x": x})[0].tobytes()

    written = result(pipeline="none")
    assert result() != written
    assert result(options_of(rulec, graph_optimization_level=rulec.GraphOptimizationLevel.ORT_DISABLE_ALL)) == written
    assert result(options_of(rulec, {"optimization.disable_specified_optimizers": "Other;ConvMulFusion"})) == written
    # This fails too if a rule of the table no longer exists.
    assert result(disabled_optimizers=list(RULES_OF)) == written


def test_what_rulec_cannot_do_is_refused_or_named(neg, tmp_path):
    for options, cause in [
        (options_of(rulec, optimized_model_filepath=tmp_path / "o.ort"), "write the ORT format"),
        (options_of(rulec, {"session.load_model_format": "ORT"}), "read the ORT format"),
        (options_of(rulec, {"ep.context_enable": "1"}), "ep.context_enable"),
        (options_of(rulec, {"session.disable_cpu_ep_fallback": "1"}), "disable_cpu_ep_fallback"),
        (options_of(rulec, optimized_model_filepath=tmp_path / "absent/o.bin"), "o.bin: cannot write"),
    ]:
        with pytest.raises(rulec.Error, match=cause):
            rulec.InferenceSession(neg, options, jit="off")
    with pytest.warns(UserWarning, match="set_denormal_as_zero") as caught:
        rulec.InferenceSession(neg, options_of(rulec, {"session.set_denormal_as_zero": "1"}), jit="off")
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match=r"ops\.so"):
        rulec.SessionOptions().register_custom_ops_library("ops.so")
    options = rulec.SessionOptions()
    options.set_load_cancellation_flag(True)
    with pytest.raises(rulec.capi._pybind_state.ModelLoadCanceled):
        rulec.InferenceSession(neg, copy.deepcopy(options))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("providers", "options"),
    [
        (["TensorrtExecutionProvider", ("CUDAExecutionProvider", {"device_id": 99})], None),
        (["Absent", CPU], [{}, {}]),
        (CPU, None),
        ([CPU], {"not": "a list"}),
    ],
)
def test_providers_fall_back_on_the_cpu(ort, neg, providers, options):
    session = ort.InferenceSession(neg, None, providers, options)
    session.set_providers([CPU])
    assert (session.get_providers(), session.get_provider_options()) == ([CPU], {CPU: {}})
    assert session.run({"y": 0}.keys(), X)[0].tolist() == [[-1, -1]]


def test_options_may_choose_the_provider(ort, neg):
    options, asked = ort.SessionOptions(), []
    options.set_provider_selection_policy_delegate(lambda devices, *_: asked.append(1) or devices[-1:])
    assert options.has_providers()
    assert (ort.InferenceSession(neg, options).get_providers(), asked) == ([CPU], [1])


def test_a_profile_is_a_trace_of_runs_and_kernels(ort, neg, tmp_path):
    options = options_of(ort, enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    session = ort.InferenceSession(neg, options)
    for _ in range(3):
        assert session.run(None, X)[0].min() == -1
    path = Path(session.end_profiling())
    events = json.loads(path.read_text())
    runs = [event for event in events if event["name"] == "model_run"]
    kernels = [event for event in events if event["cat"] == "Node"]
    assert len(runs) == len(kernels) == 3 and session.get_profiling_start_time_ns() > 0
    for run, kernel in zip(runs, kernels, strict=True):
        assert run["ts"] <= kernel["ts"] <= run["ts"] + run["dur"] and kernel["args"]["provider"] == CPU
    assert session.end_profiling() == ""
    path.unlink()
    ort.InferenceSession(neg, options)
    gc.collect()
    assert len(list(tmp_path.glob("p_*.json"))) == 1


def test_an_asynchronous_run_calls_back_on_another_thread(ort, parse):
    session = ort.InferenceSession(parse(GATHER).SerializeToString(), options_of(ort, intra_op_num_threads=2))
    answers = queue.Queue()
    for at, wanted in [(0, [[2]]), (5, [])]:
        feeds = FEEDS | {"at": np.array([at])}
        session.run_async(None, feeds, lambda *answer: answers.put((*answer, threading.get_ident())), "mine")
        outputs, data, error, thread = answers.get(timeout=30)
        assert ([output.tolist() for output in outputs], data, "5" in error) == (wanted, "mine", not wanted)
        assert thread != threading.get_ident()
    with pytest.raises(ValueError, match="at"):
        session.run_async(None, {"x": FEEDS["x"], "w": FEEDS["w"]}, print, None)


def test_the_seed_is_for_later_sessions(parse):
    def draw(seed):
        rulec.set_seed(seed)
        model = parse("g () => (float[4] y) { y = RandomNormal<shape = [4]>() }")
        return rulec.InferenceSession(model, jit="off").run(None, {})[0].tolist()

    assert draw(1) == draw(1) != draw(2)


def test_remarks_on_a_model_go_through_the_logger(neg, tmp_path, recwarn):
    rules, logged = tmp_path / "idle.rules", []
    rules.write_text("use onnx\nrule idle { Abs(y @ Abs(_)) => y }")
    rulec.set_default_logger_callback(lambda *entry: logged.append(entry))
    for severity in (3, -1):
        options = options_of(rulec, log_severity_level=severity, logid="mine")
        rulec.InferenceSession(neg, options, rules=rules, verify=False, jit="off")
    assert [(severity, logid, "never fired" in text) for severity, _, logid, _, text in logged] == [(2, "mine", True)]
    assert not recwarn


def test_the_backend_is_as_onnx_runtimes(neg):
    (y,) = outputs = rulec.ort.backend.run(neg, X["x"], "CPU", intra_op_num_threads=1, rtol=0.1)
    assert (type(outputs), y.tolist()) == (list, [[-1, -1]])
    with pytest.raises(rulec.Interrupted):
        rulec.ort.backend.prepare(neg).run([X["x"]], terminate=True)
