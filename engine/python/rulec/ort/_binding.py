"""`IOBinding`: inputs and outputs that are attached to a session once, for any number of runs.

A run reads its inputs in place and computes into memory of its own. Only when it has succeeded, and every result fits,
are the results copied to the bound buffers. So any buffer may be both an input and an output. If that is a language
model's cache, with room for the new tokens, the run writes just those, where they belong.

What is on a GPU stays there. A result with no buffer is handed over in the memory that it was computed in.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._native import ArgumentError, GpuArray, RunError
from . import _memory
from ._devices import OrtDevice
from ._elements import element_of, plain_element_of
from ._errors import BoundRunError, Misuse
from ._metadata import NodeArg
from ._value import OrtValue, OrtValueVector, checked_value, describe


class Bindable(Protocol):
    """What a binding asks of its session."""

    def get_inputs(self) -> list[NodeArg]: ...
    def get_overridable_initializers(self) -> list[NodeArg]: ...


class _Output(NamedTuple):
    value: OrtValue
    # Where to put a result that `value` has no room for. There is none if the caller gave the memory.
    device: OrtDevice | None

    @property
    def gpu(self) -> str | None:
        return _memory.gpu_of(self.value._tensor()) if self.device is None else self.device._gpu


# It takes the outputs' names, the feeds, the input of each output that is the same buffer, and each output's GPU.
_Run: TypeAlias = Callable[[list[str], dict[str, Any], dict[str, str], list[str | None]], list[Any]]


class SessionIOBinding:
    """The layer under `IOBinding`, which takes an `OrtDevice` where that takes a device's name and number."""

    def __init__(self, session: Bindable) -> None:
        self._session = session
        self._input_names = {port.name for port in session.get_inputs() + session.get_overridable_initializers()}
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, _Output] = {}

    def bind_input(self, name: str, source: Any, *buffer: Any) -> None:
        """Takes an array, or a device and then the element type, the shape and the address."""
        self.bind_ortvalue_input(name, _value_at(source, *buffer) if buffer else OrtValue.ortvalue_from_numpy(source))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in self._input_names:
            raise Misuse(f"the model has no input `{name}`")
        self._inputs[name] = checked_value(ortvalue)

    def bind_output(self, name: str, device: OrtDevice, *buffer: Any) -> None:
        """`buffer` is the element type, the shape and the address. Without them, a run allocates the output."""
        if buffer:
            self.bind_ortvalue_output(name, _value_at(device, *buffer))
        else:
            self._outputs[name] = _Output(OrtValue(None), device)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        checked_value(ortvalue)._writable()
        self._outputs[name] = _Output(ortvalue, None)

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """Waits for each GPU that has a bound value, even for a stream that the value was not lent to."""
        values = [*self._inputs.values(), *self.get_outputs()]
        for gpu in {value._data.gpu for value in values if isinstance(value._data, GpuArray)}:
            _memory.synchronize(gpu)

    def synchronize_outputs(self) -> None:
        """A run returns only when its outputs are written."""

    def get_outputs(self) -> OrtValueVector:
        """In the order in which they were first bound."""
        return OrtValueVector(output.value for output in self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        outputs = [value._data for value in self.get_outputs()]
        return [_memory.read(data) if isinstance(data, GpuArray) else copy.deepcopy(data) for data in outputs]

    def _run(self, run: _Run) -> None:
        if not self._outputs:
            raise Misuse("no output is bound")
        names, feeds = list(self._outputs), {name: value._data for name, value in self._inputs.items()}
        shared, gpus = self._shared(feeds), [output.gpu for output in self._outputs.values()]
        try:
            results = dict(zip(names, run(names, feeds, shared, gpus), strict=True))
        except ArgumentError as error:
            raise Misuse(*error.args) from None
        except RunError as error:
            raise BoundRunError(*error.args) from None
        results = {name: result for name, result in results.items() if result is not None or name not in shared}
        for name, result in results.items():
            value, device = self._outputs[name]
            if device is None and not _fits(value, result):
                found = f"a {describe(result)}" if isinstance(result, np.ndarray | GpuArray) else "not a tensor"
                raise Misuse(f"the output `{name}` is {found}, but is bound to a {describe(value._tensor())}")
        for name, result in results.items():
            self._deliver(name, result)

    def _shared(self, feeds: dict[str, Any]) -> dict[str, str]:
        """The input of each output that is the same array in the host's memory, if no inputs overlap."""
        arrays = {
            name: value for name, value in feeds.items() if isinstance(value, np.ndarray) and value.flags.c_contiguous
        }
        spans = sorted((*_span(array), name) for name, array in arrays.items())
        if any(earlier[1] > later[0] for earlier, later in itertools.pairwise(spans)):
            return {}
        inputs, shared = {(start, end): name for start, end, name in spans}, {}
        for name, (value, _) in self._outputs.items():
            array = value._tensor() if value.is_tensor() else None
            partner = inputs.pop(_span(array), None) if isinstance(array, np.ndarray) else None
            if partner is not None and _fits(value, arrays[partner]):
                shared[name] = partner
        return shared

    def _deliver(self, name: str, result: Any) -> None:
        value, device = self._outputs[name]
        # As in ONNX Runtime, memory that an earlier run allocated is used again.
        if device is None or _fits(value, result):
            _memory.write(value._tensor(), result)
        else:
            self._outputs[name] = _Output(OrtValue(result), device)


def _span(array: NDArray[Any]) -> tuple[int, int]:
    """Where its elements start and end, if it is dense. A run reads any other from a copy."""
    start: int = array.__array_interface__["data"][0]
    return start, start + array.nbytes


def _value_at(device: OrtDevice, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
    return OrtValue(_memory.tensor_at(address, shape, plain_element_of(element_type).dtype, device._gpu, None))


def _fits(value: OrtValue, result: Any) -> bool:
    if not value.is_tensor() or not isinstance(result, np.ndarray | GpuArray):
        return False
    tensor = value._tensor()
    return tensor.shape == result.shape and element_of(tensor.dtype) == element_of(result.dtype)


class IOBinding:
    """A buffer that is bound by its address must outlive the binding's runs.

    An `element_type` is NumPy's, or ONNX's number for it.
    """

    def __init__(self, session: Bindable) -> None:
        self._iobinding = SessionIOBinding(session)

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._iobinding.bind_input(name, arr_on_cpu)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self._iobinding.bind_input(name, OrtDevice.make(device_type, device_id), element_type, shape, buffer_ptr)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._iobinding.bind_ortvalue_input(name, ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no `buffer_ptr`, a run allocates the output."""
        if buffer_ptr is not None and (element_type is None or shape is None):
            raise Misuse(f"the buffer for `{name}` needs an `element_type` and a `shape`")
        buffer = () if buffer_ptr is None else (element_type, shape, buffer_ptr)
        self._iobinding.bind_output(name, OrtDevice.make(device_type, device_id), *buffer)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._iobinding.bind_ortvalue_output(name, ortvalue)

    def clear_binding_inputs(self) -> None:
        self._iobinding.clear_binding_inputs()

    def clear_binding_outputs(self) -> None:
        self._iobinding.clear_binding_outputs()

    def synchronize_inputs(self) -> None:
        self._iobinding.synchronize_inputs()

    def synchronize_outputs(self) -> None:
        self._iobinding.synchronize_outputs()

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        return list(self._iobinding.get_outputs())

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return self._iobinding.get_outputs()

    def copy_outputs_to_cpu(self) -> list[Any]:
        return self._iobinding.copy_outputs_to_cpu()
