"""The verdict on two models that should agree: at which sizes they are compared, and to what tolerance."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from onnx import TensorProto

from onnxlens.editing.editor import Decode
from onnxlens.model.dtypes import dtype_name
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.samples import Sample
from onnxlens.sized_model import SizedModel
from onnxlens.support.progress import Progress, no_progress
from onnxlens_commands.folders.parting import files_in_use, is_joined
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.rounding import has_float16
from onnxlens_commands.judge.rows import open_batches
from onnxlens_commands.judge.shares import Shares, piece
from onnxlens_commands.judge.verification import Coverage, Tolerance, Verification
from onnxlens_commands.rewrites.comparison import MAX_OPTIMIZED_BYTES, Comparison
from onnxlens_commands.rewrites.evaluating import Evaluator

_MOST_ROWS = 16


def compare_models(
    before: SizedModel, after: SizedModel, tolerance: Tolerance, focus: Focus, progress: Progress = no_progress
) -> Verification:
    """Whether two models agree as deployed, at the given sizes. Their order makes no difference to the tolerance."""
    if is_joined(before.view.model):
        verdict = partial(compare_models, tolerance=tolerance, focus=Focus(), progress=progress)
        return _file_by_file(before, after, verdict)
    tolerance = replace(tolerance, half_precision=computes_in_half(before) or computes_in_half(after))
    with ExitStack() as sessions:
        return Comparison(before, after, tolerance, focus, sessions, False, progress).verdict(before)


def verify_rewrite(
    before: SizedModel,
    after: SizedModel,
    tolerance: Tolerance,
    focus: Focus,
    progress: Progress = no_progress,
    *,
    changes_padding: bool = False,
    decoding: tuple[Decode, Decode] | None = None,
    converts: Collection[str] = (),
) -> Verification:
    """Whether a rewrite can stand in for its original: at any size that it accepts, and however it is optimised.

    With a `decoding`, the outputs of each are decoded first, into arrays that are named as the rewrite's outputs.
    `converts` has the types that the rewrite sets out to replace.
    """
    if is_joined(before.view.model):
        settings: dict[str, Any] = {"tolerance": tolerance, "progress": progress, "changes_padding": changes_padding}
        return _file_by_file(before, after, partial(verify_rewrite, focus=Focus(), **settings))
    before, after = in_small_batches(before, after)
    given = before.sizes
    is_cut = _input_names(before) != _input_names(after)
    taker = before if is_cut else after
    rankless = (value.name for value in taker.view.graph.inputs if not value.type.tensor_type.HasField("shape"))
    kept = {*rankless, *(name for name, value in given.values.items() if value.size > 1)}
    shapes = {name: shape for name, shape in before.at_reference.sizes.shapes.items() if name in kept}
    opened = taker.at(replace(given, dims={}, shapes=shapes, shared=True))
    lost = _rare_floats(before).intersection(converts) - _rare_floats(after)
    is_half = computes_in_half(before) or bool(_half_inputs(after) - _half_inputs(before)) or "bfloat16" in lost
    tolerance = replace(tolerance, half_precision=is_half, was_bfloat16="bfloat16" in lost)
    with ExitStack() as sessions:
        comparison = Comparison(before, after, tolerance, focus, sessions, True, progress, changes_padding, decoding)
        found = comparison.verdict(opened)
        if found.status == "not verified" and lost and before.view.model_bytes < MAX_OPTIMIZED_BYTES:
            evaluated = comparison.against(sessions.enter_context(Evaluator(before.view.model)), opened)
            found = evaluated if evaluated.outputs else found
    if found.status != "verified" or (tolerance.rtol, tolerance.atol) != (None, None) or tolerance.half_precision:
        return found
    if comparison.ruined:
        name, cosine = comparison.ruined[0]
        reason = f"'{name}', or a part of it, is small but wrong: its cosine is {cosine:.3f}."
        return replace(found, status="failed", reason=reason)
    return found


def _input_names(model: SizedModel) -> set[str]:
    return {value.name for value in model.view.graph.inputs}


def _rare_floats(model: SizedModel) -> set[str]:
    """Those that it stores or takes, of the types that ONNX Runtime has few kernels for."""
    taken = (dtype_name(value.type.tensor_type.elem_type) for value in model.view.graph.inputs)
    return {"bfloat16", "float64"} & {*taken, *(weight.dtype for weight in model.view.weights)}


def _half_inputs(model: SizedModel) -> set[str]:
    return {value.name for value in model.view.graph.inputs if value.type.tensor_type.elem_type == TensorProto.FLOAT16}


def _file_by_file(
    before: SizedModel, after: SizedModel, verdict: Callable[[SizedModel, SizedModel], Verification]
) -> Verification:
    """Of the files that a program loads from a folder. The first gets the samples, and the others made-up inputs."""
    old, new = before.view.model, after.view.model
    if not (is_joined(old) and is_joined(new) and old.sources.keys() == new.sources.keys()):
        return Verification(status="not verified", reason="Their files are not alike. Give real samples with --inputs.")
    verdicts: list[Verification] = []
    for (held, first), second in zip(files_in_use(old).items(), files_in_use(new).values(), strict=True):
        sizes = replace(Sizes() if verdicts else before.sizes, shared=True)
        found = verdict(before.beside(first, sizes), before.beside(second, sizes))
        file = old.sources[held].name
        outputs = tuple(replace(each, name=f"{file}: {each.name}") for each in found.outputs)
        if found.status != "verified":
            return replace(found, outputs=outputs, reason=f"In {file}: {found.reason}")
        verdicts.append(replace(found, outputs=outputs))
    coverages = [each.coverage for each in verdicts if each.coverage]
    return replace(
        verdicts[0],
        outputs=tuple(output for each in verdicts for output in each.outputs),
        coverage=reduce(Coverage.plus, coverages),
    )


def in_small_batches(before: SizedModel, after: SizedModel) -> tuple[SizedModel, SizedModel]:
    """A stack of rows is run a few at a time, where both models allow it."""
    samples: list[Sample] = []
    shares = Shares(before)
    for sample in before.sizes.samples if shares.are_real else ():
        feed = before.feed(sample)
        is_large = any(array.ndim and len(array) > _MOST_ROWS for array in feed.values())
        rows, axes = shares.rows_in(feed) if is_large else (1, {})
        if not axes or open_batches(after.view.graph, feed, rows) != axes:
            if not samples:
                return before, after
            samples.append(sample)
            continue
        starts = range(0, rows, _MOST_ROWS)
        samples += [piece(sample, axes, range(start, min(start + _MOST_ROWS, rows)), rows) for start in starts]
    if not samples:
        return before, after
    first = before.feed(samples[0])
    shapes = {name: array.shape for name, array in first.items()}
    sizes = replace(before.sizes, dims={}, shapes=shapes, values=first, samples=samples)
    return before.at(sizes), after.at(sizes)


def computes_in_half(model: SizedModel) -> bool:
    """Whether any node makes a float16 value."""
    if not has_float16(model.view):
        return False
    return any(tensor.dtype == "float16" for step in model.inference.body.all_steps() for tensor in step.view.outputs)
