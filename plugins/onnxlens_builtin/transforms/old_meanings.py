"""What onnx's converter misses of the ops whose meaning changed between opsets."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from onnxlens.api import Editor, Tensor, attributes, dtype_code, require
from onnxlens_builtin.transforms.rewriting import BROADCASTS_AS_NUMPY, set_attributes


class Site(NamedTuple):
    """A node to convert, and what is known of the values around it."""

    node: NodeProto
    known: Callable[[str], Tensor] = lambda _: Tensor()


class _Nodes(list[NodeProto]):
    def __init__(self, editor: Editor, stem: str) -> None:
        super().__init__()
        self._editor, self._stem = editor, stem

    def add(self, op_type: str, *inputs: str, **settings: Any) -> str:
        name = self._editor.fresh(f"{self._stem}_{op_type}")
        self.append(helper.make_node(op_type, inputs, [self._editor.fresh(f"{name}_output")], name, **settings))
        return self[-1].output[0]


def _resize(nodes: _Nodes, new: NodeProto, site: Site) -> None:
    """Before opset 11, the nearest pixel was rounded up along an axis that shrinks, and down along one that grows."""
    set_attributes(new, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    if site.node.op_type == "Resize" and attributes(new).get("mode", "nearest") == "nearest":
        known = site.known(new.input[2]).value
        scales = [None] if known is None else list(known.flat)
        if all(isinstance(scale, float) and scale <= 1 for scale in scales):
            set_attributes(new, nearest_mode="ceil")
        elif not all(isinstance(scale, float) and scale >= 1 for scale in scales):
            one = nodes.add("Constant", value=numpy_helper.from_array(np.array(1, np.float32)))
            down, up = (nodes.add(op_type, new.input[2], one) for op_type in ("Min", "Max"))
            settings = {**attributes(new), "nearest_mode": "ceil"}
            new.input[0] = nodes.add("Resize", *new.input[:2], down, **settings)
            new.input[2] = up
    nodes.append(new)


def _hardmax(nodes: _Nodes, new: NodeProto, site: Site) -> None:
    """Before opset 13, it worked on all axes from `axis` on at once."""
    if new.input[0] != site.node.input[0] or new.output[0] != site.node.output[0]:  # the converter has seen to it
        nodes.append(new)
        return
    (x,), (y,) = new.input, new.output
    rows = nodes.add("Flatten", x, axis=attributes(site.node).get("axis", 1))
    nodes.add("Reshape", nodes.add("Hardmax", rows, axis=-1), nodes.add("Shape", x))
    nodes[-1].output[0] = y


def _typed_operands(nodes: _Nodes, new: NodeProto, site: Site) -> None:
    """Float attributes became inputs in opset 11, which must have the data's type."""
    dtype = site.known(site.node.input[0]).dtype
    for index in range(1 if new.op_type == "Clip" else 2, len(new.input)):
        if new.input[index] and dtype not in (None, "float32"):
            new.input[index] = nodes.add("Cast", new.input[index], to=dtype_code(dtype))
    nodes.append(new)


def _batch_normalization(nodes: _Nodes, new: NodeProto, site: Site) -> None:
    require(not any(site.node.output[1:]), "a BatchNormalization has training outputs, which opset 14 redefined")
    nodes.append(new)


_BROADCAST_BY_ATTRIBUTES = "Add And Div Equal Gemm Greater Less Mul Or Pow PRelu Sub Xor".split()
_TAKES_AXES_AS_INPUT = 13  # the opset


def broadcasts_the_old_way(node: NodeProto, source: int) -> bool:
    """onnx's converter takes these only at fixed sizes, and lays a PRelu's slopes along the wrong axis."""
    return source < BROADCASTS_AS_NUMPY and node.op_type in _BROADCAST_BY_ATTRIBUTES


def with_new_broadcasting(editor: Editor, site: Site, target: int) -> list[NodeProto]:
    """The second operand was laid along `axis`, or a PRelu's along the channels. Now their last axes meet."""
    old = site.node
    new = copy(old)
    set_attributes(new, axis=None, broadcast=None, consumed_inputs=None)
    nodes = _Nodes(editor, old.name or old.output[0])
    settings = attributes(old)
    if old.op_type == "PRelu" or (settings.get("broadcast") and "axis" in settings):
        first, second = (site.known(name).shape for name in old.input)
        require(first is not None and second is not None, f"the ranks at a {old.op_type} are not known")
        rank, own_rank = len(first or ()), len(second or ())
        axis = settings.get("axis", 1) % max(rank, 1)
        if own_rank and (missing := rank - axis - own_rank) > 0:
            added = range(own_rank, own_rank + missing)
            if target < _TAKES_AXES_AS_INPUT:
                new.input[1] = nodes.add("Unsqueeze", old.input[1], axes=list(added))
            else:
                new.input[1] = nodes.add("Unsqueeze", old.input[1], nodes.add("Constant", value_ints=list(added)))
    return [*nodes, new]


_CHANGES = {
    "BatchNormalization": (14, _batch_normalization),
    "Clip": (11, _typed_operands),
    "Hardmax": (13, _hardmax),
    "Pad": (11, _typed_operands),
    "Resize": (11, _resize),
}
"""By op, the opset in which it changed and what mends that."""


def changes_meaning(node: NodeProto, source: int) -> bool:
    """Whether a node from this opset needs `same_meaning`, even if the converter leaves it as it is."""
    needs_care = node.op_type in ("Hardmax", "Resize") or any(node.output[1:])
    return needs_care and node.op_type in _CHANGES and source < _CHANGES[node.op_type][0]


def same_meaning(editor: Editor, new: NodeProto, site: Site, source: int) -> list[NodeProto]:
    """One of the nodes that the converter made of a site, or several that compute what the old one did."""
    if new.op_type not in _CHANGES or source >= _CHANGES[new.op_type][0]:
        return [new]
    nodes = _Nodes(editor, new.name or new.output[0])
    _CHANGES[new.op_type][1](nodes, new, site)
    return nodes
