"""The files of a folder as one model, whose parts lie side by side in its graph and share their weights.

So a transform, a search or a comparison needs to know nothing of folders, and a weight is converted once for all the
files that hold it. Each name starts with its part's. Only the inputs of the first part, which samples feed, do not.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from onnxlens.model import wire
from onnxlens.model.graph import opset_versions
from onnxlens.model.load import load
from onnxlens.model.protos import dense_tensors, graphs_in, subgraphs
from onnxlens.model.save import copy_of
from onnxlens.model.storage import AnyTensor, Extent, Model
from onnxlens.support.errors import ModelError
from onnxlens_commands.folders.finding import FIRST, LATER, MERGED, WHOLE, Folder

BRANCHES = {FIRST: "else_branch", LATER: "then_branch"}


class FolderModel(Model):
    """Its weights stay in the folder's files. All that is made from it keeps this class."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.sources = {part: load(file) for part, file in folder.in_use.items()}
        first = next(iter(self.sources.values()))
        super().__init__(first.proto, first.path)
        self._places: dict[str, Path] = {}
        self.parts: list[str] = []
        """Those that lie side by side in it. Empty if it is one plain model."""
        if WHOLE not in self.sources:
            self._join()

    @property
    def name(self) -> str:
        return self.folder.path.resolve().name

    def size(self, tensors: Iterable[AnyTensor]) -> int:
        if not self.parts:
            return super().size(tensors)
        return sum(source.size(dense_tensors(source.proto)) for source in self.sources.values())

    def require_unchanged(self) -> None:
        for source in self.sources.values():
            source.require_unchanged()

    def extent(self, tensor: TensorProto) -> Extent:
        found = super().extent(tensor)
        location = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
        return found._replace(file=self._places.get(location, found.file))

    def plain(self, proto: ModelProto) -> FolderModel:
        """A model of one graph, whose weights lie where this one's do."""
        other = self.with_proto(proto)
        other.parts = []
        return other

    def _join(self) -> None:
        joined = ModelProto(graph=GraphProto(name=self.name))
        stored: dict[Hashable, str] = {}
        digests: dict[Extent, Hashable] = {}
        for held, source in self.sources.items():
            proto = self._relocated(source)
            _take_header(joined, proto, source.name)
            graphs = _branches(proto.graph, source.name) if held == MERGED else {held: proto.graph}
            for part, graph in graphs.items():
                names = {} if self.parts else {value.name: value.name for value in graph.input}
                for tensor in graph.initializer:
                    contents = contents_key(self, tensor, digests)
                    names[tensor.name] = stored.setdefault(contents, prefix(part) + tensor.name)
                _add_part(joined.graph, graph, part, names, renames_sizes=bool(self.parts))
                self.parts.append(part)
        self.proto = joined

    def _relocated(self, source: Model) -> ModelProto:
        """With each tensor on disk saying which file it lies in."""
        proto = copy_of(source).proto
        for tensor in (each for each in dense_tensors(proto) if each.data_location == TensorProto.EXTERNAL):
            file, offset, length, field = source.extent(tensor)
            self._places[file.name] = file
            del tensor.external_data[:]
            pointer = {"location": file.name, "offset": offset, "length": length, wire.INLINE_FIELD: field}
            for key, value in pointer.items():
                tensor.external_data.add(key=key, value=str(value))
        return proto


def prefix(part: str) -> str:
    """What the names in a part start with."""
    return f"{part}:"


def contents_key(model: Model, tensor: TensorProto, known: dict[Extent, Hashable]) -> Hashable:
    """The same for equal tensors. `known` spares a second reading."""
    extent = model.extent(tensor) if tensor.data_location == TensorProto.EXTERNAL else None
    if extent in known:
        return known[extent]
    import hashlib  # it loads OpenSSL, which no single file needs

    digest = hashlib.sha256()
    for piece in model.payload(tensor):
        digest.update(piece)
    key = tensor.data_type, tuple(tensor.dims), tuple(tensor.string_data), digest.digest()
    return known.setdefault(extent, key) if extent else key


def _take_header(joined: ModelProto, own: ModelProto, name: str) -> None:
    versions = opset_versions(joined.opset_import)
    for domain, version in opset_versions(own.opset_import).items():
        if domain not in versions:
            joined.opset_import.add(domain=domain, version=version)
        elif versions[domain] != version:
            raise ModelError(f"{name} has another opset than the other models of its folder. Export them together.")
    joined.ir_version = max(joined.ir_version, own.ir_version, 4)
    for field, content in own.ListFields():
        if field.name in ("functions", "metadata_props"):
            getattr(joined, field.name).extend(each for each in content if each not in getattr(joined, field.name))
        elif isinstance(content, str):
            setattr(joined, field.name, content)


def _branches(merged: GraphProto, name: str) -> dict[str, GraphProto]:
    """The two decoders that Optimum has put under one If."""
    *before, choice = merged.node or [NodeProto()]
    if choice.op_type != "If" or choice.output[:] != [value.name for value in merged.output]:
        raise ModelError(f"{name} does not end in the If of a merged decoder. Name one model of the folder.")
    found = {}
    for part, attribute in BRANCHES.items():
        branch = next(each.g for each in choice.attribute if each.name == attribute)
        results = {value.name: outer for value, outer in zip(branch.output, choice.output, strict=True)}
        rename(branch, lambda name: results.get(name, name))  # noqa: B023
        weights = [*merged.initializer, *branch.initializer]
        whole = GraphProto(node=[*before, *branch.node], input=merged.input, initializer=weights)
        whole.output.extend(merged.output)
        found[part] = leading_to(whole, choice.output)
    return found


def leading_to(graph: GraphProto, outputs: Iterable[str]) -> GraphProto:
    """A graph of these outputs, with only what they need."""
    wanted = set(outputs)
    needed = needed_values(wanted, graph.node, _reads)
    return GraphProto(
        name=graph.name,
        node=(node for node in graph.node if not needed.isdisjoint(node.output)),
        input=(value for value in graph.input if value.name in needed),
        output=(value for value in graph.output if value.name in wanted),
        initializer=(tensor for tensor in graph.initializer if tensor.name in needed),
        sparse_initializer=(each for each in graph.sparse_initializer if each.values.name in needed),
        value_info=(value for value in graph.value_info if value.name in needed),
    )


def needed_values(
    outputs: Iterable[str], nodes: Iterable[NodeProto], reads: Callable[[NodeProto], Iterable[str]]
) -> set[str]:
    """The outputs, and all the values that the nodes make them from."""
    makers = {name: node for node in nodes for name in node.output}
    needed, pending = {""}, list(outputs)
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            pending += reads(makers[name]) if name in makers else ()
    return needed - {""}


def _reads(node: NodeProto) -> list[str]:
    inner = (each for body in subgraphs(node) for graph in graphs_in(body) for each in graph.node)
    return [name for each in (node, *inner) for name in each.input]


def _add_part(joined: GraphProto, graph: GraphProto, part: str, names: dict[str, str], renames_sizes: bool) -> None:
    """`names` has those that do not just get the part's prefix."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    for value in (value for value in graph.output if value.name in weights):
        graph.node.append(helper.make_node("Identity", [f"{value.name} stored"], [value.name]))
        names[f"{value.name} stored"] = names.pop(value.name)
        next(each for each in graph.initializer if each.name == value.name).name += " stored"
    rename(graph, lambda name: names.get(name, prefix(part) + name))
    rename_nodes_and_sizes(graph, lambda name: prefix(part) + name, renames_sizes)
    held = {tensor.name for tensor in joined.initializer}
    joined.initializer.extend({each.name: each for each in graph.initializer if each.name not in held}.values())
    joined.input.extend(inputs)
    for field in "node", "output", "sparse_initializer":
        getattr(joined, field).extend(getattr(graph, field))


def rename(graph: GraphProto, new: Callable[[str], str]) -> None:
    """Every value, in subgraphs too."""
    for each in graphs_in(graph):
        sparse = (tensor.values for tensor in each.sparse_initializer)
        named: Iterable[Any] = chain(each.input, each.output, each.value_info, each.initializer, sparse)
        for value in named:
            value.name = new(value.name)
        for node in each.node:
            node.input[:] = [name and new(name) for name in node.input]
            node.output[:] = [name and new(name) for name in node.output]


def rename_nodes_and_sizes(graph: GraphProto, new: Callable[[str], str], with_sizes: bool) -> None:
    """Two parts may give one name to sizes that differ."""
    for each in graphs_in(graph):
        for node in (node for node in each.node if node.name):
            node.name = new(node.name)
        for value in chain(each.input, each.output, each.value_info) if with_sizes else ():
            for axis in (axis for axis in value.type.tensor_type.shape.dim if axis.dim_param):
                axis.dim_param = new(axis.dim_param)
