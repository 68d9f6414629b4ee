"""From a rule's faults to findings, with commands that are known to mend them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from onnxlens.readonly import ReadOnlyModel
from onnxlens.reporting.lint_rule import Fault, Fix, LintRule
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import OnnxLensError, Unknown
from onnxlens.support.progress import no_progress
from onnxlens.support.records import Guard
from onnxlens_commands.lint.report import Finding
from onnxlens_commands.shell import command_line
from onnxlens_commands.transform.replaying import option_flags, plugin_flags


def faults_of(rule: LintRule, model: ReadOnlyModel) -> list[Fault]:
    """Raises `PluginFault` if the rule's own code fails."""
    with Guard(rule, answers=(OnnxLensError, Unknown)):
        if rule.severity not in ("error", "warning"):
            raise ValueError(f"its severity is {rule.severity!r:.40}, and must be 'error' or 'warning'")
        faults = list(rule.find(model) or ())
        for fault in faults:
            if not (isinstance(fault, Fault) and isinstance(fault.fix, Fix | None)):
                raise TypeError(f"it yielded {fault!r:.40} where a Fault belongs, with a Fix or none")
    return faults


class Mender:
    """Tries the fixes of one model that are in doubt, and words those that are left."""

    def __init__(
        self, model: SizedModel, ort_version: str | None, runs: bool, refusals: Callable[[SizedModel], list[Fault]]
    ) -> None:
        """A result cannot be verified against a model that does not run. `refusals` says why a model does not load."""
        self._refusals = refusals
        self._model = model
        self._ort_version = ort_version
        self._runs = runs
        self._source = model.view.model.path or Path("model.onnx")
        self._can_be_saved = not ReadOnlyModel(model).short_files
        self._offered: list[Fix] = []

    def findings(self, rule: LintRule, faults: Sequence[Fault]) -> Iterator[Finding]:
        """A fix is tried once, however many faults name it."""
        outcomes: dict[str, tuple[str | None, str | None]] = {}
        for fault in faults:
            key = repr(fault.fix)
            if key not in outcomes:
                outcomes[key] = self._outcome(rule, fault)
            command, why = outcomes[key]
            yield Finding(rule.name, rule.severity, fault.message, fault.node, fault.input, fault.axis, command, why)

    def commands(self) -> Iterator[str]:
        """All the fixes so far, each working on what the one before it wrote."""
        source = self._source
        target = self._named("mended")
        for fix in self._merged():
            yield self._command(fix, source, target)
            source = target

    def _merged(self) -> list[Fix]:
        """One use of a transform takes several options. What cannot be verified stays apart from what can."""
        merged: dict[tuple[str, bool], Fix] = {}
        for fix in self._offered:
            if any(each.transform == fix.transform for each in merged.values()) and not fix.options:
                continue
            key = fix.transform, fix.verified
            earlier = merged.get(key, fix)
            merged[key] = Fix(fix.transform, {**earlier.options, **fix.options}, fix.verified)
        return list(merged.values())

    def _outcome(self, rule: LintRule, fault: Fault) -> tuple[str | None, str | None]:
        """The command, or why there is none."""
        fix = fault.fix
        if fix is None or not self._can_be_saved:
            return None, None
        if not fix.certain and (refusal := self._refusal(rule, fix)):
            verdict = f"`transform {fix.transform}` does not mend this."
            _, _, cause = fault.message.rstrip(".").rpartition(": ")
            return None, verdict if cause in refusal else f"{verdict} {refusal}"  # a refusal may only repeat the fault
        self._offered.append(fix)
        word, _, _ = fix.transform.partition("-")
        return self._command(fix, self._source, self._named(word)), None

    def _refusal(self, rule: LintRule, fix: Fix) -> str | None:
        # Imported late, as few models need them.
        from onnxlens_commands.judge.focus import Focus
        from onnxlens_commands.judge.judge import Judge
        from onnxlens_commands.transform.application import Application

        model = self._model
        try:
            application = Application.of((fix.transform, fix.options), model.registry)
            with model.view.model.workspace.emptied_after(), Judge(model, Focus.of({}), no_progress) as judge:
                result = model.beside(application.apply(model, judge, verify=False).model)
                left = faults_of(rule, ReadOnlyModel(result, self._ort_version))
                refusals = self._refusals(result) if rule.severity == "error" else []
        except (OnnxLensError, Unknown) as error:
            return str(error)
        if any(fault.fix and fault.fix.transform == fix.transform for fault in left):
            return "The fault is still there after it."
        unmendable = next((fault for fault in refusals if not fault.fix or fault.fix.transform == fix.transform), None)
        return f"Another fault would be left: {unmendable.message}" if unmendable else None

    def _command(self, fix: Fix, source: Path, target: Path) -> str:
        flags = list(option_flags(fix.options))
        flags += plugin_flags(self._model.registry)
        if not (fix.verified and self._runs):
            flags.append("--no-verify")
        return command_line(["onnxlens", "transform", fix.transform, source, *flags, "-o", target])

    def _named(self, word: str) -> Path:
        return self._source.with_name(f"{self._source.stem}.{word}.onnx")
