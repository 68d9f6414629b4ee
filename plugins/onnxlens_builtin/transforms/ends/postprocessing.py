"""The task's decoding as nodes, so that a program gets answers and not logits."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from itertools import chain, islice
from typing import Literal

import numpy as np
from onnx import TensorProto, ValueInfoProto

from onnxlens.api import Claim, Editor, Run, Task, Transform, Unsuitable, UsageError, ends_of, require
from onnxlens_builtin.samples.placing import POSTPROCESSING
from onnxlens_builtin.transforms.ends.building import Addition, require_opset
from onnxlens_builtin.transforms.ends.decoders import Classes, Decoder, Embedding, Tags
from onnxlens_builtin.transforms.ends.detecting import Detection
from onnxlens_builtin.transforms.ends.ports import declarations, keep_only, keep_task, note_ends

_DECODERS: dict[str, tuple[type[Decoder], str | None]] = {
    "classification": (Classes, None),
    "detection": (Detection, "threshold"),
    "embedding": (Embedding, "pooling"),
    "multi-label": (Tags, "threshold"),
    "segmentation": (Classes, None),
    "tokens": (Classes, None),
}
"""By task, with the option that it takes."""
_NEW_NAMES = "boxes", "embedding", "labels", "scores"
_MOST_EXAMPLES = 16
_SOFTMAX_ON_ONE_AXIS = 13  # the opset


@dataclass(frozen=True)
class PostprocessingOptions:
    pooling: Literal["mean", "first", "last", "max"] | None = field(
        default=None,
        metadata={
            "help": "How tokens are pooled into one embedding. By default as the model's folder says, or else mean.",
            "metavar": "mean|first|last|max",
        },
    )
    threshold: float | None = field(
        default=None, metadata={"help": "The score that a box or a tag must exceed.", "metavar": "X"}
    )

    def __post_init__(self) -> None:
        if not 0 <= (self.threshold or 0) < 1:
            raise ValueError("--threshold is a score, so it must be from 0 to below 1.")

    @property
    def given(self) -> dict[str, object]:
        return {name: value for name, value in asdict(self).items() if value is not None}


def _decoder(editor: Editor, options: PostprocessingOptions) -> Decoder:
    task, claim = _reading(editor, options)
    kind, own_option = _DECODERS[task.name]
    for name in options.given.keys() - {own_option}:
        raise UsageError(f"--{name} does nothing for {task.name}, as which '{claim.outputs[0]}' is decoded.")
    for inputs in chain([editor.runs.example()], islice(editor.runs.samples(), _MOST_EXAMPLES)):
        outputs = next(iter(editor.runs.observe(claim.outputs, feeds=[inputs])))
        if np.any(outputs[claim.outputs[0]]):  # a list of no boxes does not show their unit
            break
    return kind(task, claim, Run(inputs, outputs), ends_of(editor.proto), options.given.get(own_option or ""))


def _reading(editor: Editor, options: PostprocessingOptions) -> tuple[Task, Claim]:
    """Nothing is decoded on a guess."""
    readings = list(editor.runs.readings())
    if options.pooling and not any(task.name == "embedding" for task, _ in readings):
        readings = list(editor.runs.readings("embedding"))
    order = [value.name for value in editor.proto.graph.output]
    wanted = ["embedding"] if options.pooling else _DECODERS
    usable = [(task, claim) for task, claim in readings if task.name in wanted]
    if not usable:
        tasks = " and ".join(dict.fromkeys(task.name for task, _ in readings if not task.is_incidental))
        raise UsageError(
            f"The model is read as {tasks}, and only these are decoded: {', '.join(_DECODERS)}. "
            "If it is one of them, give --task."
        )
    task, claim = min(usable, key=lambda reading: order.index(reading[1].outputs[0]))
    if rivals := [other.name for other, its in readings if its.outputs[0] == claim.outputs[0] and other is not task]:
        flags = " or ".join(f"--task {name}" for name in (task.name, *rivals) if name in _DECODERS)
        raise UsageError(f"Nothing says what '{claim.outputs[0]}' is. Give {flags}, if it is that.")
    return task, claim


def _apply(editor: Editor, options: PostprocessingOptions) -> None:
    if earlier := ends_of(editor.proto).get(POSTPROCESSING):
        if options.given not in ({}, earlier["options"]):
            raise UsageError("The model decodes its answers already. For other settings, start from the original.")
        editor.left("the whole model", "it decodes its answers already")
        return
    decoder = _decoder(editor, options)
    old = decoder.claim.outputs
    require_opset(editor, _SOFTMAX_ON_ONE_AXIS)
    try:
        new = _append(editor, decoder)
    except Unsuitable as reason:
        raise UsageError(f"'{old[0]}' cannot be decoded, as {reason}.") from None
    renamed = {name: first for name, first in decoder.ends["renamed"].items() if name not in old}
    outputs = [decoder.ends["renamed"].get(name, name) for name in old]
    noted = {"options": options.given, "task": decoder.task.name, "outputs": outputs, "threshold": decoder.threshold}
    note_ends(editor, {"renamed": renamed, POSTPROCESSING: noted})
    keep_task(editor)
    editor.compare_decoded(
        lambda inputs, results: {**results, **decoder.expected(inputs, results)},
        lambda _, results: decoder.comparable(results),
    )
    editor.changed(f"{' and '.join(map(repr, old))} decoded into {', '.join(map(repr, new))}: {decoder.description}")
    for value in editor.proto.graph.output[len(new) :]:
        editor.left(value.name, "it is no part of that answer; --judge picks the output to decode")


def _append(editor: Editor, decoder: Decoder) -> list[str]:
    """The new outputs come first."""
    graph = editor.proto.graph
    old = decoder.claim.outputs
    require(isinstance(decoder.example.outputs[old[0]], np.ndarray), "it is no tensor")
    keep_only(graph.output, lambda value: value.name not in old)
    ports = {value.name for value in (*graph.input, *graph.output)}
    moved = {name: editor.fresh(name) for name in _NEW_NAMES if name not in ports}
    for name, other in moved.items():
        editor.main.rename(name, other)
    editor.refresh()
    draft = Addition(editor, "postprocessing", len(graph.node))
    sources = [moved.get(name, name) for name in old]
    for place, name in enumerate(old):
        if decoder.example.outputs[name].dtype != "float32":
            sources[place] = draft.Cast(sources[place], to=TensorProto.FLOAT)
    made = decoder.build(draft, *sources)
    for name in made:
        require(name in moved, f"the model has an input or another output '{name}'. Rename it with `interface`")
    draft.finish(made)
    for position, name in enumerate(made):
        graph.output.insert(position, ValueInfoProto(name=name))
    editor.refresh()
    for value, declared in zip(graph.output, declarations(editor, made), strict=False):
        value.CopyFrom(declared)
    return list(made)


ADD_POSTPROCESSING = Transform(
    name=POSTPROCESSING,
    summary="Decode in the graph: labels and scores, an embedding, or boxes.",
    apply=_apply,
    options=PostprocessingOptions,
    changes_ends=True,
)
