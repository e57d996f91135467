"""What ONNX Runtime's native module has."""

# ruff: noqa: F401, F403

from rulec.ort import *
from rulec.ort import SessionOptions
from rulec.ort._enums import ArenaExtendStrategy
from rulec.ort._errors import (
    DeviceReset,
    EngineError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    ModelLoadCanceled,
    ModelLoaded,
    ModelRequiresCompilation,
    NoModel,
    NoSuchFile,
    NotFound,
    NotImplemented,
    RuntimeException,
)
from rulec.ort._value import OrtValueVector

kNextPowerOfTwo = ArenaExtendStrategy.kNextPowerOfTwo
kSameAsRequested = ArenaExtendStrategy.kSameAsRequested


def get_default_session_options() -> SessionOptions:
    return SessionOptions()
