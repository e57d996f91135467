"""Of ONNX Runtime's tools for transformers, the one that inference needs. The rest are found where it is installed."""

import pkgutil
import sys

__path__ = pkgutil.extend_path(__path__, __name__)
# They import each other by their bare names.
sys.path += [folder for folder in __path__[1:] if folder not in sys.path]
