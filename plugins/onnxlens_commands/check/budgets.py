"""Budgets as people write them."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from onnxlens.reporting.quantities import QUANTITIES
from onnxlens.support.errors import UsageError, unknown_name
from onnxlens_commands.amounts import read_amount

_KINDS = {"count": ("bare", "count"), "ratio": ("bare", "count"), "bytes": ("bare", "count", "bytes")}
_EXAMPLES = {"bytes": "an amount such as 512MiB", "seconds": "a time with its unit, such as 20ms"}


@dataclass(frozen=True)
class Budget:
    """A limit on a quantity or, if relative, on how far it may grow."""

    quantity: str
    amount: Fraction
    relative: bool
    percent: bool

    @classmethod
    def read(cls, quantity: str, written: object, relative: bool = False) -> Budget:
        """An amount in the quantity's unit. An increase may also be a percentage."""
        if quantity not in QUANTITIES:
            raise unknown_name("budget", quantity, QUANTITIES)
        unit = QUANTITIES[quantity].unit
        amount = read_amount(written)
        is_share = amount is not None and amount.kind == "percent" and relative
        if amount is None or not (is_share or amount.kind in _KINDS.get(unit, [unit])):
            example = _EXAMPLES.get(unit, "an amount such as 2G") + (" or 5%" if relative else "")
            raise UsageError(f"The budget for {quantity} must be {example}, not '{written}'.")
        if relative and amount.kind == "bare" and amount.value.denominator != 1 and unit != "ratio":
            raise UsageError(f"The increase '{written}' for {quantity} has no unit. For a share, write it like 5%.")
        return cls(quantity, amount.value, relative, is_share)

    def limit(self, baseline: float) -> Fraction:
        """The most that is allowed. A budget that is not relative has a baseline of 0."""
        return Fraction(baseline) * (1 + self.amount / 100) if self.percent else Fraction(baseline) + self.amount
