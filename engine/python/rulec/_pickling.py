"""A session as plain data: the files that it was read from, its options, its variables and its compiled code.

All but the code is in formats that last. The code is keyed by the build and the machine, so a session that cannot use
it compiles again.
"""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Any

from . import _native

FORMAT = 1


def pack(
    session: _native.Session, source: str | bytes, choices: dict[str, Any], running: dict[str, Any]
) -> dict[str, Any]:
    variables = None
    if session.has_variables:
        with tempfile.TemporaryDirectory() as folder:
            session.save_variables(f"{folder}/variables")
            variables = Path(folder, "variables").read_bytes()
    files = {os.path.normpath(path): contents for path, contents in session.files()}
    # Only their places among each other matter.
    named = [*choices["rules"], *([source] if isinstance(source, str) else [])]
    root = os.path.commonpath([os.path.dirname(path) for path in [*files, *named]] or ["/"])
    return {
        "format": FORMAT,
        "source": os.path.relpath(source, root) if isinstance(source, str) else source,
        "files": {os.path.relpath(path, root): contents for path, contents in files.items()},
        "choices": choices | {"rules": [os.path.relpath(path, root) for path in choices["rules"]]},
        "running": running,
        "variables": variables,
        "code": session.code(),
    }


def unpack(state: dict[str, Any]) -> tuple[_native.Session, str | bytes, dict[str, Any]]:
    """The session, and the source and choices that it was opened with."""
    if state["format"] != FORMAT:
        raise _native.UnsupportedError(f"this session was pickled by a later rulec, in format {state['format']}")
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "files").resolve()
        for name, contents in state["files"].items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(contents)
        source = str(root / state["source"]) if isinstance(state["source"], str) else state["source"]
        # The rules were tested when the session was first made.
        rules = [str(root / path) for path in state["choices"]["rules"]]
        choices = state["choices"] | {"rules": rules, "verify": False}
        session = _native.Session(source, choices, state["running"], state["code"])
        if state["variables"] is not None:
            Path(folder, "variables").write_bytes(state["variables"])
            session.restore_variables(f"{folder}/variables")
    return session, source, choices
