"""Amounts as people write them."""

from __future__ import annotations

import re
from fractions import Fraction
from typing import Literal, NamedTuple

_NUMBER = r"\+?(?P<digits>\d{1,3}(?:,\d{3})+|[\d_]*\.?\d[\d_]*)(?P<exponent>e[+-]?\d{1,2})?\s*"
_UNIT = r"(?P<unit>%|[mµμu]?s|(?:(?P<prefix>[kmgt])(?P<binary>i)?)?(?P<bytes>b)?)"
_SECONDS = {"s": 1, "ms": 10**3, "µs": 10**6, "μs": 10**6, "us": 10**6}


class Amount(NamedTuple):
    """A number, and what its unit shows it to be."""

    value: Fraction
    kind: Literal["bare", "count", "bytes", "seconds", "percent"]


def read_amount(written: object) -> Amount | None:
    """2G is 2 × 10⁹, 512MB is 512 × 10⁶, 512MiB is 512 × 2²⁰, and 20ms is 0.02. None if it is no amount."""
    found = re.fullmatch(_NUMBER + _UNIT, str(written).strip().lower())
    if not found or ("," in found["digits"] and found["unit"]):  # 1,500G may mean one and a half
        return None
    number = Fraction(re.sub("[,_]", "", found["digits"]) + (found["exponent"] or ""))
    if found["unit"] in _SECONDS:
        return Amount(number / _SECONDS[found["unit"]], "seconds")
    if found["unit"] in ("", "%"):
        return Amount(number, "percent" if found["unit"] else "bare")
    power = "kmgt".index(found["prefix"]) + 1 if found["prefix"] else 0
    return Amount(number * (1024 if found["binary"] else 1000) ** power, "bytes" if found["bytes"] else "count")
