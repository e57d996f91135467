"""Execution providers: which there are, and on which of them a session starts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from .. import _gpus, _native
from .._native import ArgumentError, DeviceError, LimitError, UnsupportedError
from ._devices import OrtEpDevice, OrtHardwareDevice
from ._enums import OrtDeviceVendorId, OrtExecutionProviderDevicePolicy, OrtHardwareDeviceType
from ._process import warn

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions: TypeAlias = Sequence[Mapping[Any, Any]]


class Provider(NamedTuple):
    name: str
    options: dict[str, str]

    @classmethod
    def of(cls, name: str, options: Mapping[Any, Any]) -> Provider:
        return cls(name, {str(key): str(value) for key, value in options.items()})

    @classmethod
    def on(cls, device: str) -> Provider:
        """The one that stands for a device of rulec's."""
        kind, _, number = device.partition(":")
        return cls(CUDA, {"device_id": number or "0"}) if kind == "cuda" else cls(CPU, {})


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if _gpus.any_is_usable() else [CPU]


def get_device() -> str:
    return "GPU" if _gpus.any_is_usable() else "CPU"


def ep_device(gpu: int | None) -> OrtEpDevice:
    if gpu is None:
        return OrtEpDevice(CPU, OrtHardwareDevice(OrtHardwareDeviceType.CPU))
    card = OrtHardwareDevice(OrtHardwareDeviceType.GPU, gpu, "NVIDIA", OrtDeviceVendorId.NVIDIA)
    return OrtEpDevice(CUDA, card, {"device_id": str(gpu)})


def get_ep_devices() -> list[OrtEpDevice]:
    """Where there is a GPU, this initialises CUDA."""
    return [*map(ep_device, _native.usable_gpus() if _gpus.any_is_usable() else []), ep_device(None)]


def devices_for(policy: OrtExecutionProviderDevicePolicy) -> list[OrtEpDevice]:
    wants_gpu = policy in (policy.PREFER_GPU, policy.MAX_PERFORMANCE)
    return get_ep_devices()[:1] if wants_gpu else [ep_device(None)]


def register_execution_provider_library(name: str, path: str, /) -> None:
    warn(f"rulec does not load ONNX Runtime's providers, so `{name}` will not be available")


def unregister_execution_provider_library(name: str, /) -> None:
    """None was loaded."""


def _parse(providers: Providers, options: ProviderOptions | None) -> Iterator[Provider]:
    if not isinstance(providers, Sequence):
        raise ArgumentError(f"`providers` must be a sequence, not a {type(providers).__name__}")
    listed = [providers] if isinstance(providers, str) else providers
    if options is not None and (not isinstance(options, Sequence) or len(options) != len(listed)):
        raise ArgumentError("`provider_options` must be a sequence with a dict for each provider")
    for number, provider in enumerate(listed):
        match (provider, options[number] if options else {}) if isinstance(provider, str) else provider:
            case (str(name), Mapping() as own):
                yield Provider.of(name, own)
            case other:
                raise ArgumentError(f"a provider is a name with a dict of options, not {other!r}")


def requested(providers: Providers, options: ProviderOptions | None, falls_back: bool) -> list[Provider]:
    try:
        return list(_parse(providers, options))
    except ArgumentError as error:
        if not falls_back:
            raise
        warn(f"{error}; falling back on {CPU}")
        return []


def _device_of(provider: Provider) -> str | None:
    """None if this machine lacks it."""
    number = provider.options.get("device_id", "0")
    is_there = provider.name == CUDA and number.isdecimal() and int(number) in _native.usable_gpus()
    return f"cuda:{int(number)}" if is_there else None


def start_on_first(
    providers: Sequence[Provider], start: Callable[[str], None], *, falls_back: bool, needs_gpu: bool
) -> Provider:
    """Calls `start` with the device of each provider in turn, and gives the first that succeeds. The CPU is the last.

    One that the machine lacks is always passed over. One that is there but fails is, if the session `falls_back`.
    """
    for provider in providers:
        if provider.name == CPU:
            break
        if (device := _device_of(provider)) is None:
            warn(f"the provider {provider.name} is not available; falling back on the next")
            continue
        try:
            start(device)
        except (DeviceError, LimitError, UnsupportedError) as error:
            if not falls_back:
                raise
            warn(f"the provider {provider.name} cannot start: {error}; falling back on the next")
            continue
        if "gpu_mem_limit" in provider.options:
            warn("rulec does not hold its memory under `gpu_mem_limit`")
        return Provider(CUDA, Provider.on(device).options | provider.options)
    if needs_gpu:
        raise DeviceError("no other provider than the CPU's will start, and `session.disable_cpu_ep_fallback` is set")
    start("cpu")
    return next((provider for provider in providers if provider.name == CPU), Provider(CPU, {}))
