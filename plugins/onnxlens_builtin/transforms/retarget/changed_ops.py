"""Ops whose form or meaning changed after opset 19. Any other op only gained types, or attributes with defaults."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import NodeProto, defs, helper

from onnxlens.api import is_float, require
from onnxlens_builtin.transforms.retarget.lowering import Lowering, Rule, below
from onnxlens_builtin.transforms.rewriting import set_attributes

_DFT_AXIS_AS_INPUT = 20
_GRID_MODES_RENAMED = 20
_OLD_GRID_MODES = {"linear": "bilinear", "cubic": "bicubic", "nearest": "nearest"}
_REDUCTIONS_SINCE = {"none": 1, "add": 16, "mul": 16, "max": 18, "min": 18}
_ONLY_FOR_NEW_TYPES = "round_mode"


def has_old_form(node: NodeProto, source: int, target: int) -> bool:
    """Whether the older opset has the op, and every attribute that the node sets to something."""
    if not defs.has(node.op_type, target):
        return False
    known = {*defs.get_schema(node.op_type, target).attributes, *_idle(node, source)}
    return all(attribute.name in known for attribute in node.attribute)


def drop_new_defaults(node: NodeProto, source: int, target: int) -> None:
    """A new attribute's default is what the op did before."""
    if defs.has(node.op_type, target):
        dropped = set(_idle(node, source)) - defs.get_schema(node.op_type, target).attributes.keys()
        set_attributes(node, **dict.fromkeys(dropped))


def _idle(node: NodeProto, opset: int) -> Iterator[str]:
    """The attributes that are set, but make no difference."""
    declared = defs.get_schema(node.op_type, opset).attributes
    for attribute in (attribute for attribute in node.attribute if attribute.name in declared):
        default = declared[attribute.name].default_value
        is_default = default.name and helper.get_attribute_value(default) == helper.get_attribute_value(attribute)
        if is_default or attribute.name == _ONLY_FOR_NEW_TYPES:
            yield attribute.name


def _dft(draft: Lowering) -> str:
    axis = int(draft.constant(2, "axis").item()) if draft.input(2) else -2
    draft.restate(*filter(None, draft.node.input[:2]), **draft.attributes, axis=axis % len(draft.shape()))
    return "axis of DFT made an attribute"


def _grid_sample(draft: Lowering) -> str:
    require(len(draft.shape()) == 4, "it samples a volume, and the release only pictures")
    mode = draft.setting("mode")
    draft.restate(*draft.node.input, **draft.attributes | {"mode": _OLD_GRID_MODES.get(mode, mode)})
    return "mode of GridSample given its old name"


def _mod(draft: Lowering) -> str | None:
    """For floats, older opsets have only C's remainder. Python's adds the divisor where their signs differ."""
    if draft.attributes.get("fmod") or not is_float(draft.typed.inputs[0]):
        return None
    dividend, divisor = draft.node.input
    remainder = draft.Mod(dividend, divisor, fmod=1)
    signs = draft.Mul(draft.Sign(remainder), draft.Sign(divisor))
    draft.Where(draft.Less(signs, draft.number(0)), draft.Add(remainder, divisor), remainder)
    return "Mod of floats written with fmod"


def _scatter(draft: Lowering) -> None:
    reduction = draft.setting("reduction") or "none"
    require(_REDUCTIONS_SINCE.get(reduction, draft.source) <= draft.target, f"the reduction '{reduction}' is new")


RULES: dict[str, Rule] = {
    "DFT": below(_DFT_AXIS_AS_INPUT, _dft),
    "GridSample": below(_GRID_MODES_RENAMED, _grid_sample),
    "Mod": _mod,
    "ScatterElements": _scatter,
    "ScatterND": _scatter,
}
