"""From a joined model back to the files of its folder."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeGuard

from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper

from onnxlens.model.protos import graphs_in, remove_named
from onnxlens.model.save import copy_of, saved_size
from onnxlens.model.storage import Model
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import ModelError
from onnxlens_commands.folders.finding import ENCODER, FIRST, LATER, MERGED, WHOLE
from onnxlens_commands.folders.joining import (
    BRANCHES,
    FolderModel,
    leading_to,
    prefix,
    rename,
    rename_nodes_and_sizes,
)

ENCODED = "encoder_hidden_states"
"""The input by which a decoder gets its encoder's first output."""


def is_joined(model: Model) -> TypeGuard[FolderModel]:
    """Whether several parts lie side by side in it."""
    return isinstance(model, FolderModel) and bool(model.parts)


def files_in_use(model: Model) -> dict[str, Model]:
    """Those that a program loads, by what each holds."""
    if not is_joined(model):
        return {WHOLE: model}
    return {held: file_of(model, held, source.proto) for held, source in model.sources.items()}


def deployed_size(model: Model) -> int:
    """Of the files that a program loads, as they would be saved."""
    return sum(map(saved_size, files_in_use(model).values()))


def file_of(model: FolderModel, held: str, like: ModelProto) -> Model:
    """`like` is the file that it stands for, whose inputs and outputs it has, in their order."""
    wanted = [value.name for value in like.graph.output]
    parts = list(BRANCHES) if held == MERGED else [held]
    graphs = {part: _part(model, part, wanted) for part in parts}
    weights = _named_weights(graphs.values())
    read = {value.name: value for graph in graphs.values() for value in graph.input}
    stored = {tensor.name for tensor in like.graph.initializer}
    inputs = [read.pop(value.name, value) for value in like.graph.input if value.name not in stored]
    for name in read:
        raise ModelError(f"The {held} of {model.name} has come to read '{name}', which is no input of its file.")
    graph = _merged(graphs, like.graph.node[-1].input[0]) if held == MERGED else graphs[held]
    proto = copy_of(model).proto
    whole = GraphProto(name=like.graph.name, node=graph.node, input=inputs, output=graph.output, initializer=weights)
    whole.sparse_initializer.extend(graph.sparse_initializer)
    proto.graph.CopyFrom(whole)
    return model.plain(proto)


def _part(model: FolderModel, part: str, outputs: Sequence[str]) -> GraphProto:
    """Its weights keep their names, which may be another part's."""
    start = prefix(part)
    graph = leading_to(model.proto.graph, [start + name for name in outputs])
    graph.output.sort(key=lambda value: outputs.index(value.name.removeprefix(start)))
    if len(graph.output) != len(outputs):
        raise ModelError(f"The {part} of {model.name} has lost one of its outputs.")
    returned = {value.name for value in graph.output}
    for tensor in (tensor for tensor in graph.initializer if tensor.name in returned):
        graph.node.append(helper.make_node("Constant", [], [tensor.name], value=tensor))  # a branch must make its own
    remove_named(graph.initializer, returned)
    weights = {tensor.name for tensor in graph.initializer}
    rename(graph, lambda name: name if name in weights else name.removeprefix(start))
    rename_nodes_and_sizes(graph, lambda name: name.removeprefix(start), with_sizes=True)
    return graph


def _named_weights(graphs: Iterable[GraphProto]) -> list[TensorProto]:
    """Takes them out of the graphs, under their first names where those are free."""
    graphs = list(graphs)
    nodes = (node for graph in graphs for each in graphs_in(graph) for node in each.node)
    taken = {name for node in nodes for name in (*node.input, *node.output)}
    names: dict[str, str] = {}
    for name in dict.fromkeys(tensor.name for graph in graphs for tensor in graph.initializer):
        part, _, plain = name.partition(":")
        names[name] = plain if part in (ENCODER, FIRST, LATER) and plain not in taken else name
        taken.add(names[name])
    weights = GraphProto()
    for graph in graphs:
        rename(graph, lambda name: names.get(name, name))
        held = {tensor.name for tensor in weights.initializer}
        weights.initializer.extend(tensor for tensor in graph.initializer if tensor.name not in held)
        del graph.initializer[:]
    return list(weights.initializer)


def _merged(graphs: Mapping[str, GraphProto], flag: str) -> GraphProto:
    outputs = list(graphs[FIRST].output)
    branches: dict[str, Any] = {}
    for part, attribute in BRANCHES.items():
        own = graphs[part]
        results = [_without_shape(value) for value in own.output]
        branches[attribute] = GraphProto(
            name=part, node=own.node, output=results, sparse_initializer=own.sparse_initializer
        )
    choice = helper.make_node("If", [flag], [value.name for value in outputs], "optimum::if", **branches)
    return GraphProto(node=[choice], output=outputs)


def _without_shape(value: ValueInfoProto) -> ValueInfoProto:
    """A later step returns an empty stand-in for the encoder's keys."""
    return helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, None)


def front_of(model: SizedModel) -> SizedModel:
    """The part that takes the samples, or else the model itself."""
    return model.once(_front)


def _front(model: SizedModel) -> SizedModel:
    whole = model.view.model
    return model.beside(first_part(whole)) if is_joined(whole) else model


def first_part(model: FolderModel) -> Model:
    """As a model of its own."""
    start = prefix(model.parts[0])
    outputs = [value.name for value in model.proto.graph.output if value.name.startswith(start)]
    return _only(copy_of(model).proto, model, outputs)


def in_one_run(model: SizedModel) -> SizedModel:
    """The encoder joined to the decoder's first step, which can take a whole text. Any other model is as it was."""
    whole = model.view.model
    if not is_joined(whole):
        return model
    proto = copy_of(whole).proto
    graph = proto.graph
    if ENCODER in whole.parts:
        remove_named(graph.input, {prefix(FIRST) + ENCODED})
        graph.node.append(helper.make_node("Identity", [graph.output[0].name], [prefix(FIRST) + ENCODED]))
    scores = next(value.name for value in graph.output if value.name.startswith(prefix(FIRST)))
    return model.beside(_only(proto, whole, [scores]))


def _only(proto: ModelProto, model: FolderModel, outputs: Sequence[str]) -> Model:
    """It keeps all the inputs that samples feed, even one that it does not read."""
    kept = leading_to(proto.graph, outputs)
    read = {value.name for value in kept.input}
    later = tuple(map(prefix, model.parts[1:]))
    del kept.input[:]
    kept.input.extend(value for value in proto.graph.input if value.name in read or not value.name.startswith(later))
    proto.graph.CopyFrom(kept)
    return model.plain(proto)


def first_twin(name: str) -> str:
    """For a node of a decoder's later steps, the one that does the same in its first. Any other is its own."""
    return prefix(FIRST) + name.removeprefix(prefix(LATER)) if name.startswith(prefix(LATER)) else name
