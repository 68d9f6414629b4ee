"""Plain assertions for plugin authors. Each takes a small model that uses what the plugin provides.

Pass `registry=onnxlens.Registry([my_module])` to test a plugin that is not installed. The names are in testing.pyi.
"""

from onnxlens.support.exports import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports(__name__, __file__)
