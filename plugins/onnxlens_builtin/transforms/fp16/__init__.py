"""float16 weights and arithmetic, wherever the samples show that it is safe."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from onnxlens.api import FLOAT16_GOAL, Editor, GoalOptions, Recipe, RunError, Transform
from onnxlens_builtin.transforms.fp16.converting import Converter
from onnxlens_builtin.transforms.fp16.planning import HalfPlanner
from onnxlens_builtin.transforms.fp16.ranges import Place, activation_peaks, named_tensors
from onnxlens_builtin.transforms.freezing import freeze_weights

_FEW_ELEMENTS = 1024
_LAYERS = "Conv", "ConvTranspose", "Gemm", "GRU", "LSTM", "MatMul", "RNN"
_STATE_INPUT = 4  # from here on, a recurrent layer's inputs are the caller's


@dataclass(frozen=True)
class HalfOptions(GoalOptions):
    weights_only: bool = field(default=False, metadata={"help": "Store weights in float16; compute in float32."})
    keep_io: bool = field(default=True, metadata={"help": "Keep float32 inputs and outputs.  [default: keep]"})

    def __post_init__(self) -> None:
        if self.weights_only and not self.keep_io:
            raise ValueError("--weights-only computes in float32, so its inputs and outputs stay so.")

    @property
    def needs_samples(self) -> bool:
        return not self.weights_only


def _apply(editor: Editor, options: HalfOptions) -> None:
    if _is_converted(editor):
        editor.left(editor.proto.graph.name or "the graph", "the model is in float16 already")
        return
    if options.needs_samples:
        editor.runs.require_samples()
    for function in editor.proto.functions:
        editor.left(function.name, "a function's body is not rewritten")
    prepared = editor.copy()
    freeze_weights(prepared, _weight_names(editor))
    planner = HalfPlanner(prepared, None if options.weights_only else _peaks(prepared))

    def convert(candidate: Editor, left: Mapping[str, str]) -> None:
        Converter(candidate, planner.plan(left), options.keep_io).convert()
        candidate.refresh()

    editor.adopt(editor.runs.within_goal(prepared, convert, planner.layers))


def _weight_names(editor: Editor) -> set[str]:
    nodes = [node for graph in editor.graphs() for node in graph.nodes(*_LAYERS, "Gather")]
    return {name for node in nodes for name in node.input[:_STATE_INPUT]}


def _peaks(editor: Editor) -> dict[Place, float] | None:
    try:
        return activation_peaks(editor)
    except RunError:  # the model itself runs, or that would have been said
        editor.left("all nodes", "their ranges could not be observed, so only weights are converted")
        return None


def _is_converted(editor: Editor) -> bool:
    elements = {"float16": 0, "float32": 0}
    for graph in editor.graphs():
        for name, tensor in named_tensors(graph).items():
            if (dtype := graph.tensor(name).dtype) in elements:
                elements[dtype] += math.prod(tensor.dims)
    made = (graph.tensor(name) for graph in editor.graphs() for node in graph.nodes() for name in node.output)
    computes = any(tensor.dtype == "float16" for tensor in made)
    return elements["float16"] > elements["float32"] or (computes and elements["float32"] < _FEW_ELEMENTS)


TRANSFORMS = [
    Transform(
        name="to-fp16",
        summary="Convert to float16, within an accuracy goal.",
        apply=_apply,
        options=HalfOptions,
        approximate=True,
        default_goal=FLOAT16_GOAL,
        advised_options={},
        recipes=[
            Recipe("float16", needs_live=True, promise=lambda macs: 1),
            Recipe("float16 weights", {"weights_only": True}, ["size"]),
        ],
    )
]
