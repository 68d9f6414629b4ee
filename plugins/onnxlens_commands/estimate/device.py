"""Device files: what `calibrate` measured on a machine, or two rates from its data sheet."""

from __future__ import annotations

import json
import math
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxlens_commands.toml_file import TomlFile

FORMAT = 2
UNKNOWN_RANGE = 0.7, 1.9
"""For a file without evidence of its own, as those of format 1 are. The worst that they were seen to miss by."""

_ENDS = "low", "high"
_RATES = "macs_per_second", "bytes_per_second"


@dataclass(frozen=True)
class Device:
    """Without classes, it gives a roofline."""

    name: str
    macs_per_second: float
    bytes_per_second: float
    classes: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """By class of kernels, the seconds for each unit of each term."""
    measured_on: Mapping[str, Any] = field(default_factory=dict)
    range: tuple[float, float] = UNKNOWN_RANGE
    """What an estimate is multiplied by, for the least and the most that a real run should take."""
    largest_timed: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """By class and term, the most that one kernel had in the calibration."""

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Device:
        """An error names the line."""
        file = TomlFile(Path(path))
        content = {key.replace("-", "_"): value for key, value in file.content.items()}
        version = content.get("format", FORMAT)
        if str(version).strip() not in ("1", str(FORMAT)):
            raise file.error(["format"], f"this onnxlens reads formats 1 and {FORMAT}, not {version!r}. Upgrade it.")
        file.table([], content, ("format", "name", *_RATES, "classes", "measured_on", "range", "largest_timed"))
        for key in _RATES:
            if key not in content:
                raise file.error([], f"it lacks '{key}'. A device needs {' and '.join(_RATES)}, such as 50e9.")
        macs, traffic = (_number(file, [key], content[key], may_be_zero=False) for key in _RATES)
        usual = dict(zip(_ENDS, UNKNOWN_RANGE, strict=True))
        ends = {**usual, **file.table(["range"], content.get("range", {}), _ENDS)}
        low, high = (_number(file, ["range", end], ends[end]) for end in _ENDS)
        if not low <= 1 <= high:
            raise file.error(["range"], "'low' must be at most 1, and 'high' at least 1.")
        return cls(
            name=str(content.get("name") or Path(path).stem),
            macs_per_second=macs,
            bytes_per_second=traffic,
            classes=_by_class(file, "classes", content),
            measured_on=file.table(["measured_on"], content.get("measured_on", {})),
            range=(low, high),
            largest_timed=_by_class(file, "largest_timed", content),
        )

    @property
    def digest(self) -> str:
        """Changes when any of its rates does."""
        rates = json.dumps([self.macs_per_second, self.bytes_per_second, self.classes], sort_keys=True)
        return f"{zlib.crc32(rates.encode()):08x}"

    def as_toml(self) -> str:
        """With three digits for each rate, which is more than a calibration knows."""
        import tomli_w

        rates = {key: _rounded(getattr(self, key)) for key in _RATES}
        content = {"format": FORMAT, "name": self.name, **rates, "measured_on": dict(self.measured_on)}
        content["range"] = dict(zip(_ENDS, map(_rounded, self.range), strict=True))
        for key, table in ("classes", self.classes), ("largest_timed", self.largest_timed):
            content[key] = {name: {term: _rounded(terms[term]) for term in terms} for name, terms in table.items()}
        return tomli_w.dumps(content)


def _by_class(file: TomlFile, key: str, content: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    return {
        name: {term: _number(file, [key, name, term], each) for term, each in file.table([key, name], terms).items()}
        for name, terms in file.table([key], content.get(key, {})).items()
    }


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")


def _number(file: TomlFile, keys: list[str], written: object, may_be_zero: bool = True) -> float:
    try:
        number = float(str(written))
    except ValueError:
        number = math.nan
    if not (0 < number < math.inf or (may_be_zero and number == 0)):
        wanted = "a number above zero, with no unit, such as 50e9"
        raise file.error(keys, f"'{keys[-1]}' must be {wanted}. It is {written!r}.")
    return number
