"""What a session tells of its model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class NodeArg(NamedTuple):
    """An input or output. A size is a number, a name, or None if it has neither."""

    name: str
    type: str
    shape: list[int | str | None]


def node_arg(name: str, spelling: str, axes: Iterable[tuple[int | None, str | None]]) -> NodeArg:
    return NodeArg(name, spelling, [symbol if size is None else size for size, symbol in axes])


@dataclass
class ModelMetadata:
    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]
