"""Comparing two models whose inputs and outputs differ: in names, in types, or in where the graph starts and ends."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from onnx import ModelProto, ValueInfoProto, helper

from onnxlens.algebra import dims
from onnxlens.model.dtypes import dtype_name, is_float
from onnxlens.model.ends import ENDS_KEY, ends_of
from onnxlens.model.load import ModelSource
from onnxlens.model.save import copy_of
from onnxlens.model.storage import Array, Model
from onnxlens.shapes.binding import Sizes, declared_axes
from onnxlens.shapes.samples import Sample
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import SizeError, UsageError
from onnxlens.support.progress import no_progress
from onnxlens_commands.folders.joining import rename
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.transform.application import Application

T = TypeVar("T")

_DECODING = "add-postprocessing"
_ADDED = "add-preprocessing", _DECODING


class Pair(NamedTuple):
    """Two models that one set of samples can be run through, and whose outputs have the same names."""

    before: SizedModel
    after: SizedModel
    focus: Focus
    obstacle: str | None
    """Why `after` cannot be fed, if it cannot."""


def counterpart(model: SizedModel, source: SizedModel | ModelSource | Model) -> SizedModel:
    """Another model at the same sizes and with the same samples, as its own inputs take them."""
    sizes = _shared(model)
    other = source.at(sizes) if isinstance(source, SizedModel) else model.beside(source, sizes)
    names = {ours: own for own, ours in _same_inputs(model, other).items()}
    new = [value.name for value in other.view.graph.inputs if value.name not in names.values()]
    if not new:
        return other.at(_translated(sizes, names))
    given = _without_samples(sizes, names) if sizes.samples else _translated(sizes, names)
    if inner := _inner_values(model, other, new):
        shapes = {own: model.inference.body.scope.tensors[name].shape for own, name in inner.items()}
        known = {own: list(map(int, shape)) for own, shape in shapes.items() if shape and dims.is_static(shape)}
        return other.at(replace(given, shapes={**given.shapes, **known}))
    other = other.at(given)
    if sizes.read_for is None:
        return other
    try:
        found = sizes.read_for(other)
    except (SizeError, UsageError) as error:
        raise UsageError(
            f"Only one model takes '{new[0]}', and the samples do not suit it. "
            f"Give files that both can read, such as pictures in place of arrays. {str(error).partition('. ')[0]}."
        ) from error
    in_use = {sample.name for sample in sizes.samples}  # not all may be, for want of time
    samples = [sample for sample in found.samples if sample.name in in_use]
    return other.at(given.with_samples(found._replace(samples=samples or found.samples)))


def comparable(before: SizedModel, after: SizedModel, focus: Focus) -> Pair:
    """Two models that the user has named, each with its own samples."""
    return like_for_like(_with_same_decoding(before, after), _with_same_decoding(after, before), focus)


def like_for_like(before: SizedModel, after: SizedModel, focus: Focus) -> Pair:
    """`after` has its own samples. It takes the names of `before`, which gets whatever more it needs to feed it."""
    names = _same_inputs(before, after)
    new = [value.name for value in after.view.graph.inputs if value.name not in names]
    passed_on = _inner_values(before, after, new)
    own = _own_inputs(before, after, [name for name in new if name not in passed_on])
    unfed = next((name for name in new if name not in (*passed_on, *own)), None)
    obstacle = unfed and (
        f"Only one of the two models takes such an input as '{unfed}'. "
        "Give samples that both can read with --inputs. If one is a part of the other, name the whole one first."
    )
    outputs = _namesakes(before, before.view.graph.outputs, after, after.view.graph.outputs)
    renamed = after.view.model
    if moves := {old: name for old, name in {**outputs, **names, **own, **passed_on}.items() if old != name}:
        renamed = copy_of(renamed)
        moves = {name: f"{name}/onnxlens_inner" for name in moves.values()} | moves  # an inner namesake gives way
        rename(renamed.proto.graph, lambda name: moves.get(name, name))
        _note_names(renamed.proto, before.view.model.proto)
    if passed_on:
        focus = replace(focus, outputs=focus.outputs or before.view.graph.outputs, passed_on=list(passed_on.values()))
        before = _returning(before, passed_on.values())
    if own:
        focus = replace(focus, only_as_given=True)
        before = _with_inputs(before, after, own)
    is_as_it_was = renamed is after.view.model and not (passed_on or own)
    return Pair(before, after if is_as_it_was else before.beside(renamed, _shared(before)), focus, obstacle)


def _own_inputs(before: SizedModel, after: SizedModel, inputs: Sequence[str]) -> dict[str, str]:
    """Of these inputs of `after`, those that its own samples give, each with a name that `before` has free."""
    if not len(before.sizes.samples) == len(after.sizes.samples) > 0:
        return {}
    taken = {value.name for value in before.view.graph.proto.input}
    return {name: f"{name} of the other" if name in taken else name for name in inputs if name in after.sizes.values}


def _with_same_decoding(model: SizedModel, other: SizedModel) -> SizedModel:
    """Outputs can only be compared with their like, so it gets the ends of `other` if only that one decodes."""
    theirs = ends_of(other.view.model.proto)
    ours = ends_of(model.view.model.proto)
    if _DECODING in ours or _DECODING not in theirs:
        return model
    outputs = {ours["renamed"].get(name, name): name for name in model.view.graph.outputs}
    decoded = [outputs.get(name, "") for name in theirs[_DECODING]["outputs"]]
    if "" in decoded:
        return model
    focus = Focus(outputs=decoded, tasks=[theirs[_DECODING]["task"]])
    lacking = [name for name in _ADDED if name in theirs and name not in ours]
    for name in lacking:
        step = Application.of((name, theirs[name]["options"]), model.registry)
        with Judge(model, focus, no_progress) as judge:
            model = counterpart(model, step.apply(model, judge, verify=False).model)
    note = f"{model.view.model.name} was given the other's {' and '.join(lacking)}, so that like meets like"
    return model.at(replace(model.sizes, sample_notes=(*model.sizes.sample_notes, note)))


def with_outputs_of(model: SizedModel, other: SizedModel) -> SizedModel:
    """It also returns its inner values and its inputs, where the other has made outputs of them."""
    paired = _namesakes(model, model.view.graph.outputs, other, other.view.graph.outputs)
    new = [name for name in other.view.graph.outputs if name not in paired]
    inputs = [value.name for value in model.view.graph.inputs]
    values = _inner_values(model, other, new) | _namesakes(model, inputs, other, new)
    return _returning(model, values.values())


def _returning(model: SizedModel, names: Iterable[str]) -> SizedModel:
    added = [name for name in dict.fromkeys(names) if name not in model.view.graph.outputs]
    if not added:
        return model
    opened = copy_of(model.view.model)
    opened.proto.graph.output.extend(ValueInfoProto(name=name) for name in added)
    return model.beside(opened)


def _shared(model: SizedModel) -> Sizes:
    return replace(model.sizes, shared=True)


def _inner_values(model: SizedModel, other: SizedModel, ports: Sequence[str]) -> dict[str, str]:
    """For each of these inputs or outputs of the other, the value that a node of the model makes, if it is one."""
    return _namesakes(model, [name for node in model.view.graph.nodes for name in node.outputs], other, ports)


def _same_inputs(before: SizedModel, after: SizedModel) -> dict[str, str]:
    """For each input of `after`, the one of `before` that takes the same numbers. A lone one may have any name."""
    ours, theirs = ({value.name: value for value in model.view.graph.inputs} for model in (before, after))
    pairs = _namesakes(before, list(ours), after, list(theirs))
    is_lone = len(ours) == len(theirs) == 1 and not pairs
    if is_lone and not (_inner_values(before, after, list(theirs)) or _inner_values(after, before, list(ours))):
        pairs = dict(zip(theirs, ours, strict=True))
    return {own: name for own, name in pairs.items() if _are_alike(ours[name], theirs[own])}


def _namesakes(before: SizedModel, ours: Sequence[str], after: SizedModel, theirs: Sequence[str]) -> dict[str, str]:
    """From theirs to ours: by the names that they first had, or else by those that they have."""
    our_first, their_first = (ends_of(model.view.model.proto)["renamed"] for model in (before, after))
    by_first = {our_first.get(name, name): name for name in ours}
    pairs = {name: by_first[first] for name in theirs if (first := their_first.get(name, name)) in by_first}
    spare = set(ours) - set(pairs.values())
    return {name: name for name in theirs if name in spare} | pairs


def _are_alike(a: ValueInfoProto, b: ValueInfoProto) -> bool:
    ranks = {len(axes) for axes in map(declared_axes, (a, b)) if axes is not None}
    kinds = {is_float(dtype_name(value.type.tensor_type.elem_type)) for value in (a, b)}
    return len(ranks) <= 1 and len(kinds) == 1


def _keyed(table: Mapping[str, T], names: Mapping[str, str]) -> dict[str, T]:
    return {names.get(name, name): each for name, each in table.items()}


def _translated(sizes: Sizes, names: Mapping[str, str]) -> Sizes:
    if all(old == new for old, new in names.items()):
        return sizes

    def translated(sample: Sample) -> Sample:
        return sample._replace(load=lambda: _keyed(sample.read(), names), parts=list(map(translated, sample.parts)))

    return replace(
        sizes,
        shapes=_keyed(sizes.shapes, names),
        values=_keyed(sizes.values, names),
        overriding=frozenset(names.get(name, name) for name in sizes.overriding),
        fixed_values=frozenset(names.get(name, name) for name in sizes.fixed_values),
        samples=list(map(translated, sizes.samples)),
        padding=sizes.padding._replace(values=_keyed(sizes.padding.values, names)),
    )


def _without_samples(sizes: Sizes, names: Mapping[str, str]) -> Sizes:
    """What the user said apart from them, of the inputs that have these names in the other model."""
    shapes = {own: sizes.shapes[name] for name, own in names.items() if name in sizes.overriding}
    values = {own: sizes.values[name] for name, own in names.items() if name in sizes.fixed_values}
    return replace(Sizes.of(None, shapes, values), shared=True)


def _note_names(renamed: ModelProto, like: ModelProto) -> None:
    """It has the other's names now, and so their first names too."""
    metadata = {entry.key: entry.value for entry in renamed.metadata_props}
    metadata[ENDS_KEY] = json.dumps(ends_of(renamed) | {"renamed": ends_of(like)["renamed"]})
    helper.set_model_props(renamed, metadata)


def _with_inputs(before: SizedModel, after: SizedModel, names: Mapping[str, str]) -> SizedModel:
    """With inputs that it does not read, so that each of its samples can carry what `after` takes."""
    widened = copy_of(before.view.model)
    for value in (value for value in after.view.graph.inputs if value.name in names):
        dtype = value.type.tensor_type.elem_type
        widened.proto.graph.input.append(helper.make_tensor_value_info(names[value.name], dtype, None))

    def both(ours: Sample, theirs: Sample) -> dict[str, Array]:
        arrays = theirs.read()
        return ours.read() | {name: arrays[own] for own, name in names.items() if own in arrays}

    def joined(ours: Sample, theirs: Sample) -> Sample:
        return ours._replace(load=partial(both, ours, theirs), parts=list(map(joined, ours.parts, theirs.parts)))

    first = {name: after.sizes.values[own] for own, name in names.items()}
    sizes = replace(
        before.sizes,
        shapes={**before.sizes.shapes, **{name: array.shape for name, array in first.items()}},
        values={**before.sizes.values, **first},
        samples=list(map(joined, before.sizes.samples, after.sizes.samples)),
    )
    return before.beside(widened, sizes)
