"""The recipes that suit a model, the likeliest first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from onnxlens.editing.transform import Objective, Recipe, Stage, Transform
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import PluginFault, SizeError
from onnxlens.support.options import field_for
from onnxlens.support.records import Guard


class Deployment(NamedTuple):
    """Where the result will run. A transform that has an option of one of these names is given it."""

    target: str = "any"
    ort_version: str | None = None


@dataclass(frozen=True, eq=False)
class Attempt:
    """A recipe, ready to be applied."""

    transform: Transform
    label: str
    options: Mapping[str, Any]
    stage: Stage
    promise: float = 1
    is_groundwork: bool = False
    """Whether all others build on it, if it is kept at all."""
    is_needed: bool = False
    """Whether the user asked for it, so that a result without it is none."""

    def leaving(self, layers: Sequence[str]) -> Attempt:
        """The same, with these layers left alone too."""
        excluded = [*self.options.get("exclude", ()), *layers]
        return replace(self, options={**self.options, "exclude": excluded}) if layers else self


def attempts(
    model: SizedModel, objective: Objective, deployment: Deployment, batch: int | None, stepping: float = 0
) -> list[Attempt]:
    """Those of equal promise keep their order. `stepping` is the share of the time in steps of one token."""
    is_live = model.view.model.run_settings.provider is not None
    macs = _macs_by_op(model)
    found = []
    for transform in model.registry.transforms.values():
        for recipe in transform.recipes:
            can_pay = (is_live or not recipe.needs_live) and ((batch or 1) > 1 or not recipe.needs_batch)
            if can_pay and objective in recipe.objectives:
                options = _options(transform, recipe, deployment)
                promise = (1 - stepping) * _promise(transform, recipe, macs) + stepping * recipe.promise_in_steps
                found.append(Attempt(transform, recipe.label, options, _stage(transform, recipe), promise))
    return sorted(found, key=lambda attempt: -attempt.promise)


def _stage(transform: Transform, recipe: Recipe) -> Stage:
    is_lossy = transform.approximate or transform.default_goal is not None
    return recipe.stage or ("numbers" if is_lossy else "exact")


def _promise(transform: Transform, recipe: Recipe, macs: Mapping[str, float]) -> float:
    try:
        with Guard(transform):
            return float(recipe.promise(defaultdict(float, macs)))
    except PluginFault:
        return 0


def _macs_by_op(model: SizedModel) -> dict[str, float]:
    """As shares. They only order the recipes, so what is not counted is left out."""
    try:
        rows = model.figures.costs.rows if model.figures else ()
    except SizeError:
        rows = ()
    macs: dict[str, float] = defaultdict(float)
    for row in rows:
        macs[row.op] += row.macs if isinstance(row.macs, int) else 0
    return {op_type: count / (sum(macs.values()) or 1) for op_type, count in macs.items()}


def _options(transform: Transform, recipe: Recipe, deployment: Deployment) -> dict[str, Any]:
    usual = Deployment()
    told = {name: value for name, value in deployment._asdict().items() if value != getattr(usual, name)}
    return {**recipe.options, **{name: value for name, value in told.items() if field_for(transform.options, name)}}
