"""EPContext, which stands for nodes that a provider has compiled."""

from typing import NoReturn

from onnxlens.api import NodeView, Unknown
from onnxlens_builtin.op_tables import microsoft


def refuse_compiled(node: NodeView) -> NoReturn:
    """The nodes that it replaced are gone."""
    raise Unknown("it is compiled for a provider; count the model that it was made from")


def context_files(node: NodeView) -> list[str]:
    """Unless the context is embedded, the attribute names its file."""
    name = None if node.attr("embed_mode", 1) else node.attr("ep_cache_context", "")
    return [name] if name else []


COUNTERS = {microsoft("EPContext"): refuse_compiled}
SIDE_FILES = {microsoft("EPContext"): context_files}
WEIGHT_ATTRIBUTES = {microsoft("EPContext"): "ep_cache_context"}
