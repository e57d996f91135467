"""As in a build of ONNX Runtime that needs none of CUDA's libraries."""

from rulec.ort import __version__, package_name

__all__ = ["__version__", "package_name"]
