"""Write cases of scikit-learn pipelines as skl2onnx converts them, whose oracle is ONNX Runtime.

python -m generators.onnx.sklearn_cases OUT_DIR
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn import ensemble, impute, linear_model, preprocessing, svm, tree
from sklearn.datasets import make_classification
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from generators.onnx.contrib_cases import Case, write
from harness import command_line


def converted(name: str, steps: list[Any], x: Any, y: Any, feed: Any, **settings: Any) -> Case:
    pipeline = make_pipeline(*steps).fit(x, y)
    return Case(name, to_onnx(pipeline, None if "initial_types" in settings else x[:1], **settings), {"X": feed})


def tables() -> Iterator[Case]:
    x, y = make_classification(500, 10, n_informative=6, n_classes=3, flip_y=0.2, random_state=0)
    x, feed, y = x[:300].astype(np.float32), x[300:].astype(np.float32), y[:300]
    names, scaler = np.array(["low", "middle", "high"])[y], preprocessing.StandardScaler
    for name, steps, labels in [
        ("forest", [scaler(), ensemble.RandomForestClassifier(20, random_state=0)], names),
        ("forest_binary", [ensemble.RandomForestClassifier(50, random_state=0)], y % 2),
        ("boosting", [ensemble.GradientBoostingClassifier(n_estimators=10, random_state=0)], y),
        ("boosting_binary", [ensemble.GradientBoostingClassifier(n_estimators=10, random_state=0)], y % 2),
        ("extra_trees", [ensemble.ExtraTreesRegressor(10, random_state=0)], x[:, :2]),
        ("one_tree", [tree.DecisionTreeClassifier(random_state=0)], y),
        ("logistic", [scaler(), linear_model.LogisticRegression()], names),
        ("ridge", [preprocessing.Normalizer(), linear_model.Ridge()], x[:, 0]),
        ("svc", [scaler(), svm.SVC(probability=True, random_state=0)], y),
        ("svr", [svm.SVR()], x[:, 0]),
    ]:
        yield converted(name, steps, x, labels, feed)
    holes, whole = np.where(x > 2, np.nan, x), np.round(x[:, :3]).astype(np.int64)
    yield converted("imputed", [impute.SimpleImputer(), linear_model.LogisticRegression()], holes, y, holes[:50])
    encoder = preprocessing.OneHotEncoder(handle_unknown="ignore")
    yield converted("one_hot", [encoder, linear_model.LogisticRegression()], whole, y, whole[:50] * 2)


def texts() -> Iterator[Case]:
    lines = ["The cat sat.", "Dogs bark, cats do not", "A dog and a cat", "Stocks fell", "Bonds and stocks rose"]
    # skl2onnx leaves the locale to ONNX Runtime, whose own default is not on every machine.
    words, feed = TfidfVectorizer(ngram_range=(1, 2)), np.array([["the cat and the Stocks"], ["bonds fell"]], object)
    settings = {"initial_types": [("X", StringTensorType([None, 1]))], "options": {id(words): {"locale": "C"}}}
    yield converted("text", [words, linear_model.LogisticRegression()], lines, [0, 0, 0, 1, 1], feed, **settings)


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    for each in [*tables(), *texts()]:
        write(out / each.name, each)


if __name__ == "__main__":
    main()
