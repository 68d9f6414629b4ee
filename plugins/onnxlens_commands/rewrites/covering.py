"""Picking the trials that the original runs, and recording what they covered."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from onnxlens.runtime.measure import subgraphs_not_run
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import RunError
from onnxlens_commands.judge.rows import Feed
from onnxlens_commands.judge.verification import Coverage
from onnxlens_commands.rewrites.trials import Trial

T = TypeVar("T")
R = TypeVar("R")

NOT_FINITE = "No output is finite. Give real inputs with --inputs."


def first_that_runs(attempts: Iterable[T], run: Callable[[T], R], *passed_over: type[Exception]) -> R:
    """What `run` gives for it. If none runs, this raises the error of the first."""
    errors = []
    for attempt in attempts:
        try:
            return run(attempt)
        except passed_over as error:
            errors.append(error)
    raise errors[0] if errors else RunError("There is nothing new to try")


def coverage_of(
    model: SizedModel, trials: Sequence[Trial], feeds: Iterable[Feed], batches: Sequence[int] = ()
) -> Coverage:
    """What follows from the inputs alone. `batches` has the size of each batch that was made of the trials."""
    sizes = defaultdict(set, {"batch": set(batches)} if batches else {})
    for trial in trials:
        for name, size in trial.sizes.items():
            sizes[name].add(size)
    given = model.sizes.values
    made_up = tuple(name for name in model.inference.inputs if name not in given)
    provider = model.view.model.run_settings.provider
    return Coverage(
        runs=len(batches or trials),
        sizes={name: tuple(sorted(values)) for name, values in sizes.items()},
        given_inputs=tuple(name for name in model.inference.inputs if name in given),
        made_up_inputs=made_up,
        contents=tuple(dict.fromkeys(trial.contents for trial in trials if made_up)),
        provider=provider.name if provider else None,
        subgraphs_not_run=tuple(subgraphs_not_run(model.view, feeds)),
    )
