"""What a model is held against: the data of an earlier report, whether saved or made just now."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onnxlens.algebra.parsing import evaluate_formula
from onnxlens.commands.cost.report import CostReport
from onnxlens.reporting.report import SCHEMA_VERSION
from onnxlens.support.errors import UsageError
from onnxlens.support.files import read_text


def saved_report(path: Path) -> dict[str, Any] | None:
    """A saved report's data. None if the file is a model, as one in ONNX's JSON format can be."""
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
    return data


class Baseline:
    """Figures from a report's data, at the sizes of the model that is checked."""

    def __init__(self, name: str, data: Mapping[str, Any], current: CostReport) -> None:
        self.name = name
        self._partition = data.get("partition") or {}
        with self._reading():
            self._cost = data.get("cost", data)
            self.module_depth = int(self._cost.get("module_depth") or 0) or None
            self.complete = bool(self._cost.get("complete", True)) and not self._cost.get("lower_bounds")
            self._sizes = self._sizes_like(current)

    def total(self, quantity: str) -> int | float:
        """One of its totals, or its number of nodes."""
        with self._reading():
            if quantity == "nodes":
                return sum(map(int, self._cost["op_counts"].values()))
            return self._number(self._cost["totals"][quantity])

    def partitions(self, provider: str) -> int:
        """How many partitions it had on a provider."""
        with self._reading():
            counts = {entry["name"]: len(entry["partitions"]) for entry in self._partition.get("providers", ())}
        if provider not in counts:
            raise UsageError(f"The baseline {self.name} has no partitions for {provider}. Save it with `report -o`.")
        return counts[provider]

    def modules(self, quantity: str) -> dict[str, int | float]:
        """A quantity for each of its modules."""
        with self._reading():
            return {str(row["name"]): self._number(row[quantity]) for row in self._cost.get("modules", ())}

    def _sizes_like(self, current: CostReport) -> dict[str, int]:
        """Its symbols are bound by name, or by where they stand in the inputs, as exporters rename them."""
        sizes, shapes = dict(current.sizes), {port.name: port.shape or () for port in current.inputs}
        for port in self._cost.get("inputs", ()):
            axes = zip(port["shape"] or (), shapes.get(port["name"], ()), strict=False)
            sizes |= {symbol: size for symbol, size in axes if isinstance(symbol, str) and isinstance(size, int)}
        measured = {symbol for symbol in current.sizes if current.measured and self._cost.get("measured")}
        for name, size in self._cost.get("sizes", {}).items():
            if current.sizes.get(name, size) != size and name not in measured:
                raise UsageError(
                    f"The baseline {self.name} was saved at {name}={size}, not {current.sizes[name]}. "
                    "Check at its sizes, or save it with none bound."
                )
        return sizes

    def _number(self, quantity: object) -> int | float:
        try:
            return evaluate_formula(quantity, self._sizes)
        except KeyError as error:
            raise UsageError(f"The baseline {self.name} depends on the size {error}, which is not bound.") from None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise UsageError(f"The baseline {self.name} is damaged: {cause}. Save it again.") from error
