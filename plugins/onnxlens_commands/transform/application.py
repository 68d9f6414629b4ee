"""One transform with its options."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from typing import Any, NamedTuple, TypeAlias

from onnxlens.editing.editor import Basis, Decode, EditLog, Editor, GraphEditor
from onnxlens.editing.runs import GoalOptions
from onnxlens.editing.transform import Transform
from onnxlens.model.save import copy_of
from onnxlens.model.storage import Model
from onnxlens.registry import Registry
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.declare import KnownShapes
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import OnnxLensError, PluginError, PluginFault, UsageError, unknown_name
from onnxlens.support.options import build_options
from onnxlens.support.records import Guard
from onnxlens_commands.folders.parting import is_joined
from onnxlens_commands.judge.goals import Goal, read_limits
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.transform.report import Applied
from onnxlens_commands.transform.runs import SampleRuns

Named: TypeAlias = str | Transform
Request: TypeAlias = Named | tuple[Named, Mapping[str, Any]]
"""A transform, alone or with its options."""


class Outcome(NamedTuple):
    """A transformed copy, which is not verified yet."""

    model: Model
    applied: Applied
    batch_axes: Mapping[str, int] | None = None
    """If the batch was freed, its axis in each input that has one."""
    decoding: tuple[Decode, Decode] | None = None
    """If the outputs are new, what makes the original's and the result's comparable."""


@dataclass(frozen=True)
class Application:
    """A transform with its options."""

    transform: Transform
    options: Any
    goal: Goal | None
    """For a lossy one."""

    @classmethod
    def of(cls, request: Request, registry: Registry) -> Application:
        """From a name or a record, and any options as a caller gives them."""
        named, given = request if isinstance(request, tuple) else (request, {})
        if isinstance(named, str) and named not in registry.transforms:
            raise unknown_name("transform", named, registry.transforms)
        record = registry.transforms[named] if isinstance(named, str) else named
        options = build_options(record.options, given, record.name)
        goal = None if record.default_goal is None else Goal(_asked(options, registry), record.default_goal)
        return cls(record, options, goal)

    @property
    def needs_samples(self) -> bool:
        """Whether it is lossy in a way that only real samples can judge."""
        return self.goal is not None and getattr(self.options, "needs_samples", True)

    def apply(self, model: SizedModel, judge: Judge, verify: bool = True) -> Outcome:
        """`judge` has the same model. Without `verify`, only a goal that was asked for is searched for."""
        is_asked = bool(self.goal and (self.goal.asked or judge.focus.drops))
        goal = self.goal if verify or is_asked else None
        runs = SampleRuns(judge, goal, self.options.exclude if isinstance(self.options, GoalOptions) else ())
        if is_asked:
            runs.require_samples()
            judge.require_fit(goal or Goal())
        return self.apply_with(model, runs)

    def apply_with(self, model: SizedModel, runs: SampleRuns) -> Outcome:
        """With runs that the caller steers."""

        def shapes(edited: Model, basis: Basis) -> KnownShapes:
            sizes = replace(model.sizes, values={}, shared=True) if basis == "given sizes" else Sizes()
            sizes = replace(sizes, may_assume=basis == "usual sizes", trusts_file=basis != "graph")
            return KnownShapes(model.beside(edited, sizes).inference)

        if self.transform.changes_ends and is_joined(model.view.model):
            raise UsageError(f"{self.transform.name} is for one model, and this folder has several. Name its file.")
        result = copy_of(model.view.model)
        log = EditLog()
        try:
            with Guard(self.transform, answers=(OnnxLensError,)):
                editor = Editor(result, shapes, log, runs)
                _sort_nodes(editor)
                axes = self.transform.batch_axes(editor, self.options) if self.transform.batch_axes else None
                self.transform.apply(editor, self.options)
        except PluginFault as fault:
            raise PluginError(f"Nothing was written: {fault}") from fault
        left = {reason: tuple(names) for reason, names in log.left_alone.items()}
        return Outcome(result, Applied(self.transform.name, dict(log.changes), left, log.kept), axes, log.decoding)


def _sort_nodes(editor: Editor) -> None:
    """Transforms may count on producers coming first. ONNX Runtime does not ask it, and its converters do not keep it.

    A graph that is in running order stays as it is.
    """
    changed = [_reordered(graph) for graph in editor.graphs()]
    if any(changed):
        editor.refresh()


def _reordered(graph: GraphEditor) -> bool:
    nodes = graph.nodes()
    made_at = {name: at for at, node in enumerate(nodes) for name in node.output[:] if name}
    needs = {at: [made_at[name] for name in graph.reads(node) if name in made_at] for at, node in enumerate(nodes)}
    if all(source < at for at, sources in needs.items() for source in sources):
        return False
    ranks = {id(nodes[at]): rank for rank, at in enumerate(TopologicalSorter(needs).static_order())}
    graph.proto.node.sort(key=lambda node: ranks[id(node)])
    return True


def _asked(options: object, registry: Registry) -> dict[str, float]:
    if not isinstance(options, GoalOptions):
        return {}
    floors: dict[str, object] = dict(options.min)
    if options.min_cosine is not None:
        if "cosine" in floors:
            raise UsageError("--min-cosine and --min cosine= are the same limit. Give one of them.")
        floors["cosine"] = options.min_cosine
    return read_limits(registry, floors, options.max)
