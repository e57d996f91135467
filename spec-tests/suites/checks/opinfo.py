"""Runs PyTorch's OpInfo entries through `torch.compile(backend="rulec")`, on their f32 CPU samples.

| verdict | meaning |
|---|---|
| passed | Each sample gives eager's result, and no op is left to eager PyTorch. |
| eager | The results are right, but the log names an op. The skip list must have the entry. |
| wrong | A result differs, or the back end raises an error. No list excuses that. |
| untraced | No sample counts: eager PyTorch refuses it, or it fails without rulec too, under `aot_eager`. |

It also fails if fewer than 90% of the traced entries pass.
"""

from __future__ import annotations

import argparse
import fnmatch
import logging
import random
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from typing import Any

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils._pytree import tree_leaves, tree_map_only

from harness.logs import Warnings

SKIPS = Path(__file__).parents[1] / "skips/opinfo.skip"
LEAST_SHARE = 0.9
# Their elements are whatever the memory held.
UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
# Their small results are differences of large ones, so eager's own error is a share of the largest.
CANCELLING = {"matrix_exp", "linalg.matrix_power"}


class Verdict(IntEnum):
    """An entry gets the greatest of its samples'."""

    UNTRACED = 0
    PASSED = 1
    EAGER = 2
    WRONG = 3


def fresh(tensor: torch.Tensor) -> torch.Tensor:
    """A copy with the same strides and the same memory around it, since some entries write to their input."""
    if tensor.layout != torch.strided:
        return tensor
    return tensor.new_empty(0).set_(
        tensor.untyped_storage().clone(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def outcome(entry: Any, sample: Any, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> list[Any]:
    op = entry.op

    def call(arguments: list[Any], keywords: dict[str, Any]) -> Any:
        return op(*arguments, **keywords)

    torch._dynamo.reset_code(call.__code__)
    inputs = tree_map_only(torch.Tensor, fresh, ([sample.input, *sample.args], sample.kwargs))
    torch.manual_seed(0)
    results = tree_leaves(wrap(call)(*inputs))
    return [torch.zeros_like(result) for result in results] if entry.name in UNINITIALISED else results


def compiled_by(backend: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda call: torch.compile(call, backend=backend, fullgraph=True, dynamic=False)


def fault_of(entry: Any, sample: Any, backend: str, expected: list[Any]) -> str | None:
    try:
        found = outcome(entry, sample, compiled_by(backend))
        scale = max([1, *expected[0].abs().flatten().tolist()]) if entry.name in CANCELLING else 1
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4 * scale, equal_nan=True)
    except Exception as error:
        return " ".join(f"{type(error).__name__}: {error}".split())[:300]
    return None


def judge(entry: Any, sample: Any, log: Warnings) -> tuple[Verdict, str]:
    try:
        expected = outcome(entry, sample, lambda call: call)
    except Exception:
        return Verdict.UNTRACED, "eager PyTorch refuses it"
    log.texts.clear()
    fault = fault_of(entry, sample, "rulec", expected)
    if fault is None:
        return (Verdict.EAGER, log.texts[0]) if log.texts else (Verdict.PASSED, "")
    if fault_without := fault_of(entry, sample, "aot_eager", expected):
        return Verdict.UNTRACED, fault_without[:100]
    return Verdict.WRONG, f"{fault}; on {sample.summary()}"


def samples_of(entry: Any, most: int, seed: int) -> list[Any]:
    torch.manual_seed(seed)
    samples = list(entry.sample_inputs("cpu", torch.float32))
    return random.Random(f"{entry.full_name} {seed}").sample(samples, min(most, len(samples)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("entries", nargs="*", default=["*"], help="patterns of their names")
    parser.add_argument("--samples", type=int, default=2, help="the most for each entry, drawn at random")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    # Dynamo cannot trace the database's way to seed a random op, which would keep those entries out of the count.
    database.wrapper_set_seed = lambda op, *arguments, **keywords: op(*arguments, **keywords)
    logging.getLogger("rulec.torch").addHandler(log := Warnings())
    skipped = {name for line in SKIPS.read_text().splitlines() for name in line.partition("#")[0].split()}

    counts: Counter[Verdict] = Counter()
    faults = []
    for entry in database.op_db:
        name = entry.full_name
        if torch.float32 in entry.supported_dtypes("cpu") and any(fnmatch.fnmatch(name, it) for it in args.entries):
            verdicts = [judge(entry, sample, log) for sample in samples_of(entry, args.samples, args.seed)]
            verdict, why = max(verdicts, default=(Verdict.UNTRACED, "it has no sample"))
            counts[verdict] += 1
            if verdict != Verdict.PASSED:
                print(f"{verdict.name.lower():9}{name}: {why}", flush=True)
            if verdict == Verdict.WRONG or (verdict == Verdict.EAGER and name not in skipped):
                faults.append(name)

    share = counts[Verdict.PASSED] / max(counts.total() - counts[Verdict.UNTRACED], 1)
    print(", ".join(f"{counts[it]} {it.name.lower()}" for it in Verdict), f"({share:.1%} of those traced passed)")
    if faults:
        sys.exit(f"wrong, or left to eager PyTorch and not in {SKIPS.name}: {' '.join(faults)}")
    if args.entries == ["*"] and share < LEAST_SHARE:
        sys.exit(f"fewer than {LEAST_SHARE:.0%} passed")


if __name__ == "__main__":
    main()
