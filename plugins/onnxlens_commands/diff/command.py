"""What changed between two models."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal, Unpack

from onnx import ValueInfoProto

from onnxlens.given import Given, JudgeArguments, takes
from onnxlens.model.dtypes import dtype_name
from onnxlens.model.graph import Weight
from onnxlens.model.load import ModelSource
from onnxlens.model.view import ModelView
from onnxlens.shapes.binding import axes_text, declared_axes
from onnxlens.support.errors import UsageError
from onnxlens.support.files import FilePath
from onnxlens_commands.check.stored import json_path, saved_report
from onnxlens_commands.cost.command import report_costs
from onnxlens_commands.cost.comparison import check_shared_names, model_names
from onnxlens_commands.diff.layer_errors import LayerError, layer_errors
from onnxlens_commands.diff.matching import match
from onnxlens_commands.diff.metadata import metadata_changes
from onnxlens_commands.diff.outputs import compared_outputs
from onnxlens_commands.diff.report import DEFAULT_LIMIT, DiffReport, NodeChange, NodeRef
from onnxlens_commands.diff.saved import SavedDiffReport, diff_saved
from onnxlens_commands.diff.speed import compare_speed
from onnxlens_commands.diff.structure import Edge, Source, Structure, Vertex
from onnxlens_commands.diff.weight_changes import weight_changes, weight_pairs
from onnxlens_commands.folders.opening import as_one, open_model
from onnxlens_commands.folders.parting import is_joined
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.padding import at_batch
from onnxlens_commands.judge.verification import Tolerance
from onnxlens_commands.rewrites.verify import in_small_batches
from onnxlens_commands.transform.ends import comparable, counterpart

Pairs = Mapping[Vertex, Vertex]


@takes(JudgeArguments)
def diff(
    before: ModelSource,
    after: ModelSource,
    *,
    run: bool = False,
    by: Literal["node"] | None = None,
    profile: bool = False,
    seconds: float = 4.0,
    rtol: float | None = None,
    atol: float | None = None,
    limit: int = DEFAULT_LIMIT,
    device: FilePath | None = None,
    **arguments: Unpack[JudgeArguments],
) -> DiffReport | SavedDiffReport:
    """Costs side by side, and the nodes, weights and interface that differ. Sizes are as for `cost`.

    Args:
        before: The old model; or the path of a saved JSON report, which gives a `SavedDiffReport` of costs alone.
        run: Also run both on the same inputs, and compare their outputs.
        by: With "node", also find each layer's own error.
        profile: Also time both, in turns, for `seconds`.
        rtol, atol: The error that counts as within tolerance, as for `transform`.
        limit: How many lines each list has in the report's tables. 0 is all. Its data is never cut.
    """
    given = Given.of(arguments)
    focus = Focus.of(arguments)
    progress = given.progress
    if not run and ({rtol, atol, by, focus.mask} != {None} or focus.outputs or focus.tasks or focus.drops):
        raise UsageError("--by, --judge, --mask, --task, --max-drop, --rtol and --atol compare outputs. Add --run.")
    if by not in (None, "node"):
        raise UsageError("--by takes only node here.")
    if (given.run_settings.threads or given.run_settings.provider or focus.batch) and not (run or profile):
        raise UsageError("--batch, --threads and --live are for running the models. Add --run or --profile.")
    if saved := saved_report(before):
        if run or profile or device:
            raise UsageError(f"--run, --profile and --device need the old model, and {before!s} is a saved report.")
        return diff_saved(saved, open_model(given, after, shared=True), limit)
    if (path := json_path(after)) and path.is_file() and saved_report(path):
        raise UsageError(f"{after!s} is a saved report, which can only be the old side. Name it first.")
    first = open_model(replace(given, kin=[after]), before, shared=True)
    second = first.beside(as_one(after))
    if by and is_joined(first.view.model):
        raise UsageError("--by node is for one model. Name one file of each folder.")
    views = [first.view, second.view]
    sizes = replace(first.sizes, shapes={**_fixed_on_one_side(*views), **first.sizes.shapes})
    sized = first.at(sizes)
    models = [sized, counterpart(sized, second)]
    names = model_names([before, after])
    costs = [replace(report_costs(model, device=device), model=name) for model, name in zip(models, names, strict=True)]
    check_shared_names(first.sizes, costs)
    ours, theirs = map(Structure, views)
    pairs = match(ours, theirs)
    weights = weight_pairs(pairs, ours, theirs)
    paired = set(pairs.values())
    removed = [vertex for vertex in ours.vertices if vertex.node and vertex not in pairs]
    added = [vertex for vertex in theirs.vertices if vertex.node and vertex not in paired]
    changes = (_node_change(a, pairs[a], pairs, paired) for a in ours.vertices if a.node and a in pairs)
    weights_changed, unread = weight_changes(weights, first.view.model, second.view.model)
    old, new = (model.runnable for model in models)
    pair = comparable(old, new, focus) if run else None
    outputs = compared_outputs(pair, Tolerance(rtol, atol), progress) if pair else None
    layers: Sequence[LayerError] = ()
    if by and pair and outputs and outputs.outputs:
        layers = layer_errors(*in_small_batches(pair.before, pair.after), focus.mask, progress)
    timed = at_batch(old, focus.batch if profile else None)
    return DiffReport(
        before=costs[0],
        after=costs[1],
        nodes_removed=tuple(NodeRef(vertex.name, vertex.op) for vertex in removed),
        nodes_added=tuple(NodeRef(vertex.name, vertex.op) for vertex in added),
        nodes_changed=tuple(filter(None, changes)),
        values_removed=_values(removed, views[0], {a for a, _ in weights}),
        values_added=_values(added, views[1], {b for _, b in weights}),
        weights_changed=weights_changed,
        weights_unread=unread,
        interface=tuple(_interface(ours, theirs, pairs)),
        metadata=tuple(metadata_changes(*views)),
        outputs=outputs,
        layers=tuple(layers),
        profile=compare_speed(timed, counterpart(timed, new), seconds, progress) if profile else None,
        _has_limits=bool(focus.drops),
        limit=limit,
    )


def _fixed_on_one_side(*views: ModelView) -> dict[str, list[int]]:
    """An input that one model fixes is taken at that shape in the other, so that like meets like."""
    ours, theirs = ({value.name: declared_axes(value) or [] for value in view.graph.inputs} for view in views)
    fixed = {}
    for name in ours.keys() & theirs.keys():
        for numbers, other in (ours[name], theirs[name]), (theirs[name], ours[name]):
            known = [axis for axis in numbers if isinstance(axis, int)]
            fits = len(known) == len(numbers) == len(other) and numbers != other
            if fits and all(a == b or not isinstance(b, int) for a, b in zip(known, other, strict=True)):
                fixed[name] = known
    return fixed


def _node_change(a: Vertex, b: Vertex, pairs: Pairs, paired: set[Vertex]) -> NodeChange | None:
    if a.op != b.op:
        return NodeChange(a.name, a.op, b.name, b.op, (f"{a.op} → {b.op}",))
    values = {
        name: [v.attributes.get(name, v.defaults.get(name, "unset")) for v in (a, b)]
        for name in {**a.attributes, **b.attributes}
    }
    changes = [f"{name}: {old} → {new}" for name, (old, new) in values.items() if repr(old) != repr(new)]
    changes += [f"input {index}: {old} → {new}" for index, old, new in _rewired(a, b, pairs, paired)]
    return NodeChange(a.name, a.op, b.name, b.op, tuple(changes)) if changes else None


def _rewired(a: Vertex, b: Vertex, pairs: Pairs, paired: set[Vertex]) -> Iterator[tuple[int, str, str]]:
    """Inputs that come from elsewhere now. One that a removed or added node explains is not told again."""
    for index in range(max(len(a.sources), len(b.sources))):
        old, new = (vertex.sources[index] if index < len(vertex.sources) else None for vertex in (a, b))
        if (isinstance(old, Edge) and old.vertex not in pairs) or (isinstance(new, Edge) and new.vertex not in paired):
            continue
        if isinstance(old, Edge) and isinstance(new, Edge):
            same = (pairs[old.vertex], old.output) == (new.vertex, new.output)
        else:
            same = type(old) is type(new)
        if not same:
            yield index, _source_name(old), _source_name(new)


def _source_name(source: Source) -> str:
    return source.name if source else "nothing"


def _values(vertices: Sequence[Vertex], view: ModelView, paired: set[Weight]) -> tuple[str, ...]:
    made = (name for vertex in vertices if vertex.node for name in vertex.node.outputs if name)
    return (*made, *(weight.name for weight in view.weights if weight not in paired))


def _interface(ours: Structure, theirs: Structure, pairs: Pairs) -> Iterator[str]:
    old = _ports(ours)
    new = _ports(theirs)
    paired = set(pairs.values())
    for vertex, text in old.items():
        if vertex not in pairs:
            yield f"{vertex.op} removed: {text}"
        elif text != new[pairs[vertex]]:
            yield f"{vertex.op} {text} → {new[pairs[vertex]]}"
        elif any(_rewired(vertex, pairs[vertex], pairs, paired)):
            yield f"{vertex.op} {vertex.name} comes from another node"
    yield from (f"{vertex.op} added: {text}" for vertex, text in new.items() if vertex not in paired)
    for domain in {**ours.view.opsets, **theirs.view.opsets}:
        versions = [side.view.opsets.get(domain) for side in (ours, theirs)]
        if all(versions) and versions[0] != versions[1]:
            yield f"opset of {domain or 'ai.onnx'}: {versions[0]} → {versions[1]}"
    before, after = (side.view.model.proto.ir_version for side in (ours, theirs))
    if before != after:
        yield f"IR version: {before} → {after}"


def _ports(structure: Structure) -> dict[Vertex, str]:
    graph = structure.view.graph
    ports = zip((*structure.inputs, *structure.outputs), (*graph.inputs, *graph.proto.output), strict=True)
    return {vertex: _port_text(value) for vertex, value in ports}


def _port_text(value: ValueInfoProto) -> str:
    dtype = dtype_name(value.type.tensor_type.elem_type)
    return f"{value.name} {dtype or 'untyped'} {axes_text(declared_axes(value))}"
