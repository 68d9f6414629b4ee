"""Budgets as people write them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from fractions import Fraction

from onnxlens.reporting.quantities import QUANTITIES
from onnxlens.support.errors import UsageError, unknown_name

_AMOUNT = re.compile(
    r"\+?(?P<digits>\d{1,3}(?:,\d{3})+|[\d_]*\.?\d[\d_]*)(?P<exponent>e\+?\d{1,2})?\s*"
    r"(?P<unit>%|(?:(?P<prefix>[kmgt])(?P<binary>i)?)?(?P<bytes>b)?)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Budget:
    """A limit on a quantity or, if relative, on how far it may grow."""

    quantity: str
    amount: Fraction
    relative: bool
    percent: bool

    @classmethod
    def read(cls, quantity: str, written: object, relative: bool = False) -> Budget:
        """2G is 2 × 10⁹, 512MB is 512 × 10⁶ and 512MiB is 512 × 2²⁰. An increase may also be a percentage."""
        if quantity not in QUANTITIES:
            raise unknown_name("budget", quantity, QUANTITIES)
        unit = QUANTITIES[quantity].unit
        if unit == "seconds" and not (relative and str(written).strip().endswith("%")):
            return cls(quantity, _seconds(quantity, written), relative, percent=False)
        found = _AMOUNT.fullmatch(f"{written:f}" if isinstance(written, float) else str(written).strip())
        if not found or not _suits(found, unit, relative):
            examples = ("512MiB" if unit == "bytes" else "2G") + (" or 5%" if relative else "")
            raise UsageError(f"The budget for {quantity} must be an amount such as {examples}, not '{written}'.")
        number = Fraction(re.sub("[,_]", "", found["digits"]) + (found["exponent"] or ""))
        if relative and not found["unit"] and number.denominator != 1 and unit != "ratio":
            raise UsageError(f"The increase '{written}' for {quantity} has no unit. For a share, write it like 5%.")
        power = "kmgt".index(found["prefix"].lower()) + 1 if found["prefix"] else 0
        return cls(quantity, number * (1024 if found["binary"] else 1000) ** power, relative, found["unit"] == "%")

    def limit(self, baseline: float) -> Fraction:
        """The most that is allowed. A budget that is not relative has a baseline of 0."""
        return Fraction(baseline) * (1 + self.amount / 100) if self.percent else Fraction(baseline) + self.amount


def _seconds(quantity: str, written: object) -> Fraction:
    found = re.fullmatch(r"\+?(?P<number>\d*\.?\d+)\s*(?P<prefix>[mµμu]?)s", str(written).strip().lower())
    if not found:
        raise UsageError(f"The budget for {quantity} must be a time with its unit, such as 20ms, not '{written}'.")
    return Fraction(found["number"]) / {"": 1, "m": 10**3}.get(found["prefix"], 10**6)


def _suits(found: re.Match[str], unit: str, relative: bool) -> bool:
    share_of_nothing = found["unit"] == "%" and not relative
    bytes_of_a_count = found["bytes"] and unit != "bytes"
    decimal_comma = "," in found["digits"] and found["unit"]  # 1,500G may mean one and a half
    return not (share_of_nothing or bytes_of_a_count or decimal_comma)
