"""Turn cases in ONNX's textual syntax, such as the traps, into ONNX test-data directories.

    python -m generators.onnx.text_cases CASE_DIR OUT_DIR

CASE_DIR/NAME.onnxtxt replaces OUT_DIR/NAME with model.onnx plus test_data_set_K/input_N.pb
and output_N.pb. Expected outputs come from ONNX Runtime with optimisations off. A case on which
onnx.reference disagrees is reported and not written, and the exit status is 1.

An optimised model passes if it is valid, keeps the names, order and element types of its
inputs and outputs, and gives the expected shapes and values (see `same`).

Directives are comment lines in the case:

  # data: ITEM ...       One data set per line (none: one data set, all defaults). Items:
      N=3                  size of the symbolic dimension N
      x:2x3                shape of input x, for unnamed dimensions
      x=1,-0.0,nan         values of input x, repeated to fill its shape
      x=-4..-1             seeded uniform values (default -3..3)
                         An input with an initializer is fed only where the line gives it
                         values. Such inputs come last, and every tensor carries its name.

  # check: RULE          One more requirement, copied to OUT_DIR/NAME/check.txt:
      varies OUT           output OUT must differ between two runs of one loaded model; its
                           file holds zeros and gives only the type and shape
      exact                the case holds only under `--numerics exact`
      max-bytes N          the optimised model, weights included, takes at most N bytes
      metadata             doc_string, domain, model_version, metadata_props and the
                           dimension names of inputs and outputs survive
      opaque               the case's functions are left out of model.onnx, so their callers
                           are unknown ops; to run the optimised model, add back the
                           functions of OUT_DIR/NAME/defined.onnx
"""

import re
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

from harness import command_line, oracle
from harness.tensors import write_data_sets

Array = NDArray[Any]
Tensors = dict[str, Array]


def directives(text: str, key: str) -> list[str]:
    """The arguments of every `# key:` line."""
    return [rest.strip() for rest in re.findall(rf"^# {key}:(.*)$", text, re.MULTILINE)]


def same(got: Array, want: Array) -> bool:
    """Equal type and shape; close floats (NaN and infinities must match), else equal values."""
    if got.dtype != want.dtype or got.shape != want.shape:
        return False
    if want.dtype.kind != "f":
        return np.array_equal(got, want)
    rtol = 2e-3 if want.dtype == np.float16 else 1e-4
    return np.allclose(got, want, rtol=rtol, atol=1e-5, equal_nan=True)


def make_inputs(graph: onnx.GraphProto, line: str, seed: int) -> Tensors:
    """The inputs that one `# data:` line describes, in graph order."""
    values = dict(item.split("=") for item in line.split() if "=" in item)
    shapes = dict(item.split(":") for item in line.split() if "=" not in item)
    known = {v.name for v in graph.input}
    known |= {d.dim_param for v in graph.input for d in v.type.tensor_type.shape.dim}
    if unknown := (values.keys() | shapes.keys()) - known:
        raise ValueError(f"no input or dimension named {sorted(unknown)}")

    rng = np.random.RandomState(seed)  # its stream is the same in every NumPy release
    optional = {tensor.name for tensor in graph.initializer}
    inputs: Tensors = {}
    for value in graph.input:
        name, tensor_type = value.name, value.type.tensor_type
        dims = tensor_type.shape.dim
        if name in optional and name not in values:
            continue
        if name in shapes:
            shape = [int(size) for size in shapes[name].split("x")]
        elif all(d.HasField("dim_value") or d.dim_param in values for d in dims):
            shape = [int(values[d.dim_param]) if d.dim_param else d.dim_value for d in dims]
        else:
            raise ValueError(f"a data line leaves the shape of {name} open")
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type)
        spec = values.get(name, "-3..3")
        if ".." in spec:
            low, high = map(float, spec.split(".."))
            data = rng.uniform(low, high, shape)
        else:
            parse = float if dtype.kind == "f" else int
            data = np.resize([parse(item) for item in spec.split(",")], shape)
        inputs[name] = data.astype(dtype)
    return inputs


def expected_outputs(model: onnx.ModelProto, inputs: Tensors, varying: set[str]) -> Tensors:
    """ONNX Runtime's unoptimised outputs, once onnx.reference has confirmed them."""
    runtime = oracle.session(model, intra_op_num_threads=1, log_severity_level=3)
    names = [value.name for value in model.graph.output]
    outputs = dict(zip(names, runtime.run(names, inputs), strict=True))

    # onnx.reference knows only the opset-13 meaning of Softmax's axis, so upgrade older models.
    if any(opset.domain == "" and opset.version < 13 for opset in model.opset_import):
        model = onnx.version_converter.convert_version(model, 13)
    with np.errstate(all="ignore"):
        reference = ReferenceEvaluator(model).run(names, inputs)
    for name, other in zip(names, reference, strict=True):
        if name in varying:
            outputs[name], other = np.zeros_like(outputs[name]), np.zeros_like(other)
        if not same(np.asarray(other), outputs[name]):
            raise ValueError(f"onnx.reference disagrees on output {name}")
    return outputs


def build(case: Path, target: Path) -> None:
    """Replace the directory `target` with the model and data sets of one case."""
    shutil.rmtree(target, ignore_errors=True)
    text = case.read_text(encoding="utf-8")
    model = onnx.parser.parse_model(text)
    onnx.checker.check_model(model, full_check=True)
    checks = directives(text, "check")
    varying = {check.split()[1] for check in checks if check.startswith("varies ")}
    lines = directives(text, "data") or [""]
    inputs = [make_inputs(model.graph, line, seed) for seed, line in enumerate(lines)]
    outputs = [expected_outputs(model, tensors, varying) for tensors in inputs]

    target.mkdir(parents=True)
    if checks:
        (target / "check.txt").write_text("\n".join(checks) + "\n", encoding="utf-8")
    if "opaque" in checks:
        onnx.save(model, target / "defined.onnx")
        model.ClearField("functions")
    onnx.save(model, target / "model.onnx")
    write_data_sets(target, [(list(i.items()), list(o.items())) for i, o in zip(inputs, outputs, strict=True)])


def main() -> int:
    parser = command_line.parser(__doc__)
    parser.add_argument("case_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    args = parser.parse_args()
    cases = sorted(args.case_dir.glob("*.onnxtxt"))
    if not cases:
        parser.error(f"no .onnxtxt files in {args.case_dir}")

    failed = 0
    for case in cases:
        try:
            build(case, args.out_dir / case.stem)
        except Exception as error:  # the parser, checker and runtime share no base class
            print(f"{case.name}: {type(error).__name__}: {error}", file=sys.stderr)
            failed += 1
    print(f"built {len(cases) - failed} of {len(cases)} cases")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
