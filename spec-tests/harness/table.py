"""Markdown tables, printed a row at a time."""

from __future__ import annotations


def cell(figure: float | None, spec: str = ".2f") -> str:
    return "-" if figure is None else format(figure, spec)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    row(*cells)
    row(*["---"] * len(cells))
