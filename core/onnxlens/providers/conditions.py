"""The conditions that a provider's table can state, and the words for a node that fails each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from onnxlens.providers.offer import OfferedNode, Operand
from onnxlens.shapes.schemas import find_schema

Predicate: TypeAlias = Callable[[OfferedNode, Any], str | None]
Rule: TypeAlias = Mapping[str, Any]


class Key(NamedTuple):
    kind: type
    listed: bool = False


OPERAND_KEYS = {
    "types": Key(str, listed=True),
    "ranks": Key(int, listed=True),
    "min_rank": Key(int),
    "max_rank": Key(int),
    "known_rank": Key(bool),
    "static": Key(bool),
    "nonempty": Key(bool),
    "max_dim": Key(int),
}
OP_KEYS = {
    **OPERAND_KEYS,
    "all_inputs": Key(dict),
    "inputs": Key(dict),
    "constant": Key(int, listed=True),
    "constant_if_listed": Key(int, listed=True),
    "attributes": Key(dict),
    "min_version": Key(int),
    "max_version": Key(int),
    "min_inputs": Key(int),
    "max_inputs": Key(int),
    "max_outputs": Key(int),
    "since": Key(str),
    "options_at_least": Key(dict),
    "require": Key(str, listed=True),
    "note": Key(str),
}


def version_tuple(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(".")[:2]))


def failures(node: OfferedNode, rule: Rule, options: Any, predicates: Mapping[str, Predicate]) -> Iterator[str]:
    """Why the node fails the rule, the most basic reason first. Later checks rely on earlier ones passing."""
    yield from _availability(node, rule, options)
    yield from _arity(node, rule)
    for operand in filter(None, node.inputs):
        yield from (f"every input {failure}" for failure in _operand(operand, rule.get("all_inputs", {})))
    for index, wanted in [("0", rule), *rule.get("inputs", {}).items()]:
        if given := node.input(int(index)):
            yield from (f"{input_name(node, int(index))} {failure}" for failure in _operand(given, wanted))
    yield from _constants(node, rule)
    for name, allowed in rule.get("attributes", {}).items():
        if node.attr(name) is not None and node.attr(name) not in allowed:
            yield f"{name} must be {either(allowed)}, not {node.attr(name)}"
    for name in rule.get("require", ()):
        if reason := predicates[name](node, options):
            yield reason


def _availability(node: OfferedNode, rule: Rule, options: Any) -> Iterator[str]:
    if "since" in rule and getattr(options, "ort_version", None) and options.ort_version < version_tuple(rule["since"]):
        yield f"not supported before ONNX Runtime {rule['since']}"
    for name, least in rule.get("options_at_least", {}).items():
        if getattr(options, name, least) < least:
            yield f"needs {name} {least} or more"
    if node.version < rule.get("min_version", 1):
        yield f"needs version {rule['min_version']} of the op or later; convert the model to a later opset"
    if node.version > rule.get("max_version", node.version):
        yield f"needs version {rule['max_version']} of the op or earlier; export with an earlier opset"


def _arity(node: OfferedNode, rule: Rule) -> Iterator[str]:
    if len(node.inputs) < rule.get("min_inputs", 0):
        yield f"needs at least {rule['min_inputs']} inputs"
    for side, listed in ("inputs", node.inputs), ("outputs", node.outputs):
        if len(listed) > (most := rule.get(f"max_{side}", len(listed))):
            yield f"may have at most {most} of its {side}"


def _operand(operand: Operand, wanted: Rule) -> Iterator[str]:
    if wanted.get("types") and operand.dtype not in wanted["types"]:
        yield f"must be {either(wanted['types'])}, not {operand.dtype or 'of unknown type'}"
    if operand.shape is None:
        if any(wanted.get(key) for key in OPERAND_KEYS if key not in ("types", "nonempty")):
            yield "must have a rank that ONNX Runtime can infer"
        return
    rank = len(operand.shape)
    if wanted.get("static") and not operand.static:
        yield "must have a fixed shape"
    if rank not in wanted.get("ranks", [rank]):
        yield f"must have rank {either(wanted['ranks'])}, not {rank}"
    if rank < wanted.get("min_rank", 0):
        yield f"must have rank {wanted['min_rank']} or more, not {rank}"
    if rank > wanted.get("max_rank", rank):
        yield f"must have rank {wanted['max_rank']} or less, not {rank}"
    if wanted.get("nonempty") and 0 in operand.shape:
        yield "must not be empty"
    if "max_dim" in wanted and any(size > wanted["max_dim"] for size in filter(None, operand.shape)):
        yield f"must have no axis longer than {wanted['max_dim']}"


def _constants(node: OfferedNode, rule: Rule) -> Iterator[str]:
    strict = rule.get("constant_if_listed", ())
    for index in (*rule.get("constant", ()), *strict):
        operand = node.input(index)
        if operand and not operand.constant:
            yield f"{input_name(node, index)} must be constant{'; it is also a graph input' * operand.stored}"
        elif operand is None and index in strict and index < len(node.inputs):
            yield f"{input_name(node, index)} must be constant or left off, not listed with an empty name"


def input_name(node: OfferedNode, index: int) -> str:
    """Such as "input B", as the op's specification calls it."""
    schema = find_schema(node.domain, node.op_type, node.opsets.get(node.domain, 1))
    if schema is None or not schema.inputs:
        return f"input {index}"
    name = schema.inputs[min(index, len(schema.inputs) - 1)].name
    return {"input": "the input", "inputs": "each input", "data_0": "each input"}.get(name, f"input {name}")


def either(choices: Sequence[object]) -> str:
    *others, last = map(str, choices or ["nothing"])
    return f"{', '.join(others)} or {last}" if others else last
