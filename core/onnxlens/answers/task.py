"""The records by which a plugin adds a task and its metrics."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, NamedTuple, TypeAlias

from onnxlens.model.storage import Array
from onnxlens.support.records import NamedRecord

Unit: TypeAlias = Literal["share", "correlation", "dB", "number"]


class Sureness(IntEnum):
    """Why a task claims some outputs. The surest claims win, and a result must pass as each of them."""

    ON_REQUEST = 0
    """It can read them, but does so only if the user names it or one of its metrics."""
    FITS = 1
    GRAPH = 2
    FILES = 3
    """A file beside the model, its metadata or a conventional name says so."""


class Claim(NamedTuple):
    """Outputs that hold one answer of a task."""

    outputs: Sequence[str]
    sureness: Sureness
    source: str = ""
    """What says so, for the report, such as "config.json"."""
    layout: Any = None
    """Whatever the task needs in order to decode them."""


class Run(NamedTuple):
    """What a model made of one sample."""

    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]
    """Each has a first axis of 1, and no padding where that can be told from its shape."""
    mask: Array | None = None
    """Which of the sample's positions are no padding."""
    written: Any = None
    """A `Written`, if the model wrote token by token. Its one output then has the scores of the steps."""


@dataclass(frozen=True, kw_only=True)
class Metric:
    """One figure for how well answers match those that are expected: the original's, or the user's labels."""

    name: str
    compare: Callable[[Any, Any], Any]
    """Gets the expected answer and the actual one, and gives the little that `total` needs of them, or None."""
    total: Callable[[Sequence[Any]], float | None] | None = None
    """The figure over many samples, or None if it has no meaning for them.

    Without it, `compare` gives how many things are right and how many there are, and the figure is their share.
    """
    counts: str = ""
    """What such a share is of, such as "boxes"."""
    unit: Unit = "share"
    """The drop of a "number" is a share of that number, and not in points."""
    lower_is_better: bool = False
    default: float | None = None
    """The limit where the user gives none."""


@dataclass(frozen=True, kw_only=True)
class Task(NamedRecord):
    """A kind of answer, such as a class or a list of boxes."""

    claims: Callable[[Any], Iterable[Claim]]
    """Gets a `TaskTarget`."""
    answer: Callable[[Run, Claim], Any]
    metrics: Sequence[Metric]
    """Against the original's answers, for `--min` and `--max`. The first gives the headline."""
    proxy: Callable[[Any, Any], float]
    """A loss between two answers that grows smoothly with the square of their error. It ranks layers and samples."""
    label_metrics: Sequence[Metric] = ()
    """Against labels, for `--max-drop`."""
    label: Callable[[Any, Run, Claim], Any] | None = None
    """Makes what those expect of a label as its reader gave it. It raises `UsageError` for one that does not fit."""
    takes_pairs_apart: bool = False
    """Whether each text of a pair is run alone. Label metrics then get a list of both answers."""
    pair_proxy: Callable[[Any, Any], float] | None = None
    """As `proxy`, for those lists. It steers pruning, which may change answers as long as each pair relates alike."""
    any_length: bool = False
    """Whether an output may change its shape, as a list of boxes does."""
    is_incidental: bool = False
    """Whether its outputs only serve others, as a cache does. Limits on all numbers then pass over them."""
