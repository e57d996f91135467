"""Makes what suites need: system packages, the venv, cases and models. Nothing is made twice.

All but the system's packages live in $RULEC_TEST_DIR, which checkouts share because they are large and slow to make.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from runner import catalogue
from runner.catalogue import SOURCES, RunnerError

ROOT = SOURCES.parent
SETUP = SOURCES / "setup"
TEST_DIR = Path(os.environ.get("RULEC_TEST_DIR") or "~/.cache/rulec-tests").expanduser().absolute()
VENV = TEST_DIR / "venv"
PYTHON = VENV / "bin/python"


def environment() -> dict[str, str]:
    """That of every command."""
    build = ROOT / (os.environ.get("CARGO_TARGET_DIR") or "target")
    binary = os.environ.get("RULEC") or str(build / "release/rulec")
    return {
        "RULEC_CACHE_DIR": str(build / "compile-cache"),
        **os.environ,
        "RULEC": os.path.abspath(shutil.which(binary) or binary),
        "RULEC_TEST_DIR": str(TEST_DIR),
        "BUILD": str(build),
        "VENV": str(VENV),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(SOURCES), os.environ.get("PYTHONPATH")])),
    }


def checksum(files: Sequence[Path]) -> bytes:
    return subprocess.check_output(["cksum"], input=b"".join(file.read_bytes() for file in files if file.exists()))


def sources(pattern: str) -> list[Path]:
    if found := sorted(SOURCES.glob(pattern)):
        return found
    raise RunnerError(f"there is no {SOURCES / pattern}")


class Workshop:
    """Runs commands in the root of the checkout, or in a dry run only prints them."""

    def __init__(self, dry_run: bool) -> None:
        self.dry_run = dry_run
        self.made: set[str] = set()

    def call(self, *command: object, variables: Mapping[str, str] | None = None) -> None:
        words = [str(word) for word in command]
        print(shlex.join(words), flush=True)
        if not self.dry_run:
            subprocess.run(words, check=True, cwd=ROOT, env=variables or environment())

    def make(self, need: str) -> None:
        """`need` is system/PART, packages/NAME, models/NAME, or a path that starts with a generator's folder."""
        if need in self.made:
            return
        match need.split("/"):
            case ["system", part]:
                self.call(SETUP / "install_system.sh", part)
            case ["packages", name]:
                self.install(name)
            case ["models", name]:
                self.fetch_model(name)
            case [folder] if folder in catalogue.generators():
                self.generate(folder)
            case [folder, *_] if folder in catalogue.generators():
                self.make(folder)
            case _:
                known = ["system/PART", "packages/NAME", "models/NAME", *catalogue.generators()]
                raise RunnerError(f"nothing makes `{need}`; choose from {', '.join(known)}")
        self.made.add(need)

    def install(self, name: str) -> None:
        files = [*sources("setup/requirements-test.txt"), *sources(f"setup/requirements-{name}.txt")]
        pip = VENV / "bin/pip"
        # pip is the last thing that venv makes, so an interrupted run never looks finished.
        if not pip.exists():
            self.make("system/python")
            self.call(os.environ.get("PYTHON") or sys.executable, "-m", "venv", VENV)
        install = [pip, "install", "--quiet", "--disable-pip-version-check", "-r", files[-1]]
        self.once(VENV / f"{name}.stamp", files, install)

    def generate(self, folder: str) -> None:
        generator, out = catalogue.generators()[folder], TEST_DIR / folder
        self.make(f"packages/{generator.packages}")
        patterns = [generator.module.replace(".", "/") + ".py", *generator.inputs]
        files = [VENV / f"{generator.packages}.stamp", *(file for pattern in patterns for file in sources(pattern))]
        write = [PYTHON, "-m", generator.module, *generator.args, out]
        self.once(TEST_DIR / f"{folder}.stamp", files, ["rm", "-rf", out], write)

    def fetch_model(self, name: str) -> None:
        """A model is never made again, and one that is there needs none of its packages, such as torch."""
        if (TEST_DIR / "models" / name / "model.onnx").exists():
            return
        known = {model: models for models in catalogue.model_sets().values() for model in models.names}
        if name not in known:
            raise RunnerError(f"there is no model `{name}`; choose from {', '.join(known)}")
        for need in [f"packages/{known[name].packages}", *known[name].needs]:
            self.make(need)
        self.call(PYTHON, "-m", known[name].module, TEST_DIR / "models", name)

    def once(self, stamp: Path, files: Sequence[Path], *commands: Sequence[object]) -> None:
        """Runs the commands unless they last succeeded with these files.

        It goes by their contents, because every file of a fresh clone looks new.
        """
        current = checksum(files)
        if stamp.exists() and stamp.read_bytes() == current:
            return
        if not self.dry_run:
            stamp.unlink(missing_ok=True)
        for command in commands:
            self.call(*command)
        if not self.dry_run:
            stamp.write_bytes(current)
