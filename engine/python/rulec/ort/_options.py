"""`SessionOptions` and `RunOptions`. They only hold what they are given; `_effects` says what that does."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from .._native import ArgumentError
from ._devices import OrtEpDevice
from ._enums import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, OrtExecutionProviderDevicePolicy
from ._errors import Misuse
from ._process import warn
from ._providers import Provider
from ._value import OrtValue, checked_value

# Takes the devices, the model's metadata, the runtime's, and how many devices it may choose.
Delegate: TypeAlias = Callable[[Sequence[OrtEpDevice], dict[str, str], dict[str, str], int], Sequence[OrtEpDevice]]


class _Options:
    """Refuses a setting that does not exist, or a value of another type than the setting's default."""

    def __init__(self) -> None:
        self._config: dict[str, str] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        default = getattr(type(self), name, None)
        if isinstance(default, str):
            value = os.fsdecode(value)
        elif isinstance(default, int):
            # A bool, a number or a member of an enumeration.
            value = bool(value) if isinstance(default, bool) else type(default)(operator.index(value))
        # A subclass may have attributes of its own.
        elif not name.startswith("_") and type(self).__module__ == __name__:
            raise AttributeError(f"{type(self).__name__} has no setting `{name}`")
        super().__setattr__(name, value)

    def _add_entry(self, key: str, value: str) -> None:
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"a config entry is two strings, not {key!r} and {value!r}")
        self._config[key] = value

    def _entry(self, key: str) -> str:
        if key not in self._config:
            raise Misuse(f"{type(self).__name__} has no config entry `{key}`")
        return self._config[key]


class SessionOptions(_Options):
    intra_op_num_threads: int = 0
    use_per_session_threads: bool = True
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    log_severity_level: int = -1
    logid: str = ""

    # These tune parts that rulec does not have, and change no result.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_verbosity_level: int = 0

    def __init__(self) -> None:
        super().__init__()
        self._dims: dict[str, int] = {}
        self._denotations: dict[str, int] = {}
        self._shared_weights: dict[str, OrtValue] = {}
        self._external_weights: dict[str, OrtValue] = {}
        self._files: dict[str, memoryview] = {}
        self._providers: list[Provider] = []
        self._policy: OrtExecutionProviderDevicePolicy | None = None
        self._delegate: Delegate | None = None
        self._is_cancelled = False

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._add_entry(key, value)

    def get_session_config_entry(self, key: str, /) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """A name that the model lacks is ignored."""
        self._dims[name] = _checked_size(name, size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        self._denotations[denotation.lower()] = _checked_size(denotation, size)

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        """Replaces that weight, in the models that have it."""
        self._shared_weights[name] = checked_value(value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue], /) -> None:
        """Supplies weights that the model has as external data."""
        if len(names) != len(values):
            raise Misuse(f"there are {len(names)} names, but {len(values)} values")
        self._external_weights.update(zip(names, map(checked_value, values), strict=True))

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int], /
    ) -> None:
        """Supplies the contents of the model's external data files."""
        if not len(names) == len(buffers) == len(lengths):
            raise Misuse("there must be a buffer and a length for each name")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._files[os.path.normpath(name)] = memoryview(buffer).cast("B")[:length]

    def add_provider(self, name: str, options: Mapping[str, str], /) -> None:
        self._providers.append(Provider.of(name, options))

    def add_provider_for_devices(self, devices: Sequence[OrtEpDevice], options: Mapping[str, str], /) -> None:
        for device in devices:
            self.add_provider(device.ep_name, {**device.ep_options, **options})

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy, /) -> None:
        self._policy, self._delegate = OrtExecutionProviderDevicePolicy(policy), None

    def set_provider_selection_policy_delegate(self, delegate: Delegate, /) -> None:
        self._policy, self._delegate = None, delegate

    def has_providers(self) -> bool:
        return bool(self._providers) or self._policy is not None or self._delegate is not None

    def set_load_cancellation_flag(self, is_set: bool, /) -> None:
        """A session that is being opened with these options fails, once any compilation has ended."""
        self._is_cancelled = is_set

    def register_custom_ops_library(self, path: str, /) -> None:
        """Programs often register a library that their model does not need. One that does fails, and names the ops."""
        warn(f"rulec does not load {path}, a library of ops for ONNX Runtime; define its ops in a rule file")


def _checked_size(name: str, size: int) -> int:
    if operator.index(size) < 0:
        raise ArgumentError(f"the dimension `{name}` cannot be {size}")
    return operator.index(size)


class RunOptions(_Options):
    """Setting `terminate`, from any thread, stops the runs that were given these options."""

    terminate: bool = False

    # A run logs nothing, and computes all the model's outputs.
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        """All of ONNX Runtime's keys tune its arenas and providers, and change no result."""
        self._add_entry(key, value)

    def get_run_config_entry(self, key: str, /) -> str:
        return self._entry(key)
