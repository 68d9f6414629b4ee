"""The last step of lowering: each node's operands and attributes, as the older opset spells them."""

from __future__ import annotations

import numpy as np
from onnx import defs, helper, numpy_helper

from onnxlens.api import GraphEditor, require
from onnxlens_builtin.transforms.retarget.changed_ops import drop_new_defaults
from onnxlens_builtin.transforms.retarget.lowering import Lowering
from onnxlens_builtin.transforms.rewriting import set_attributes

_OPTIONAL_SCALES = 13  # the opset, for Resize
_PLAIN_CONSTANTS = 12
_TYPES_OF_PLAIN = {"value_float": np.float32, "value_int": np.int64, "value_string": object}


def restate(draft: Lowering) -> None:
    """Inputs that were attributes become so again. Raises `Unsuitable` for what the older op cannot say."""
    node = draft.node
    if not defs.has(node.op_type, draft.target):
        return
    new, old = (defs.get_schema(node.op_type, opset) for opset in (draft.source, draft.target))
    new_inputs = [each.name for each in new.inputs[len(old.inputs) :]]
    moved = {name: draft.setting(name) for name in new_inputs if name in old.attributes}
    drop_new_defaults(node, draft.source, draft.target)
    for attribute in [each for each in node.attribute if each.name not in old.attributes]:
        require(_is_idle(draft, attribute.name), f"its attribute '{attribute.name}' is new")
        node.attribute.remove(attribute)
    if node.op_type == "Resize" and draft.crosses(_OPTIONAL_SCALES):
        _fill_blanks(draft)
    if not moved:
        return
    set_attributes(node, **{name: np.ravel(each).tolist() for name, each in moved.items() if each not in (None, [])})
    draft.graph.set_inputs(node, node.input[: len(old.inputs)])
    draft.graph.editor.changed(f"{' and '.join(moved)} of {node.op_type} made an attribute")


def _fill_blanks(draft: Lowering) -> None:
    """An old Resize takes an empty tensor for a region or for scales that it does not use."""
    region, scales = draft.input(1), draft.input(2)
    if not (region and scales):
        empty = draft.graph.add_constant(f"{draft.node.output[0]}_empty", np.zeros(0, np.float32))
        draft.graph.set_inputs(draft.node, [draft.input(0), region or empty, scales or empty, *draft.node.input[3:]])


def _is_idle(draft: Lowering, name: str) -> bool:
    """Of an attribute that is new. A rule has seen to the nodes on which one of these does something."""
    if name == "dilations":
        return set(draft.attributes[name]) == {1}
    is_quantizing = draft.node.op_type.lower().endswith("quantizelinear")
    return name in ("allowzero", "noop_with_empty_axes") or (name == "axis" and is_quantizing)


def restate_constants(graph: GraphEditor, target: int) -> None:
    """Before opset 12, a Constant holds a tensor, and never a plain number or list."""
    for node in graph.nodes("Constant") if target < _PLAIN_CONSTANTS else ():
        attribute = node.attribute[0]
        if dtype := _TYPES_OF_PLAIN.get(attribute.name.removesuffix("s")):
            array = np.array(helper.get_attribute_value(attribute), dtype)
            attribute.CopyFrom(helper.make_attribute("value", numpy_helper.from_array(array)))
