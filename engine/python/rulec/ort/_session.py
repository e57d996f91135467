"""A compiled model, with ONNX Runtime's interface."""

from __future__ import annotations

import functools
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack, cast

from .. import _native
from .._arguments import Choices, FilePath, source_of, texts
from .._native import ArgumentError, DeviceError
from .._pickling import pack, unpack
from .._stream import Stream
from . import _effects, _memory, _providers
from ._amending import amended
from ._binding import IOBinding, SessionIOBinding
from ._devices import OrtDevice, OrtEpDevice, OrtMemoryInfo, memory_info
from ._errors import Misuse
from ._metadata import ModelMetadata, NodeArg, node_arg
from ._options import RunOptions, SessionOptions
from ._process import PROCESS, log_warnings, warn
from ._profile import Profile
from ._providers import CPU, CUDA, Provider, ProviderOptions, Providers
from ._value import OrtValue, as_input, checked_value

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from onnx import ModelProto


class InferenceSession:
    """A model, compiled once for all sizes. Any number of threads may run it at once, and it can be pickled.

    The arguments up to `read_config_from_model` are ONNX Runtime's. The other keywords are as the flags of `rulec run`.
    """

    # A pickle has none of these.
    _profile: Profile | None = None
    _profile_start_ns = 0
    _enable_fallback = True

    def __init__(
        self,
        path_or_bytes: FilePath | bytes | ModelProto,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        *,
        disabled_optimizers: Iterable[str] | None = None,
        enable_fallback: bool = True,
        read_config_from_model: bool = False,
        device: str | None = None,
        threads: int | None = None,
        jit: Literal["on", "lazy", "off"] = "on",
        plugins: FilePath | Iterable[FilePath] = (),
        seed: int | None = None,
        cache: bool = True,
        **choices: Unpack[Choices],
    ) -> None:
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"`sess_options` must be a SessionOptions, not a {type(sess_options).__name__}")
        options, given = sess_options or SessionOptions(), source_of(path_or_bytes)
        self._sess_options, self._enable_fallback = options, int(enable_fallback) == 1
        # Other libraries read these two.
        self._model_path = given if isinstance(given, str) else None
        self._model_bytes = given if isinstance(given, bytes) else None
        self._running: dict[str, Any] = {
            "threads": threads or _effects.threads(options),
            "jit": jit,
            "plugins": [os.path.abspath(plugin) for plugin in texts(plugins)],
            "seed": PROCESS.seed if seed is None else seed,
            "cache": cache,
        }
        _effects.check(given, options)
        disabled = _effects.disabled_optimizers(options, disabled_optimizers)
        profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        with amended(given, options) as source:
            self._choices = _effects.choices(source, options, disabled, _without_strays(choices))
            # A pickle is made from these, perhaps after the working folder has changed.
            self._source = source if isinstance(source, bytes) else os.path.abspath(source)
            start = functools.partial(self._start, source)
            if device:
                start(_native.usual_name(device))
                self._use(Provider.on(self._running["device"]))
            elif providers:
                self._start_on_first(_providers.requested(providers, provider_options, self._enable_fallback), start)
            else:
                self._start_on_first(_effects.providers(source, options, self._choices), start)
            _effects.check_cancellation(options)
            if options.optimized_model_filepath:
                _effects.write_optimized(source, options, disabled, self._choices)
        self._choices["rules"] = [os.path.abspath(path) for path in self._choices["rules"]]
        log_warnings(self._native.warnings, options.log_severity_level, options.logid)
        if int(read_config_from_model) and "ort_config" in self.get_modelmeta().custom_metadata_map:
            warn("rulec does not read the model's `ort_config`; set those options in a SessionOptions")
        if profile:
            profile.note_start()
            self._profile, self._profile_start_ns = profile, profile.start_ns
            # As in ONNX Runtime, a profile that is never ended is written when its session ends.
            self._write_profile = weakref.finalize(self, profile.write)

    def _start(self, source: str | bytes, device: str) -> None:
        running = self._running | {"device": device}
        self._native, self._running = _native.Session(source, self._choices, running, {}), running

    def _start_on_first(self, providers: Sequence[Provider], start: Callable[[str], None]) -> None:
        needs_gpu = _effects.needs_gpu(self._sess_options)
        self._use(_providers.start_on_first(providers, start, falls_back=self._enable_fallback, needs_gpu=needs_gpu))

    def _use(self, provider: Provider) -> None:
        self._provider = provider
        # Other libraries read these in place of the methods.
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()

    # Running

    def run(
        self, output_names: Iterable[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The outputs that are named, or with none named all of them.

        It releases the GIL and reads the input arrays in place, so no other thread may write to them meanwhile.
        Ctrl-C stops it, and so does setting `run_options.terminate`.
        """
        feeds = input_feed if isinstance(input_feed, dict) else dict(input_feed)
        names = output_names if output_names is None or type(output_names) is list else _listed(output_names)
        try:
            if self._profile is None:
                return self._native.run(names, feeds, run_options)
            return self._profile.run(self._native, self._provider.name, names, feeds, run_options)
        except DeviceError as error:
            self._fall_back(error)
        return InferenceSession.run(self, names, feeds, run_options)

    def _fall_back(self, error: DeviceError) -> None:
        """Moves to the CPU after a run has failed, or else raises the error."""
        if self._gpu is None or not self._enable_fallback or _effects.needs_gpu(self._sess_options):
            raise error
        warn(f"the provider {CUDA} failed: {error}; falling back on {CPU}")
        self.set_providers([CPU])

    def run_with_ort_values(
        self,
        output_names: Iterable[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """It reads the inputs where they lie. The outputs are on the host; a binding can leave them on a GPU."""
        feeds = {name: checked_value(value)._data for name, value in input_dict_ort_values.items()}
        # Not `self.run`: a subclass may well define that by one of these.
        return [OrtValue(output) for output in InferenceSession.run(self, output_names, feeds, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        binding = iobinding._iobinding
        if binding._session is not self:
            raise Misuse("the binding belongs to another session")
        binding._run(functools.partial(self._run_bound, run_options))

    def _run_bound(
        self,
        run_options: RunOptions | None,
        names: list[str],
        feeds: dict[str, Any],
        shared: dict[str, str],
        gpus: list[str | None],
    ) -> list[Any]:
        """`shared` has the input of each output that is the same buffer. One that is written in place gives None."""
        if shared and self._profile is None:
            others = {name: value for name, value in feeds.items() if name not in shared.values()}
            lent = [(input_name, name, feeds[input_name]) for name, input_name in shared.items()]
            if (results := self._native.run_lent(names, others, lent, run_options)) is not None:
                return results
        # A session that has fallen back on the CPU may have no GPU to put them on.
        if any(gpus) and self._running["device"].startswith("cuda"):
            # One that does not open is the binding's fault, for which the session must not fall back and run again.
            _open_meanwhile = [_memory.opened(gpu) for gpu in set(gpus) if gpu]
            try:
                if self._profile is None:
                    return self._native.run(names, feeds, run_options, None, gpus)
                return self._profile.run(self._native, self._provider.name, names, feeds, run_options, gpus)
            except DeviceError as error:
                self._fall_back(error)
        return InferenceSession.run(self, names, feeds, run_options)

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: Sequence[OrtValue],
        fetch_names: Sequence[str],
        fetches: list[OrtValue],
        fetch_devices: Sequence[OrtDevice],
    ) -> None:
        """Writes into the values in `fetches`. If it is empty, it gets new ones, on `fetch_devices`."""
        if len(feeds) != len(feed_names) or len(fetches or fetch_devices) != len(fetch_names):
            raise Misuse("each input's name needs a value, and each output's a value or a device")
        binding = SessionIOBinding(self)
        for name, value in zip(feed_names, feeds, strict=True):
            binding.bind_ortvalue_input(name, value)
        for number, name in enumerate(fetch_names):
            if fetches:
                binding.bind_ortvalue_output(name, fetches[number])
            else:
                binding.bind_output(name, fetch_devices[number])
        binding._run(functools.partial(self._run_bound, run_options))
        fetches[:] = binding.get_outputs()

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Returns at once. Another thread then calls `callback(outputs, user_data, error)`, where `error` is a text.

        The input arrays must stay as they are until then.
        """
        # A framework's current stream and GPU are those of the thread, so its tensors are borrowed on this one.
        names, feeds = _listed(output_names or []), {name: as_input(value) for name, value in dict(input_feed).items()}
        required = [port.name for port in self.get_inputs() if not port.type.startswith("optional")]
        if missing := [name for name in required if name not in feeds]:
            raise ArgumentError(f"the input `{missing[0]}` is missing")

        def answer() -> None:
            try:
                outputs, fault = InferenceSession.run(self, names, feeds, run_options), ""
            except Exception as error:
                outputs, fault = [], str(error) or type(error).__name__
            try:
                callback(outputs, user_data, fault)
            except Exception as error:
                # The pool would keep it to itself.
                sys.excepthook(type(error), error, error.__traceback__)

        _pool(os.getpid()).submit(answer)

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str, device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id, vendor_id)

    def end_profiling(self) -> str:
        """Writes the profile and gives its file's name, or an empty text if none is being taken."""
        if self._profile is None:
            return ""
        self._profile = None
        return self._write_profile() or ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile_start_ns

    # The model

    def get_inputs(self) -> list[NodeArg]:
        """Those that have no default."""
        return [node_arg(*port[:3]) for port in self._native.inputs() if not port[3]]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        return [node_arg(*port[:3]) for port in self._native.inputs() if port[3]]

    def get_outputs(self) -> list[NodeArg]:
        return [node_arg(*port[:3]) for port in self._native.outputs()]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._native.description())

    # Other libraries read these in place of the methods.
    _inputs_meta = functools.cached_property(get_inputs)
    _outputs_meta = functools.cached_property(get_outputs)
    _model_meta = functools.cached_property(get_modelmeta)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    # Providers

    def get_providers(self) -> list[str]:
        """The one that the session runs on is the first."""
        return [CUDA, CPU] if self._provider.name == CUDA else [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        options = {self._provider.name: dict(self._provider.options)}
        options.setdefault(CPU, {})
        return options

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Moves the session, with its variables. It reads no file again."""

        def move(device: str) -> None:
            if device != self._running["device"]:
                running = self._running | {"device": device}
                self._native, self._source, self._choices = unpack(self._pack() | {"running": running})
                self._running = running

        self._start_on_first(_providers.requested(providers or [], provider_options, falls_back=False), move)

    def enable_fallback(self) -> None:
        """If the GPU fails in a run, the session moves to the CPU and runs again. That is the default."""
        self._enable_fallback = True

    def disable_fallback(self) -> None:
        self._enable_fallback = False

    @property
    def _gpu(self) -> int | None:
        return int(self._provider.options["device_id"]) if self._provider.name == CUDA else None

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [_providers.ep_device(self._gpu) for _ in self.get_inputs()]

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        """Where it is cheapest to have each input."""
        return [memory_info(self._gpu) for _ in self.get_inputs()]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [memory_info(self._gpu) for _ in self.get_outputs()]

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """Neither provider has any."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """No run depends on the buffers of an earlier one, so there is nothing to release."""

    def get_tuning_results(self) -> list[dict[str, Any]]:
        """rulec chooses kernels without timing them."""
        return []

    def set_tuning_results(self, results: Sequence[Mapping[str, Any]], *, error_on_invalid: bool = False) -> None:
        if results and error_on_invalid:
            raise Misuse("tuning results are for ONNX Runtime's kernels, which rulec does not have")

    # Beyond ONNX Runtime

    def stream(self, carry: Mapping[str, str], start: Mapping[str, Any] | None = None) -> Stream:
        """Runs that keep their state. `carry` has for an output's name that of the input which it feeds next time.

        `start` has the first values of those inputs. One that it leaves out must be fed to the first run.
        """
        return Stream(_native.Stream(self._native, list(carry.items()), dict(start or {})), carry.values())

    @property
    def cached(self) -> bool:
        """Whether it started from compiled code, in the compile cache or in a pickle."""
        return self._native.cached

    def save_variables(self, path: FilePath) -> None:
        """Writes the variables that runs change to a safetensors file."""
        self._native.save_variables(os.fspath(path))

    def restore_variables(self, path: FilePath) -> None:
        self._native.restore_variables(os.fspath(path))

    def _pack(self) -> dict[str, Any]:
        return pack(self._native, self._source, self._choices, self._running)

    def __getstate__(self) -> dict[str, Any]:
        return self._pack() | {"path": self._model_path}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._native, self._source, self._choices = unpack(state)
        self._running = state["running"]
        self._use(Provider.on(self._running["device"]))
        self._model_path = state.get("path")
        self._model_bytes = self._source if isinstance(self._source, bytes) else None
        self._sess_options = SessionOptions()
        self._sess_options.intra_op_num_threads = self._running["threads"] or 0


def _listed(names: Iterable[str]) -> list[str]:
    if isinstance(names, str) and names:
        raise TypeError(f"the names of the outputs must be in a list, as in [{names!r}]")
    return list(names)


def _without_strays(keywords: Choices) -> Choices:
    """ONNX Runtime ignores a keyword that it does not know, so programs that were written for it may pass any."""
    if not PROCESS.stands_in:
        return keywords
    strays = keywords.keys() - Choices.__annotations__.keys()
    for name in sorted(strays):
        warn(f"a session has no keyword `{name}`, so it is ignored")
    return cast(Choices, {name: value for name, value in keywords.items() if name not in strays})


@functools.cache
def _pool(_process: int) -> Executor:
    """A forked child has none of its parent's threads, and so needs a pool of its own."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_name_prefix="rulec")
