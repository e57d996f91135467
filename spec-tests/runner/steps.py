"""From a suite's steps to commands."""

from __future__ import annotations

import glob
import os
import shlex
import tempfile
from collections.abc import Iterable, Mapping
from string import Template

from runner import catalogue
from runner.catalogue import SOURCES, RunnerError, Step, Suite
from runner.workshop import PYTHON, TEST_DIR, Workshop, environment


def expand(words: Iterable[str], variables: Mapping[str, str]) -> list[str]:
    """`$NAME` alone is split into words as by a shell. `${NAME}`, or one within a word, is not split."""
    expanded: list[str] = []
    for word in words:
        try:
            text = Template(word).substitute(variables)
            is_variable = word.startswith("$") and word[1:].isidentifier()
            expanded += map(os.path.expanduser, shlex.split(text)) if is_variable else [text]
        except KeyError as error:
            raise RunnerError(f"the variable {error.args[0]} must be set") from None
        except ValueError as error:
            raise RunnerError(f"{word}: {error}") from None
    return expanded


def folders(step: Step, variables: Mapping[str, str]) -> list[str]:
    """The step's cases and then its models, relative to the test folder."""
    sets = catalogue.model_sets()
    models = [sets[name].names if name in sets else [name] for name in expand(step.models, variables)]
    return [*step.cases, *(f"models/{name}" for names in models for name in names)]


def judge_options(step: Step) -> list[str]:
    options = ["--jobs", "2"]
    if step.scaled is not None:
        options += ["--scaled", str(step.scaled)]
    if step.compiled:
        options.append("--compiled")
    for name in step.skip:
        options += ["--skip", str(SOURCES / f"suites/skips/{name}.skip")]
    return options


def command(step: Step, variables: Mapping[str, str]) -> list[object]:
    # A pattern that matches nothing stays as it is, for the command to complain of.
    matches = (sorted(glob.glob(folder, root_dir=TEST_DIR)) or [folder] for folder in folders(step, variables))
    operands = [*(TEST_DIR / folder for match in matches for folder in match), *expand(step.args, variables)]
    if step.shell:
        return ["sh", "-ec", step.shell, "sh", *operands]
    if step.module:
        return [PYTHON, "-m", step.module, *operands]
    flags = [*(["--device", step.device] if step.device else []), *expand(step.flags, variables)]
    return [PYTHON, "-m", "harness.judge", step.judge, *operands, *judge_options(step), *(flags and ["--", *flags])]


def run(suite: Suite, workshop: Workshop) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        variables = {**environment(), "SCRATCH": scratch}
        variables |= {name: value for name, value in {"ARGS": "", **suite.defaults}.items() if not variables.get(name)}
        if suite.needs_binary and not workshop.dry_run and not os.access(variables["RULEC"], os.X_OK):
            raise RunnerError(f"there is no {variables['RULEC']}; run `make release`, or set RULEC")
        # Making things can take minutes and gigabytes, so a missing variable must fail first.
        expand((word for step in suite.steps for word in (*step.args, *step.flags)), variables)
        python = ["packages/test"] if any(not step.shell for step in suite.steps) else []
        for need in [*python, *suite.needs, *(need for step in suite.steps for need in folders(step, variables))]:
            workshop.make(need)
        for step in suite.steps:
            workshop.call(*command(step, variables), variables=variables)
