"""Running two models on the same inputs, and holding their outputs against each other."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import defs, helper

from onnxlens.model.graph import op_key, opset_versions
from onnxlens.model.protos import graphs_in
from onnxlens.model.save import copy_of
from onnxlens.model.storage import Array, Model
from onnxlens.runtime.feeds import feeds
from onnxlens.runtime.session import RunError, open_session, run
from onnxlens.runtime.verification import OutputError, Tolerance, Verification
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.reference import open_symbols, small_sizes
from onnxlens.shapes.schemas import find_schema
from onnxlens.shapes.walk import Inference

Feed = Mapping[str, Array]
Outputs = Mapping[str, Any]

_QUIET = 1e-3  # at this amplitude a variance is near an epsilon, so a wrong epsilon shows


def compare_runs(before: Inference, after: Model, given: Sizes, tolerance: Tolerance) -> Verification:
    """Run both models on several feeds, and hold each output to the tolerance."""
    try:
        sizes, trials = _reference_runs(before, given)
    except RunError as error:
        return Verification(status="not verified", reason=f"The original does not run. {error}.")
    try:
        session = open_session(_seeded(after))
        results = [_outputs(session, feed) for feed, _ in trials]
    except RunError as error:
        return Verification(status="failed", reason=f"The result does not run. {error}.", sizes=sizes)
    steps = (step for step in before.body.all_steps() for tensor in step.view.outputs if tensor.dtype == "float16")
    tolerance = replace(tolerance, half_precision=any(steps))
    expected = [outputs for _, outputs in trials]
    errors = [
        _error(name, [e[name] for e in expected], [r.get(name) for r in results], tolerance) for name in expected[0]
    ]
    if all(error.within_tolerance for error in errors):
        if not any(map(_tells_something, _arrays([list(outputs.values()) for outputs in expected]))):
            return Verification(status="not verified", reason="No output is finite. Give real inputs with --inputs.")
        return Verification(status="verified", outputs=tuple(errors), sizes=sizes)
    return Verification(
        status="failed", reason="Outputs differ beyond the tolerance.", outputs=tuple(errors), sizes=sizes
    )


def _reference_runs(inference: Inference, given: Sizes) -> tuple[dict[str, int], list[tuple[Feed, Outputs]]]:
    session, errors = open_session(_seeded(inference.view.model)), []
    for sizes, feed in _candidates(inference, given):
        try:
            trials = [(feed, _outputs(session, feed))]
        except RunError as error:
            errors.append(error)
            continue
        for other in _variations(inference, given, sizes, feed):
            with suppress(RunError):
                trials.append((other, _outputs(session, other)))
        return sizes, trials
    raise errors[0]


def _variations(inference: Inference, given: Sizes, sizes: Mapping[str, int], feed: Feed) -> Iterator[Feed]:
    """A quiet feed, and one with every open size 1, at which Squeeze and broadcasting behave differently."""
    loud = [n for n, array in feed.items() if n not in given.values and array.dtype.kind == "f" and array.ndim > 1]
    if loud:
        yield {**feed, **{name: np.asarray(feed[name] * _QUIET, feed[name].dtype) for name in loud}}
    if set(sizes.values()) - {1} and not given.values:
        yield next(feeds(inference.inputs, given, dict.fromkeys(sizes, 1)))


def _candidates(inference: Inference, given: Sizes) -> Iterator[tuple[dict[str, int], Feed]]:
    inputs = [name for name, symbol in open_symbols(inference).items() if symbol.origin == "input"]
    for choice in dict.fromkeys(tuple(sizes[name] for name in inputs) for sizes in small_sizes(inference)):
        sizes = dict(zip(inputs, choice, strict=True))
        yield from ((sizes, feed) for feed in feeds(inference.inputs, given, sizes))


def _seeded(model: Model) -> Model:
    """Random ops draw the same numbers before and after, wherever they stand in the graph."""
    model, opsets = copy_of(model), opset_versions(model.proto.opset_import)
    nodes = [node for graph in graphs_in(model.proto.graph) for node in graph.node]
    schemas = {op: find_schema(*op, opsets.get(op[0], 1)) for op in set(map(op_key, nodes))}
    seeds = {op: schema.attributes["seed"] for op, schema in schemas.items() if schema and "seed" in schema.attributes}
    for node in nodes:
        if op_key(node) in seeds and all(attribute.name != "seed" for attribute in node.attribute):
            seed = zlib.crc32(node.output[0].encode()) % 10_000
            node.attribute.append(
                helper.make_attribute(
                    "seed", float(seed) if seeds[op_key(node)].type == defs.OpSchema.AttrType.FLOAT else seed
                )
            )
    return model


def _outputs(session: Any, feed: Feed) -> Outputs:
    """Inputs take the session's own types, as a transform may change them."""
    types = {spec.name: spec.type for spec in session.get_inputs()}
    floats = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
    typed = {name: array.astype(floats.get(types[name], array.dtype)) for name, array in feed.items() if name in types}
    return dict(zip((spec.name for spec in session.get_outputs()), run(session, typed), strict=True))


def _arrays(output: Any) -> Iterator[Array]:
    """The tensors in an output, which may be a sequence or a map."""
    if isinstance(output, list | dict):
        for item in output.values() if isinstance(output, dict) else output:
            yield from _arrays(item)
    elif output is not None:
        yield np.asarray(output)


def _tells_something(array: Array) -> bool:
    return bool(np.isfinite(array).any() if array.dtype.kind == "f" else array.size)


def _error(name: str, expected: Sequence[Any], actual: Sequence[Any], tolerance: Tolerance) -> OutputError:
    wanted, got = list(_arrays(list(expected))), list(_arrays(list(actual)))
    if [array.shape for array in wanted] != [array.shape for array in got]:
        return OutputError(name, None, None, within_tolerance=False)
    measured = [_difference(a, b, tolerance) for a, b in zip(wanted, got, strict=True)]
    largest, scale, within = zip(*measured or [(0.0, 0.0, True)], strict=True)
    return OutputError(name, max(largest) if np.isfinite(max(largest)) else None, max(scale), all(within))


def _difference(wanted: Array, got: Array, tolerance: Tolerance) -> tuple[float, float, bool]:
    """The largest error, the largest expected value, and whether every element is close enough."""
    same = wanted == got
    if wanted.dtype.kind not in "fiub" or got.dtype.kind not in "fiub":
        return 0.0 if np.all(same) else np.inf, 0.0, bool(np.all(same))
    a, b = wanted.astype(np.float64), got.astype(np.float64)
    with np.errstate(invalid="ignore"):
        error = np.where(same | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(abs(a - b), nan=np.inf, posinf=np.inf))
    size = np.where(np.isfinite(a), abs(a), 0)
    scale = float(size.max(initial=0))
    rtol, atol = tolerance.bounds(wanted.dtype.name, scale)
    return float(error.max(initial=0)), scale, bool(np.all(error <= atol + rtol * size))
