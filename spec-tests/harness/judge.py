"""Judge a rulec binary from outside, on folders in the ONNX test-data layout.

    python -m harness.judge run|opt|build CASES... [--scaled TOL] [-- RULEC_FLAGS]

    run      `rulec run` gives the expected outputs
    opt      so does ONNX Runtime on `rulec opt`'s model
    build    so does a C program that links `rulec build`'s library

CASES is a case folder or a folder of them. The binary is $RULEC, or else `rulec` on PATH.
Values are compared element by element, with a case's data.json or else rtol 1e-4 and atol 1e-5.
For whole models use --scaled: the largest error, over the largest expected value.
With --compiled, a case in which any op falls back on the evaluator counts as refused.
Without it, `build` skips such a case.
--skip FILE leaves out the cases whose names match its glob patterns; `#` starts a comment there.
A case's check.txt adds requirements, which generators/onnx/text_cases.py describes; `cosine MIN` there
replaces the comparison, for quantised models whose roundings flip at the slightest change. So does
`scaled TOL`, which is --scaled for one case, and `loudness`, which asks a chaotic sound only for its length and power.

Outcomes: pass; wrong; refused (exit 1 with a message); crash (any other failure, or a hang).
The last line counts them, and the exit status is 0 only if all that are not skipped pass.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from harness import command_line, library, oracle
from harness.binary import RulecError, rulec
from harness.cases import model_in, numbered

TIMEOUT_S = 600
OUTCOMES = ["pass", "wrong", "refused", "crash", "skipped"]
DECODERS: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
    "map_type": (onnx.MapProto, numpy_helper.to_dict),
}


class Failure(Exception):
    def __init__(self, outcome: str, why: object) -> None:
        super().__init__(" ".join(str(why).split())[:200])
        self.outcome = outcome


def attempt(*args: object) -> str:
    try:
        return rulec(*args, timeout_s=TIMEOUT_S)
    except RulecError as error:
        raise Failure("refused" if error.kind == "refused" else "crash", error) from None


@dataclass
class Case:
    folder: Path
    model: Path
    scaled: float | None
    compiled: bool
    flags: list[str]

    def checks(self, name: str) -> list[str]:
        """The arguments of each check.txt line that starts with `name`."""
        file = self.folder / "check.txt"
        lines = file.read_text().splitlines() if file.exists() else []
        return [line.removeprefix(name).strip() for line in lines if line.startswith(name)]

    def all_flags(self) -> list[str]:
        return [*self.flags, *(["--numerics", "exact"] if self.checks("exact") else [])]

    def same(self, got: Any, want: Any) -> bool:
        if want is None or got is None:
            return got is want
        if isinstance(want, list):
            return len(got) == len(want) and all(map(self.same, got, want))
        if isinstance(want, dict):
            got = {key.encode() if isinstance(key, str) else key: value for key, value in got.items()}
            return got.keys() == want.keys() and all(self.same(want[k].dtype.type(got[k]), want[k]) for k in want)
        got = np.asarray(got)
        if self.checks("loudness"):
            return bool(abs(got.size / want.size - 1) < 0.1 and 0.7 < got.std() / want.std() < 1.4)
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            return False
        if want.dtype.kind in "biuO":
            return bool(np.array_equal(got, want))
        for least in self.checks("cosine"):
            return bool(np.vdot(got, want) >= float(least) * np.linalg.norm(got) * np.linalg.norm(want) > 0)
        file = self.folder / "data.json"
        tolerance = {"rtol": 2e-3 if want.dtype == np.float16 else 1e-4, "atol": 1e-5}
        scaled = next(map(float, self.checks("scaled")), self.scaled)
        if scaled is not None:
            tolerance = {"rtol": 0, "atol": scaled * float(np.abs(want[np.isfinite(want)]).max(initial=0))}
        elif file.exists():
            tolerance = json.loads(file.read_text())
        wide = np.complex128 if want.dtype.kind == "c" else np.float64
        return bool(np.allclose(got.astype(wide), want.astype(wide), equal_nan=True, **tolerance))

    def outputs(self, folder: Path) -> list[Any]:
        files = numbered(folder, "output")
        kinds = ["tensor_type"] * len(files)
        if self.model.suffix == ".onnx":
            graph = onnx.load(self.model, load_external_data=False).graph
            kinds = [value.type.WhichOneof("value") for value in graph.output]
        return [DECODERS[k][1](DECODERS[k][0].FromString(f.read_bytes())) for f, k in zip(files, kinds, strict=False)]

    def compare(self, data_set: Path, first: list[Any], second: list[Any]) -> None:
        """`second` is another run's outputs, which only a `varies` check looks at."""
        wanted = self.outputs(data_set)
        if len(first) != len(wanted):
            raise Failure("wrong", f"{data_set.name}: {len(first)} outputs, not {len(wanted)}")
        varying = self.checks("varies")
        for index, (file, want) in enumerate(zip(numbered(data_set, "output"), wanted, strict=True)):
            if varying and onnx.load_tensor(file).name in varying:
                if first[index].shape != want.shape or np.array_equal(first[index], second[index]):
                    raise Failure("wrong", f"{data_set.name}: output {index} does not vary")
            elif not self.same(first[index], want):
                raise Failure("wrong", f"{data_set.name}: output {index} differs")

    def run(self, scratch: Path) -> None:
        model = self.folder / "defined.onnx" if self.checks("opaque") else self.model
        data_sets = numbered(self.folder, "test_data_set")
        data = [word for data_set in data_sets for word in ("--data", data_set)]
        runs = [scratch / "first", scratch / "second"][: 2 if self.checks("varies") else 1]
        for out in runs:
            attempt("run", model, *data, "--out", out, *self.all_flags())
        for data_set in data_sets:
            results = [self.outputs(out / data_set.name if len(data_sets) > 1 else out) for out in runs]
            self.compare(data_set, results[0], results[-1])
        if self.compiled:
            report = json.loads(attempt("bench", model, *data, "--runs", 1, "--json", *self.all_flags()))
            if report["fallback_ops"]:
                raise Failure("refused", f"{report['fallback_ops']} ops were not compiled")

    def build(self, scratch: Path) -> None:
        model = self.folder / "defined.onnx" if self.checks("opaque") else self.model
        try:
            attempt("build", model, "-o", scratch / "libmodel.so", *self.all_flags())
        except Failure as failure:
            if failure.outcome == "refused" and "cannot be built" in str(failure) and not self.compiled:
                failure.outcome = "skipped"
            raise
        data_sets = numbered(self.folder, "test_data_set")
        feeds = [[onnx.load_tensor(file) for file in numbered(data_set, "input")] for data_set in data_sets]
        for data_set, outputs in zip(data_sets, library.run(scratch, feeds), strict=True):
            self.compare(data_set, outputs, [])

    def opt(self, scratch: Path) -> None:
        target = scratch / "model.onnx"
        attempt("opt", self.model, "-o", target, *self.all_flags())
        after = onnx.load(target)
        before = onnx.load(self.model, load_external_data=False) if self.model.suffix == ".onnx" else after
        if interface(before) != interface(after):
            raise Failure("wrong", "inputs or outputs changed")
        if "--opset" not in self.flags and opset(before) != opset(after):
            raise Failure("wrong", "the opset changed")
        if self.checks("metadata") and metadata(before) != metadata(after):
            raise Failure("wrong", "metadata changed")
        if any(after.ByteSize() > int(limit) for limit in self.checks("max-bytes")):
            raise Failure("wrong", f"the model grew to {after.ByteSize()} bytes")
        if self.checks("opaque"):
            after.functions.extend(onnx.load(self.folder / "defined.onnx").functions)
        onnx.checker.check_model(after, full_check=True)
        runtime = oracle.session(after, log_severity_level=4, intra_op_num_threads=1)
        for data_set in numbered(self.folder, "test_data_set"):
            tensors = enumerate(map(onnx.load_tensor, numbered(data_set, "input")))
            feed = {t.name or after.graph.input[at].name: numpy_helper.to_array(t) for at, t in tensors}
            self.compare(data_set, runtime.run(None, feed), runtime.run(None, feed) if self.checks("varies") else [])


def interface(model: onnx.ModelProto) -> object:
    return [[(v.name, v.type.tensor_type.elem_type) for v in side] for side in (model.graph.input, model.graph.output)]


def opset(model: onnx.ModelProto) -> object:
    return [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]


def metadata(model: onnx.ModelProto) -> object:
    dims = [[d.dim_param for d in v.type.tensor_type.shape.dim] for v in (*model.graph.input, *model.graph.output)]
    return model.doc_string, model.domain, model.model_version, {p.key: p.value for p in model.metadata_props}, dims


def judge(mode: str, case: Case) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            getattr(case, mode)(Path(scratch))
        except Exception as error:  # the checker, the runtime and protobuf share no narrower base
            failure = error if isinstance(error, Failure) else Failure("wrong", error)
            if failure.outcome != "skipped":
                print(f"{case.folder.name}: {failure.outcome}: {failure}\n", end="", flush=True)
            return failure.outcome
    return "pass"


def skip_patterns(file: Path) -> list[str]:
    return [word for line in file.read_text().splitlines() for word in line.partition("#")[0].split()]


def main() -> int:
    parser = command_line.parser(__doc__)
    parser.add_argument("mode", choices=["run", "opt", "build"])
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--scaled", type=float)
    parser.add_argument("--compiled", action="store_true")
    parser.add_argument("--jobs", type=int, default=1, help="cases to judge at once")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="judge only one case in N")
    parser.add_argument("--skip", type=Path, action="append", default=[])
    args = command_line.parse_with_flags(parser)
    folders = [f for root in args.cases for f in ([root] if model_in(root) else sorted(root.iterdir()))]
    for pattern in (pattern for file in args.skip for pattern in skip_patterns(file)):
        if not any(folder.match(pattern) for folder in folders):
            parser.error(f"no case is left for the skip pattern {pattern}")
        folders = [folder for folder in folders if not folder.match(pattern)]
    folders = folders[:: args.every]
    cases = [Case(f, model, args.scaled, args.compiled, args.flags) for f in folders if (model := model_in(f))]
    if not cases:
        parser.error("no cases found")
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(args.jobs) as pool:
        os.environ["RULEC_CACHE_DIR"] = cache
        counts = Counter(pool.map(partial(judge, args.mode), cases))
    print(f"{len(cases)} cases: " + ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES))
    return 0 if counts["pass"] == len(cases) - counts["skipped"] > 0 else 1


if __name__ == "__main__":
    sys.exit(main())
