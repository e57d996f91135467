"""Whether two models are the same."""

from __future__ import annotations

import json
import math
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Unpack

from . import _native
from ._arguments import Choices, FilePath, source_of, with_defaults

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from onnx import ModelProto


@dataclass(frozen=True)
class PartingNode:
    name: str
    op: str


@dataclass(frozen=True)
class Parting:
    """The first nodes of the two models that differ. `error` is how far apart their results are, if that is finite."""

    first: PartingNode
    second: PartingNode
    causes: list[str]
    error: float | None


@dataclass(frozen=True)
class Comparison:
    """It is true only if the verdict is `equal`. Its text is what `rulec compare` prints."""

    verdict: Literal["equal", "close", "different", "unknown"]
    reason: str
    conditions: list[str]
    errors: dict[str, float]
    parting: Parting | None
    text: str = field(repr=False)

    def __bool__(self) -> bool:
        return self.verdict == "equal"

    def __str__(self) -> str:
        return self.text


def compare(
    first: FilePath | bytes | ModelProto,
    second: FilePath | bytes | ModelProto,
    *,
    inputs: Mapping[str, ArrayLike] | None = None,
    data: FilePath | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    **choices: Unpack[Choices],
) -> Comparison:
    """Compares two models of any formats, as `rulec compare` does.

    If they are not shown equal, they are run on `inputs`, on the `input_N.pb` files in `data`, or else on random
    inputs. `errors` then has each output's largest difference, as a share of its largest value.
    """
    # The command imports this module too, and does not wait for NumPy.
    import numpy as np

    sources, folder = (source_of(first), source_of(second)), None if data is None else os.fspath(data)
    with tempfile.TemporaryDirectory() as scratch:
        files = [(name, os.path.join(scratch, f"{number}.npy")) for number, name in enumerate(inputs or {})]
        for (_, file), array in zip(files, (inputs or {}).values(), strict=True):
            np.save(file, array, allow_pickle=False)
        encoded, text = _native.compare(sources, folder, files, tolerance, seed, with_defaults(choices))
    found = json.loads(encoded)
    errors = {output["name"]: math.inf if output["error"] is None else output["error"] for output in found["outputs"]}
    parting = None if found["parting"] is None else parting_of(found["parting"])
    return Comparison(found["verdict"], found["reason"], found["conditions"], errors, parting, text)


def parting_of(found: Mapping[str, Any]) -> Parting:
    return Parting(PartingNode(**found["first"]), PartingNode(**found["second"]), found["causes"], found["error"])
