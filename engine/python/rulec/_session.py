"""A compiled model, with ONNX Runtime's interface."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack

from . import _compat, _native
from ._arguments import Choices, FilePath, source_of, texts, warn, with_defaults
from ._compat import NodeArg, RunOptions, SessionOptions

if TYPE_CHECKING:
    from onnx import ModelProto


class InferenceSession:
    """A model, compiled once for all sizes. Any number of threads may run it at once, and it can be pickled.

    The first four arguments are ONNX Runtime's. The keywords are as the flags of `rulec run`.
    """

    def __init__(
        self,
        path_or_bytes: FilePath | bytes | ModelProto,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, dict[str, Any]]] | None = None,
        provider_options: Sequence[dict[str, Any]] | None = None,
        *,
        device: str | None = None,
        threads: int | None = None,
        jit: Literal["on", "lazy", "off"] = "on",
        plugins: FilePath | Iterable[FilePath] = (),
        seed: int | None = None,
        cache: bool = True,
        **choices: Unpack[Choices],
    ) -> None:
        settings, source = sess_options or SessionOptions(), source_of(path_or_bytes)
        self._choices = with_defaults(choices)
        self._choices["dims"] = settings._dims | self._choices["dims"]
        self._running: dict[str, Any] = {
            "device": device or _compat.device_for(providers or [], provider_options),
            "threads": threads or settings.intra_op_num_threads or None,
            "jit": jit,
            "plugins": [os.path.abspath(plugin) for plugin in texts(plugins)],
            "seed": seed,
            "cache": cache,
        }
        self._native = _native.Session(source, self._choices, self._running, {})
        # A pickle is made from these, perhaps after the working folder has changed.
        self._source = source if isinstance(source, bytes) else os.path.abspath(source)
        self._choices["rules"] = [os.path.abspath(path) for path in self._choices["rules"]]
        warn(self._native.warnings)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The outputs that are named, or with none named all of them.

        It releases the GIL and reads the input arrays in place, so no other thread may write to them meanwhile.
        """
        return self._native.run(output_names, input_feed if isinstance(input_feed, dict) else dict(input_feed))

    def get_inputs(self) -> list[NodeArg]:
        """Those that must be given."""
        return [_node_arg(*port) for *port, has_default in self._native.inputs() if not has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        return [_node_arg(*port) for *port, has_default in self._native.inputs() if has_default]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(*port) for *port, _ in self._native.outputs()]

    def get_providers(self) -> list[str]:
        return [_compat.CUDA, _compat.CPU] if self._running["device"].split(":")[0] == "cuda" else [_compat.CPU]

    @property
    def cached(self) -> bool:
        """Whether it started from compiled code, in the compile cache or in a pickle."""
        return self._native.cached

    def save_variables(self, path: FilePath) -> None:
        """Writes the variables that runs change to a safetensors file."""
        self._native.save_variables(os.fspath(path))

    def restore_variables(self, path: FilePath) -> None:
        self._native.restore_variables(os.fspath(path))

    def __getstate__(self) -> dict[str, Any]:
        from ._pickling import pack

        return pack(self._native, self._source, self._choices, self._running)

    def __setstate__(self, state: dict[str, Any]) -> None:
        from ._pickling import unpack

        self._native, self._source, self._choices = unpack(state)
        self._running = state["running"]


def _node_arg(*port: Any) -> NodeArg:
    name, spelling, axes = port
    return NodeArg(name, spelling, [symbol if size is None else size for size, symbol in axes])
