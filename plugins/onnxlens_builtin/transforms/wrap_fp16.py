"""float32 inputs and outputs for a float16 model, under the same names."""

import re
from dataclasses import dataclass, field

from onnx import NodeProto, TensorProto, helper

from onnxlens.api import Editor, Transform


@dataclass(frozen=True)
class WrapOptions:
    name: str | None = field(
        default=None, metadata={"help": "Wrap only the names that this is found in.", "metavar": "REGEX"}
    )

    def __post_init__(self) -> None:
        try:
            re.compile(self.name or "")
        except re.error as error:
            raise ValueError(f"--name is not a regular expression: {error}.") from error


def _apply(editor: Editor, options: WrapOptions) -> None:
    graph = editor.proto.graph
    halves = [
        value for value in (*graph.input, *graph.output) if value.type.tensor_type.elem_type == TensorProto.FLOAT16
    ]
    inputs = {value.name for value in graph.input}
    weights = {tensor.name for tensor in graph.initializer} | {
        tensor.values.name for tensor in graph.sparse_initializer
    }
    wrapped = set()
    for name in dict.fromkeys(value.name for value in halves):
        if not re.search(options.name or "", name):
            editor.left(name, "the name does not match")
        elif name in inputs and name in weights:
            editor.left(name, "a weight that is listed as an input keeps the type of its data")
        else:
            _wrap(editor, name, is_input=name in inputs)
            wrapped.add(name)
    for value in halves:
        if value.name in wrapped:
            value.type.tensor_type.elem_type = TensorProto.FLOAT


def _wrap(editor: Editor, name: str, is_input: bool) -> None:
    """All that used the value, in any subgraph, goes on using float16 under a new name."""
    graph = editor.main
    inner = editor.fresh(f"{name}_fp16")
    graph.rename(name, inner)
    if not is_input:
        graph.insert(len(graph.proto.node), [_cast(editor, inner, name, TensorProto.FLOAT)])
    elif graph.consumers(inner) or graph.is_output(inner):
        graph.insert(0, [_cast(editor, name, inner, TensorProto.FLOAT16)])
    editor.changed(f"{'input' if is_input else 'output'} made float32")


def _cast(editor: Editor, source: str, target: str, to: int) -> NodeProto:
    return helper.make_node("Cast", [source], [target], editor.fresh(f"{target}_Cast"), to=to)


TRANSFORMS = [
    Transform(
        name="wrap-fp16", summary="Give a float16 model float32 inputs and outputs.", apply=_apply, options=WrapOptions
    )
]
