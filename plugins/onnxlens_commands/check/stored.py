"""Opening a saved report. Whatever release wrote it, the rest of the code sees one form."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onnxlens.algebra.parsing import evaluate_condition
from onnxlens.reporting.report import SCHEMA_VERSION
from onnxlens.support.errors import UsageError
from onnxlens.support.files import read_text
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


def saved_report(path: Path) -> dict[str, Any] | None:
    """A saved report's data, upgraded. None if the file is a model, as one in ONNX's JSON format can be."""
    if path.suffix.lower() != ".json":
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
        return upgrade(data)


def upgrade(data: Mapping[str, Any]) -> dict[str, Any]:
    """The report's `cost` and `partition`, with every key that they have today."""
    cost = {**_COST_DEFAULTS, **data.get("cost", data)}
    if "basis" not in cost:
        cost["basis"] = _basis_from_words(cost.get("assumptions", ()))
    checksums = {name: whole % CHECKSUM_RANGE for name, whole in cost["basis"].get("checksums", {}).items()}
    cost["basis"] = {"fingerprints": {}, **cost["basis"], "checksums": checksums}
    if cost["estimate"]:
        point = cost["estimate"]["latency_seconds"]
        cost["estimate"] = {"device_digest": None, "low_seconds": point, "high_seconds": point, **cost["estimate"]}
    return {"cost": cost, "partition": {**_NO_PARTITIONS, **(data.get("partition") or {})}}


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
