"""What a model is held against: the data of an earlier report, whether saved or made just now."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from typing import Any, NoReturn

from onnxlens.algebra.dims import for_ranking, formula
from onnxlens.reporting.figures import at_sizes
from onnxlens.shapes.binding import axes_text
from onnxlens.shapes.branches import DEARER_BRANCH
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import UsageError
from onnxlens_commands.check.formulas import evaluate_condition, evaluate_formula
from onnxlens_commands.check.stored import SavedReport, reading
from onnxlens_commands.cost.basis import Basis
from onnxlens_commands.cost.breakdown import Ranking
from onnxlens_commands.cost.command import breakdown_of
from onnxlens_commands.cost.findings import Port
from onnxlens_commands.cost.report import CostReport

_OF_THE_FILE = ("parameters", "weight_bytes", "model_bytes")


class Baseline:
    """Figures from a report's upgraded data, at the sizes of the model that is checked."""

    def __init__(self, saved: SavedReport, current: CostReport) -> None:
        self.name, self._cost, self._partition = saved
        self._current = current
        with reading(self.name):
            self.module_depth = int(self._cost["module_depth"] or 0) or None
            self.complete = bool(self._cost["complete"]) and not self._cost["lower_bounds"]
            self._basis = Basis(*(self._cost["basis"][each.name] for each in fields(Basis)))
            self._sizes = self._sizes_like(current)

    @property
    def untested(self) -> tuple[str, ...]:
        """What it assumes in words, and the model that is checked does not."""
        return tuple(str(text) for text in self._basis.untestable if text not in self._current.assumptions)

    @property
    def op_counts(self) -> dict[str, int]:
        """How many nodes it had of each op."""
        with reading(self.name):
            return {op: int(count) for op, count in self._cost["op_counts"].items()}

    def is_lower_bound(self, quantity: str) -> bool:
        """Whether one of its totals leaves something out."""
        with reading(self.name):
            partial = self._cost["lower_bounds"]
            return quantity in partial or (quantity == "intensity" and bool(partial))

    def total(self, quantity: str) -> int | float:
        """One of its totals, or its number of nodes."""
        with reading(self.name):
            if quantity == "nodes":
                return sum(self.op_counts.values())
            if quantity not in _OF_THE_FILE:
                self._require_same_inputs()
                self._require_conditions()
            return self._latency() if quantity == "latency" else self._number(self._cost["totals"][quantity])

    def _latency(self) -> float:
        """An estimate is a number, which holds only on its device and at its sizes."""
        saved, current = self._cost["estimate"], self._current.estimate
        if not (saved and current and saved["device"] == current.device):
            raise UsageError(f"The baseline {self.name} has no estimate for this device. Save it with --device.")
        if saved["device_digest"] not in (None, current._device_digest):
            raise UsageError(
                f"The baseline {self.name} is for other rates than {current.device} has now. Save it again."
            )
        if any(self._sizes.get(name) != size for name, size in saved["sizes"].items()):
            self._refuse(f"has its latency{at_sizes(saved['sizes'])}")
        return float(self._number(saved["latency_seconds"]))

    def require_settings(self, provider: str, settings: Mapping[str, str]) -> None:
        """Raise if it records other options for the provider. An option that one side lacks is from another release."""
        with reading(self.name):
            for key, saved in self._partition["settings"].get(provider, {}).items():
                if settings.get(key, saved) != saved:
                    raise UsageError(
                        f"The baseline {self.name} was saved with {key}={saved} for {provider}, not {settings[key]}. "
                        "Save it with the options that are checked."
                    )

    def on_provider(self, quantity: str, provider: str, fixed_copy: bool) -> int:
        """How many partitions or copies it had on a provider. A fixed copy is held against a fixed copy."""
        with reading(self.name):
            self._require_same_inputs()
            entries = {entry["name"]: entry for entry in self._partition["providers"]}
            if quantity not in entries.get(provider, ()):
                raise UsageError(
                    f"The baseline {self.name} has no {quantity} for {provider}. Save it with `report -o`."
                )
            fixed = entries[provider].get("if_fixed") if fixed_copy else None
            if fixed_copy and not fixed and any(map(_is_open, self._cost["inputs"])):
                self._refuse(f"has {quantity} only for the file, and a copy with fixed sizes is judged")
            saved = (fixed or entries[provider])[quantity]
            return len(saved) if quantity == "partitions" else int(saved)

    def modules(self, quantity: str) -> dict[str, int | float]:
        """A quantity for each of its modules."""
        with reading(self.name):
            return {str(row["name"]): self._number(row[quantity]) for row in self._cost["modules"]}

    def _sizes_like(self, current: CostReport) -> dict[str, int]:
        """Its symbols are bound by name, or by where they stand in the inputs, as exporters rename them."""
        sizes = dict(current.sizes)
        for old, new in self._paired_inputs():
            axes = zip(old["shape"] or (), new.shape or (), strict=False)
            sizes |= {symbol: size for symbol, size in axes if isinstance(symbol, str) and isinstance(size, int)}
        measured = {symbol for symbol in current.sizes if current.measured and self._cost["measured"]}
        for name, size in self._cost["sizes"].items():
            if current.sizes.get(name, size) != size and name not in measured:
                raise UsageError(
                    f"The baseline {self.name} was saved at {name}={size}, not {current.sizes[name]}. "
                    "Check at its sizes, or save it with none bound."
                )
        return sizes

    def _paired_inputs(self) -> list[tuple[Mapping[str, Any], Port]]:
        """By name; and those that were renamed, in order."""
        old = {port["name"]: port for port in self._cost["inputs"]}
        new = {p.name: p for p in self._current.inputs}
        renamed = zip((n for n in old if n not in new), (n for n in new if n not in old), strict=False)
        return [(old[a], new[b]) for a, b in (*((name, name) for name in old if name in new), *renamed)]

    def _require_same_inputs(self) -> None:
        for old, new in self._paired_inputs():
            if old["shape"] is not None and new.shape is not None and not self._is_comparable(old, new):
                shapes = axes_text(old["shape"]), axes_text(list(map(formula, new.shape)))
                self._refuse(f"has '{old['name']}' as {shapes[0]}, and the model is checked at {shapes[1]}")
        basis = self._current._basis
        measured = self._current.measured and self._cost["measured"]
        for name in () if measured else self._basis.other_contents(basis):
            self._refuse(f"was saved with other contents for '{name}'")
        for name, checksum in self._basis.checksums.items():
            if basis.checksums.get(name, checksum) != checksum:
                self._refuse(f"was measured on other contents of '{name}', which decide its sizes")
        texts = self._basis.untestable, self._current.assumptions
        was_open, is_open = (any(str(text).endswith(DEARER_BRANCH) for text in each) for each in texts)
        if was_open and not is_open and (basis.values or basis.fingerprints or self._current.measured):
            self._refuse("counts the dearer branch of an If, and this check picks a branch")

    def _is_comparable(self, old: Mapping[str, Any], new: Port) -> bool:
        """Shapes may differ only where both files fix them, which is a change of the model and not of the question."""
        before = self._basis.declared_shapes.get(old["name"])
        after = self._current._basis.declared_shapes[new.name]
        shape = new.shape or ()
        old_shape = old["shape"]
        if len(old_shape) != len(shape):
            known = [self._number(size) for size in old_shape if isinstance(size, int) or size in self._sizes]
            return math.prod(known) <= math.prod(size for size in shape if type(size) is int)
        for axis, (written, size) in enumerate(zip(old_shape, shape, strict=True)):
            if type(size) is int and (was := self._number(written)) != size:
                # Where it is not known what was fixed, a smaller baseline can only overstate growth.
                was_fixed = before[axis] == was if before else was < size
                if not (was_fixed and after and after[axis] == size):
                    return False
        return True

    def _require_conditions(self) -> None:
        for condition in self._basis.conditions:
            with suppress(KeyError):  # a size that it alone has is free to meet the condition
                if not evaluate_condition(condition, self._sizes):
                    sizes = {name: size for name, size in self._sizes.items() if name in re.findall(r"\w+", condition)}
                    self._refuse(f"holds only where {condition:.200}, and so not{at_sizes(sizes)}")

    def _refuse(self, reason: str) -> NoReturn:
        raise UsageError(f"The baseline {self.name} {reason}. Save it with the sizes and values that are checked.")

    def _number(self, quantity: object) -> int | float:
        try:
            return evaluate_formula(quantity, self._sizes)
        except KeyError as error:
            raise UsageError(f"The baseline {self.name} depends on the size {error}, which is not bound.") from None


def _is_open(port: Mapping[str, Any]) -> bool:
    return port["shape"] is None or not all(isinstance(size, int) for size in port["shape"])


def saved_sizes(report: SavedReport, model: SizedModel) -> dict[str, int]:
    """For the open sizes in a model's inputs, the numbers that a report was saved at."""
    inputs = model.inference.inputs.items()
    with reading(report.name):
        shapes = {port["name"]: port["shape"] or () for port in report.cost["inputs"]}
        axes = (pair for name, own in inputs for pair in zip(own.shape or (), shapes.get(name, ()), strict=False))
        return {formula(size): saved for size, saved in axes if type(saved) is int and formula(size).isidentifier()}


def by_module(model: SizedModel, quantity: str, depth: int | None) -> dict[str, int]:
    """A quantity for each of a model's modules, to hold against `Baseline.modules`."""
    breakdown = breakdown_of(model, Ranking(depth=depth))
    return {row.name: for_ranking(getattr(row, quantity), {}) for row in breakdown.rows(breakdown.shown, "module")}
