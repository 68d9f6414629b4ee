"""From a label as people write it to the number of a class. No message quotes one, as it is part of a sample."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxlens.api import UsageError


def one_value(label: Any) -> Any:
    """Out of any array or list that holds only it."""
    values = np.asarray(label, object).ravel()
    if len(values) != 1:
        raise UsageError(f"It has {len(values):,} values, and one is needed.")
    return values[0].decode(errors="replace") if isinstance(values[0], bytes) else values[0]


def number(label: Any) -> float | None:
    """None if it is not known."""
    try:
        value = float(str(one_value(label)).replace(",", ".") or "nan")
    except ValueError:
        raise UsageError("It is no number.") from None
    return value if math.isfinite(value) else None


class Classes:
    """A model's classes, by their numbers and by any names that it has for them."""

    def __init__(self, names: Mapping[int, str], count: int | None) -> None:
        self.names = names
        self.count = count
        self._numbers: dict[str, int] = {}
        for spellings in (lambda name: name.split(","), lambda name: [name]):  # "tench, Tinca tinca" is also "tench"
            for index, name in sorted(names.items(), reverse=True):
                self._numbers |= {_plain(each): index for each in spellings(name)}

    def named(self, name: object) -> int | None:
        """The class that has this name, in any case."""
        return self._numbers.get(_plain(str(name)))

    def index(self, label: Any) -> int | None:
        """None for an empty label. A model that gives its labels itself may have any numbers for them."""
        label = label.decode(errors="replace") if isinstance(label, bytes) else label
        if label is None or label == "":
            return None
        if isinstance(label, str) and self.named(label) is not None:
            return self.named(label)
        try:
            value = float({"true": 1, "false": 0}.get(str(label).lower(), label))
        except (TypeError, ValueError):
            if self.names:
                raise UsageError("It is not one of the model's class names.") from None
            raise UsageError("It is not a number, and no config.json names the classes.") from None
        if math.isnan(value):
            return None
        if not value.is_integer() or (self.count and not 0 <= value < self.count):
            bounds = f", from 0 to {self.count - 1}" if self.count else ""
            raise UsageError(f"It is not the number of a class{bounds}.")
        return int(value)


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())
