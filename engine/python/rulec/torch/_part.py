"""A compiled part of a graph, whose weights are constants and yet never stale.

Dynamo hands over the weights at each call, as it does any input, and one graph serves every instance of a class. So a
part keeps a *program* for each set of addresses at which it has met them. Before a program runs, its `Watch` makes sure
that the bytes there are those that it was compiled from.

Compiling pays only if many calls follow. A weight that keeps changing is *thawed*: it becomes an input. One on a
GPU is an input from the start, as nothing there tells of a write.
"""

from __future__ import annotations

import logging
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import fx

from .. import InferenceSession
from .._native import GpuArray, Watch
from ._calls import Call, traced
from ._cuda import from_gpu_array, gpu_of, to_gpu_array
from ._partition import Stage
from ._sessions import Sessions, scratch_folder
from ._sizes import Sizes
from ._tensors import Order, from_array, inverse, is_plain, permutation_of, span_of, to_array
from ._text import WEIGHTS_FILE, GraphText

log = logging.getLogger("rulec.torch")

# A weight is thawed once it has cut short this many programs, each before this many calls.
_MOST_WASTED = 3
_ENOUGH_CALLS = 100
_MOST_PROGRAMS = 64
_ALIGNMENT = 64

_Addresses: TypeAlias = tuple[int, ...]
# An input's name, the position of its value, and what makes an array of that.
_Feed: TypeAlias = tuple[str, int, Callable[[Any], Any]]


@dataclass
class _Program:
    session: InferenceSession
    feeds: list[_Feed]
    watch: Watch
    # Each drops the program when a weight's memory is freed.
    guards: list[weakref.ref[torch.UntypedStorage]]
    calls: int = 0


def _can_freeze(tensor: Any) -> bool:
    """Dynamo's guards then fix which bytes an address stands for."""
    is_fixed = is_plain(tensor) and all(isinstance(size, int) for size in [*tensor.shape, *tensor.stride()])
    return is_fixed and tensor.numel() > 0 and not tensor.is_cuda


def _empty_of_size(size: int) -> np.ndarray[Any, Any]:
    return np.empty((0, size), np.bool_)


def _from_either(array: Any, axes: Order | None) -> torch.Tensor:
    return from_gpu_array(array, axes) if isinstance(array, GpuArray) else from_array(array, axes)


class Part:
    def __init__(
        self, stage: Stage, calls: Mapping[fx.Node, Call], weights: Set[fx.Node], sizes: Sizes, sessions: Sessions
    ) -> None:
        self._inputs, self._outputs = list(stage.inputs), stage.outputs
        self._calls = {node: calls[node] for node in stage.nodes if node in calls}
        self._sizes, self._sessions = sizes, sessions
        orders = [permutation_of(traced(node)) for node in stage.outputs]
        self._output_axes = [order and inverse(order) for order in orders]
        self._output_gpus = [gpu_of(traced(node)) for node in stage.outputs]
        # It runs on the first GPU that any of its tensors is on.
        self._gpu = next(filter(None, [gpu_of(traced(node)) for node in [*self._inputs, *stage.nodes]]), None)

        self._frozen = [at for at, node in enumerate(self._inputs) if node in weights and _can_freeze(traced(node))]
        self._programs: dict[_Addresses, _Program] = {}
        self._cut_short: list[_Addresses] = []
        self._wasted: Counter[int] = Counter()
        self._compiling = threading.Lock()

    def __call__(self, *values: Any) -> list[torch.Tensor]:
        program = self._programs.get(self._addresses(values))
        if program is None or program.watch.changed():
            with self._compiling:
                program = self._renew(values)
        program.calls += 1
        feeds = {name: convert(values[at]) for name, at, convert in program.feeds}
        if self._gpu is None:
            return list(map(from_array, program.session.run(None, feeds), self._output_axes))
        arrays = program.session._native.run(None, feeds, None, None, self._output_gpus)
        return list(map(_from_either, arrays, self._output_axes))

    def _addresses(self, values: Sequence[Any]) -> _Addresses:
        return tuple([values[at].data_ptr() for at in self._frozen])

    def _renew(self, values: Sequence[Any]) -> _Program:
        addresses = self._addresses(values)
        if program := self._programs.get(addresses):
            changed = program.watch.changed()
            if not changed:  # another thread has compiled it meanwhile
                return program
            self._programs.pop(addresses, None)
            self._wasted.update(self._frozen[at] for at in changed if program.calls < _ENOUGH_CALLS)
        elif len(self._programs) >= _MOST_PROGRAMS:
            self._drop(next(iter(self._programs.copy())))
        while self._cut_short:
            pairs = zip(self._frozen, self._cut_short.pop(), addresses, strict=False)
            self._wasted.update(at for at, old, new in pairs if old != new)

        steady = [at for at in self._frozen if self._wasted[at] < _MOST_WASTED]
        if steady != self._frozen:
            log.info("%d weights keep changing, and are inputs from now on", len(self._frozen) - len(steady))
            self._programs.clear()
            self._frozen = steady
        program = self._programs[self._addresses(values)] = self._compile(values)
        return program

    def _drop(self, addresses: _Addresses, _freed: object = None) -> None:
        program = self._programs.pop(addresses, None)
        if program and program.calls < _ENOUGH_CALLS:
            self._cut_short.append(addresses)

    def _compile(self, values: Sequence[Any]) -> _Program:
        log.info("compiling %d ops, with %d weights as constants", len(self._calls), len(self._frozen))
        weights = [values[at] for at in self._frozen]
        # It comes first, so that it sees a write that is made while the weights are read.
        watch = Watch([span_of(weight) for weight in weights])
        text = GraphText(self._sizes)
        feeds = self._declare_inputs(text)
        with scratch_folder() as folder:
            for at, offset in zip(self._frozen, _store(weights, folder / WEIGHTS_FILE), strict=True):
                text.add_weight(self._inputs[at], offset)
            for node, call in self._calls.items():
                text.add_call(node, call)
            source = text.finish(self._outputs)
            log.debug("%s", source)
            session = self._sessions.open(folder, source, self._gpu)
        drop = partial(self._drop, self._addresses(values))
        return _Program(session, feeds, watch, [weakref.ref(weight.untyped_storage(), drop) for weight in weights])

    def _declare_inputs(self, text: GraphText) -> list[_Feed]:
        sources = {source for call in self._calls.values() for source in call.sources}
        reads = {read for call in self._calls.values() for read in call.reads}
        frozen = set(self._frozen)
        feeds: list[_Feed] = []
        for at, node in enumerate(self._inputs):
            if node in sources:
                feeds.append((text.add_symbol(node), at, _empty_of_size))
            if node in reads and not torch.is_tensor(traced(node)):
                feeds.append((text.add_input(node), at, np.asarray))
            elif node in reads and at not in frozen:
                order, convert = permutation_of(traced(node)), to_gpu_array if traced(node).is_cuda else to_array
                feeds.append((text.add_input(node, order), at, partial(convert, order=order)))
        return feeds


def _store(weights: Sequence[torch.Tensor], path: Path) -> list[int]:
    """Gives the offset of each."""
    offsets = []
    with path.open("wb") as file:
        for weight in weights:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            offsets.append(file.tell())
            file.write(np.ascontiguousarray(to_array(weight)).reshape(-1).view(np.uint8).data)
    return offsets
