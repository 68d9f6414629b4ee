"""A verification, as the reports of several commands show it."""

from collections.abc import Iterator, Sequence

from onnxlens.answers.task import Unit
from onnxlens.reporting.figures import at_sizes
from onnxlens.reporting.sections import Cell, Note, Section, Table
from onnxlens.support.text import and_more, capped, plural
from onnxlens_commands.judge.answers import Answers, Score, figure_text, worst_by_name
from onnxlens_commands.judge.readings import UNKNOWN
from onnxlens_commands.judge.verification import Coverage, OutputError, Verification

_MAX_OUTPUTS = 6
_MAX_NAMES = 4
_OF_NUMBERS = ("cosine", "sqnr_db")
_VARIANTS = {
    "padded batch": "one padded batch, made from the samples",
    "long": "one long input, made from the samples",
    "later step": "one step past the end of an answer, to read the cache",
}


def verification_sections(verification: Verification, title: str | None = None) -> Iterator[Section]:
    """The verdict, what it rests on, and what it does not."""
    if verification.goal:
        lines = [verification.reason or f"It meets its goal of {verification.goal}."]
        is_good = verification.status == "verified"
        yield Note(verification.status.capitalize(), lines, "good" if is_good else "bad").keyed("goal")
        yield from accuracy_sections(verification)
        return
    yield _verdict(verification, title)
    yield from _coverage_sections(verification)


def _coverage_sections(verification: Verification) -> Iterator[Note]:
    """What the runs tried, and what they missed."""
    if coverage := verification.coverage:
        yield Note("Covered", list(_covered(coverage))).keyed("coverage")
        if gaps := list(_not_covered(coverage)):
            yield Note("Not covered", gaps, "bad").keyed("not_covered")


def _covered(coverage: Coverage) -> Iterator[str]:
    level = "ONNX Runtime's default optimisation" if coverage.errors_optimized else "optimisation off"
    level = "every float16 value rounded, as a GPU would" if coverage.rounded else level
    yield f"{plural(coverage.runs, 'run')} on {coverage.provider or 'the CPU'}, with {level}"
    if coverage.optimized and not (coverage.errors_optimized or coverage.rounded):
        yield "as many with it on, which look only for gross faults; `diff --run` gives their error"
    if coverage.sizes:
        sizes = (f"{name} = {', '.join(map(str, values))}" for name, values in coverage.sizes.items())
        yield f"sizes: {'; '.join(capped(sizes, _MAX_NAMES))}"
    if coverage.given_inputs:
        samples = f" ({plural(coverage.samples, 'sample')})" if coverage.samples else ""
        yield f"given: {_some(coverage.given_inputs)}{samples}"
    if coverage.tuning_samples:
        tries = f", and {coverage.looks} results were tried on them" if coverage.looks > 1 else ""
        yield f"these were held out from the {coverage.tuning_samples:,} that tuned the result{tries}"
    yield from coverage.notes
    yield from (line for variant, line in _VARIANTS.items() if variant in coverage.variants)
    if coverage.made_up_inputs:
        yield f"made up: {_some(coverage.made_up_inputs)} ({', '.join(coverage.contents)})"


def _not_covered(coverage: Coverage) -> Iterator[str]:
    if coverage.subgraphs_not_run:
        yield f"never ran: {_some(coverage.subgraphs_not_run)}"
    if coverage.nearly_constant:
        cure = "Give real inputs with --inputs." if coverage.made_up_inputs else "Give more varied inputs."
        yield f"nearly constant, so a fault might not show: {_some(coverage.nearly_constant)}. {cure}"


def _some(names: Sequence[str]) -> str:
    return ", ".join(capped(names, _MAX_NAMES))


def _verdict(verification: Verification, title: str | None) -> Section:
    """The worst outputs, or the reason why there are none to show."""
    has_failed = verification.status == "failed"
    status = "Not run" if verification.status == "unchanged" else verification.status.capitalize()
    heading = title or status + (at_sizes(verification.sizes) if has_failed else "")
    if not verification.outputs:
        return Note(heading, [verification.reason], "bad" if has_failed else "plain").keyed("verification")
    worst = sorted(verification.outputs, key=lambda output: (output.within_tolerance, -(output.largest_error or 0)))
    rows = [_row(output) for output in worst[:_MAX_OUTPUTS]]
    if len(worst) > _MAX_OUTPUTS:
        rows.append([and_more(len(worst) - _MAX_OUTPUTS), "", "", ""])
    return Table(heading, ("Output", "Largest error", "Largest value", "In tolerance"), rows).keyed("verification")


def _row(output: OutputError) -> list[str | Cell]:
    numbers = (output.largest_error, output.largest_value)
    cells = [Cell("not comparable" if number is None else f"{number:.3g}", number) for number in numbers]
    within = Cell("yes", "yes", tone="good") if output.within_tolerance else Cell("no", "no", tone="bad")
    return [output.name, *cells, within]


def accuracy_sections(verification: Verification, with_numbers: bool = False) -> Iterator[Section]:
    """The figures, and what they rest on."""
    if verification.answers:
        yield _answer_table(verification, verification.answers)
        yield from answer_notes(verification.answers)
    if with_numbers or not verification.answers:
        yield _numbers_table(verification)
    if verification.coverage and verification.coverage.made_up_inputs:
        line = "On made-up inputs these figures tell little. Give real samples with --inputs."
        yield Note("Not real data", [line], "bad").keyed("made_up")
    yield from _coverage_sections(verification)


def deciding_figures(verification: Verification) -> Iterator[str]:
    """For a headline, such as "accuracy 90.6% → 90.4%" or "89 of 100 labels kept"."""
    if output := next((output for output in verification.outputs if output.problem), None):
        yield f"'{output.name}' {output.problem}"
        return
    if not verification.answers:
        if (cosine := verification.worst("cosine")) is not None:
            yield f"cosine {figure_text('correlation', cosine)} on made-up inputs"
        return
    scores = [each for each in verification.answers.scores if each.way == verification.answers.way]
    known = [score for score in scores if score.value is not None]
    labelled = [score for score in known if score.before is not None]
    own = [score for score in known if score.name == "agree"]
    headlines = [score for score in known if score.is_headline]
    of_numbers = {score.outputs for score in headlines if score.name == "cosine"}  # those may be nothing but numbers
    plain = [score for score in headlines if score.name == "cosine" or score.outputs not in of_numbers]
    shown = worst_by_name(labelled or own or plain)
    yield from map(str, shown.values())
    hidden = (each for each in known if each.default and not each.lower_is_better and (each.value or 0) < each.default)
    yield from [f"but {score}" for score in hidden if not (score.is_headline or labelled or own)][:1]


def _answer_table(verification: Verification, answers: Answers) -> Table:
    shown = (demand for demand in reversed(verification._demands) if demand.score.task or demand.is_asked)
    limits = {demand.score.name: demand.limit_text for demand in shown}
    missed = {(demand.score.name, demand.score.way) for demand in verification._demands if not demand.is_met}
    ways = list(dict.fromkeys(score.way for score in answers.scores))
    by_way = {way: worst_by_name(score for score in answers.scores if score.way == way) for way in ways}

    def cell(score: Score | None) -> Cell:
        if score is None or score.value is None:
            return Cell("")
        return Cell(score.text, score.value, tone="bad" if (score.name, score.way) in missed else "plain")

    rows: list[list[str | Cell]] = []
    for name, score in answers.metrics.items():
        if score.value is not None and (name in limits or score.is_headline or name not in _OF_NUMBERS):
            label = f"{name} ({score.counts} kept)" if score.counts not in ("", name) and score.before is None else name
            limit = [limits.get(name, "")] if limits else []
            rows.append([label, *(cell(scores.get(name)) for scores in by_way.values()), *limit])
    headings = [way.capitalize() for way in ways] if ways[1:] else ["Value"]
    columns = ["Metric", *headings, "Limit"] if limits else ["Metric", *headings]
    return Table(f"Answers on {plural(answers.samples, 'sample')}", columns, rows).keyed("answers")


def answer_notes(answers: Answers) -> Iterator[Note]:
    """What the outputs were taken for, how sure a drop is, and where to look."""
    lines = list(capped(_task_lines(answers), _MAX_NAMES))
    for score in (score for score in answers.metrics.values() if score.before is not None):
        verdict = "worse" if score.drop > 0 else "better"
        change = f"is {verdict} by {score.drop_text(abs(score.drop))}" if score.drop else "is the same"
        interval = " to ".join(f"{100 * end:.1f}" for end in (score.drop - score.margin, score.drop + score.margin))
        some = f" on the {score.labelled:,} with a label" if score.labelled < answers.samples else ""
        unit = "%" if score.unit == "number" else " points"
        lines.append(f"{score.name} {change}{some}; the drop's 95% interval is {interval}{unit}")
    yield Note("Judged as", lines).keyed("task")
    if answers.label_problem:
        yield Note("Labels not used", [answers.label_problem], "bad").keyed("labels")
    if answers.most_changed:
        yield Note("Changed most", answers.most_changed).keyed("most_changed")


def text_sections(verification: Verification | None) -> list[Section]:
    """What both models write for a few samples."""
    texts = verification.answers.texts if verification and verification.answers else ()
    notes: list[Section] = []
    for name, old, new in texts:
        lines = [f"both: {old}"] if old == new else [f"before: {old}", f"after:  {new}"]
        notes.append(Note(f"Written for {name}", lines).keyed("texts"))
    return notes


def _task_lines(answers: Answers) -> Iterator[str]:
    for outputs, source in dict.fromkeys((each.outputs, each.source) for each in answers.tasks):
        tasks = [each.task for each in answers.tasks if each.outputs == outputs]
        line = f"{', '.join(outputs)}: {' and '.join(tasks)}, from {source}"
        yield f"{line}. It must pass as each; --task picks one" if source == UNKNOWN and tasks[1:] else line


def _numbers_table(verification: Verification) -> Table:
    outputs = [output for output in verification.outputs if output.agree is None]
    ranked = sorted(outputs, key=lambda output: (not output.problem, 1 if output.cosine is None else output.cosine))
    rows: list[list[str | Cell]] = []
    for output in ranked[:_MAX_OUTPUTS]:
        _, error, _, within = _row(output)
        if isinstance(within, Cell) and output.largest_error is not None:  # rounding is no fault here
            within = within._replace(tone="plain")
        cosine = _worst_and_mean("correlation", output.cosine, output.mean_cosine)
        rows.append([output.name, cosine, _worst_and_mean("dB", output.sqnr_db, output.mean_sqnr_db), error, within])
    if len(ranked) > _MAX_OUTPUTS:
        rows.append([and_more(len(ranked) - _MAX_OUTPUTS), "", "", "", ""])
    columns = ("Output", "Cosine", "SQNR", "Largest error", "In tolerance")[: -1 if verification.goal else None]
    rows = [row[: len(columns)] for row in rows]
    return Table("Outputs compared: worst sample (mean)", columns, rows).keyed("verification")


def _worst_and_mean(unit: Unit, worst: float | None, mean: float | None) -> Cell:
    if worst is None or mean is None:
        return Cell("")
    text, typical = figure_text(unit, worst), figure_text(unit, mean)
    return Cell(text if text == typical else f"{text} ({typical.removesuffix(' dB')})", worst)
