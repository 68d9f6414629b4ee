"""What is wrong with a model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Literal

from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Note, Section
from onnxlens.support.text import Cut, plural
from onnxlens_commands.releases.table import releases

_UNVERIFIED = "--no-verify is there because outputs are meant to change, or because the original does not run."


@dataclass(frozen=True)
class Finding:
    """One fault, and the rule that found it."""

    rule: str
    severity: Literal["error", "warning"]
    message: str
    node: str | None = None
    input: str | None = None
    axis: int | None = None
    fix: str | None = None
    """A command that mends it, which ends in `-o FILE`."""
    why_no_fix: str | None = None
    """Where a transform was tried on it, and failed."""

    def __str__(self) -> str:
        return f"At '{self.node}': {self.message}" if self.node else self.message


@dataclass(frozen=True, kw_only=True)
class LintReport(Report):
    """A model's faults, with the errors first."""

    kind: ClassVar[str] = "lint"

    model: str
    findings: tuple[Finding, ...]
    oldest_runtime: str | None
    """The first release of ONNX Runtime that loads it on the CPU, of those that are known. None if none does."""
    ort_version: str | None = None
    commands: tuple[str, ...] = ()
    """Every fix in turn, so that one file has them all."""
    unchecked: Mapping[str, str] = field(default_factory=dict)
    """By rule, why it gave no answer."""
    strict: bool = False
    plugins: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether there is no error and, if it is strict, no warning and no rule that was not checked."""
        return not self.failures

    @property
    def failures(self) -> tuple[str, ...]:
        """A sentence, if it fails."""
        rules = [each.rule for each in self.findings if self.strict or each.severity == "error"]
        if rules:
            return (f"{self.model} fails lint: {', '.join(dict.fromkeys(rules))}.",)
        if self.strict and self.unchecked:
            return (f"{self.model} could not be checked for {', '.join(self.unchecked)}.",)
        return ()

    @property
    def title(self) -> str:
        return f"{self.model}: {self._tally}; {self._loading}"

    @property
    def _tally(self) -> str:
        """Findings of one kind count once, as they are shown once."""
        severities = [findings[0].severity for findings in self._by_rule.values()]
        counts = [plural(severities.count(each), each) for each in ("error", "warning") if each in severities]
        if self.unchecked:
            counts.append(f"{plural(len(self.unchecked), 'rule')} not checked")
        return ", ".join(counts) or "no faults"

    @property
    def _loading(self) -> str:
        if self.oldest_runtime is None:
            return "no ONNX Runtime loads it"
        return f"{'loads in' if self.oldest_runtime == releases()[0] else 'needs'} ONNX Runtime {self.oldest_runtime}"

    @property
    def _by_rule(self) -> dict[str, list[Finding]]:
        groups = defaultdict(list)
        for finding in self.findings:
            groups[finding.rule].append(finding)
        return groups

    def sections(self) -> Sequence[Section]:
        is_unverified = any("--no-verify" in command for command in self.commands)
        notes = [
            Note("Errors", list(self._rows("error")), "bad").keyed("lint_errors"),
            Note("Warnings", list(self._rows("warning"))).keyed("lint_warnings"),
            Note("Not checked", list(self._unchecked_lines())).keyed("lint_unchecked"),
            Note(self._mending_title, self.commands, commands=True).keyed("lint_fixes"),
            Note("Not verified", [_UNVERIFIED] if is_unverified else []).keyed("lint_unverified"),
        ]
        return [note for note in notes if note.lines]

    def _sections_of(self, owner: str) -> list[Section]:
        """For a report on several models."""
        return [section._replace(title=f"{owner}: {section.title}") for section in self.sections()]

    @property
    def _mending_title(self) -> str:
        if all(finding.fix for finding in self.findings):
            return "To mend it"
        return f"To mend {', '.join(dict.fromkeys(finding.rule for finding in self.findings if finding.fix))}"

    def _rows(self, severity: str) -> Iterator[str]:
        """One for each rule. A page can open the rest."""
        for rule, (first, *rest) in self._by_rule.items():
            if first.severity == severity:
                more = f"(and {len(rest):,} more)" if rest else None
                row = " ".join(filter(None, (f"[{rule}]", str(first), more, first.why_no_fix)))
                yield Cut.of(list(map(str, rest)), row) if rest else row

    def _unchecked_lines(self) -> Iterator[str]:
        rules = defaultdict(list)
        for rule, reason in self.unchecked.items():
            rules[reason].append(rule)
        return (f"{', '.join(names)}: {reason}" for reason, names in rules.items())

    def _fields(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "passed": self.passed,
            "oldest_runtime": self.oldest_runtime,
            "ort_version": self.ort_version,
            "findings": list(map(asdict, self.findings)),
            "commands": list(self.commands),
            "unchecked": dict(self.unchecked),
            "plugins": list(self.plugins),
        }
