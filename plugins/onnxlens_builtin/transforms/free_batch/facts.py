"""What is known of the original's values, at the batch that it was made for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from onnx import GraphProto, NodeProto

from onnxlens.api import Editor, GraphEditor, Shape, Unsuitable, attributes, is_static
from onnxlens_builtin.transforms.rewriting import optional_input


class Facts(NamedTuple):
    """One graph, and its twins in two copies of the model that stay as they are."""

    graph: GraphEditor
    general: GraphEditor
    """With the other sizes open. Only what is known here may be written into the model."""
    example: GraphEditor
    """With every size given, which shows where the batch goes."""

    def shape(self, name: str) -> tuple[int, ...]:
        """In the example. For a sequence, that of its first tensor."""
        shape = shape_in(self.example, name)
        if shape is None or not is_static(shape):
            raise Unsuitable(f"the shape of '{name}' is not known, or depends on data")
        return tuple(map(int, shape))

    def fixed(self, name: str) -> list[int | None]:
        """The sizes that hold for any input, and None for the others."""
        shape = shape_in(self.general, name)
        if shape is None:
            return [None] * len(self.shape(name))
        return [size if type(size) is int else None for size in shape]

    def numbers(self, name: str) -> list[Any]:
        """A short value's contents in the example."""
        if (array := self.example.constant(name)) is not None:
            return list(array.ravel().tolist())
        value = self.example.tensor(name).value
        if value is None or not all(isinstance(element, int | float) for element in value.flat):
            raise Unsuitable(f"'{name}' depends on data")
        return list(value.flat)


def shape_in(graph: GraphEditor, name: str) -> Shape | None:
    """For a sequence, that of its first tensor."""
    tensor = graph.tensor(name)
    if tensor.repeated:
        item, length = tensor.repeated
        maker = graph.producer(name)
        is_table = maker is not None and maker.op_type == "ZipMap"  # a map for each sample
        return (length, *(item.shape or ())) if is_table else item.shape
    return tensor.items[0].shape if tensor.items else tensor.shape


class ModelFacts:
    """The facts of each graph in a model."""

    def __init__(self, editor: Editor, general: Editor, example: Editor) -> None:
        self._copies = general, example  # their graphs live only as long as they do
        twins = zip(editor.graphs(), general.graphs(), example.graphs(), strict=True)
        self._by_graph = {id(graphs[0].proto): Facts(*graphs) for graphs in twins}
        self.main = self.of(editor.main.proto)

    def of(self, graph: GraphProto) -> Facts:
        """Those of the main graph or a subgraph."""
        return self._by_graph[id(graph)]


class Site:
    """A node, as the rule for its op sees it."""

    def __init__(self, node: NodeProto, facts: Facts) -> None:
        self.node = node
        self.facts = facts
        self.attributes = attributes(node)
        self.op = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}::{node.op_type}"
        self.opset = facts.graph.editor.opset
        self.inputs = [index for index, name in enumerate(node.input) if name]
        self.outputs = [index for index, name in enumerate(node.output) if name]

    def shape(self, index: int = 0) -> tuple[int, ...]:
        """An input's shape."""
        return self.facts.shape(self.node.input[index])

    def rank(self, index: int = 0) -> int:
        """An input's rank."""
        return len(self.shape(index))

    @property
    def result(self) -> tuple[int, ...]:
        """The first output's shape."""
        return self.facts.shape(self.node.output[self.outputs[0]])

    def axis(self, default: int) -> int:
        """The `axis` attribute, counted from the front of the first input."""
        return int(self.attributes.get("axis", default) % max(self.rank(), 1))

    def listed(self, name: str, index: int) -> Sequence[Any]:
        """A list that is an attribute in early opsets and an input in later ones."""
        if source := optional_input(self.node, index):
            return self.facts.numbers(source)
        return list(self.attributes.get(name, ()))
