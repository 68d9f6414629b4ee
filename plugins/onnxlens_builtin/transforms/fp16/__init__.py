"""float16 weights and arithmetic, wherever the samples show that it is safe."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from onnxlens.api import Editor, Transform
from onnxlens_builtin.transforms.budget import BudgetOptions, convert_within_budget, name_of
from onnxlens_builtin.transforms.fp16.converting import Converter
from onnxlens_builtin.transforms.fp16.planning import HalfPlanner
from onnxlens_builtin.transforms.fp16.ranges import activation_peaks, stored_tensors


@dataclass(frozen=True)
class HalfOptions(BudgetOptions):
    weights_only: bool = field(default=False, metadata={"help": "Halve the file, and still compute in float32."})
    keep_io: bool = field(default=True, metadata={"help": "Keep float32 inputs and outputs.  [default: keep]"})

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights_only and not self.keep_io:
            raise ValueError("--weights-only computes in float32, so its inputs and outputs stay so.")


def _apply(editor: Editor, options: HalfOptions) -> None:
    if _is_converted(editor):
        editor.left(editor.proto.graph.name or "the graph", "the model is in float16 already")
        return
    editor.require_ir_version(4)
    for function in editor.proto.functions:
        editor.left(function.name, "a function's body is not rewritten")
    planner = HalfPlanner(editor, None if options.weights_only else activation_peaks(editor))

    def convert(kept: Mapping[str, str]) -> Editor:
        candidate = editor.copy()
        Converter(candidate, planner.plan(kept), options.keep_io).convert()
        candidate.refresh()
        return candidate

    sizes = {name_of(node): size for node in editor.main.nodes() if (size := planner.weight_bytes(node))}
    convert_within_budget(editor, options, convert, sizes, usual=0.99)


def _is_converted(editor: Editor) -> bool:
    elements = {"float16": 0, "float32": 0}
    for graph in editor.graphs():
        for name, tensor in stored_tensors(graph).items():
            if (dtype := graph.tensor(name).dtype) in elements:
                elements[dtype] += math.prod(tensor.dims)
    computes = any(
        graph.tensor(name).dtype == "float16"
        for graph in editor.graphs()
        for node in graph.nodes()
        for name in node.output
    )
    return elements["float16"] > elements["float32"] or (computes and elements["float32"] < 1024)


TRANSFORMS = [
    Transform(
        name="to-fp16",
        summary="Convert to float16, within an accuracy budget.",
        apply=_apply,
        options=HalfOptions,
        approximate=True,
        advised_options={},
    )
]
