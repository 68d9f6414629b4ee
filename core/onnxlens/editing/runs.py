"""What a transform may learn by running the model, and how a lossy one is judged."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from onnxlens.model.storage import Array

Candidate = TypeVar("Candidate")

FLOAT16_GOAL: Mapping[str, float] = {"cosine": 0.999, "top1": 0.99}
"""The default goal of a change that only rounds."""
INTEGER_GOAL: Mapping[str, float] = {"cosine": 0.98, "top1": 0.96}
"""The default goal of a change to integers."""
TARGET_KEY = "onnxlens.target"
"""In a model's metadata, it names the CPUs that the model is for, on which products of 8-bit integers are exact."""


def _flag(help: str, metavar: str) -> dict[str, str]:
    return {"help": help, "metavar": metavar}


@dataclass(frozen=True)
class GoalOptions:
    """The options of a transform with a `default_goal`. Subclass it to add more."""

    min: Mapping[str, str] = field(
        default_factory=dict, metadata=_flag("The least that a metric may be, such as top1=99%.", "K=V")
    )
    max: Mapping[str, str] = field(
        default_factory=dict, metadata=_flag("The most that a metric may be, such as kl=0.01.", "K=V")
    )
    min_cosine: float | None = field(default=None, metadata=_flag("The same as --min cosine=X.", "X"))
    exclude: tuple[str, ...] = field(
        default=(), metadata=_flag("Leave this node or module alone; * and ? are wildcards.", "PATTERN")
    )

    @property
    def needs_samples(self) -> bool:
        """False only where the transform bounds its own error, as rounding weights to float16 does."""
        return True


class Runs(ABC, Generic[Candidate]):
    """Runs of the model as the transform got it, and of candidates from `Editor.copy`. Each is in a child process.

    What a transform learns from samples tunes its result. So it gets one share of them, and the verdict another.
    """

    @property
    @abstractmethod
    def sample_count(self) -> int:
        """How many `samples` gives. 0 if the user gave none, or if they leave an input to be made up."""

    @property
    @abstractmethod
    def can_tune(self) -> bool:
        """Whether there are enough real samples for some to tune the result, and others to judge it."""

    @abstractmethod
    def require_samples(self) -> None:
        """Raise the usual error if the result will be judged, and there are no real samples to judge it on."""

    @abstractmethod
    def samples(self) -> Iterator[Mapping[str, Array]]:
        """The inputs of each sample in turn. Without any, one set is made up."""

    @abstractmethod
    def fitting_samples(self) -> Iterator[Mapping[str, Array]]:
        """Many more, to fit weights to: the same each time, shuffled, and perhaps in batches."""

    @abstractmethod
    def loss(self, candidate: Candidate) -> float:
        """The tasks' typical smooth loss, on samples that are not among `fitting_samples`."""

    @abstractmethod
    def excluded(self, model: Candidate) -> Container[str]:
        """The nodes that the user wants left alone, by `Editor.name_of`."""

    @abstractmethod
    def example(self) -> Mapping[str, Array]:
        """Inputs that the model takes, to be changed and given to `observe`. They tune nothing."""

    @abstractmethod
    def readings(self, *tasks: str) -> Iterable[tuple[Any, Any]]:
        """Each `Task` that the outputs are judged as, with its `Claim`. `tasks` are taken as `--task` would be."""

    @abstractmethod
    def companion(self, *names: str) -> Path | None:
        """The file that --preprocess names, or else the first of such a name beside the model or a folder up."""

    @abstractmethod
    def settings(self, name: str) -> Mapping[str, Any]:
        """As `TaskTarget.settings`."""

    @abstractmethod
    def progress(self, what: str, done: int, steps: int) -> None:
        """Tell the user how far some long work has come."""

    @abstractmethod
    def observe(
        self,
        names: Iterable[str],
        candidate: Candidate | None = None,
        *,
        tunes: bool = True,
        feeds: Iterable[Mapping[str, Array]] | None = None,
    ) -> Iterator[Mapping[str, Any]]:
        """For each sample, or each of `feeds`, these values of the main graph, without optimisation.

        A rule with a wide margin, such as float16's on ranges, may say `tunes=False`. It then sees all the samples.
        """

    @abstractmethod
    def within_goal(
        self, model: Candidate, convert: Callable[[Candidate, Mapping[str, str]], None], layers: Mapping[str, int]
    ) -> Candidate:
        """A copy of `model` with as many layers converted as the transform's goal allows.

        Args:
            convert: Edits a copy. It is told why each node that it must leave alone is left, by the node's name.
            layers: The nodes that it can convert, by `Editor.name_of`, and the bytes of their weights.
        """

    @abstractmethod
    def shrink_within_goal(self, model: Candidate, shrink: Callable[[float], Candidate]) -> None:
        """Has `model` adopt the smallest that the goal allows, of the copies that `shrink` makes for shares of MACs."""
