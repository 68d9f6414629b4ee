"""Faults for which every runtime refuses a model. onnx's checker refuses more, such as nodes that are out of order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

from onnx import GraphProto, ModelProto, checker, defs

from onnxlens.api import (
    Fault,
    Fix,
    LintRule,
    ModelError,
    NodeView,
    ReadOnlyModel,
    SizeError,
    Tensor,
    graphs_in,
    is_float,
)
from onnxlens_builtin.lint.settings import refused_settings

TO_FLOAT32 = Fix("to-fp32", certain=False)
# The original does not load, so there is nothing to verify against.
_DECLARE_AGAIN = Fix("fix-shapes", {"afresh": True}, verified=False, certain=False)


def _missing_data(model: ReadOnlyModel) -> Iterator[Fault]:
    for file, size in model.short_files.items():
        if model.path is None:
            yield Fault(f"Weights lie in {file.name}, which a model in memory cannot reach. Pass the model's path.")
        elif size:
            yield Fault(f"The data file {file.name} is cut short, at {size:,} bytes. Download or copy it again.")
        else:
            yield Fault(f"The data file {file.name} is absent or empty. Put it beside the model.")


def _invalid(model: ReadOnlyModel) -> Iterator[Fault]:
    yield from _untyped_inputs(model.proto.graph)
    for graph in graphs_in(model.proto.graph):
        yield from _repeated_names(graph)
    if not model.short_files:
        yield from _damaged_weights(model)
    malformed = list(_malformed_nodes(model.proto))
    yield from malformed
    yield from refused_settings(model.proto)
    try:
        model.nodes()
    except SizeError as error:
        _, _, cause = str(error.__cause__ or error).partition(": ")  # without the advice to try other sizes
        yield Fault(f"The model cannot run at any size: {cause}", error.node)


def _untyped_inputs(graph: GraphProto) -> Iterator[Fault]:
    stored = {tensor.name for tensor in graph.initializer}
    for value in graph.input:
        kind = value.type.WhichOneof("value")
        if value.name not in stored and kind in (None, "tensor_type") and not value.type.tensor_type.elem_type:
            yield Fault(f"The input '{value.name}' has no type, so the model will not load.", input=value.name)


def _repeated_names(graph: GraphProto) -> Iterator[Fault]:
    uses = Counter(node.name for node in graph.node if node.name and node.op_type != "Constant")
    for name, count in uses.items():
        if count > 1:
            yield Fault(f"{count:,} nodes have this name, so ONNX Runtime will not load the model.", name)
    for name, count in Counter(value.name for value in graph.input).items():
        if count > 1:
            yield Fault(f"The input '{name}' is listed {count:,} times, so the model will not load.", input=name)


def _damaged_weights(model: ReadOnlyModel) -> Iterator[Fault]:
    for weight in model.weights:
        try:
            model.payload(weight)
        except ModelError as error:
            yield Fault(str(error))


def _malformed_nodes(proto: ModelProto) -> Iterator[Fault]:
    """Those that break their op's schema, as with an attribute from another opset."""
    opsets = {entry.domain: entry.version for entry in proto.opset_import}
    context = checker.C.CheckerContext()
    context.ir_version = proto.ir_version
    context.opset_imports = opsets
    for node in (node for graph in graphs_in(proto.graph) for node in graph.node):
        # The checker would look for outer values and data files, which one node does not show.
        stands_alone = not any(attribute.HasField("g") or attribute.HasField("t") for attribute in node.attribute)
        if stands_alone and _schema(node.domain, node.op_type, opsets.get(node.domain, 0)):
            try:
                checker.check_node(node, context)
            except checker.ValidationError as error:
                reason = str(error).partition("\n")[0].rstrip(".")
                name = node.name or next(iter(node.output), node.op_type)
                yield Fault(f"This {node.op_type} is malformed, so the model will not load. {reason}.", name)


@cache
def _schema(domain: str, op_type: str, opset: int) -> defs.OpSchema | None:
    """None where the installed onnx cannot speak for a runtime."""
    if opset > defs.onnx_opset_version() or not defs.has(op_type, opset, domain):
        return None
    schema = defs.get_schema(op_type, opset, domain)
    return None if schema.deprecated else schema


def _mixed_types(model: ReadOnlyModel) -> Iterator[Fault]:
    """Inputs that must have one type and do not, and values that are declared with a type that they lack."""
    outputs = model.outputs
    for node in model.nodes():
        if clash := _clash(node):
            first, second = (f"'{node.input_names[index]}' is {node.dtype(index)}" for index in clash)
            fix = TO_FLOAT32 if all(is_float(node.dtype(index)) for index in clash) else None
            message = f"{node.op_type} needs one type, but {first} and {second}. The model will not load."
            yield Fault(message, node.name, fix=fix)
            return  # the types that follow are guesses
        for name, tensor in zip(node.output_names, node.outputs, strict=False):
            declared = model.declared(name).dtype
            if declared and tensor.dtype not in (None, declared) and tensor is model.tensor(name):
                message = f"'{name}' is {tensor.dtype}, but is declared as {declared}. The model will not load."
                yield Fault(message, node.name, fix=None if name in outputs else _DECLARE_AGAIN)


def malformed_names(model: ReadOnlyModel) -> set[str]:
    """The nodes that break their op's schema. That no release has a kernel for them goes without saying."""
    names = {fault.node for fault in _malformed_nodes(model.proto) if fault.node}
    with suppress(SizeError):
        names |= {node.name for node in model.nodes() if _clash(node)}
    return names


def _clash(node: NodeView) -> tuple[int, int] | None:
    """The positions of two inputs that share a type parameter, and differ in type."""
    schema = _schema(node.domain, node.op_type, node.opset)
    first: dict[str, int] = {}
    for index, parameter in _type_parameters(schema.inputs if schema else (), node.inputs):
        if node.dtype(first.setdefault(parameter, index)) != node.dtype(index):
            return first[parameter], index
    return None


def _type_parameters(
    formals: Sequence[defs.OpSchema.FormalParameter], inputs: Sequence[Tensor | None]
) -> Iterator[tuple[int, str]]:
    for index, tensor in enumerate(inputs if formals else ()):
        formal = formals[min(index, len(formals) - 1)]  # the last may repeat
        if tensor and tensor.dtype and formal.is_homogeneous:
            yield index, formal.type_str


RULES = [
    LintRule(name="invalid", severity="error", find=_invalid),
    LintRule(name="missing-data", severity="error", find=_missing_data),
    LintRule(name="mixed-types", severity="error", find=_mixed_types),
]
