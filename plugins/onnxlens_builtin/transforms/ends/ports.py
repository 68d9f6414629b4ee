"""Declaring a model's new inputs and outputs, and noting in its metadata what was done to them."""

from __future__ import annotations

import json
from collections.abc import Container, Iterable
from typing import Any

from onnx import ValueInfoProto, helper

from onnxlens.api import ENDS_KEY, Dim, Editor, UsageError, dtype_code, ends_of
from onnxlens_builtin.tasks.evidence import CONFIG

_OF_THE_TASK = "architectures", "id2label", "problem_type"


def note_ends(editor: Editor, entries: dict[str, Any]) -> None:
    """An entry that is None is removed."""
    ends = {key: each for key, each in (ends_of(editor.proto) | entries).items() if each}
    if ends:
        editor.set_metadata(ENDS_KEY, json.dumps(ends))
    else:
        keep_only(editor.proto.metadata_props, lambda entry: entry.key != ENDS_KEY)


def keep_task(editor: Editor) -> None:
    """What config.json says of the answers goes into the model, which is to be shipped without that file."""
    settings = editor.runs.settings(CONFIG)
    if kept := {key: settings[key] for key in _OF_THE_TASK if key in settings}:
        note_ends(editor, {CONFIG: kept})


def keep_only(items: Any, is_kept: Any) -> None:
    """In one of protobuf's lists."""
    for position in reversed([position for position, item in enumerate(items) if not is_kept(item)]):
        del items[position]


def declarations(editor: Editor, names: Iterable[str], are_inputs: Container[str] = ()) -> list[ValueInfoProto]:
    """Of values of the main graph. Axes share a name only where they are equal at every size."""
    graph = editor.main
    labels: dict[Dim, str] = {}
    for value in editor.proto.graph.input:
        sizes = graph.tensor(value.name).shape or ()
        for size, axis in zip(sizes, value.type.tensor_type.shape.dim, strict=False):
            if axis.dim_param:
                labels.setdefault(graph.resolved(size), axis.dim_param)
    declared = []
    for name in names:
        dtype, shape = _type_and_shape(editor, name)
        axes: list[int | str | None] = []
        for size in shape:
            if size is None or type(size) is int:
                axes.append(size)
                continue
            if size not in labels and name in are_inputs:
                labels[size] = _new_label(set(labels.values()))
            axes.append(labels.get(size))
        declared.append(helper.make_tensor_value_info(name, dtype_code(dtype), axes))
    return declared


def _new_label(taken: set[str]) -> str:
    return next(label for number in range(1, len(taken) + 2) if (label := f"size_{number}") not in taken)


def _type_and_shape(editor: Editor, name: str) -> tuple[str, list[Dim | None]]:
    """Where the graph does not show them, a run gives the type and the rank."""
    tensor = editor.main.tensor(name)
    if tensor.dtype and tensor.shape is not None:
        return tensor.dtype, list(map(editor.main.resolved, tensor.shape))
    seen = next(iter(editor.runs.observe([name], editor, feeds=[editor.runs.example()])))[name]
    if not hasattr(seen, "dtype"):
        raise UsageError(f"'{name}' is no tensor, so it cannot be an input or an output. Name a value before or after.")
    return "string" if seen.dtype.hasobject else seen.dtype.name, [None] * seen.ndim
