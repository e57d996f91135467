"""Putting rulec in ONNX Runtime's place.

The folder `ort/stand_in` holds a package called `onnxruntime`, and the record of a distribution of that name. With it
early in `sys.path`, imports, `find_spec` and `importlib.metadata` all find rulec by their usual means. So do the
children of `multiprocessing`, which are given their parent's `sys.path`.
"""

import importlib
import sys
import warnings
from importlib.machinery import PathFinder
from pathlib import Path

_STAND_IN = Path(__file__).parent / "ort" / "stand_in"


def replace_onnxruntime() -> None:
    """Makes every later `import onnxruntime` give rulec, here and in the children of `multiprocessing`."""
    sys.path[:] = [folder for folder in sys.path if folder != str(_STAND_IN)]
    # Scripts take the first entry for their own folder, so that stays first if it can.
    sys.path.insert(0 if PathFinder.find_spec("onnxruntime", sys.path[:1]) else 1, str(_STAND_IN))
    earlier = sys.modules.get("onnxruntime")
    if _STAND_IN in Path(getattr(earlier, "__file__", None) or "").parents:
        return
    if earlier is not None:
        warnings.warn("ONNX Runtime is imported already, and the modules that did so keep it", stacklevel=2)
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        del sys.modules[name]
    importlib.import_module("onnxruntime")
