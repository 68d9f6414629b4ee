"""The values that two models share, and models that give or take those values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable

import numpy as np
from onnx import GraphProto, helper

from onnxlens.model.dtypes import dtype_code
from onnxlens.model.flatten import flattened, forget_shapes
from onnxlens.model.graph import Graph, Node, Weight
from onnxlens.model.protos import graphs_in
from onnxlens.model.storage import Model
from onnxlens.sized_model import SizedModel
from onnxlens_commands.judge.seeding import seeded

_MAX_MEMBERS = 32
_FLOATS = ("float16", "float32", "float64")
_INNER = "/onnxlens_inner"
OWN = "/onnxlens_own"


def exposed(model: SizedModel, names: Iterable[str], cut: bool = False) -> Model:
    """The model with these values of its main graph as its outputs.

    If it is cut, each is an input too, which its readers get in place of what its node makes.
    """
    listed = dict.fromkeys(names)

    def finish(graph: Graph, proto: GraphProto) -> None:
        forget_shapes(proto)
        if graph is not model.view.graph:
            _set_apart(proto, listed.keys() & {name for node in graph.nodes for name in node.outputs})
        elif cut:
            rewire(proto, [name + OWN for name in listed], listed)
            for name in listed:
                dtype = model.inference.body.scope.tensors[name].dtype
                proto.input.append(helper.make_tensor_value_info(name, dtype_code(dtype), None))
        else:
            rewire(proto, listed)

    return seeded(flattened(model.view, finish))


def rewire(graph: GraphProto, outputs: Iterable[str], cut: Container[str] = ()) -> None:
    """Give a graph these outputs. A value that is `cut` is made with `OWN` after its name, and so lacks a maker."""
    del graph.output[:]
    for name in outputs:
        graph.output.add(name=name)
    if cut:
        for node in graph.node:
            node.output[:] = [name + OWN if name in cut else name for name in node.output]


def _set_apart(body: GraphProto, names: Container[str]) -> None:
    """A branch may name its result as its If does, which an input of the model must not share."""
    for graph in graphs_in(body):
        for node in graph.node:
            node.input[:] = [name + _INNER if name in names else name for name in node.input]
            node.output[:] = [name + _INNER if name in names else name for name in node.output]
        for output in graph.output:
            output.name += _INNER if output.name in names else ""


def principal_nodes(model: SizedModel, shared: Container[str]) -> dict[str, Node]:
    """For each shared value, the node that its layer is named after: one with MACs, or else its maker.

    A layer is the maker, and the nodes before it whose values are not shared.
    """
    makers = {name: node for node in model.view.graph.nodes for name in node.outputs}
    with_macs = {row.number for row in model.costs.rows if row.macs != 0}
    found = {}
    for value in (name for name in makers if name in shared):
        members = [makers[value]]
        for member in members:
            inner = (makers[name] for name in member.inputs if name in makers and name not in shared)
            members += [node for node in inner if node not in members and len(members) < _MAX_MEMBERS]
        found[value] = next((node for node in members if node.index in with_macs), members[0])
    return found


def largest_weight(model: SizedModel, node: Node) -> Weight | None:
    """Of the float matrices that a node reads."""
    weights = (model.inference.body.scope.tensors[name].weight for name in node.inputs if name)
    matrices = [weight for weight in weights if weight and len(weight.shape) > 1 and weight.dtype in _FLOATS]
    return max(matrices, key=lambda weight: np.prod(weight.shape), default=None)


def _activations(model: SizedModel) -> list[str]:
    """The floats that depend on an input."""
    tensors = model.inference.body.scope.tensors
    live = dict.fromkeys(model.inference.inputs)
    for node in model.view.graph.nodes:
        if any(name in live for name in node.reads):
            live |= dict.fromkeys(filter(None, node.outputs))
    made = {name: tensors[name] for name in live if name not in model.inference.inputs}
    floats = (name for name, tensor in made.items() if tensor.dtype in _FLOATS)
    return [name for name in floats if made[name].shape is not None and made[name].value is None]


def counterparts(before: SizedModel, after: SizedModel) -> dict[str, str]:
    """Values go by name. One that the second model rounds to integers and back is taken after that."""
    old = before.inference.body.scope.tensors
    theirs = set(_activations(after))
    tensors = after.inference.body.scope.tensors
    readers = defaultdict(list)
    for node in after.view.graph.nodes:
        for name in node.reads:
            readers[name].append(node.first_output)

    def rounded(name: str) -> str:
        codes = readers[name][0] if len(readers[name]) == 1 else name
        is_integer = readers[codes] and codes not in old and tensors[codes].dtype not in _FLOATS
        back = readers[codes][0] if is_integer else name
        return back if back in theirs and back not in old and tensors[back].shape == tensors[name].shape else name

    return {name: rounded(name) for name in _activations(before) if name in theirs}
