"""rulec's Python package and ONNX Runtime in this process, taking turns on one thread."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

ROUNDS = 2


def peer(model: Path | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def best_ms(sessions: list[Any], feed: Mapping[str, np.ndarray], budget_s: float) -> list[float]:
    """Each session's best median of the rounds. In a round it runs for the budget, and at least twice."""

    def median_ms(session: Any) -> float:
        times: list[float] = []
        while len(times) < 2 or (sum(times) < budget_s and len(times) < 1000):
            start = time.perf_counter()
            session.run(None, feed)
            times.append(time.perf_counter() - start)
        return 1e3 * sorted(times)[(len(times) - 1) // 2]

    return [min(times) for times in zip(*(list(map(median_ms, sessions)) for _ in range(ROUNDS)), strict=True)]
