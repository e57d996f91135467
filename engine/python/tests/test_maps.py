from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

import rulec


def test_a_zip_map_gives_a_dict_for_each_row(graph: Callable[[str], Path]) -> None:
    model = graph('graph(x: f32[N, 2]) { ai.onnx.ml.ZipMap(x, classlabels_strings = ["no", "yes"]) }')
    session = rulec.InferenceSession(model)
    assert session.get_outputs()[0].type == "seq(map(string,tensor(float)))"
    rows = np.array([[0.25, 0.75], [1, 0]], np.float32)
    assert session.run(None, {"x": rows}) == [[{"no": 0.25, "yes": 0.75}, {"no": 1, "yes": 0}]]
    assert session.run(None, {"x": rows[:0]}) == [[]]


def test_a_map_is_fed_as_a_dict(graph: Callable[[str], Path]) -> None:
    model = graph("graph(x: map(i64, f32)) { ai.onnx.ml.DictVectorizer(x, int64_vocabulary = i64([7, 3])) }")
    session = rulec.InferenceSession(model)
    assert session.run(None, {"x": {3: 1.5, 9: 2}})[0].tolist() == [[0, 1.5]]
    assert session.run(None, {"x": {}})[0].tolist() == [[0, 0]]
    with pytest.raises(rulec.Error, match="the input `x`: it must be a dict"):
        session.run(None, {"x": [1.5]})
