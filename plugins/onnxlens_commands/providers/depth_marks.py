"""Marks that keep ONNX Runtime's optimiser linear on a deep graph whose layers share their weights.

To find repeated subexpressions, the runtime hashes each node from its op, attributes and inputs. Layers that differ
only in their place end up with one hash, and each is then compared with all the others. An attribute that holds a
node's depth tells them apart. Nodes that compute the same have the same depth, so they are still merged.
"""

from __future__ import annotations

from onnx import GraphProto, helper

from onnxlens.model.save import copy_of
from onnxlens.model.storage import Model

_MARK = "__depth"  # onnx lets any op have an attribute that starts with two underscores
# Only these count towards depth, as the optimiser takes none out of a path that data flows through.
_PRODUCTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
# These may become constants, so no path goes on through them.
_MEASURES = frozenset({"Shape", "Size"})
_SHALLOW = 256  # up to this depth, the comparisons cost less than a copy of the graph


def with_depth_marks(model: Model) -> Model:
    """A marked copy, or the model itself if it is shallow."""
    depths = _product_depths(model.proto.graph)
    if max(depths.values(), default=0) <= _SHALLOW:
        return model
    marked = copy_of(model)
    for index, depth in depths.items():
        marked.proto.graph.node[index].attribute.append(helper.make_attribute(_MARK, depth))
    return marked


def remove_depth_marks(graph: GraphProto) -> None:
    """From every node, as a fusion may hand its attributes on."""
    for node in graph.node:
        for mark in [attribute for attribute in node.attribute if attribute.name == _MARK]:
            node.attribute.remove(mark)


def _product_depths(graph: GraphProto) -> dict[int, int]:
    """By the index of each product, the most products on a path to it from an input. Nodes are in running order."""
    reached = {value.name: 0 for value in graph.input}
    depths = {}
    for index, node in enumerate(graph.node):
        earlier = [reached[name] for name in node.input if name in reached]
        if not earlier or node.op_type in _MEASURES:
            continue
        depth = max(earlier)
        if node.op_type in _PRODUCTS and not node.domain:
            depth += 1
            depths[index] = depth
        reached.update((name, depth) for name in node.output if name)
    return depths
