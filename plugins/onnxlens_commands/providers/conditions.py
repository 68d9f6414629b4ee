"""The conditions that a provider's table can state, and the words for a node that fails each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from onnxlens.providers.offer import OfferedNode, Operand
from onnxlens.shapes.schemas import find_schema
from onnxlens_commands.providers.rules import OperandRule, OpRule
from onnxlens_commands.releases.table import release_number

Predicate: TypeAlias = Callable[[OfferedNode, Any], str | None]


def failures(node: OfferedNode, rule: OpRule, options: Any, predicates: Mapping[str, Predicate]) -> Iterator[str]:
    """Why the node fails the rule, the most basic reason first. Later checks rely on earlier ones passing."""
    yield from _availability(node, rule, options)
    yield from _arity(node, rule)
    for operand in filter(None, node.inputs):
        yield from (f"every input {failure}" for failure in _operand(operand, rule.all_inputs))
    for index, wanted in [(0, rule), *rule.inputs.items()]:
        if given := node.input(index):
            yield from (f"{_input_name(node, index)} {failure}" for failure in _operand(given, wanted))
    yield from _outputs(node, rule)
    yield from _quantization(node, rule)
    yield from _constants(node, rule)
    for name, allowed in rule.attributes.items():
        if node.attr(name) is not None and node.attr(name) not in allowed:
            yield f"{name} must be {_either(allowed)}, not {node.attr(name)}"
    for name in rule.require:
        if reason := predicates[name](node, options):
            yield reason


def _availability(node: OfferedNode, rule: OpRule, options: Any) -> Iterator[str]:
    if rule.since and getattr(options, "ort_version", None) and options.ort_version < release_number(rule.since):
        yield f"not supported before ONNX Runtime {rule.since}"
    for name, least in rule.options_at_least.items():
        if getattr(options, name, least) < least:
            yield f"needs {name} {least} or more"
    if node.version < rule.min_version:
        yield f"needs version {rule.min_version} of the op or later; convert the model to a later opset"
    if _exceeds(node.version, rule.max_version):
        yield f"needs version {rule.max_version} of the op or earlier; export with an earlier opset"


def _arity(node: OfferedNode, rule: OpRule) -> Iterator[str]:
    if len(node.inputs) < rule.min_inputs:
        yield f"needs at least {rule.min_inputs} inputs"
    if _exceeds(len(node.inputs), rule.max_inputs):
        yield f"may have at most {rule.max_inputs} of its inputs"
    if _exceeds(len(node.outputs), rule.max_outputs):
        yield f"may have at most {rule.max_outputs} of its outputs"


def _exceeds(number: int, limit: int | None) -> bool:
    return limit is not None and number > limit


def _operand(operand: Operand, wanted: OperandRule) -> Iterator[str]:
    if wanted.types and operand.dtype not in wanted.types:
        yield f"must be {_either(wanted.types)}, not {operand.dtype or 'of unknown type'}"
    if operand.shape is None:
        if wanted.needs_rank:
            yield "must have a rank that ONNX Runtime can infer"
        return
    rank = len(operand.shape)
    if wanted.static and not operand.static:
        yield "must have a fixed shape"
    if wanted.ranks is not None and rank not in wanted.ranks:
        yield f"must have rank {_either(wanted.ranks)}, not {rank}"
    if rank < wanted.min_rank:
        yield f"must have rank {wanted.min_rank} or more, not {rank}"
    if _exceeds(rank, wanted.max_rank):
        yield f"must have rank {wanted.max_rank} or less, not {rank}"
    if wanted.nonempty and 0 in operand.shape:
        yield "must not be empty"
    if any(_exceeds(size, wanted.max_dim) for size in filter(None, operand.shape)):
        yield f"must have no axis longer than {wanted.max_dim}"


def _outputs(node: OfferedNode, rule: OpRule) -> Iterator[str]:
    for index, wanted in rule.outputs.items():
        if index < len(node.outputs) and (output := node.outputs[index]):
            name = f"output {index}" if node.outputs[1:] else "the output"
            yield from (f"{name} {failure}" for failure in _operand(output, wanted))


def _quantization(node: OfferedNode, rule: OpRule) -> Iterator[str]:
    if not rule.quantized:
        return
    sources = [member.data for member in node.unit if member.op_type == "DequantizeLinear"]
    if not sources:
        yield f"must be quantized to {_either(rule.quantized)}, between DequantizeLinear and QuantizeLinear"
    for source in sources:
        is_bias = source.stored and source.dtype == "int32"
        if source.dtype not in rule.quantized and not is_bias:
            yield f"must be quantized to {_either(rule.quantized)}, not {source.dtype}"


def _constants(node: OfferedNode, rule: OpRule) -> Iterator[str]:
    strict = rule.constant_if_listed
    for index in (*rule.constant, *strict):
        operand = node.input(index)
        if operand and not operand.constant:
            yield f"{_input_name(node, index)} must be constant{'; it is also a graph input' if operand.stored else ''}"
        elif operand is None and index in strict and index < len(node.inputs):
            yield f"{_input_name(node, index)} must be constant or left off, not listed with an empty name"


def _input_name(node: OfferedNode, index: int) -> str:
    """Such as "input B", as the op's specification calls it."""
    schema = find_schema(node.domain, node.op_type, node.opsets.get(node.domain, 1))
    if schema is None or not schema.inputs:
        return f"input {index}"
    name = schema.inputs[min(index, len(schema.inputs) - 1)].name
    return {"input": "the input", "inputs": "each input", "data_0": "each input"}.get(name, f"input {name}")


def _either(choices: Sequence[object]) -> str:
    """Such as "2, 3 or 4"."""
    *others, last = map(str, choices or ["nothing"])
    return f"{', '.join(others)} or {last}" if others else last
