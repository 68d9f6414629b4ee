"""What an ONNX model costs, where it will run, and whether a change helped.

Each command is a function here that returns a frozen report. Plugins import `onnxlens.api` instead.
"""

from onnxlens.support.exports import lazy_exports

# The names are listed in __init__.pyi. Each is imported on first use, so a command loads only what it needs.
__getattr__, __dir__, __all__ = lazy_exports(__name__, __file__)
