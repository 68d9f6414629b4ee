"""Making a model that was exported for one batch size take any.

A value either serves all samples, and stays as it is in the original, or holds them at some `Place`. Each op has
lanes, the axes along which it keeps slices apart. `planning` picks a lane for every node that reads samples,
and `writing` mends the shapes that nodes spell out, and brings each operand to its lane.
"""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from onnxlens.api import Editor, ModelError, SizeError, Transform
from onnxlens_builtin.transforms.free_batch.already_free import OTHER_BATCH, is_already_free, with_squeezes_as_in
from onnxlens_builtin.transforms.free_batch.declaring import Declarer
from onnxlens_builtin.transforms.free_batch.facts import ModelFacts
from onnxlens_builtin.transforms.free_batch.inputs import (
    SHARED,
    Axes,
    Shapes,
    at_sizes,
    batch_axes,
    example_sizes,
    fed_inputs,
    likeness,
    sizes_of,
    states,
    with_batch,
)
from onnxlens_builtin.transforms.free_batch.planning import Plan, Planner
from onnxlens_builtin.transforms.free_batch.writing import write
from onnxlens_builtin.transforms.functions import inline_functions
from onnxlens_builtin.transforms.rewriting import BROADCASTS_AS_NUMPY

_NAMED_ALIKE = 0.6  # as h and hn are, or cache and cache_out


@dataclass(frozen=True)
class FreeBatchOptions:
    axis: Mapping[str, str] = field(
        default_factory=dict,
        metadata={
            "help": f"An input's batch axis, if not its first. INPUT={SHARED} marks one that all samples share.",
            "metavar": "INPUT=N",
        },
    )


def _apply(editor: Editor, options: FreeBatchOptions) -> None:
    axes = batch_axes(editor, options.axis)
    for name in fed_inputs(editor):
        if name not in axes:
            editor.left(name, "serves all samples, unless --axis says where it has a batch")
    sizes = example_sizes(editor, axes)
    first, axis = next(iter(axes.items()))
    frozen = sizes[first][axis]
    fed_back = states(editor)
    freed = editor.copy()
    inline_functions(freed)
    facts = ModelFacts(freed, at_sizes(freed, with_batch(axes, frozen)), at_sizes(freed, sizes))
    if frozen == 1 and _takes_any_batch(freed, facts, axes, sizes):
        editor.left(first, "its batch is free already")
        return
    if editor.opset < BROADCASTS_AS_NUMPY:
        raise ModelError(f"free-batch needs opset {BROADCASTS_AS_NUMPY} or later, and the model has {editor.opset}.")
    plan = Planner(facts, frozen).main(axes, fed_back)
    _require_batched_states(plan, fed_back, {*axes, *options.axis})
    if _is_open(freed, axes):
        _require_declared_results(plan, frozen)
    Declarer(freed, axes, frozen).declare(plan)
    write(freed, plan, (first, axis), frozen)
    editor.adopt(freed)


def _require_batched_states(plan: Plan, fed_back: Mapping[str, str], decided: Container[str]) -> None:
    for output, name in fed_back.items():
        if output in plan.places and name not in decided and likeness(output, name) >= _NAMED_ALIKE:
            raise ModelError(
                f"'{name}' looks like a state that '{output}' feeds, and has no axis of size 1 for the batch. "
                f"Nothing was written. If it serves all samples, give --axis {name}={SHARED}."
            )


def _is_open(editor: Editor, axes: Axes) -> bool:
    inputs = fed_inputs(editor)
    return all(sizes_of(inputs[name])[axis] is None for name, axis in axes.items())


def _require_declared_results(plan: Plan, frozen: int) -> None:
    """A graph that was traced with four samples may still run on one, and cut it in four."""
    for position, place in plan.results.items():
        output = plan.facts.graph.proto.output[position]
        shape = plan.facts.shape(output.name)
        pairs = zip(sizes_of(output), plan.facts.fixed(output.name), strict=False)
        is_false = any(None not in pair and pair[0] != pair[1] for pair in pairs)
        if is_false and place.size_in(shape) != frozen:
            raise ModelError(
                f"At a batch of {frozen}, '{output.name}' is {list(shape)}, which is not what the model declares. "
                "Give it the batch that it was exported with, by `onnxlens transform fix-shapes`, and free that."
            )


def _takes_any_batch(editor: Editor, facts: ModelFacts, axes: Axes, sizes: Shapes) -> bool:
    if not _is_open(editor, axes):
        return False
    try:
        larger = at_sizes(editor, with_batch(axes, OTHER_BATCH, sizes))
        if steady := with_squeezes_as_in(larger, editor):
            facts = ModelFacts(steady, at_sizes(steady, with_batch(axes, 1)), at_sizes(steady, sizes))
    except SizeError:
        return False
    return is_already_free(facts, larger, axes)


TRANSFORMS = [
    Transform(
        name="free-batch",
        summary="Make a model that was exported for one batch size take any.",
        apply=_apply,
        options=FreeBatchOptions,
        batch_axes=lambda editor, options: batch_axes(editor, options.axis),
    )
]
