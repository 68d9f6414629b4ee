"""Running the original and a candidate that write token by token.

One changed token changes all that follow, so the candidate is led along the original's text, and asked at each step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from statistics import fmean
from typing import Any

from onnxlens.answers.task import Run
from onnxlens.model.graph import Graph
from onnxlens.model.storage import Array, Model
from onnxlens.runtime.hosted import Setup
from onnxlens.runtime.session import Session
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import UsageError
from onnxlens_commands.folders.parting import front_of, in_one_run, is_joined
from onnxlens_commands.generation.script import Prompt, Written
from onnxlens_commands.generation.writer import Generation, Writer
from onnxlens_commands.judge.answers import Texts
from onnxlens_commands.judge.bench import Bench, Plan, Sheets
from onnxlens_commands.judge.differences import Differences, Results
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.padding import Padder
from onnxlens_commands.judge.readings import choose_readings
from onnxlens_commands.judge.rows import Feed, Layout
from onnxlens_commands.judge.scoring import Compared, Sheet
from onnxlens_commands.judge.shares import Case

_TASK = "generation"
_EXAMPLES = 3
_EXAMPLE_PROMPT = 12  # tokens of a plain text, which both models continue
_STEPPING = 3  # times as long as taking a text in runs


def generation_of(model: SizedModel, focus: Focus) -> Generation | None:
    """A lone decoder is judged on one run if the user names another task, or other outputs than its scores."""
    generation = Generation.of(model)
    if generation is None:
        return None
    is_other = any(word.rpartition("=")[2] != _TASK for word in focus.tasks)
    is_other |= bool(focus.mask or set(focus.outputs) - {generation.ports.scores} or model.sizes.agree)
    if is_joined(model.view.model) and (is_other or focus.outputs):
        raise UsageError("A folder of several models is judged by what it writes. For anything else, name one file.")
    if focus.batch not in (None, 1) and not is_other:
        raise UsageError("A model that writes is timed on one answer at a time. Leave out --batch; one batch is tried.")
    return None if is_other else generation


class WritingBench(Bench):
    """A case is a prompt, and its feeds are those of the steps that the original takes on it."""

    def __init__(self, generation: Generation, *arguments: Any) -> None:
        super().__init__(generation.model, *arguments)
        self.generation = generation
        self._scores = generation.ports.scores
        self._remembers = True
        self._answer_seconds: list[float] = []

    def session(self, model: Model, setup: Setup) -> Writer:
        return Writer(model, setup, self.generation)

    @cached_property
    def plan(self) -> Plan:
        case = self._shares.all[0]
        run = self._run(*self.expected(case))
        readings = choose_readings(self._original, run, self._focus)
        padder = Padder(front_of(self._original), run.inputs)
        probed = in_one_run(self._original).view
        name = self.judged(probed.graph)[0]
        layout = Layout(probed, Focus([name]), {}, {name: run.outputs[self._scores]}, 1)
        return Plan(layout, readings, padder, 1)

    def judged(self, graph: Graph) -> list[str]:
        return [self._scores if self._scores in graph.outputs else graph.outputs[0]]

    def step_runs(self, feed: Feed, results: Results, rows: int) -> list[Run]:
        (scores,) = self.plan.layout.runs(feed, results, 1)[0].outputs.values()
        return [Run(feed, {self._scores: scores}, written=Written((), (), (), None))]

    @property
    def verdict_pace(self) -> float:
        return _STEPPING if self._takes_runs else 1

    def new_sheet(self) -> Sheet:
        return Sheet(self.plan.readings, Differences([self._scores], self._tolerance))

    def feeds(self, case: Case) -> list[Feed]:
        prompt, written, _ = self.expected(case)
        record = partial(self.generation.step_feeds, prompt=prompt, tokens=written.tokens[:-1])
        return list(self._remember((id(case), "feeds"), partial(self.with_original, record, case.sample.name)))

    def expected(self, case: Case) -> tuple[Prompt, Written, Array]:
        """The original's answer, with the scores of its steps."""
        return self._remember(id(case), partial(self._expected, case))

    def _expected(self, case: Case) -> tuple[Prompt, Written, Array]:
        prompt, in_runs = self.generation.prompt(case.sample), self._takes_runs
        self.with_original(lambda writer: writer.call("footprint"))  # loading is no part of an answer's time
        before = self.original_seconds
        written, scores = self.with_original(lambda writer: writer.answer(prompt, in_runs=in_runs), case.sample.name)
        self._answer_seconds.append(self.original_seconds - before)
        self.run_seconds = fmean(self._answer_seconds)
        return prompt, written, scores

    @cached_property
    def _probe_text(self) -> tuple[Prompt, Sequence[int]]:
        sample = self._shares.all[0].sample
        prompt = self.generation.prompt(sample)
        return prompt, self.with_original(lambda writer: writer.answer(prompt), sample.name)[0].tokens

    @cached_property
    def _takes_runs(self) -> bool:
        """Whether the original gives the same for many tokens at a time, which is many times as quick."""
        if self.generation.has_encoder:
            return False
        text = self._probe_text
        return bool(self.with_original(lambda writer: writer.ask("takes_runs", *text)))

    def compare(
        self, session: Session | None, cases: Sequence[Case], takes: Callable[[Feed], bool], is_kept: bool
    ) -> Sheets:
        """A search takes texts in runs. The held-out ones go token by token, unless that is shown to be the same."""
        assert session is None or isinstance(session, Writer)
        is_held_out = cases is self._shares.parts[-1]
        in_runs = self._takes_runs
        if session and in_runs and is_held_out:
            in_runs = session.ask("takes_runs", *self._probe_text)
        sheet = self.new_sheet()
        for done, case in enumerate(cases):
            self._progress("comparing", done, len(cases))
            prompt, written, scores = self.expected(case)
            expected = written, scores
            writes = self.generation.has_encoder or not (prompt.is_text or case.sample.label is None)
            actual = session.answer(prompt, written.tokens, in_runs=in_runs, writes=writes) if session else expected
            label = prompt.tokens.copy if prompt.is_text else case.sample.label  # a text is its own label
            sheet.add(Compared(case.sample.name, label, [self._run(prompt, *expected)], [self._run(prompt, *actual)]))
        if session and is_held_out and self.generation.has_words:
            sheet.texts = list(self._examples(session, cases, sheet))
        return Sheets(sheet, None, len(cases))

    def _run(self, prompt: Prompt, written: Written, scores: Array) -> Run:
        return Run(prompt.feed, {self._scores: scores}, written=written)

    def _examples(self, candidate: Writer, cases: Sequence[Case], sheet: Sheet) -> Iterator[Texts]:
        """Of the samples that changed most."""
        changes = {name: change for *change, name in sheet.tallies[0].changes}
        for case in sorted(cases, key=lambda case: changes.get(case.sample.name, []), reverse=True)[:_EXAMPLES]:
            prompt, written, _ = self.expected(case)
            start = ""
            if prompt.is_text:
                prompt = prompt._replace(tokens=prompt.tokens[:_EXAMPLE_PROMPT])
                start = f"{self.generation.in_words(prompt.tokens)} … "
                written, _ = self.with_original(partial(Writer.answer, prompt=prompt))
            yield Texts(case.sample.name, f"{start}{written.text}", f"{start}{candidate.answer(prompt)[0].text}")

    def timed_feed(self, cases: Sequence[Case]) -> tuple[Feed, Feed]:
        """For the answer of middling length; and what the graph is fed in its first step and in a later one."""
        case = sorted(cases, key=lambda case: len(self.expected(case)[1].tokens))[len(cases) // 2]
        prompt, written, _ = self.expected(case)
        start = written.tokens[: len(prompt.tokens) + 1]
        steps = self.with_original(partial(self.generation.step_feeds, prompt=prompt, tokens=start))
        return self.generation.timed_feed(prompt, written.tokens), steps[-1]
