"""ONNX Runtime's exception classes, fitted between `rulec.Error` and its subclasses.

The two sort faults differently. An index out of range is an `InvalidArgument` there and sizes that do not broadcast are
a `Fail`, while both are a `RunError` here. So each of rulec's classes derives from every class that ONNX Runtime raises
for such faults: an `except` that was written for either catches what it was meant to, and raising costs nothing more.
"""

from .. import _native
from .._native import ArgumentError, DeviceError, Error, RunError


class Fail(Error): ...


class InvalidArgument(Error): ...


class InvalidGraph(Error): ...


class InvalidProtobuf(Error): ...


class NoSuchFile(Error): ...


class NotImplemented(Error): ...


class RuntimeException(Error): ...


class EPFail(Error): ...


# rulec has no fault of these kinds, but a program may name them.


class DeviceReset(Error): ...


class EngineError(Error): ...


class ModelLoaded(Error): ...


class ModelRequiresCompilation(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...


ArgumentError.__bases__ = (InvalidArgument,)
DeviceError.__bases__ = (EPFail, Fail)
RunError.__bases__ = (Fail, InvalidArgument, RuntimeException)
_native.FileError.__bases__ = (NoSuchFile, Fail)
_native.InternalError.__bases__ = (Fail, RuntimeException)
_native.Interrupted.__bases__ = (Fail,)
_native.LimitError.__bases__ = (Fail, RuntimeException)
_native.ModelError.__bases__ = (InvalidProtobuf, InvalidGraph, Fail)
_native.RulesError.__bases__ = (Fail,)
_native.UnsupportedError.__bases__ = (NotImplemented, InvalidGraph, Fail)


class ModelLoadCanceled(_native.Interrupted):
    """The options' load cancellation flag is set."""


# Around values, bindings and config entries, ONNX Runtime raises a plain `RuntimeError`.


class Misuse(ArgumentError, RuntimeError):
    """A value, a binding or a key is wrong."""


class BoundRunError(RunError, RuntimeError):
    """The model fails on the data that is bound."""


class DeviceMemoryError(DeviceError, RuntimeError):
    """A device's memory cannot be reached."""
