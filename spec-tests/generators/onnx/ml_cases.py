"""Write one-node cases of the `ai.onnx.ml` ops, whose oracle is ONNX Runtime.

    python -m generators.onnx.ml_cases OUT_DIR

They have the options that converters seldom write. `sklearn_cases` has whole pipelines.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from generators.onnx.contrib_cases import RANDOM, Case, Operand, case, floats, given, write
from harness import command_line

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
FEATURES = 4
Attributes = dict[str, Any]


def numbers(count: int) -> list[float]:
    return [float(number) for number in RANDOM.uniform(-1, 1, count)]


def rows(dtype: type = np.float32, features: int = FEATURES) -> Operand:
    """Small whole numbers, which often equal a threshold, and some that are missing or infinite."""
    special = [np.nan, np.inf, -np.inf] if np.issubdtype(dtype, np.floating) else []
    return Operand(("N", features), RANDOM.choice([-2, -1, 0, 1, 2] * 2 + special, (40, features)).astype(dtype))


def forest(
    prefix: str, targets: Sequence[int], *, votes: int = 1, least: float = -1, gap: int = 1, features: int = FEATURES
) -> Attributes:
    """Random trees, the first a lone leaf. Each leaf votes for some of the `targets`, and ids lie `gap` apart."""
    lists: dict[str, list[Any]] = defaultdict(list)

    def grow(tree: int, first: int, depth: int) -> int:
        """Adds a subtree whose nodes are numbered from `first`, and gives the next number."""
        at, is_leaf = len(lists["nodes_modes"]), depth == 0 or RANDOM.random() < 0.15
        node = {
            "treeids": tree * gap,
            "nodeids": first * gap,
            "modes": "LEAF" if is_leaf else str(RANDOM.choice(MODES)),
            "featureids": int(RANDOM.integers(features)),
            "values": float(RANDOM.integers(-2, 3)),
            "missing_value_tracks_true": int(RANDOM.integers(2)),
            "truenodeids": 0 if is_leaf else (first + 1) * gap,
            "falsenodeids": 0,
        }
        for name, value in node.items():
            lists[f"nodes_{name}"].append(value)
        if is_leaf:
            for target in RANDOM.choice(targets, votes, replace=False):
                vote = [tree * gap, first * gap, int(target), RANDOM.uniform(least, 1) / 6]
                for name, value in zip(["treeids", "nodeids", "ids", "weights"], vote, strict=True):
                    lists[f"{prefix}_{name}"].append(value)
            return first + 1
        second = grow(tree, first + 1, depth - 1)
        lists["nodes_falsenodeids"][at] = second * gap
        return grow(tree, second, depth - 1)

    for tree, depth in enumerate([0, 3, 6, 1, 5, 4]):
        grow(tree, 0, depth)
    return dict(lists)


def regression_trees() -> Iterator[Case]:
    op = "ml.TreeEnsembleRegressor@3"
    for votes, function in enumerate(["SUM", "AVERAGE", "MIN", "MAX"]):
        trees = forest("target", range(5), votes=1 + votes % 2)
        yield case(f"trees_{function}", op, [rows()], n_targets=5, aggregate_function=function, **trees)
    trees = forest("target", range(2), votes=2, gap=2)
    yield case("trees_with_gaps", op, [rows()], n_targets=2, base_values=numbers(2), **trees)
    trees = forest("target", [0])
    second = trees["nodes_modes"].index("BRANCH_EQ")
    trees["nodes_truenodeids"][second] = trees["nodes_falsenodeids"][second]
    yield case("trees_shared_child", op, [rows()], n_targets=1, **trees)
    trees = forest("target", [0], least=0) | {"aggregate_function": "AVERAGE"}
    yield case("trees_probit", op, [rows()], n_targets=1, post_transform="PROBIT", **trees)
    yield case("trees_logistic", op, [rows()], n_targets=1, post_transform="LOGISTIC", **forest("target", [0]))
    yield case("trees_one_row", op, [floats(1, FEATURES)], n_targets=1, **forest("target", [0]))
    none = Operand(("N", "F"), np.zeros((0, FEATURES), np.float32))
    yield case("trees_no_rows", op, [none], n_targets=1, **forest("target", [0]))
    trees, x = forest("target", [0]), rows(np.float64)
    for name in ["nodes_values", "target_weights"]:
        trees[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(trees.pop(name)) - 1e-12)
    yield case("trees_of_doubles", op, [x], n_targets=1, **trees)


def classifying_trees() -> Iterator[Case]:
    def classifier(name: str, trees: Attributes, **attributes: Any) -> Case:
        return case(f"classes_{name}", "ml.TreeEnsembleClassifier@3", [rows()], "label,scores", **trees, **attributes)

    three, two = {"classlabels_strings": ["a", "b", "c"]}, {"classlabels_int64s": [7, 4]}
    yield classifier("softmax", forest("class", range(3)), post_transform="SOFTMAX", base_values=numbers(3), **three)
    many = {"classlabels_int64s": list(range(9))}
    yield classifier("unscored", forest("class", range(9), least=-9), post_transform="SOFTMAX_ZERO", **many)
    yield classifier("votes", forest("class", range(3), votes=2, least=0), **three)
    trees = forest("class", range(3)) | three
    yield case("classes_of_integers", "ml.TreeEnsembleClassifier@3", [rows(np.int64)], "label,scores", **trees)
    for transform in ["NONE", "LOGISTIC"]:
        yield classifier(f"share_{transform}", forest("class", [0], least=0), post_transform=transform, **two)
        yield classifier(
            f"margin_{transform}", forest("class", [0]), post_transform=transform, base_values=[0.1], **two
        )


def trees_with_sets() -> Iterator[Case]:
    nodes: Attributes = {
        "nodes_modes": numpy_helper.from_array(np.array([6, 6, 1, 6], np.uint8)),
        "nodes_featureids": [0, 1, 2, 3],
        "nodes_splits": numpy_helper.from_array(np.array([0, 0, 1, 0], np.float32)),
        "nodes_missing_value_tracks_true": [0, 1, 1, 0],
        "nodes_truenodeids": [2, 3, 0, 3],
        "nodes_trueleafs": [0, 1, 1, 1],
        "nodes_falsenodeids": [1, 1, 2, 4],
        "nodes_falseleafs": [0, 1, 1, 1],
        "membership_values": numpy_helper.from_array(np.array([1, -2, np.nan, 0, np.nan, 2, 1, np.nan], np.float32)),
        "leaf_targetids": [0, 1, 0, 1, 0],
        "leaf_weights": numpy_helper.from_array(np.array(numbers(5), np.float32)),
    }
    yield case("trees_with_sets", "ml.TreeEnsemble@5", [rows()], tree_roots=[0, 3], n_targets=2, **nodes)


def linear_models() -> Iterator[Case]:
    x, op = floats("T", 4), "ml.LinearClassifier"
    weights: Attributes = {"coefficients": numbers(12), "intercepts": numbers(3)}
    yield case("linear_targets", "ml.LinearRegressor", [x], targets=3, post_transform="LOGISTIC", **weights)
    yield case("linear_classes", op, [x], "label,scores", classlabels_strings=["a", "b", "c"], **weights)
    weights = {"coefficients": numbers(4), "intercepts": [0.1]}
    yield case("linear_binary", op, [x], "label,scores", classlabels_ints=[5, 3], **weights)
    for kernel in ["LINEAR", "POLY", "RBF", "SIGMOID"]:
        vectors: Attributes = {"support_vectors": numbers(24), "kernel_type": kernel, "kernel_params": [0.7, 0.2, 3.0]}
        yield case(f"svr_{kernel}", "ml.SVMRegressor", [x], n_supports=6, coefficients=numbers(6), rho=[0.2], **vectors)
    plain: Attributes = {"rho": [0.2], "kernel_params": [0.0] * 3}
    yield case("svr_outliers", "ml.SVMRegressor", [x], one_class=1, coefficients=numbers(4), **plain)
    op = "ml.SVMClassifier"
    yield case("svc_plain", op, [x], "label,scores", classlabels_ints=[4, 5, 6], coefficients=numbers(12), **plain)
    for counts in [[2, 4], [1, 2, 1, 2]]:
        classes, pairs = len(counts), len(counts) * (len(counts) - 1) // 2
        machine = vectors | {"coefficients": numbers(6 * (classes - 1)), "rho": numbers(pairs)}
        machine |= {"vectors_per_class": counts, "classlabels_ints": list(range(3, 3 + classes))}
        yield case(f"svc_{classes}", op, [x], "label,scores", **machine)
        machine |= {"prob_a": numbers(pairs), "prob_b": numbers(pairs)}
        yield case(f"svc_{classes}_probabilities", op, [x], "label,scores", **machine)


def features() -> Iterator[Case]:
    texts, whole = given([["b", "z"], ["a", "b"]], object), given([[3, 9], [7, 3]], np.int64)
    table: Attributes = {"cats_strings": ["a", "b"], "cats_int64s": [7, 3]}
    for name, x, listed in [("texts", texts, "cats_strings"), ("integers", whole, "cats_int64s")]:
        yield case(f"categories_{name}", "ml.CategoryMapper", [x], **table)
        yield case(f"one_hot_{name}", "ml.OneHotEncoder", [x], **{listed: table[listed]})
    yield case("one_hot_strict", "ml.OneHotEncoder", [given([3.5, 7])], cats_int64s=[7, 3], zeros=0)
    yield case("impute_nan", "ml.Imputer", [rows()], imputed_value_floats=numbers(4), replaced_value_float=np.nan)
    yield case("impute_integer", "ml.Imputer", [whole], imputed_value_int64s=[-1], replaced_value_int64=3)
    for norm in ["MAX", "L1", "L2"]:
        yield case(f"normalize_{norm}", "ml.Normalizer", [given([[1, -3, 2], [0, 0, 0], [-1, -2, -4]])], norm=norm)
    yield case("joined", "ml.FeatureVectorizer", [floats("B", 3), floats("B", 2, 2)], inputdimensions=[2, 5])


def map_type(key: int) -> Any:
    return helper.make_map_type_proto(key, helper.make_tensor_type_proto(TensorProto.FLOAT, []))


def maps() -> Iterator[Case]:
    for key, name, labels in [(TensorProto.STRING, "strings", ["b", "a"]), (TensorProto.INT64, "int64s", [7, 3])]:
        zipped = case(f"zip_{name}", "ml.ZipMap", [floats("L", 2)], **dict[str, Any]({f"classlabels_{name}": labels}))
        zipped.model.graph.output[0].type.CopyFrom(helper.make_sequence_type_proto(map_type(key)))
        yield zipped

    def reader(name: str, op: str, entries: dict[Any, float], **attributes: Any) -> Case:
        made = case(f"map_{name}", op, [floats(1)], **attributes)
        key = TensorProto.STRING if isinstance(next(iter(entries)), str) else TensorProto.INT64
        made.model.graph.input[0].type.CopyFrom(map_type(key))
        return Case(made.name, made.model, {"x0": entries})

    yield reader("vocabulary", "ml.DictVectorizer", {"c": 1.5, "z": 2.0, "a": -3.0}, string_vocabulary=["a", "b", "c"])
    yield reader("dense", "ml.CastMap", {4: 1.5, 0: 2.5, 9: -3.0}, cast_to="TO_INT64")
    yield reader("sparse", "ml.CastMap", {4: 1.5, 0: 2.5, 9: -3.0}, map_form="SPARSE", max_map=6)


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    for family in [regression_trees, classifying_trees, trees_with_sets, linear_models, features, maps]:
        for each in family():
            write(out / each.name, each)


if __name__ == "__main__":
    main()
