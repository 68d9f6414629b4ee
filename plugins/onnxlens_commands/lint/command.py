"""Finding a model's faults without running it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Unpack

from onnxlens.given import CallArguments, Given, takes
from onnxlens.model.load import ModelSource, load
from onnxlens.readonly import ReadOnlyModel
from onnxlens.registry import Registry
from onnxlens.reporting.lint_rule import Fault, LintRule
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import Crash, ModelError, SizeError, Unknown, UsageError, unknown_name
from onnxlens.support.progress import Progress, no_progress
from onnxlens.support.records import outside_plugins
from onnxlens_commands.folders.opening import as_files
from onnxlens_commands.lint.mending import Mender, faults_of
from onnxlens_commands.lint.report import Finding, LintReport
from onnxlens_commands.lint.trial_load import runtime_faults
from onnxlens_commands.releases.loading import oldest_release
from onnxlens_commands.releases.release import Release

_FATAL_IN_EVERY_RELEASE = ("invalid", "missing-data", "mixed-types")
_FATAL_IN_SOME = ("too-new", "no-kernel", "unknown-op")


@takes(CallArguments)
def lint(
    model: ModelSource,
    *,
    ort_version: str | None = None,
    ignore: Sequence[str] = (),
    strict: bool = False,
    **arguments: Unpack[CallArguments],
) -> LintReport:
    """What will go wrong with a model, and the commands that mend it; see the report's `passed`.

    Args:
        ort_version: The release of ONNX Runtime that must load it, such as "1.17". By default, the newest.
        ignore: The names of rules to leave out.
        strict: Fail on a warning too, and on a rule that could not be checked.
    """
    given = Given.of(arguments)
    return Linter.of(given.registry, ort_version, ignore, strict).read(model, given)


class _Found(NamedTuple):
    faults: list[tuple[LintRule, list[Fault]]]
    unchecked: dict[str, str]
    runs: bool
    never_loads: bool


@dataclass(frozen=True)
class Linter:
    """Some rules, and what they are held to."""

    rules: Sequence[LintRule]
    ort_version: str | None
    strict: bool
    broken_plugins: Sequence[str]
    """Those whose rules, if they have any, are not known."""

    @classmethod
    def of(
        cls, registry: Registry, ort_version: str | None, ignore: Sequence[str] = (), strict: bool = False
    ) -> Linter:
        """Raises for a rule or a release that is not known."""
        words = [ignore] if isinstance(ignore, str) else ignore
        ignored = [name.strip() for word in words for name in word.split(",")]
        for name in ignored:
            if name not in registry.lint_rules:
                raise unknown_name("rule", name, registry.lint_rules)
        rules = [rule for name, rule in registry.lint_rules.items() if name not in ignored]
        broken = [plugin.name for plugin in registry._plugins if plugin.has_failed]
        return cls(rules, Release(ort_version).name if ort_version else None, strict, broken)

    def read(self, source: ModelSource, given: Given) -> LintReport:
        """A file that is no model is an error. A model whose graph is broken is a finding."""
        file, *others = as_files([source], in_use=False)
        if others:
            raise UsageError(f"{source!s} has several models. Lint each of them, as the command `onnxlens lint` does.")
        stored = load(file)
        try:
            model = given.open(stored)
        except ModelError as error:
            return LintReport(
                model=stored.name,
                findings=(Finding("invalid", "error", str(error)),),
                oldest_runtime=None,
                ort_version=self.ort_version,
                unchecked={rule.name: "The graph cannot be read." for rule in self.rules if rule.name != "invalid"},
                strict=self.strict,
            )
        return self.report(model, given.progress)

    def report(self, model: SizedModel, progress: Progress = no_progress) -> LintReport:
        """Of the file as it is, whatever sizes it was opened at."""
        model = model.unbound
        found = self._examine(model, self.rules, progress)
        mender = Mender(model, self.ort_version, found.runs, self._refusals_to_load)
        findings = [finding for rule, faults in found.faults for finding in mender.findings(rule, faults)]
        return LintReport(
            model=model.view.model.name,
            findings=tuple(sorted(findings, key=lambda finding: finding.severity != "error")),
            oldest_runtime=None if found.never_loads else oldest_release(ReadOnlyModel(model)),
            ort_version=self.ort_version,
            commands=tuple(mender.commands()),
            unchecked=found.unchecked,
            strict=self.strict,
            plugins=outside_plugins(self.rules),
        )

    def _refusals_to_load(self, model: SizedModel) -> list[Fault]:
        rules = [rule for rule in self.rules if rule.name in (*_FATAL_IN_EVERY_RELEASE, *_FATAL_IN_SOME)]
        return [fault for _, faults in self._examine(model, rules, no_progress).faults for fault in faults]

    def _examine(self, model: SizedModel, rules: Sequence[LintRule], progress: Progress) -> _Found:
        view = ReadOnlyModel(model, self.ort_version)
        found: list[tuple[LintRule, list[Fault]]] = []
        unchecked = dict.fromkeys(self.broken_plugins, "This plugin failed, so any rules that it has were left out.")
        for done, rule in enumerate(rules):
            progress(f"checking the lint rule {rule.name}", done, len(rules))
            try:
                # A view has one copy of the proto, which an outside rule must not spoil for the others.
                own = ReadOnlyModel(model, self.ort_version) if outside_plugins([rule]) else view
                found.append((rule, faults_of(rule, own)))
            except SizeError:
                unchecked[rule.name] = "The model's shapes do not fit together."
            except (ModelError, Unknown) as error:
                unchecked[rule.name] = str(error)
        errors = [rule for rule, faults in found if faults and rule.severity == "error"]
        runs = not self._stops_every_run(model, errors)
        never_loads = any(rule.name in _FATAL_IN_EVERY_RELEASE for rule in errors)
        invalid = next((faults for rule, faults in found if rule.name == "invalid"), None)
        if runs and invalid is not None:
            try:
                refused = runtime_faults(model)
                invalid += [*refused.in_loading, *refused.in_running]
                never_loads = bool(refused.in_loading)
            except (Crash, ModelError) as error:
                unchecked["invalid"] = str(error)
        return _Found(found, unchecked, runs and not invalid, never_loads)

    def _stops_every_run(self, model: SizedModel, errors: Sequence[LintRule]) -> bool:
        """What only the release that was named refuses, a newer one can still run."""
        if self.ort_version is None:
            return bool(errors)
        newest = ReadOnlyModel(model)
        return any(faults_of(rule, newest) for rule in errors)
