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

from onnxlens.support.toml_file import TomlFile

FORMAT = 1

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

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Device:
        """An error names the line."""
        file = TomlFile(Path(path))
        content = {key.replace("-", "_"): value for key, value in file.content.items()}
        if str(content.get("format", FORMAT)).strip() != str(FORMAT):
            raise file.error(["format"], f"this onnxlens reads format {FORMAT}, not {content['format']!r}. Upgrade it.")
        file.table([], content, ("format", "name", *_RATES, "classes", "measured_on"))
        for key in (key for key in _RATES if key not in content):
            raise file.error([], f"it lacks '{key}'. A device needs {' and '.join(_RATES)}, such as 50e9.")
        macs, traffic = (_number(file, [key], content[key], may_be_zero=False) for key in _RATES)
        classes = {
            name: {
                term: _number(file, ["classes", name, term], each)
                for term, each in file.table(["classes", name], terms).items()
            }
            for name, terms in file.table(["classes"], content.get("classes", {})).items()
        }
        measured_on = file.table(["measured_on"], content.get("measured_on", {}))
        return cls(str(content.get("name") or Path(path).stem), macs, traffic, classes, measured_on)

    @property
    def digest(self) -> str:
        """Changes when any of its rates does."""
        rates = json.dumps([self.macs_per_second, self.bytes_per_second, self.classes], sort_keys=True)
        return f"{zlib.crc32(rates.encode()):08x}"

    def as_toml(self) -> str:
        """JSON's strings and numbers are TOML's too."""
        lines = [f"format = {FORMAT}", f"name = {_written(self.name)}"]
        lines += [f"{key} = {getattr(self, key):.3e}" for key in _RATES]
        lines += ["", "[measured_on]", *(f"{key} = {_written(value)}" for key, value in self.measured_on.items())]
        lines += ["", "[classes]  # the seconds for each unit of a term"]
        for name, terms in self.classes.items():
            written = ", ".join(f"{_key(term)} = {seconds:.3g}" for term, seconds in terms.items())
            lines.append(f"{_key(name)} = {{ {written} }}")
        return "\n".join(lines) + "\n"


def _written(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _key(name: str) -> str:
    return name if name.replace("-", "_").isidentifier() and name.isascii() else _written(name)


def _number(file: TomlFile, keys: list[str], written: object, may_be_zero: bool = True) -> float:
    try:
        number = float(str(written))
    except ValueError:
        number = math.nan
    if not (0 < number < math.inf or (may_be_zero and number == 0)):
        raise file.error(
            keys, f"'{keys[-1]}' must be a number above zero, with no unit, such as 50e9. It is {written!r}."
        )
    return number
