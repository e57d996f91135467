"""rulec, under the name of ONNX Runtime. `rulec.replace_onnxruntime` puts this package where imports find it."""

import importlib
import os
import sys
from importlib.machinery import PathFinder

import rulec.ort
from rulec.ort import *  # noqa: F403
from rulec.ort import __version__, cuda_version, package_name, version  # noqa: F401
from rulec.ort._process import PROCESS


def _installed() -> list[str]:
    """The folder of the real ONNX Runtime, if there is one."""
    here = os.path.dirname(os.path.dirname(__file__))
    spec = PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != here])
    return list(spec.submodule_search_locations or []) if spec else []


PROCESS.stands_in = True
# What rulec lacks, such as `quantization`, is plain Python that edits model files. Its sessions will be rulec's.
__path__ = [*rulec.ort.__path__, *_installed()]
capi = importlib.import_module(f"{__name__}.capi")
