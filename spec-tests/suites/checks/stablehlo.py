"""Check that JAX computes a case's outputs from the StableHLO that `rulec opt` writes.

    python -m suites.checks.stablehlo CASES... [--scaled TOL] [--skip NAME]...

CASES is a case folder, with model.mlir or model.onnx, or a folder of them. The binary is $RULEC. rulec must also
read back what it wrote, and compute the same from it. The exit status is 0 only if all pass.
"""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
from jax._src.interpreters import mlir
from jax.extend import backend

from harness import command_line
from harness.binary import rulec
from harness.tensors import Named, read
from harness.xla import specialize

jax.config.update("jax_enable_x64", True)


def run_in_jax(text: str, inputs: Named) -> list[np.ndarray]:
    with mlir.make_ir_context(), mlir.ir.Location.unknown():
        module = mlir.ir.Module.parse(text)
        if "jax.uses_shape_polymorphism" in text:
            module = specialize(module, inputs)
        client = backend.get_backend()
        program = client.compile_and_load(str(module), client.devices()[:1], backend.get_compile_options(1, 1))
    return [np.asarray(result) for result in program.execute([jax.device_put(x) for _, x in inputs])]


def compare(who: str, got: list[np.ndarray], wanted: list[np.ndarray], scaled: float | None) -> None:
    for index, (a, b) in enumerate(zip(got, wanted, strict=True)):
        same = (a.shape, a.dtype) == (b.shape, b.dtype)
        if same and b.dtype.kind in "fc":
            rtol, atol = (1e-4, 1e-5) if scaled is None else (0, scaled * np.abs(b[np.isfinite(b)]).max(initial=0))
            same = np.allclose(a, b, rtol=rtol, atol=atol, equal_nan=True)
        elif same:
            same = np.array_equal(a, b)
        if not same:
            raise RuntimeError(f"output {index} differs in {who}")


def check(model: Path, scaled: float | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        written, out = Path(scratch) / "model.mlir", Path(scratch) / "out"
        rulec("opt", model, "-o", written)
        for data_set in sorted(model.parent.glob("test_data_set_*")):
            wanted = [value for _, value in read(data_set, "output")]
            compare("JAX", run_in_jax(written.read_text(), read(data_set, "input")), wanted, scaled)
            rulec("run", written, "--data", data_set, "--out", out)
            compare("rulec", [value for _, value in read(out, "output")], wanted, scaled)


def main() -> int:
    parser = command_line.parser(__doc__)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--scaled", type=float)
    parser.add_argument("--skip", action="append", default=[], metavar="NAME")
    args = parser.parse_args()
    patterns = [f"{folder}model.{kind}" for folder in ("", "*/") for kind in ("mlir", "onnx")]
    models = sorted(m for root in args.cases for p in patterns for m in root.glob(p) if m.parent.name not in args.skip)
    if not models:
        parser.error("no cases found")
    failures = 0
    for model in models:
        try:
            check(model, args.scaled)
        except Exception as error:  # MLIR's and XLA's errors share no narrower base
            failures += 1
            print(f"{model.parent.name}: {' '.join(str(error).split())[:400]}", flush=True)
    print(f"{len(models)} cases: {len(models) - failures} pass")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
