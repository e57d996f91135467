"""The TOML files that describe suites, benchmarks, generators and models. A table's keys are its class's fields."""

from __future__ import annotations

import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

SOURCES = Path(__file__).resolve().parents[1]
GROUPS = ("quick", "slow")
T = TypeVar("T")


class RunnerError(Exception):
    """A mistake in the data, the arguments or the environment."""


@dataclass(frozen=True)
class Step:
    """One command: the judge in a mode, a Python module or a shell script. Each is given the cases and models."""

    judge: str = ""
    module: str = ""
    shell: str = ""
    cases: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    args: list[str] = field(default_factory=list)
    # The judge's own.
    device: str = ""
    scaled: float | None = None
    compiled: bool = False
    skip: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if sum(map(bool, [self.judge, self.module, self.shell])) != 1:
            raise ValueError("a step needs exactly one of `judge`, `module` and `shell`")
        if not self.judge and (self.device or self.scaled is not None or self.compiled or self.skip or self.flags):
            raise ValueError("`device`, `scaled`, `compiled`, `skip` and `flags` are only for `judge`")


@dataclass(frozen=True)
class Suite:
    about: str
    steps: list[Step]
    group: str = ""
    needs: list[str] = field(default_factory=list)
    needs_binary: bool = True
    defaults: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.group not in ("", *GROUPS):
            raise ValueError(f"`group` must be {' or '.join(GROUPS)}")


@dataclass(frozen=True)
class Generator:
    module: str
    packages: str
    args: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ModelSet:
    module: str
    packages: str
    names: list[str]
    needs: list[str] = field(default_factory=list)


def load(file: Path, build: Callable[..., T]) -> T:
    try:
        return build(**tomllib.loads(file.read_text()))
    except (TypeError, ValueError) as error:
        raise RunnerError(f"{file}: {error}") from None


def suite_of(step: list[dict[str, Any]], **keys: Any) -> Suite:
    return Suite(steps=[Step(**table) for table in step], **keys)


@cache
def suites() -> dict[str, Suite]:
    return {
        prefix + file.stem: load(file, suite_of)
        for folder, prefix in [("suites", ""), ("benchmarks", "bench-")]
        for file in sorted(SOURCES.glob(f"{folder}/*.toml"))
    }


def tables(file: str, build: Callable[..., T]) -> dict[str, T]:
    return load(SOURCES / file, lambda **found: {name: build(**table) for name, table in found.items()})


@cache
def generators() -> dict[str, Generator]:
    """By the folder that each writes."""
    return tables("generators/cases.toml", Generator)


@cache
def model_sets() -> dict[str, ModelSet]:
    return tables("generators/models.toml", ModelSet)


def select(names: Iterable[str]) -> dict[str, Suite]:
    """The suites that have these names or are in these groups."""
    chosen: dict[str, Suite] = {}
    for wanted in names:
        found = {name: suite for name, suite in suites().items() if wanted in (name, suite.group)}
        if not wanted or not found:
            raise RunnerError(f"nothing is called `{wanted}`; choose from {', '.join([*GROUPS, *suites()])}")
        chosen |= found
    return chosen
