"""`replace_onnxruntime` and `python -m rulec`, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import rulec

WHOSE = "import onnxruntime; print(onnxruntime.InferenceSession.__module__.split('.')[0])"


def python(*words, **keywords):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, timeout=120, **keywords)


def output(*words, **keywords):
    done = python(*words, **keywords)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_it_needs_neither_onnx_runtime_nor_onnx(tmp_path, parse):
    for module in (rulec, np, ml_dtypes):
        for folder in Path(module.__file__).parents[1].glob(f"{module.__name__}*"):
            (tmp_path / folder.name).symlink_to(folder)
    onnx.save(parse("g (float[1] x) => (float[1] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    code = """if True:
        import importlib.metadata, importlib.util, rulec
        assert not importlib.util.find_spec("onnxruntime") and not importlib.util.find_spec("onnx")
        rulec.replace_onnxruntime()
        rulec.replace_onnxruntime()
        assert importlib.util.find_spec("onnxruntime.capi._pybind_state")
        assert importlib.metadata.packages_distributions()["onnxruntime"] == ["onnxruntime"]

        import onnxruntime as ort
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
        from onnxruntime.transformers.io_binding_helper import TypeHelper
        assert InferenceSession is ort.InferenceSession is rulec.InferenceSession
        assert issubclass(rulec.FileError, ort.capi.onnxruntime_pybind11_state.NoSuchFile)
        assert importlib.metadata.version("onnxruntime") == ort.__version__
        session = InferenceSession("m.onnx", provider="a slip that ONNX Runtime overlooks")
        print(session.run(None, {"x": [2.0]})[0], TypeHelper.get_io_numpy_type_map(session)["y"].__name__)
    """
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert output("-S", "-c", code, cwd=tmp_path, env=environment) == ["[-2.]", "float32"]


def test_the_tools_of_an_installed_onnx_runtime_work_on_rulec(tmp_path, parse):
    model = parse("g (float[1, 64] x) => (float[1, 64] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(64, dtype=np.float32), "w"))
    onnx.save(model, tmp_path / "m.onnx")
    code = """if True:
        import rulec; rulec.replace_onnxruntime()
        import numpy as np, onnxruntime, onnxruntime.backend
        from onnxruntime import quantization
        from onnxruntime.transformers.onnx_model import OnnxModel
        x = np.linspace(0, 1, 64, dtype=np.float32)[None]

        class Samples(quantization.CalibrationDataReader):
            left = iter([{"x": x}])
            def get_next(self): return next(self.left, None)

        quantization.quantize_static("m.onnx", "q.onnx", Samples())
        print(0 < np.abs(onnxruntime.backend.run("q.onnx", x)[0] - x).max() < 0.01)
        print("onnxruntime_pybind11_state" in open("/proc/self/maps").read())
    """
    assert output("-c", code, cwd=tmp_path) == ["True", "False"]


def test_an_earlier_import_is_warned_of():
    done = python("-c", f"{WHOSE}; import rulec; rulec.replace_onnxruntime(); {WHOSE}")
    assert done.stdout.split() == ["onnxruntime", "rulec"] and "imported already" in done.stderr


def test_a_script_runs_as_under_python_and_its_workers_get_rulec(tmp_path):
    (tmp_path / "beside.py").write_text(f"def work():\n    {WHOSE}")
    (tmp_path / "script.py").write_text("""if True:
        import multiprocessing, sys, beside

        def work():
            beside.work()

        if __name__ == "__main__":
            assert __file__ == f"{sys.path[0]}/script.py"
            print(*sys.argv[1:], flush=True)
            for method in ("spawn", "forkserver", "fork"):
                child = multiprocessing.get_context(method).Process(target=work)
                child.start()
                child.join()
            sys.exit(3)
    """)
    done = python("-m", "rulec", tmp_path / "script.py", "--help", "a")
    assert (done.returncode, done.stdout.split()) == (3, ["--help", "a", "rulec", "rulec", "rulec"]), done.stderr


def test_a_module_runs_too_and_the_commands_remain(tmp_path):
    (tmp_path / "mine.py").write_text(f"import sys; print(__name__, *sys.argv[1:]); {WHOSE}")
    assert output("-m", "rulec", "-m", "mine", "a", cwd=tmp_path) == ["__main__", "a", "rulec"]
    assert output("-m", "rulec", "--version") == ["rulec", rulec.__version__]


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["absent.py"], "absent.py: No such file"), (["-m", "absent"], "no module `absent`"), (["-m"], "needs the name")],
)
def test_a_program_that_is_not_there_is_named(words, cause):
    done = python("-m", "rulec", *words)
    assert done.returncode == 1 and cause in done.stderr and "Traceback" not in done.stderr


def test_the_command_does_not_wait_for_numpy():
    assert output("-c", "import sys, rulec.__main__; print('numpy' in sys.modules)") == ["False"]
