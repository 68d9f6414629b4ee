"""Making what the file says of shapes true at any batch."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from itertools import count

from onnx import TensorShapeProto, ValueInfoProto

from onnxlens.api import Editor, Shape
from onnxlens_builtin.transforms.free_batch.inputs import dims_of, fed_inputs, size_of
from onnxlens_builtin.transforms.free_batch.lanes import ADDED_FIRST
from onnxlens_builtin.transforms.free_batch.places import Place
from onnxlens_builtin.transforms.free_batch.planning import Plan


class Declarer:
    """Names the batch after an input that has it open, or else "batch"."""

    def __init__(self, editor: Editor, axes: Mapping[str, int], frozen: int) -> None:
        self._editor = editor
        self._axes = axes
        self._frozen = frozen
        inputs = fed_inputs(editor)
        labels = (dims_of(inputs[name])[axis].dim_param for name, axis in axes.items())
        self._old_labels = [label for label in labels if label.strip("?-1 ")]
        taken = {dim.dim_param for value in inputs.values() for dim in dims_of(value)}
        self._label = self._old_labels[0] if self._old_labels else _unused("batch", taken)

    def declare(self, plan: Plan) -> None:
        """Call it before the plan is written, while values have their old names."""
        inputs = fed_inputs(self._editor)
        for name, axis in self._axes.items():
            dim = dims_of(inputs[name])[axis]
            if dim.dim_param != self._label:
                self._editor.changed(f"input given the open axis '{self._label}'")
            dim.dim_param = self._label
        self._graph(plan, is_main=True)

    def _graph(self, plan: Plan, is_main: bool = False) -> None:
        graph = plan.facts.graph.proto
        for value in (*graph.value_info, *(() if is_main else graph.input)):
            self._value(value, plan.facts.general.tensor(value.name).shape, plan.places.get(value.name))
        for position, value in enumerate(graph.output):
            shape = plan.facts.general.tensor(value.name).shape
            place = plan.results.get(position, plan.found(position))
            self._value(value, shape, place)
            if is_main and place is None:
                self._editor.left(value.name, "is the same for all samples, and has no axis for them")
            elif is_main and place and place.size_in(plan.facts.shape(value.name)) != self._frozen:
                reason = f"has no axis for the batch, so its samples follow one another along axis {place.axis}"
                self._editor.left(value.name, reason)
        for body in plan.bodies:
            self._graph(body)

    def _value(self, value: ValueInfoProto, shape: Shape | None, place: Place | None) -> None:
        if value.type.sequence_type.elem_type.HasField("tensor_type"):
            value.type.sequence_type.elem_type.tensor_type.ClearField("shape")
        if not value.type.tensor_type.HasField("shape"):
            return
        if place and place.axis == ADDED_FIRST:  # the samples' numbers are a vector
            shape, place = (self._frozen,), Place(0)
        declared = value.type.tensor_type.shape
        if shape is not None and len(shape) != len(declared.dim):
            del declared.dim[:]
            for _ in shape:
                declared.dim.add()
        for axis, dim in enumerate(declared.dim):
            size = shape[axis] if shape and type(shape[axis]) is int else None
            if place and axis == place.axis:
                self._batch_axis(dim, size)
            elif size is not None:
                dim.dim_value = size
            elif self._names_the_batch(dim.dim_param) or (shape and size_of(dim) is not None):
                dim.ClearField("value")

    def _names_the_batch(self, formula: str) -> bool:
        return any(label in self._old_labels for label in (formula, *re.findall(r"[\w.]+", formula)))

    def _batch_axis(self, dim: TensorShapeProto.Dimension, size: int | None) -> None:
        if size is None and (size_of(dim) == self._frozen or dim.dim_param in self._old_labels):
            dim.dim_param = self._label
        elif size is None:
            dim.ClearField("value")
        else:
            dim.dim_param = self._label if size == self._frozen else f"{size // self._frozen}*{self._label}"


def _unused(stem: str, taken: Collection[str]) -> str:
    names = (f"{stem}_{number}" if number else stem for number in count())
    return next(name for name in names if name not in taken)
