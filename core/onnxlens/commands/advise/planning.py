"""The search for a sequence of transforms that improves a provider's partitions."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from onnxlens.commands.partition.command import judge
from onnxlens.commands.partition.report import ProviderResult
from onnxlens.commands.sized_model import SizedModel
from onnxlens.commands.transform.command import Application
from onnxlens.editing.transform import Transform
from onnxlens.providers.grouping import Provider
from onnxlens.providers.provider_input import ProviderInput
from onnxlens.shapes.binding import Sizes, overridden
from onnxlens.shapes.reference import dynamic_inputs
from onnxlens.support.errors import OnnxLensError, PluginError
from onnxlens.support.progress import Progress

_WORTHWHILE = 1.002
_MAX_TRIALS = 64  # for one step, when it takes several transforms together


def merit(result: ProviderResult) -> float:
    """The share of the work that is taken, less a tenth for each doubling of the partitions."""
    share = result.node_share if result.mac_share is None else result.mac_share
    return share / (1 + math.log2(max(len(result.partitions), 1)) / 10)


@dataclass(eq=False)
class State:
    """A scratch copy of the model after some transforms. It is judged as its file would be, with no size bound."""

    model: SizedModel
    applied: tuple[Transform, ...]
    provider_input: ProviderInput
    following: dict[str, State | None] = field(default_factory=dict)
    _results: dict[str, ProviderResult] = field(default_factory=dict)

    @property
    def shapes_fixed(self) -> bool:
        """Whether a transform has made its shapes static."""
        return any(transform.fixes_shapes for transform in self.applied)

    def result(self, provider: Provider) -> ProviderResult:
        """What the provider takes of this copy."""
        if provider.checker.name not in self._results:
            self._results[provider.checker.name] = judge(self.provider_input, provider)
        return self._results[provider.checker.name]


class Planner:
    """Remembers every copy that it makes, so that plans for several providers share the work."""

    def __init__(self, model: SizedModel, optimize: bool, progress: Progress) -> None:
        self.model = model = model.unbound if overridden(model.view.graph, model.inference.inputs) else model
        self.registry = model.registry
        self.sizes = model.at_reference.sizes
        self._optimize = optimize
        self._progress = progress
        self._trials = 0
        dynamic = dynamic_inputs(model.unbound.inference)
        self.open_shapes = {name: self.sizes.shapes[name] for name in dynamic if name in self.sizes.shapes}
        self.start = self._state(model.unbound, ())

    def plan(self, provider: Provider, approximate: bool) -> list[State]:
        """The model as it is, and then after each step."""
        state = self.start
        while better := self._improved(state, provider, approximate):
            state = better
        path = self._replayed(state.applied)
        for transform in reversed(state.applied):  # an early gain may have been overtaken
            shorter = self._replayed([each for each in path[-1].applied if each is not transform])
            if merit(shorter[-1].result(provider)) * _WORTHWHILE >= merit(state.result(provider)):
                path = shorter
        return path

    def candidates(self, state: State, provider: Provider, approximate: bool) -> list[Transform]:
        """The transforms that bear on what the provider still refuses."""
        refused = {rejection.op.rpartition("::")[2] for rejection in state.result(provider).rejected}
        usable = [
            t
            for t in self.registry.transforms.values()
            if t not in state.applied and (approximate or not t.approximate)
        ]
        dynamic = self.open_shapes and not state.shapes_fixed
        fixing = [transform for transform in usable if transform.fixes_shapes and dynamic and refused]
        return [*fixing, *sorted((t for t in usable if refused.intersection(t.rewrites)), key=lambda t: t.name)]

    def _improved(self, state: State, provider: Provider, approximate: bool) -> State | None:
        """The best result of one transform; failing that of two together, and so on."""
        level, seen = [state], set[frozenset[str]]()
        while level and len(seen) < _MAX_TRIALS:
            level = [after for before in level for after in self._successors(before, provider, approximate, seen)]
            best = max(level, key=lambda each: merit(each.result(provider)), default=state)
            if merit(best.result(provider)) > merit(state.result(provider)) * _WORTHWHILE:
                return best
        return None

    def _successors(
        self, state: State, provider: Provider, approximate: bool, seen: set[frozenset[str]]
    ) -> Iterator[State]:
        for transform in self.candidates(state, provider, approximate):
            combination = frozenset(each.name for each in (*state.applied, transform))
            if combination not in seen and (after := self._after(state, transform)):
                seen.add(combination)
                yield after

    def _replayed(self, transforms: Sequence[Transform]) -> list[State]:
        path = [self.start]
        for transform in sorted(transforms, key=lambda each: not each.fixes_shapes):
            if after := self._after(path[-1], transform):
                path.append(after)
        return path

    def _after(self, state: State, transform: Transform) -> State | None:
        """None if the transform changes nothing, or breaks the model."""
        if transform.name not in state.following:
            self._trials += 1
            self._progress(f"trying {transform.name}", self._trials, self._trials + 4)
            state.following[transform.name] = self._try(state, transform)
        return state.following[transform.name]

    def _try(self, state: State, transform: Transform) -> State | None:
        try:
            model, outcome, _ = Application.of(transform, self.registry).apply(state.model.at(self.sizes))
            if not outcome.changes:
                return None
            after = self._state(SizedModel.open(model, Sizes(), self.registry), (*state.applied, transform))
        except OnnxLensError as error:
            if not isinstance(error, PluginError):  # a plugin's own fault has had its warning
                warnings.warn(f"The transform {transform.name} could not be tried. {error}", stacklevel=2)
            return None
        return after if after.provider_input.optimized >= state.provider_input.optimized else None

    def _state(self, model: SizedModel, applied: tuple[Transform, ...]) -> State:
        return State(model, applied, model.provider_input(self._optimize, counted_at=self.sizes))
