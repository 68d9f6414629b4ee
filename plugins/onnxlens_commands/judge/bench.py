"""Running the original and a candidate on the same samples, alone and in batches."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from onnxlens.answers.task import Run
from onnxlens.model.graph import Graph
from onnxlens.model.storage import Model
from onnxlens.runtime.hosted import Setup
from onnxlens.runtime.session import Session
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import Crash, NotInstalled, OutOfMemory, RunError, UsageError
from onnxlens.support.progress import Progress
from onnxlens.support.spool import Spool
from onnxlens_commands.judge.differences import Differences, Results, arrays_in, require_answer
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.padding import FIXED_BATCH, Padder
from onnxlens_commands.judge.readings import Reading, choose_readings
from onnxlens_commands.judge.rounding import judged_form
from onnxlens_commands.judge.rows import Feed, Layout
from onnxlens_commands.judge.scoring import Compared, Sheet
from onnxlens_commands.judge.seeding import random_nodes
from onnxlens_commands.judge.shares import Case, Shares, label_of_row
from onnxlens_commands.judge.verification import Tolerance, original_fails, running

T = TypeVar("T")
_Pair: TypeAlias = tuple[Run, Run]
"""What the original and the candidate made of one feed."""

_ANSWERS_IN_MEMORY = 64 << 20
_BATCH = 8
_BATCH_BYTES = 16 << 20  # of inputs and outputs. Large samples go in smaller batches.
_SAMPLES_TO_PLAN = 32
_SAME_DB = 60


class OriginalFails(UsageError):
    """The message says on what, and what would help."""


class Sheets(NamedTuple):
    """What one candidate made of some samples."""

    alone: Sheet
    batched: Sheet | None
    """None if no batch was run, and `alone` itself if a batch changes no answer."""
    runs: int


class Plan(NamedTuple):
    """How runs are taken apart and read."""

    layout: Layout
    readings: Sequence[Reading]
    padder: Padder
    batch: int

    @property
    def batch_way(self) -> str:
        """What a report calls that way of running the model."""
        return f"in {'padded ' if self.padder.kind == 'padded' else ''}batches of {self.batch}"


class Bench:
    """Keeps the original's session, and its answers as far as they fit."""

    def __init__(
        self, original: SizedModel, focus: Focus, shares: Shares, progress: Progress, tolerance: Tolerance | None
    ) -> None:
        self._original, self._focus, self._shares, self._progress = original, focus, shares, progress
        self._tolerance = tolerance
        self._session: Session | None = None
        self._remembered = Spool(_ANSWERS_IN_MEMORY)
        self._remembers = False
        self.original_seconds = 0.0
        """All that running the original has taken."""
        self.run_seconds = 0.0
        """What its latest run on a sample took."""

    def close(self) -> None:
        """The session is opened again if it is needed."""
        if self._session:
            self._session.close()
        self._session = None

    @cached_property
    def plan(self) -> Plan:
        """From the original's answer to the first sample that shows what its outputs hold, as no boxes would not."""
        original = self._original
        for case in self._shares.all[:_SAMPLES_TO_PLAN]:
            feed = original.feed(case.sample)
            results = self.run_original(feed, case.sample.name)
            if all(array.size and (array.dtype.kind != "f" or array.any()) for array in arrays_in(results)):
                break
        layout = Layout(original.view, self._focus, feed, results, len(case.digests))
        readings = choose_readings(original, layout.runs(feed, results, len(case.digests))[0], self._focus)
        padder = Padder(original, feed)
        if self._focus.only_as_given and (self._focus.batch or 1) > 1:
            raise UsageError("The two models take their samples in different forms, so leave out --batch.")
        can_batch = padder.batched and not self._focus.only_as_given
        if (self._focus.batch or 1) not in (1, len(case.digests)) and not can_batch:
            raise UsageError(FIXED_BATCH)
        affordable = min(max(_BATCH_BYTES // (_bytes([dict(feed), results]) or 1), 2), _BATCH)
        return Plan(layout, readings, padder, (self._focus.batch or affordable) if can_batch else 1)

    def feeds(self, case: Case) -> list[Feed]:
        """What the model is really fed for it."""
        parts = case.sample.parts
        is_apart = parts and all(reading.task.takes_pairs_apart for reading in self.plan.readings)
        return [self._original.feed(sample) for sample in (parts if is_apart else [case.sample])]

    def session(self, model: Model, setup: Setup) -> Session:
        """Of the kind that `compare` takes."""
        return Session(model, setup)

    def judged(self, graph: Graph) -> list[str]:
        """The outputs that count."""
        return list(self._focus.judged(graph))

    def step_runs(self, feed: Feed, results: Results, rows: int) -> list[Run]:
        """What the tasks can read of one run of the graph."""
        return self.plan.layout.runs(feed, results, rows)

    @property
    def verdict_pace(self) -> float:
        """How many times as long a held-out sample takes as one of the search."""
        return 1

    def new_sheet(self) -> Sheet:
        """With no sample on it."""
        return Sheet(self.plan.readings, Differences(self.judged(self._original.view.graph), self._tolerance))

    def compare(
        self, session: Session | None, cases: Sequence[Case], takes: Callable[[Feed], bool], is_kept: bool
    ) -> Sheets:
        """`takes` says whether the candidate is meant to run a batch. With `is_kept`, these cases will come again.

        Without a session, the candidate is the original itself.
        """
        alone = self.new_sheet()
        batched: Sheet | None = None
        if self.is_random:  # it must draw its numbers from the start, as the candidate does
            self.close()
        elif is_kept:
            self._remembers = True
        size = max(self.plan.batch // len(self.feeds(cases[0])), 1)
        for start in range(0, len(cases), size):
            samples: list[Compared] = []
            for done, case in enumerate(cases[start : start + size], start):
                self._progress("comparing", done, len(cases))
                samples += self._alone(session, case, alone.agreements)
            for sample in samples:
                alone.add(sample)
            if session and start == 0 and self.plan.batch > 1:
                batched = self._probe(session, samples, cases[0], takes, alone)
            if session and batched and batched is not alone:
                for sample in self._batched(session, samples, cases[start]):
                    batched.add(sample)
        return Sheets(alone, batched, len(cases))

    def _alone(self, session: Session | None, case: Case, agreements: list[float]) -> Iterator[Compared]:
        name, labels = case.sample.name, case.sample.label
        rows = len(case.digests)
        known = self._remember(id(case), lambda: [(feed, self.run_original(feed, name)) for feed in self.feeds(case)])
        expected = [self.plan.layout.runs(feed, results, rows) for feed, results in known]
        got = [self.run_candidate(session, feed, results) if session else results for feed, results in known]
        actual = [self.plan.layout.runs(feed, results, rows) for (feed, _), results in zip(known, got, strict=True)]
        for row in case.counted:
            if agree := self._original.sizes.agree:
                outputs = (known[0][1], got[0]) if rows == 1 else (expected[0][row].outputs, actual[0][row].outputs)
                agreements.append(agree(*outputs))
            label = partial(label_of_row, labels, row, rows) if labels and rows > 1 else labels
            own_name = f"{name}, row {row + 1}" if rows > 1 else name
            yield Compared(own_name, label, [runs[row] for runs in expected], [runs[row] for runs in actual])

    def _probe(
        self, session: Session, samples: Sequence[Compared], first: Case, takes: Callable[[Feed], bool], alone: Sheet
    ) -> Sheet | None:
        """One batch shows whether the others need to be run."""
        lone = _pairs(samples)
        feeds = [expected.inputs for expected, _ in lone]
        together = self._together(session, feeds, self.plan.padder.largest_group(feeds), (id(first), "probe"), takes)
        if not together:
            return None
        differences = Differences([name for name in lone[0][0].outputs if name in lone[0][1].outputs])
        for place, pair in together.items():
            for before, after in zip(lone[place], pair, strict=True):
                differences.add({}, before.outputs, after.outputs)
        is_same = all(each.largest_error == 0 or (each.sqnr_db or 0) > _SAME_DB for each in differences.outputs)
        return alone if is_same else self.new_sheet()

    def _batched(self, session: Session, samples: Sequence[Compared], first: Case) -> Iterator[Compared]:
        """A sample that can share a batch with none of the others keeps the answers that it got alone."""
        pairs = _pairs(samples)
        feeds = [expected.inputs for expected, _ in pairs]
        together: dict[int, _Pair] = {}
        for group in self.plan.padder.groups(feeds):
            if group[1:] or len(feeds) == 1:
                together |= self._together(session, feeds, group, (id(first), group[0]), lambda _: True)
        remaining = (together.get(place, pair) for place, pair in enumerate(pairs))
        for sample in samples:
            expected, actual = zip(*(next(remaining) for _ in sample.expected), strict=True)
            yield sample._replace(expected=expected, actual=actual)

    def _together(
        self, session: Session, feeds: Sequence[Feed], group: list[int], key: Hashable, takes: Callable[[Feed], bool]
    ) -> dict[int, _Pair]:
        """By place in the group. Empty if the original does not answer each of them in one batch."""
        own = [feeds[place] for place in (group if group[1:] else group * 2)]  # a lone one goes with its copy
        layout, rows = self.plan.layout, len(own)
        known = self.first_that_runs(key, self.plan.padder.batches(own))
        if not known or not layout.holds(known[1], rows) or not takes(known[0]):
            return {}
        feed, expected = known
        with running(f"{self.plan.batch_way.capitalize()}, the result"):
            actual = self.run_candidate(session, feed, expected)
        pairs = zip(layout.runs(feed, expected, rows), layout.runs(feed, actual, rows), strict=True)
        return dict(zip(group, pairs, strict=False))

    def first_that_runs(self, key: Hashable, attempts: Iterable[Feed]) -> tuple[Feed, Results] | None:
        """Of inputs that were made from the samples, which the original need not take. Equal keys mean equal inputs."""
        return self._remember(key, partial(self._first_that_runs, attempts))

    def _first_that_runs(self, attempts: Iterable[Feed]) -> tuple[Feed, Results] | None:
        for feed in attempts:
            with suppress(OriginalFails, OutOfMemory):
                return feed, self.run_original(feed)
        return None

    def run_candidate(self, session: Session, feed: Feed, expected: Results) -> Results:
        """On what the original made these results of."""
        return session.run(self._focus.candidate_feed(feed, expected))

    def run_original(self, feed: Feed, sample: str | None = None) -> Results:
        """Raises `OriginalFails`."""
        before = self.original_seconds
        results: Results = self.with_original(lambda session: session.run(feed), sample)
        if sample:
            self.run_seconds = self.original_seconds - before
            require_answer(sample, feed, results)
        return results

    def with_original(self, work: Callable[[Any], Any], sample: str | None = None) -> Any:
        """`work` gets the original's session. Raises `OriginalFails`."""
        self._session = self._session or self.session(*judged_form(self._original.view))
        start = perf_counter()
        try:
            return work(self._session)
        except (OutOfMemory, NotInstalled):
            raise
        except (RunError, Crash) as error:
            raise OriginalFails(original_fails(error, sample)) from error
        finally:
            self.original_seconds += perf_counter() - start

    def _remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key in self._remembered:
            return cast(T, self._remembered[key])
        found = compute()
        if self._remembers:
            self._remembered.keep(key, found, _bytes(found))
        return found

    @cached_property
    def is_random(self) -> bool:
        """Whether the original draws random numbers."""
        return bool(random_nodes(self._original.view.model))


def _pairs(samples: Sequence[Compared]) -> list[_Pair]:
    return [pair for each in samples for pair in zip(each.expected, each.actual, strict=True)]


def _bytes(held: Any) -> int:
    if isinstance(held, list | tuple):
        return sum(map(_bytes, held))
    if isinstance(held, Mapping):
        return sum(map(_bytes, held.values()))
    return sum(array.nbytes for array in arrays_in(held))
