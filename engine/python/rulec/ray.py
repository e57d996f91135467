"""Batch inference through Ray Data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ray
import ray.data

from . import InferenceSession


class _Worker:
    def __init__(self, stored: list[Any], threads: int, outputs: list[str]) -> None:
        state = ray.get(stored[0])
        self.session = InferenceSession.__new__(InferenceSession)
        self.session.__setstate__(state | {"running": state["running"] | {"threads": threads}})
        self.inputs = {port.name for port in self.session.get_inputs() + self.session.get_overridable_initializers()}
        self.outputs = outputs

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        results = self.session.run(self.outputs, {name: batch[name] for name in self.inputs & batch.keys()})
        return batch | dict(zip(self.outputs, results, strict=True))


def map_batches(
    dataset: ray.data.Dataset,
    session: InferenceSession,
    *,
    workers: int,
    batch_size: int = 32,
    outputs: Sequence[str] | None = None,
    num_cpus: float = 1,
    **ray_options: Any,
) -> ray.data.Dataset:
    """Adds a column for each output. The columns with the names of the inputs feed them, a row on each first axis.

    Each worker gets the session with its compiled code, and runs it on `num_cpus` threads. Ray runs again the batches
    of one that dies. Further keywords go to `Dataset.map_batches`.
    """
    if session._native.has_variables:
        raise ValueError("the model changes its variables, so its results would depend on which worker got a batch")
    names = list(outputs or [port.name for port in session.get_outputs()])
    # In a list, the reference reaches the worker as it is.
    arguments = ([ray.put(session.__getstate__())], max(1, math.floor(num_cpus)), names)
    return dataset.map_batches(
        _Worker,
        fn_constructor_args=arguments,
        compute=ray.data.ActorPoolStrategy(size=workers),
        batch_size=batch_size,
        batch_format="numpy",
        num_cpus=num_cpus,
        **ray_options,
    )
