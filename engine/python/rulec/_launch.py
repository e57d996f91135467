"""Running a program for ONNX Runtime, unchanged, as `python` would run it."""

import importlib.util
import os
import runpy
import sys
import types
from collections.abc import Sequence

from ._replace import replace_onnxruntime


def names_a_program(words: Sequence[str]) -> bool:
    """Whether they are `SCRIPT ...` or `-m MODULE ...`. No command of rulec's looks like either."""
    return bool(words) and (words[0] == "-m" or words[0].endswith(".py") or os.sep in words[0].partition("=")[0])


def launch(words: Sequence[str]) -> None:
    match words:
        case ["-m"]:
            sys.exit("error: `-m` needs the name of a module")
        case ["-m", module, *arguments]:
            _run_module(module, arguments)
        case [script, *arguments]:
            _run_script(script, arguments)


def _run_module(name: str, arguments: list[str]) -> None:
    replace_onnxruntime()
    if not name or name.startswith(".") or importlib.util.find_spec(name.partition(".")[0]) is None:
        sys.exit(f"error: there is no module `{name}`")
    sys.argv = [name, *arguments]
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def _run_script(path: str, arguments: list[str]) -> None:
    try:
        with open(path, "rb") as file:
            text = file.read()
    except OSError as error:
        sys.exit(f"error: {path}: {error.strerror}")
    if not sys.flags.safe_path:
        # In place of the working folder, which `python -m` put there.
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    replace_onnxruntime()
    sys.argv = [path, *arguments]
    # Unlike that of `runpy`, this module stays `__main__` for the threads and exit handlers that outlive its last line.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = os.path.abspath(path)
    exec(compile(text, main.__file__, "exec", dont_inherit=True), main.__dict__)
