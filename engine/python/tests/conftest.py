import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RULEC_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def minilm():
    return Path(os.environ["RULEC_TEST_DIR"], "models/minilm/model.onnx")


@pytest.fixture
def graph(tmp_path):
    """Writes graph text, and gives its path."""

    def write(text):
        path = tmp_path / "model.graph"
        path.write_text(f"use onnx\n{text}")
        return path

    return write
