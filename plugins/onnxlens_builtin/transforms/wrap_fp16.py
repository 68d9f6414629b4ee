"""float32 inputs and outputs for a float16 model, under the same names."""

import re
from dataclasses import dataclass, field

from onnx import TensorProto

from onnxlens.api import Editor, Transform
from onnxlens_builtin.transforms.rewriting import cast_port, stored_names


@dataclass(frozen=True)
class WrapOptions:
    name: str | None = field(
        default=None, metadata={"help": "Convert only inputs and outputs whose names match.", "metavar": "REGEX"}
    )

    def __post_init__(self) -> None:
        try:
            re.compile(self.name or "")
        except re.error as error:
            raise ValueError(f"--name is not a regular expression: {error}.") from error


def _apply(editor: Editor, options: WrapOptions) -> None:
    graph = editor.proto.graph
    ports = *graph.input, *graph.output
    halves = [value for value in ports if value.type.tensor_type.elem_type == TensorProto.FLOAT16]
    inputs = {value.name for value in graph.input}
    weights = set(stored_names(graph))
    for name in dict.fromkeys(value.name for value in halves):
        if not re.search(options.name or "", name):
            editor.left(name, "the name does not match")
        elif name in inputs and name in weights:
            editor.left(name, "a weight that is listed as an input keeps the type of its data")
        else:
            cast_port(editor, name, TensorProto.FLOAT)
            editor.changed(f"{'input' if name in inputs else 'output'} made float32")


TRANSFORMS = [
    Transform(
        name="wrap-fp16", summary="Give a float16 model float32 inputs and outputs.", apply=_apply, options=WrapOptions
    )
]
