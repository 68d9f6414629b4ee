"""What a model stores or computes for nothing."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from onnx import GraphProto, NodeProto, TensorProto

from onnxlens.api import Fault, Fix, LintRule, ReadOnlyModel, Weight, amount_cell, graphs_in, plural
from onnxlens_builtin.transforms.rewriting import stored_names
from onnxlens_builtin.transforms.strip.weights import OVERRIDABLE_IR_VERSION

_SIMPLIFY = Fix("simplify")
# Every export repeats small constants and leaves a few behind, which harms nobody.
_SMALLEST_COPY_BYTES = 4096
_LEAST_BYTES = 1024
_LEAST_SHARE = 0.01
_ALWAYS_TOO_MANY_BYTES = 1 << 20


def _matters(model: ReadOnlyModel, wasted: int) -> bool:
    share = _LEAST_SHARE * sum(weight.stored_bytes for weight in model.weights)
    return wasted >= max(_LEAST_BYTES, min(share, _ALWAYS_TOO_MANY_BYTES))


def _removable(model: ReadOnlyModel, graphs: Iterable[GraphProto]) -> list[Weight]:
    """The weights that these graphs store, less those that are part of their interface."""
    names = set[str]()
    for graph in graphs:
        constants = (name for node in graph.node if node.op_type == "Constant" for name in node.output)
        stored = {*stored_names(graph), *constants}
        inputs = graph.input if model.proto.ir_version >= OVERRIDABLE_IR_VERSION else ()
        names |= stored - {value.name for value in (*inputs, *graph.output)}
    return [weight for weight in model.weights if weight.name in names]


def _duplicate_weights(model: ReadOnlyModel) -> Iterator[Fault]:
    weights = _removable(model, graphs_in(model.proto.graph))
    dense = (each for each in weights if isinstance(each.proto, TensorProto) and each.dtype != "string")
    large = [each for each in dense if each.stored_bytes >= _SMALLEST_COPY_BYTES]
    groups = _split([large], lambda weight: (weight.dtype, weight.shape))
    groups = _split(groups, lambda weight: next(model.payload(weight))[:_SMALLEST_COPY_BYTES])
    groups = _split(groups, lambda weight: _digest(model.payload(weight)))
    copies = [(copy, first) for first, *rest in map(_stored_apart, groups) for copy in rest]
    wasted = sum(copy.stored_bytes for copy, _ in copies)
    if _matters(model, wasted):
        copy, first = max(copies, key=lambda pair: pair[0].stored_bytes)
        message = (
            f"{_bytes(wasted)} could be saved on {plural(len(copies), 'copy', 'copies')} of other weights. "
            f"The largest is '{copy.name}', which equals '{first.name}'."
        )
        yield Fault(message, fix=_SIMPLIFY)


def _split(groups: Iterable[list[Weight]], key: Callable[[Weight], Hashable]) -> list[list[Weight]]:
    """The weights of each group that share a key with another."""
    parts = defaultdict(list)
    for number, group in enumerate(groups):
        for weight in group:
            parts[number, key(weight)].append(weight)
    return [part for part in parts.values() if len(part) > 1]


def _digest(pieces: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


def _stored_apart(weights: Iterable[Weight]) -> list[Weight]:
    """Tensors that point at the same bytes of a data file take that room once."""
    places: dict[Hashable, Weight] = {}
    for weight in weights:
        pointer = tuple((entry.key, entry.value) for entry in getattr(weight.proto, "external_data", ()))
        places.setdefault(pointer or id(weight), weight)
    return list(places.values())


def _unused(model: ReadOnlyModel) -> Iterator[Fault]:
    graph = model.proto.graph
    needed = _needed(graph)
    if dead := [node for node in graph.node if node.op_type != "Constant" and needed.isdisjoint(node.output)]:
        message = f"No output needs {plural(len(dead), 'node')}, which a runtime may run all the same."
        yield Fault(message, dead[0].name or next(iter(dead[0].output), None), fix=_SIMPLIFY)
    idle = [weight for weight in _removable(model, [graph]) if weight.name not in needed]
    wasted = sum(weight.stored_bytes for weight in idle)
    if _matters(model, wasted):
        largest = max(idle, key=lambda weight: weight.stored_bytes)
        message = f"No output needs {plural(len(idle), 'weight')} of {_bytes(wasted)}, such as '{largest.name}'."
        yield Fault(message, fix=_SIMPLIFY)


def _needed(graph: GraphProto) -> set[str]:
    """The outputs, and all that they are made from."""
    producers = {name: node for node in graph.node for name in node.output}
    needed = set[str]()
    pending = [value.name for value in graph.output]
    while pending:
        if (name := pending.pop()) and name not in needed:
            needed.add(name)
            pending += _reads(producers[name]) if name in producers else ()
    return needed


def _reads(node: NodeProto) -> Iterator[str]:
    """With the names that its subgraphs use."""
    yield from node.input
    bodies = (attribute.g for attribute in node.attribute if attribute.HasField("g"))
    for graph in (graph for body in bodies for graph in graphs_in(body)):
        yield from (name for inner in graph.node for name in inner.input)
        yield from (value.name for value in graph.output)


def _bytes(count: int) -> str:
    return amount_cell(count, "bytes").text


RULES = [
    LintRule(name="duplicate-weights", severity="warning", find=_duplicate_weights),
    LintRule(name="unused", severity="warning", find=_unused),
]
