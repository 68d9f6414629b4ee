"""The search for a sequence of transforms that improves a provider's partitions."""

from __future__ import annotations

import math
import warnings
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from onnxlens.editing.transform import Transform
from onnxlens.registry import Registry
from onnxlens.shapes.binding import Sizes, overridden
from onnxlens.shapes.reference import dynamic_inputs
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import OnnxLensError, PluginError
from onnxlens.support.progress import Progress
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.shares import Shares
from onnxlens_commands.judge.verification import Tolerance, Verification
from onnxlens_commands.partition.judging import judge
from onnxlens_commands.partition.result import ProviderResult
from onnxlens_commands.providers.grouping import Provider
from onnxlens_commands.providers.provider_input import ProviderInput, provider_input_of
from onnxlens_commands.transform.application import Application
from onnxlens_commands.transform.verdict import Standard

_WORTHWHILE = 1.002
_IF_IT_FAILS = 1e-6  # any copy that loads is better, but those that do not can still be ranked
_MAX_TRIALS = 64  # for one step, when it takes several transforms together


def merit(result: ProviderResult) -> float:
    """The share of the work that is taken, less a tenth for each doubling of the partitions, or of the copies."""
    pieces = 1 + result.copies if result.node_by_node else max(len(result.partitions), 1)
    worth = result._work[0] / (1 + math.log2(pieces) / 10)
    return worth * _IF_IT_FAILS if result.failure else worth


def _is_conversion(transform: Transform) -> bool:
    """Whether it converts the whole model, which only samples can justify."""
    return transform.advised_options is not None and not transform.rewrites


def application(transform: Transform, registry: Registry) -> Application:
    """With the options that a plan gives it."""
    return Application.of((transform, transform.advised_options or {}), registry)


@dataclass(eq=False)
class State:
    """A scratch copy of the model after some transforms. It is judged as its file would be, with no size bound."""

    model: SizedModel
    provider_input: ProviderInput
    earlier: State | None = None
    applied: tuple[Transform, ...] = ()
    error: Verification | None = None
    """If the last transform is approximate, the verdict on it."""

    @property
    def shapes_fixed(self) -> bool:
        """Whether a transform has made its shapes static."""
        return any(transform.fixes_shapes for transform in self.applied)

    def result(self, provider: Provider) -> ProviderResult:
        """What the provider takes of this copy."""
        return judge(self.provider_input, provider)

    def path(self) -> list[State]:
        """The model as it is, and then after each step that led here."""
        return [*self.earlier.path(), self] if self.earlier else [self]

    def is_better(self, other: State, provider: Provider) -> bool:
        """By enough to be worth a step."""
        return merit(self.result(provider)) > merit(other.result(provider)) * _WORTHWHILE


class Planner:
    """Remembers every copy that it makes, so that plans for several providers share the work."""

    def __init__(
        self,
        model: SizedModel,
        optimize: bool,
        progress: Progress,
        focus: Focus | None = None,
        without: Container[str] = (),
    ) -> None:
        """`without` names transforms that are not tried."""
        self._without = without
        if overridden(model.view.graph, model.inference.inputs):
            model = model.unbound
        self.model = model
        self.registry = model.registry
        self.sizes = model.at_reference.sizes
        self.has_samples = Shares(model).are_real
        self.focus = focus or Focus()
        self._optimize = optimize
        self._progress = progress
        dynamic = dynamic_inputs(model.unbound.inference)
        self.open_shapes = {name: self.sizes.shapes[name] for name in dynamic if name in self.sizes.shapes}
        self.start = State(model.unbound, provider_input_of(model.unbound, optimize, counted_at=model))
        self._tried: dict[frozenset[str], State | None] = {}

    def plan(self, provider: Provider, approximate: bool) -> list[State]:
        """Shapes are fixed first, as most rewrites help only then."""
        fixing = [t for t in self.candidates(self.start, provider, approximate) if t.fixes_shapes]
        state = self._reached(fixing[:1])
        while better := self._improved(state, provider, approximate):
            state = better
        if not state.is_better(self.start, provider):
            return [self.start]
        state = self._pruned(state, provider)
        # Doing without fixed shapes is the dearest trial, so it stops at the first stage that shows their worth.
        if any(self._gains_by_fixing(stage, provider) for stage in state.path()):
            return state.path()
        return self._unfixed(state).path()

    def _gains_by_fixing(self, state: State, provider: Provider) -> bool:
        unfixed = self._unfixed(state)
        has_fewer_partitions = 0 < len(state.result(provider).partitions) < len(unfixed.result(provider).partitions)
        return has_fewer_partitions or state.is_better(unfixed, provider)

    def _unfixed(self, state: State) -> State:
        return self._reached([each for each in state.applied if not each.fixes_shapes])

    def _pruned(self, state: State, provider: Provider) -> State:
        """Without the rewrites whose gain a later one has overtaken."""
        for transform in (each for each in reversed(state.applied) if not each.fixes_shapes):
            shorter = self._reached([each for each in state.applied if each is not transform])
            if not state.is_better(shorter, provider):
                state = shorter
        return state

    def candidates(self, state: State, provider: Provider, approximate: bool) -> list[Transform]:
        """The transforms that bear on what the provider still refuses, or fails on."""
        result = state.result(provider)
        refused = {rejection.op.rpartition("::")[2] for rejection in result._problems}
        can_gain = bool(refused or result.failure)
        refused |= _types_at(state.model, {rejection.node for rejection in result._problems})

        def bears(transform: Transform) -> bool:
            if transform.name in self._without:
                return False
            if transform.fixes_shapes and self.open_shapes and not state.shapes_fixed:
                return can_gain
            if _is_conversion(transform):
                return can_gain and self.has_samples and not any(map(_is_conversion, state.applied))
            return not (refused | result._failing_ops).isdisjoint(transform.rewrites)

        allowed = (t for t in self.registry.transforms.values() if approximate or not t.approximate)
        return sorted((t for t in allowed if t not in state.applied and bears(t)), key=lambda t: t.name)

    def _improved(self, state: State, provider: Provider, approximate: bool) -> State | None:
        """Rewrites come before conversions, which cost accuracy and take long to try."""
        if better := self._rewritten(state, provider, approximate):
            return better
        conversions = filter(_is_conversion, self.candidates(state, provider, approximate))
        return _best((self._reached([*state.applied, transform]) for transform in conversions), state, provider)

    def _rewritten(self, state: State, provider: Provider, approximate: bool) -> State | None:
        """The best result of one transform; failing that of two together, and so on."""
        level = [state]
        seen = {state}
        while level and len(seen) < _MAX_TRIALS:
            steps = ((before, t) for before in level for t in self.candidates(before, provider, approximate))
            reached = [self._reached([*before.applied, t]) for before, t in steps if not _is_conversion(t)]
            level = [after for after in dict.fromkeys(reached) if after not in seen]
            seen.update(level)
            if best := _best(level, state, provider):
                return best
        return None

    def _reached(self, transforms: Sequence[Transform]) -> State:
        """Any that changes nothing, or breaks the model, is left out."""
        state = self.start
        for transform in sorted(transforms, key=lambda each: (not each.fixes_shapes, _is_conversion(each))):
            names = frozenset(each.name for each in (*state.applied, transform))
            if names not in self._tried:
                self._progress(f"trying {transform.name}", len(self._tried), len(self._tried) + 4)
                self._tried[names] = self._try(state, transform)
            state = self._tried[names] or state
        return state

    def _try(self, state: State, transform: Transform) -> State | None:
        try:
            before = state.model.at(self.sizes)
            step = application(transform, self.registry)
            error = None
            with Judge(before, self.focus, self._progress) as judge:
                outcome = step.apply(before, judge)
                if not outcome.applied.changes:
                    return None
                model = before.beside(outcome.model, Sizes())
                if transform.approximate or step.goal:
                    error = Standard([step], Tolerance()).verdict(judge, model.at(self.sizes))
            awaits_samples = error and error.outputs and not self.has_samples
            if error and error.status != "verified" and not awaits_samples:
                return None
            provider_input = provider_input_of(model, self._optimize, counted_at=self.model)
        except OnnxLensError as fault:
            if not isinstance(fault, PluginError):  # a plugin's own fault has had its warning
                warnings.warn(f"The transform {transform.name} could not be tried. {fault}", stacklevel=2)
            return None
        if provider_input.optimized < state.provider_input.optimized:
            return None
        return State(model, provider_input, state, (*state.applied, transform), error)


def _types_at(model: SizedModel, nodes: Container[str]) -> set[str]:
    """Of what these nodes read."""
    steps = (step for step in model.inference.body.all_steps() if step.node.name in nodes)
    return {tensor.dtype for step in steps for tensor in step.view.inputs if tensor and tensor.dtype}


def _best(states: Iterable[State], now: State, provider: Provider) -> State | None:
    best = max(states, key=lambda state: merit(state.result(provider)), default=now)
    return best if best.is_better(now, provider) else None
