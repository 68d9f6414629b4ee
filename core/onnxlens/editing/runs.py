"""What a transform may learn by running the model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from onnxlens.model.storage import Array

Candidate = TypeVar("Candidate")


@dataclass(frozen=True)
class Accuracy:
    """Of a candidate against the model that it was made from. A figure is None if no output has a meaning for it."""

    cosine: float | None
    """Of the worst output on the worst sample, as is `sqnr_db`."""
    sqnr_db: float | None
    top1: float | None
    """Over all samples."""


@dataclass(frozen=True)
class Goal:
    """A transform's own measure of success."""

    text: str
    is_met: Callable[[Accuracy], bool]
    required: bool


class Runs(ABC, Generic[Candidate]):
    """Runs of the model as the transform got it, and of candidates from `Editor.copy`. Each is in a child process."""

    @property
    @abstractmethod
    def sample_count(self) -> int:
        """How many samples the user gave. 0 if there are none, or if they leave an input to be made up."""

    @abstractmethod
    def samples(self) -> Iterator[Mapping[str, Array]]:
        """The inputs of each sample in turn. Without any, one set is made up."""

    @abstractmethod
    def observe(self, names: Iterable[str], candidate: Candidate | None = None) -> Iterator[Mapping[str, Any]]:
        """For each sample, these values of the main graph, without optimisation."""

    @abstractmethod
    def accuracy(self, candidate: Candidate) -> Accuracy:
        """On all samples, with the runtime's default optimisation."""

    @abstractmethod
    def harm(self, candidate: Candidate) -> dict[str, float]:
        """By node of the main graph, what its error in the candidate alone costs the outputs, as 1 - cosine."""

    @abstractmethod
    def convert(self, candidate: Candidate, tool: Callable[..., object], *arguments: object) -> None:
        """Put a candidate through `tool(source_path, target_path, *arguments)`, which reads and writes model files.

        It is called in a child process, whose output is not shown, so it must be importable. The candidate's
        nodes, weights and opsets become those of the result.
        """
