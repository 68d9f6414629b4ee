"""Giving a model's inputs their sizes and contents, from the file and from the user."""

from __future__ import annotations

import math
import numbers
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorShapeProto, ValueInfoProto

from onnxlens.algebra.types import Dim
from onnxlens.model.dtypes import dtype_name, numpy_dtype
from onnxlens.model.graph import Graph
from onnxlens.model.storage import Array
from onnxlens.shapes.samples import Agree, Padding, Sample, SampleSet
from onnxlens.shapes.symbols import SymbolTable
from onnxlens.shapes.tensor import Tensor, as_elements
from onnxlens.support.errors import SizeError, UsageError, unknown_name

Axis: TypeAlias = int | str | None
"""An axis as it is written: a size, a label, or nothing."""

_PLACEHOLDERS = {"none", "null", "unk", "unknown", "dynamic"}  # what converters write for any axis that is open


@dataclass(frozen=True)
class Sizes:
    """What the user says of the inputs."""

    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int | str]] = field(default_factory=dict)
    values: Mapping[str, Array] = field(default_factory=dict)
    shared: bool = False
    """Whether these are meant for several models, so that one model need not know every name."""
    overriding: frozenset[str] = frozenset()
    """The inputs whose shapes here win even over axes that the model fixes."""
    may_assume: bool = True
    """If not, a shape that the walk gives holds wherever the model runs, and more of them are left open."""
    trusts_file: bool = True
    """If not, axes of one name may differ, declared shapes go unused, and an input's default may be overridden."""
    samples: Sequence[Sample] = ()
    """All the sample inputs. The first is in `shapes` and `values` too."""
    sample_notes: tuple[str, ...] = ()
    agree: Agree | None = None
    preprocess: Path | None = None
    folders: Sequence[Path] = ()
    padding: Padding = field(default_factory=Padding)
    read_for: Callable[[Any], SampleSet] | None = None
    fixed_values: frozenset[str] = frozenset()
    """The inputs whose values were given apart from the samples, and hold for all of them."""

    @classmethod
    def of(
        cls,
        dims: Mapping[str, int] | None = None,
        shapes: Mapping[str, Sequence[int | str]] | None = None,
        values: Mapping[str, Any] | None = None,
    ) -> Sizes:
        """From the library's arguments."""
        for argument, table in {"dims": dims, "shapes": shapes, "values": values}.items():
            if table and not isinstance(table, Mapping):
                raise UsageError(f"`{argument}` must be a dict by name, not {type(table).__name__}.")
        given = shapes or {}
        return cls(
            {name: _size(name, size) for name, size in (dims or {}).items()},
            {name: [s if isinstance(s, str) else _size(name, s) for s in axes] for name, axes in given.items()},
            {name: np.asarray(value) for name, value in (values or {}).items()},
            overriding=frozenset(given),
            fixed_values=frozenset(values or ()),
        )

    def with_samples(self, found: SampleSet) -> Sizes:
        """The first sample gives the shapes and the contents that these do not."""
        first = found.samples[0].read() if found.samples else {}
        return replace(
            self,
            shapes={**{name: array.shape for name, array in first.items()}, **self.shapes},
            values={**first, **self.values},
            samples=found.samples,
            sample_notes=found.notes,
            agree=found.agree,
            preprocess=found.preprocess,
            folders=found.folders,
            padding=found.padding,
            read_for=found.read_for,
        )

    def of_sample(self, sample: Sample) -> Sizes:
        """With another sample's shapes and contents, and no other size bound."""
        arrays = sample.read()
        fixed = {name: self.values[name] for name in self.fixed_values if name in self.values}
        for name in self.values.keys() - fixed.keys() - arrays.keys():
            raise UsageError(f"It lacks '{name}', which the first sample has.")
        shapes = {name: array.shape for name, array in arrays.items()}
        return Sizes(shapes=shapes, values={**arrays, **fixed}, shared=self.shared)

    def with_dims(self, dims: Mapping[str, int]) -> Sizes:
        """With these sizes bound too."""
        return replace(self, dims={**self.dims, **dims})


def _size(name: str, size: object) -> int:
    if isinstance(size, bool) or not isinstance(size, numbers.Integral) or not 0 <= int(size) < 2**63:
        raise UsageError(f"The size {size!r} given for '{name}' must be a whole number, zero or more.")
    return int(size)


def declared_axes(value: ValueInfoProto) -> list[Axis] | None:
    """A value's axes as the file declares them. None if it declares no shape."""
    tensor_type = value.type.tensor_type
    return list(map(_axis, tensor_type.shape.dim)) if tensor_type.HasField("shape") else None


def fixed_axes(axes: Sequence[object] | None) -> tuple[int | None, ...] | None:
    """None in the place of each name or formula."""
    return None if axes is None else tuple(axis if isinstance(axis, int) else None for axis in axes)


def axes_text(axes: Sequence[Axis] | None) -> str:
    """Such as "[batch, 3, ?]"."""
    return "of any shape" if axes is None else f"[{', '.join('?' if axis is None else str(axis) for axis in axes)}]"


def declare_shape(value: ValueInfoProto, axes: Sequence[Axis]) -> None:
    """Write axes into a value's type."""
    declared = value.type.tensor_type.shape
    declared.SetInParent()
    del declared.dim[len(axes) :]
    for index, axis in enumerate(axes):
        dim = declared.dim[index] if index < len(declared.dim) else declared.dim.add()
        if isinstance(axis, int):
            dim.dim_value = axis
        elif axis is not None:
            dim.dim_param = axis
        elif _axis(dim) is not None:
            dim.ClearField("value")


def _axis(axis: TensorShapeProto.Dimension) -> Axis:
    if axis.HasField("dim_value"):
        return axis.dim_value if axis.dim_value >= 0 else None
    return None if axis.dim_param.strip() in ("", "?", "-1") else str(axis.dim_param)


def bind_inputs(graph: Graph, sizes: Sizes, table: SymbolTable) -> dict[str, Tensor]:
    """Each input as a tensor, with a symbol for every axis that is open."""
    values = graph.inputs if sizes.trusts_file else graph.proto.input[:]
    declared = {value.name: declared_axes(value) for value in values}
    for name in (*sizes.shapes, *sizes.values):
        if name not in declared and not sizes.shared:
            raise unknown_name("input", name, declared)
    given = {name: _given_axes(name, axes, sizes) for name, axes in declared.items()}
    renamed = _bind_labels(declared, given, table)
    inputs = {}
    for value in values:
        name = value.name
        dtype = dtype_name(value.type.tensor_type.elem_type)
        axes = given[name] or declared[name]
        if axes is None and given[name] is None:
            inputs[name] = Tensor(dtype, hidden_by=f"the input '{name}' (give it a --shape)")
            continue
        labels = [renamed.get(axis, axis) for axis in axes or ()] if sizes.trusts_file else fixed_axes(axes) or ()
        tensor = Tensor(dtype, tuple(_dim(name, index, axis, table) for index, axis in enumerate(labels)))
        if name in sizes.values and tensor.is_small:
            tensor = replace(tensor, value=as_elements(fill(name, tensor, sizes.values[name])))
        inputs[name] = tensor
    return inputs


def overridden(graph: Graph, inputs: Mapping[str, Tensor]) -> dict[str, str]:
    """The inputs that were given another size for an axis which the model fixes, with their declared shapes."""
    found = {}
    for value in graph.inputs:
        declared = declared_axes(value)
        pairs = zip(declared or (), inputs[value.name].shape or (), strict=False)
        if any(type(fixed) is int and fixed != size for fixed, size in pairs):
            found[value.name] = axes_text(declared)
    return found


def _given_axes(name: str, declared: Sequence[Axis] | None, sizes: Sizes) -> Sequence[Axis] | None:
    given = sizes.shapes.get(name)
    if given is None and name in sizes.values and sizes.values[name].size > 1:
        shape = sizes.values[name].shape
        if declared is None or (len(declared) == len(shape) and not any(type(a) is int for a in declared)):
            given = shape
    if given is None or declared is None:
        return given
    written = axes_text(declared)
    if len(given) != len(declared):
        raise SizeError(f"The input '{name}' has {len(declared)} axes, {written}, but {len(given)} were given.")
    for index, (fixed, axis) in enumerate(zip(declared, given, strict=True)):
        if type(fixed) is int and axis != fixed and name not in sizes.overriding:
            raise SizeError(f"The input '{name}' is {written}: axis {index} is fixed, and cannot be {axis}.")
    return given


def _bind_labels(
    declared: Mapping[str, Sequence[Axis] | None], given: Mapping[str, Sequence[Axis] | None], table: SymbolTable
) -> dict[Axis, Axis]:
    """A size or a name given to one input's axis reaches every input that shares the axis's label."""
    choices: dict[str, dict[Axis, str]] = defaultdict(dict)
    for name, axes in given.items():
        for label, axis in zip(declared[name] or (), axes or (), strict=False):
            if isinstance(label, str) and label.lower() not in _PLACEHOLDERS:
                choices[label].setdefault(axis, name)
    renamed: dict[Axis, Axis] = {}
    for label, chosen in choices.items():
        (axis, source), *others = chosen.items()
        if isinstance(axis, int):
            table.bind_label(label, source, None if others else axis)
            bound = table.lookup(label)
            if isinstance(bound, int) and set(chosen) != {bound}:
                raise SizeError(f"'{label}' is given as {bound}, but the shape of '{source}' makes it {axis}.")
        elif not others:
            renamed[label] = axis
    return renamed


def _dim(name: str, index: int, axis: Axis, table: SymbolTable) -> Dim:
    if axis is None:
        return table.fresh(f"{name}_{index}", name)
    if isinstance(axis, str) and axis.lower() in _PLACEHOLDERS:
        return table.fresh(axis, name, stem=f"{name}_{index}")
    return table.named(axis, name) if isinstance(axis, str) else axis


def fill(name: str, tensor: Tensor, value: Array) -> Array:
    """The user's contents for an input, in its type and broadcast to its shape."""
    shape: Any = tensor.shape
    try:
        typed = value.astype(numpy_dtype(tensor.dtype))
        if typed.dtype != value.dtype and typed.dtype.kind in "iub" and not np.array_equal(typed, value):
            raise ValueError(f"it does not fit {tensor.dtype}")
        return typed.reshape(shape) if typed.size == math.prod(shape) else np.broadcast_to(typed, shape).copy()
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise UsageError(
            f"The value given for '{name}' does not suit a {tensor.dtype} input of shape {list(shape)}. "
            "Give one element, or one for each."
        ) from error
