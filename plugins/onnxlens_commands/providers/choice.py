"""From `--ep`, `--ep-option` and `--ort-version` to providers."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from onnxlens.providers.checker import EpChecker
from onnxlens.support.errors import UsageError, unknown_name
from onnxlens.support.options import build_options, field_for
from onnxlens_commands.providers.grouping import Provider
from onnxlens_commands.providers.table import ProviderTable
from onnxlens_commands.releases.table import release_number

Ep: TypeAlias = str | os.PathLike[str] | EpChecker
"""A checker's name, the path of a table, or a checker."""


def choose_providers(
    ep: Ep | Sequence[Ep], settings: Mapping[str, Any], ort_version: str | None, known: Mapping[str, EpChecker]
) -> list[Provider]:
    """Every checker that is not live, if none is named. A setting goes to the checkers that have it, and one must."""
    named = [ep] if isinstance(ep, str | os.PathLike | EpChecker) else list(dict.fromkeys(ep))
    checkers = [_checker(each, known) for each in named] or [each for each in known.values() if not each.live]
    checkers = _told_apart(checkers, named)
    for key in settings:
        if not any(field_for(checker.options, key) for checker in checkers):
            fields = (field.name for checker in checkers for field in dataclasses.fields(checker.options))
            raise unknown_name("provider option", key, (name for name in fields if name != "ort_version"))
    if ort_version is not None:
        settings = {**settings, "ort_version": release_number(ort_version)}

    def options(checker: EpChecker) -> Any:
        own = {key: value for key, value in settings.items() if field_for(checker.options, key)}
        return build_options(checker.options, own, checker.name)

    return [Provider(checker, options(checker)) for checker in checkers]


def _told_apart(checkers: list[EpChecker], named: Sequence[Ep]) -> list[EpChecker]:
    """Results go by name, so tables that share one go by their paths."""
    uses = Counter(checker.name for checker in checkers)
    for index, ep in enumerate(named):
        if uses[checkers[index].name] > 1 and not isinstance(ep, EpChecker) and Path(ep).suffix:
            checkers[index] = dataclasses.replace(checkers[index], name=Path(ep).as_posix())
    for name, count in Counter(checker.name for checker in checkers).items():
        if count > 1:
            raise UsageError(f"Two providers are called '{name}'. Name each once, or rename one.")
    return checkers


def _checker(ep: Ep, known: Mapping[str, EpChecker]) -> EpChecker:
    if isinstance(ep, EpChecker):
        return ep
    if isinstance(ep, str) and ep in known:
        return known[ep]
    if not Path(ep).suffix:
        raise unknown_name("provider", os.fspath(ep), known)
    return ProviderTable.read(ep).checker()
