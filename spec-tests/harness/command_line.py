"""The tools' command lines."""

from __future__ import annotations

import argparse
import sys


def parser(docstring: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=docstring, formatter_class=argparse.RawDescriptionHelpFormatter)


def parse_with_flags(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Words after `--` become `flags`, for rulec."""
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    return parser.parse_args(words[:split], argparse.Namespace(flags=words[split + 1 :]))
