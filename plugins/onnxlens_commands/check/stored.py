"""Opening a saved report. Whatever release wrote it, the rest of the code sees one form."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from onnxlens.model.load import ModelSource
from onnxlens.reporting.report import SCHEMA_VERSION
from onnxlens.support.errors import UsageError
from onnxlens.support.files import read_text
from onnxlens_commands.check.formulas import evaluate_condition
from onnxlens_commands.cost.basis import CHECKSUM_RANGE

_NO_PARTITIONS: dict[str, Any] = {"providers": [], "settings": {}}
_COST_DEFAULTS: dict[str, Any] = {
    "complete": True,
    "lower_bounds": [],
    "measured": False,
    "module_depth": None,
    "modules": [],
    "inputs": [],
    "sizes": {},
    "estimate": None,
}


class SavedReport(NamedTuple):
    """A report's data, with every key that it has today."""

    name: str
    cost: Mapping[str, Any]
    partition: Mapping[str, Any]


def saved_report(source: ModelSource) -> SavedReport | None:
    """None if it is a model, as a file in ONNX's JSON format can be."""
    path = json_path(source)
    if path is None:
        return None
    try:
        data = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The baseline {path} is not valid JSON ({error}). Save it again with `cost -o`.") from error
    if isinstance(data, dict) and "graph" in data and "kind" not in data:
        return None
    if not isinstance(data, dict) or data.get("kind") not in ("cost", "report"):
        raise UsageError(f"The baseline {path} is not the report of one model. Save one with `cost -o`.")
    if not isinstance(data.get("schema"), int) or data["schema"] > SCHEMA_VERSION:
        raise UsageError(f"The baseline {path} is in schema {data.get('schema')}. Upgrade onnxlens to read it.")
    with reading(path.name):
        return upgrade(path.name, data)


def json_path(source: ModelSource | None) -> Path | None:
    """Its path, if it has the name of a saved report."""
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".json":
        return Path(source)
    return None


def upgrade(name: str, data: Mapping[str, Any]) -> SavedReport:
    """From the data of `cost` or of `report`."""
    cost = {**_COST_DEFAULTS, **data.get("cost", data)}
    if "basis" not in cost:
        cost["basis"] = _basis_from_words(cost.get("assumptions", ()))
    checksums = {port: whole % CHECKSUM_RANGE for port, whole in cost["basis"].get("checksums", {}).items()}
    cost["basis"] = {"fingerprints": {}, **cost["basis"], "checksums": checksums}
    if cost["estimate"]:
        point = cost["estimate"]["latency_seconds"]
        cost["estimate"] = {"device_digest": None, "low_seconds": point, "high_seconds": point, **cost["estimate"]}
    return SavedReport(name, cost, {**_NO_PARTITIONS, **(data.get("partition") or {})})


def _basis_from_words(assumptions: list[str]) -> dict[str, Any]:
    """The first release saved assumptions as words alone, and neither the declared shapes nor the values."""
    conditions = {text: _as_condition(text) for text in assumptions}
    return {
        "conditions": list(filter(None, conditions.values())),
        "untestable": [text for text, condition in conditions.items() if not condition],
        "declared_shapes": {},
        "values": {},
    }


def _as_condition(text: str) -> str | None:
    """One that was needed only inside a subgraph is asked of the whole, as the subgraph was counted."""
    text = re.sub(r" in the \w+ of '.*", "", text)
    text = re.sub(r"^(.*) is a multiple of (\d+)$", r"(\1) % \2 == 0", text)
    text = re.sub(r"^(.*) is 1 or (.*)$", r"\1 == 1 or \1 == \2", text)
    try:
        evaluate_condition(text, dict.fromkeys(re.findall(r"\w+", text), 1))
    except ValueError:
        return None
    return text


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UsageError(f"The baseline {name} is damaged: {cause}. Save it again.") from error
