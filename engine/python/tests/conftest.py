import importlib
import os
import subprocess
from pathlib import Path

import onnx
import pytest


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RULEC_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def minilm():
    return Path(os.environ["RULEC_TEST_DIR"], "models/minilm/model.onnx")


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    """A folder with a mock of NVIDIA's driver."""
    folder, mock = tmp_path_factory.mktemp("driver"), Path(__file__).parents[2] / "rulec/tests/rulec/mock_cuda.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", mock], check=True)
    return folder


@pytest.fixture
def graph(tmp_path):
    """Writes graph text, and gives its path."""

    def write(text):
        path = tmp_path / "model.graph"
        path.write_text(f"use onnx\n{text}")
        return path

    return write


@pytest.fixture(scope="session")
def parse():
    """From a graph in ONNX's text format to a model."""
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
    return lambda text: onnx.parser.parse_model(header + text)


@pytest.fixture(params=["onnxruntime", "rulec"])
def ort(request):
    """A test that takes this holds for ONNX Runtime as well, which shows that it asks for the right thing."""
    return importlib.import_module(request.param)
