"""The candidates that have been measured, and which of them is the best."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from onnxlens.editing.editor import Kept
from onnxlens.editing.transform import Objective
from onnxlens.model.storage import Model
from onnxlens_commands.folders.parting import deployed_size
from onnxlens_commands.judge.tuning.search import AIM
from onnxlens_commands.judge.verification import Verification
from onnxlens_commands.optimize.attempts import Attempt
from onnxlens_commands.optimize.report import Step
from onnxlens_commands.timing.clock import Speedup

WORTHWHILE = 1.05
"""What a lossy model must gain over the best exact one."""
TIES: dict[Objective, float] = {"speed": 1.02, "size": 1.05}
"""Gains that are as near as this are a tie, which the smaller error breaks."""
NO_CHANGE = Speedup(1, 1, 1)

_CLEARLY = 1.1
_WORTH_THE_RISK = 1.2  # for one that leaves no margin above the floors, over one that does


@dataclass(eq=False)
class Entry:
    """One measured candidate."""

    name: str
    model: Model
    speedup: Speedup
    """Over the original, from its latest race."""
    accuracy: Verification
    """On the tuning share or, for an exact one, to rounding."""
    base: Entry | None = None
    """What it was made from. None for the original."""
    attempt: Attempt | None = None
    left: tuple[str, ...] = ()
    """The layers that stay as they were."""
    failing: Sequence[str] = ()
    """Those that only a run shows must stay so."""
    verdict: Verification | None = None
    """On the held-out share."""
    against: dict[Entry, Speedup] = field(default_factory=dict)
    """Over those that it last ran a race with."""
    keep: float | None = None
    """For a level of `--prune`, its share of the MACs. Its accuracy is then its verdict."""
    kept: Sequence[Kept] = ()
    """What its own step left of each layer."""
    on_inputs: Sequence[Verification] = ()
    """For a level whose verdict is by the test samples, its figures on the held-out others."""
    holds: bool = False
    """For a level: whether it passes by those, and by its trend, too."""

    @property
    def is_exact(self) -> bool:
        return all(each.attempt is None or each.attempt.stage == "exact" for each in self.lineage)

    @property
    def changes_padding(self) -> bool:
        return any(each.transform.changes_padding for each in self.recipes)

    @property
    def shrunk_by(self) -> Attempt | None:
        """Its step of the stage "smaller"."""
        return next((each for each in self.recipes if each.stage == "smaller"), None)

    @property
    def has_failed(self) -> bool:
        return self.verdict is not None and self.verdict.status != "verified"

    @property
    def overshoot(self) -> float:
        """Its loss on the tuning share, over the loss that the floors allow."""
        return 0 if self.is_exact else self.accuracy._overshoot

    @property
    def error(self) -> float:
        """The tasks' smooth loss, as counts of labels are too coarse to tell close ones apart."""
        return self.accuracy.answers.loss if self.accuracy.answers else self.overshoot

    @cached_property
    def model_bytes(self) -> int:
        """As it would be saved."""
        return deployed_size(self.model)

    @property
    def lineage(self) -> list[Entry]:
        """From the original to itself."""
        return [*(self.base.lineage if self.base else ()), self]

    @property
    def steps(self) -> Iterator[Step]:
        """What makes it from the original, without a search."""
        return (Step(each.transform.name, dict(each.options)) for each in self.recipes)

    @property
    def recipes(self) -> list[Attempt]:
        """Those of its steps, each with the layers that it has left alone."""
        return [each.attempt.leaving([*each.failing, *each.left]) for each in self.lineage if each.attempt]


class Standings:
    """The first entry is the original."""

    def __init__(self, original: Entry, objective: Objective) -> None:
        self.objective = objective
        self.tie = TIES[objective]
        self.entries = [original]
        self.broken: dict[str, str] = {}
        """By recipe, why it gave no model that runs."""
        self.exact = original
        """The best of the exact stage."""
        self.levels: list[Entry] = []

    def gain(self, entry: Entry, over: Entry | None = None) -> float:
        """In what the user asked for. By default, over the original."""
        over = over or self.entries[0]
        if self.objective == "size":
            return over.model_bytes / entry.model_bytes
        return entry.speedup.median / over.speedup.median

    def pays(self, entry: Entry) -> bool:
        """Whether a lossy one gains enough, and beyond the noise, whatever its accuracy."""
        allowed = ("faster",) if self.objective == "speed" else ("faster", "same")
        return self.gain(entry, self.exact) >= WORTHWHILE and entry.speedup.verdict in allowed

    def ranked(self) -> list[Entry]:
        """The lossy ones that may be chosen, the best first. A tie goes to the smaller error."""
        fit = [each for each in self.entries if not (each.is_exact or each.has_failed) and each.overshoot <= 1]
        rest = list(filter(self.pays, fit))
        order = []
        while rest:
            most = max(map(self.worth, rest))
            tied = (each for each in rest if self.worth(each) * self.tie >= most)
            order.append(min(tied, key=lambda each: each.error))
            rest.remove(order[-1])
        return order

    def best_level(self, whole: Entry) -> Entry | None:
        """The boldest of those that gain enough, unless another is clearly better: each was timed only briefly."""
        fit = [each for each in self.levels if each.holds and self.pays(each) and self.gain(each, whole) >= WORTHWHILE]
        unbeaten = (each for each in fit if all(self.gain(other, each) < _CLEARLY for other in fit))
        return min(unbeaten, key=lambda each: (each.keep, -self.gain(each)), default=None)

    def worth(self, entry: Entry) -> float:
        """Its gain, less the risk that other samples will find it below the floors."""
        return self.gain(entry) / (_WORTH_THE_RISK if entry.overshoot > AIM else 1)

    def beats(self, entry: Entry, other: Entry) -> bool:
        """Beyond a tie and, if they have raced each other, beyond the noise."""
        is_clear = self.objective == "size" or other not in entry.against or entry.against[other].low > 1
        return is_clear and self.worth(entry) > self.worth(other) * self.tie

    def has_lost(self, entry: Entry, other: Entry) -> bool:
        """Whether it has raced the other, and not beaten it."""
        return other in entry.against and not self.beats(entry, other)
