"""Which of a node's inputs and outputs its schema allows to be float16."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from onnx import NodeProto, defs

_OF_ONE_FLOAT_TYPE = "GatherBlockQuantized", "MatMulNBits"
"""The runtime's ops for weights in blocks. Their scales have the type of their result, as all their floats do."""


class Slots(NamedTuple):
    """The inputs and outputs of a node that become float16."""

    inputs: frozenset[int]
    outputs: frozenset[int]


def half_slots(node: NodeProto, opset: int, floats: Container[str]) -> Slots | None:
    """`floats` are the values that are known to be float32. None if the node has no float16 form."""
    if node.domain == "com.microsoft" and node.op_type in _OF_ONE_FLOAT_TYPE and node.output[0] in floats:
        return Slots(frozenset(index for index, name in enumerate(node.input) if name in floats), frozenset([0]))
    is_standard = node.domain in ("", "ai.onnx") and defs.has(node.op_type, opset)
    has_body = any(attribute.HasField("g") for attribute in node.attribute)
    if not is_standard or has_body or node.op_type.startswith(("Optional", "Sequence", "SplitTo")):
        return None
    if node.op_type == "Cast":
        return Slots(frozenset(), frozenset([0])) if node.output[0] in floats else None
    schema = defs.get_schema(node.op_type, opset)
    allowed = {each.type_param_str for each in schema.type_constraints if "tensor(float16)" in each.allowed_type_strs}
    inputs = _variables(node.input, schema.inputs)
    outputs = _variables(node.output, schema.outputs)
    halved = {variable for index, variable in inputs.items() if node.input[index] in floats and variable in allowed}
    slots = Slots(*(frozenset(i for i, variable in side.items() if variable in halved) for side in (inputs, outputs)))
    names = [*(node.input[index] for index in slots.inputs), *(node.output[index] for index in slots.outputs)]
    has_own_type = node.output[0] in floats and 0 not in slots.outputs  # as DequantizeLinear and RandomNormalLike have
    return slots if halved and not has_own_type and all(name in floats for name in names) else None


def _variables(names: Sequence[str], formal: Sequence[defs.OpSchema.FormalParameter]) -> dict[int, str]:
    """The type variable of each operand that is present. ONNX Runtime takes a Resize's region only in float32."""
    parameters = ((index, formal[min(index, len(formal) - 1)]) for index, name in enumerate(names) if name)
    return {index: parameter.type_str for index, parameter in parameters if parameter.name != "roi"}
