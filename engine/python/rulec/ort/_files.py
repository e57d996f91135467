"""Writing files whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .._native import FileError


@contextlib.contextmanager
def drafting(target: Path) -> Iterator[Path]:
    """Gives a path to write in place of `target`. Files that are written beside it move with it, and before it."""
    try:
        with tempfile.TemporaryDirectory(prefix=".rulec-", dir=target.parent) as folder:
            draft = Path(folder, target.name)
            yield draft
            for file in sorted(Path(folder).iterdir(), key=lambda file: file == draft):
                os.replace(file, target.with_name(file.name))
    except OSError as error:
        raise FileError(f"{target}: cannot write it: {error.strerror}") from None
