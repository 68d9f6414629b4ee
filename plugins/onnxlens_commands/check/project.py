"""Holding all of a project's models to their budgets, and writing their baselines."""

from __future__ import annotations

import json
import os
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from onnxlens.given import Given
from onnxlens.registry import Registry
from onnxlens.support.errors import OnnxLensError, UsageError, without_contents
from onnxlens.support.files import atomic, read_text, require_writable, writing
from onnxlens_commands.check.config import Config, Project, nearest_config, read_project
from onnxlens_commands.check.gate import Gate, require_names, require_shared_names
from onnxlens_commands.check.project_report import ModelOutcome, ProjectReport
from onnxlens_commands.check.stored import json_path


def check_project(
    models: Sequence[str | os.PathLike[str]] = (),
    *,
    config: str | os.PathLike[str] | None = None,
    update_baselines: bool = False,
    optimize: bool = True,
    run: bool = False,
    registry: Registry | None = None,
    **settings: Any,
) -> ProjectReport:
    """Whether each model is within its budgets; see the report's `passed`. One that cannot be checked fails by name.

    Args:
        models: By default, all that `[tool.onnxlens.models]` lists.
        config: By default, the pyproject.toml nearest to the working folder.
        update_baselines: Write each model's JSON baseline, in place of judging it.
        settings: Other arguments of `check`, which win over the file's for every model.
    """
    file = Path(config) if config else nearest_config(Path.cwd())
    given = Given.of({**settings, "registry": registry})
    project = read_project(_shortened(file), given.registry) if file else Project()
    flags = Config.given(given.registry, **settings)
    paths = _paths(project, [models] if isinstance(models, str | os.PathLike) else models)
    if update_baselines:
        _require_own_baselines(project, flags, paths)
    outcomes = []
    for done, path in enumerate(paths):
        given.progress(path.name, done, len(paths))
        gate = Gate(path, project.config_for(path, flags), optimize, run, given, project.own_config(path))
        outcomes.append(_outcome(path, gate, update_baselines))
    costs = [outcome.check.cost for outcome in outcomes if outcome.check]
    if len(costs) == len(outcomes):  # else the model that has a name may be the one that failed
        require_names(flags, costs)
        require_shared_names(project, costs, given.registry)
    if not models:
        _warn_of_orphans(project)
    return ProjectReport(models=tuple(outcomes), _updating=update_baselines)


def _shortened(path: Path) -> Path:
    """From the working folder, as a pull request should not show a machine's paths."""
    with suppress(ValueError):  # on another drive
        return Path(os.path.relpath(path))
    return path


def _paths(project: Project, named: Sequence[str | os.PathLike[str]]) -> list[Path]:
    paths = list(map(Path, named)) or project.models
    if not paths:
        raise UsageError('Name a model, or list some in pyproject.toml as [tool.onnxlens.models."PATH"].')
    return list(dict.fromkeys(map(_shortened, paths)))


def _require_own_baselines(project: Project, flags: Config, paths: Sequence[Path]) -> None:
    written = [_json_baseline(project.config_for(path, flags)) for path in paths]
    others = (path for path in project.models if _shortened(path) not in paths)
    owners = Counter([*written, *(_json_baseline(project.config_for(path, Config())) for path in others)])
    for baseline in filter(None, written):
        if owners[baseline] > 1:
            raise UsageError(
                f"{owners[baseline]} models have the baseline {baseline}, so nothing was written. "
                'Give each its own, as baseline = "baselines/{stem}.json" does.'
            )


def _warn_of_orphans(project: Project) -> None:
    """A model that is renamed out of a glob leaves the gate, and only its baseline shows it."""
    used = {_json_baseline(project.config_for(path, Config())) for path in project.models}
    for template in {_json_baseline(config) for config in (project.shared, *project.entries.values())}:
        if template and "{stem}" in template.name:
            for path in sorted(set(template.parent.glob(template.name.replace("{stem}", "*"))) - used):
                if _is_report(path):
                    warnings.warn(f"No listed model has the baseline {path}. Was one renamed?", stacklevel=3)


def _json_baseline(config: Config) -> Path | None:
    path = json_path(config.baseline)
    return _shortened(path) if path else None


def _outcome(path: Path, gate: Gate, updating: bool) -> ModelOutcome:
    name = path.as_posix()
    try:
        if not path.exists():
            raise UsageError("No file has this name, or matches it.")
        if updating:
            return ModelOutcome(name, written=_update_baseline(gate))
        return ModelOutcome(name, check=gate.judge())
    except OnnxLensError as error:
        return ModelOutcome(name, error=without_contents(error))


def _update_baseline(gate: Gate) -> str | None:
    """The path that was written. None if it has no baseline, or one that is a model."""
    target = _json_baseline(gate.config)
    if target is None:
        return None
    if target.exists() and not _is_report(target):
        raise UsageError(f"{target} is not a saved report, so it was left alone. Name another baseline.")
    require_writable(next(path for path in (target, *target.parents) if path.parent.exists()))
    checked = gate.checked()
    for result in checked.partitions.values():
        if result.failure:
            raise UsageError(f"No baseline was written, as {result.name} has no figures. {result.failure}")
    text = json.dumps(checked.as_baseline(), indent=2)
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic(target) as file:
            file.write(f"{text}\n".encode())
    return target.as_posix()


def _is_report(path: Path) -> bool:
    """By its text and not by parsing it, so that one which a merge has damaged still counts."""
    return path.is_file() and bool(re.search(r'"kind":\s*"(cost|report)"', read_text(path)))
