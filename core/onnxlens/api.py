"""All that a plugin may import. The names are listed in api.pyi."""

from onnxlens.support.exports import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports(__name__, __file__)
