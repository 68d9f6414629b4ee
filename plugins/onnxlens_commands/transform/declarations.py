"""Changes to what a model says of itself, as opposed to what it computes."""

from onnx import GraphProto, ModelProto

from onnxlens.model.flatten import forget_shapes
from onnxlens.model.protos import graphs_in, parts_of
from onnxlens.model.save import copy_of
from onnxlens.model.storage import Model
from onnxlens.shapes.binding import declare_shape, declared_axes, overridden
from onnxlens.sized_model import SizedModel


def differ_only_in_notes(a: Model, b: Model) -> bool:
    """Whether all is the same but doc strings, metadata and graphs' names, so that no run could tell them apart."""
    is_as_long = len(a.proto.graph.node) == len(b.proto.graph.node)  # spares most transforms the copies
    return is_as_long and _without_notes(a) == _without_notes(b)


def _without_notes(model: Model) -> ModelProto:
    proto = copy_of(model).proto
    for part in parts_of(proto):
        part.ClearField("doc_string")
        if hasattr(part, "metadata_props"):
            part.ClearField("metadata_props")
        if isinstance(part, GraphProto):
            part.ClearField("name")
    return proto


def redeclares(original: Model, result: Model) -> bool:
    """Whether the two have the same nodes, and so differ at most in their weights and in what they declare."""
    return undeclared(original).proto.graph.node == undeclared(result).proto.graph.node


def undeclared(model: Model) -> Model:
    """A copy that declares no shapes but those of its inputs."""
    bare = copy_of(model)
    for graph in graphs_in(bare.proto.graph):
        forget_shapes(graph)
    return bare


def resized(model: SizedModel) -> SizedModel:
    """If sizes were given for axes that its file fixes, a copy that leaves those open, and so runs at them."""
    changed = overridden(model.view.graph, model.inference.inputs) if model.sizes.overriding else {}
    if not changed:
        return model
    bare = undeclared(model.view.model)
    for value in (value for value in bare.proto.graph.input if value.name in changed):
        pairs = zip(declared_axes(value) or (), model.sizes.shapes[value.name], strict=True)
        declare_shape(value, [None if isinstance(own, int) and own != given else own for own, given in pairs])
    return model.beside(bare)
