"""Budgets as people write them: on a command line, in a call, or in pyproject.toml."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from onnxlens.reporting.quantities import QUANTITIES
from onnxlens.support.errors import UsageError, unknown_name
from onnxlens.support.toml_file import TomlFile

_AMOUNT = re.compile(
    r"\+?(\d{1,3}(?:,\d{3})+|[\d_]*\.?\d[\d_]*)(e\+?\d{1,2})?\s*(%|(?:([kmgt])(i)?)?(b)?)", re.IGNORECASE
)
_SECTION = ("tool", "onnxlens")


class Amount(NamedTuple):
    number: Fraction
    percent: bool = False


def read_amount(quantity: str, written: object, relative: bool = False) -> Amount:
    """2G is 2 × 10⁹, 512MB is 512 × 10⁶ and 512MiB is 512 × 2²⁰. An increase may also be a percentage."""
    if quantity not in QUANTITIES:
        raise unknown_name("budget", quantity, QUANTITIES)
    found = _AMOUNT.fullmatch(f"{written:f}" if isinstance(written, float) else str(written).strip())
    in_bytes = quantity.endswith("bytes")
    if not found or (found[3] == "%" and not relative) or (found[6] and not in_bytes) or ("," in found[1] and found[3]):
        examples = ("512MiB" if in_bytes else "2G") + " or 5%" * relative
        raise UsageError(f"The budget for {quantity} must be an amount such as {examples}, not '{written}'.")
    number = Fraction(re.sub("[,_]", "", found[1]) + (found[2] or ""))
    if relative and not found[3] and number.denominator != 1 and quantity != "intensity":
        raise UsageError(f"The increase '{written}' for {quantity} has no unit. For a share, write it like 5%.")
    power = "kmgt".index(found[4].lower()) + 1 if found[4] else 0
    return Amount(number * (1024 if found[5] else 1000) ** power, found[3] == "%")


def nearest_config(folder: Path) -> Path | None:
    """The pyproject.toml of the project that a folder is in."""
    return next(filter(Path.is_file, (parent / "pyproject.toml" for parent in (folder, *folder.parents))), None)


def read_config(path: Path) -> dict[str, Any]:
    """`[tool.onnxlens]`, as the arguments of `check`. Paths in it are relative to the file."""
    file = TomlFile(path)
    tools = file.table(["tool"], file.content.get("tool", {}))
    written = file.table(_SECTION, tools.get("onnxlens", {}))
    config = {}
    for key, content in written.items():
        name, keys = key.replace("-", "_"), [*_SECTION, key]
        if name in _TABLES:
            entries = file.table(keys, content).items()
            config[name] = {k: _checked(file, [*keys, k], _TABLES[name], k, value) for k, value in entries}
        elif name in ("baseline", "ep", "ort_version"):
            config[name] = _checked(file, keys, _setting, name, content, path.parent)
        else:
            raise file.error(keys, unknown_name("key", key, [*_TABLES, "baseline", "ep", "ort_version"]))
    return config


def _checked(file: TomlFile, keys: list[str], read: Callable[..., Any], *arguments: object) -> Any:
    try:
        return read(*arguments)
    except UsageError as error:
        raise file.error(keys, error) from None


def _setting(name: str, content: Any, folder: Path) -> Any:
    words = content if name == "ep" and isinstance(content, list) else [content]
    if not all(isinstance(word, str) for word in words):
        raise UsageError(f"'{name}' must be text in quotes.")
    if name == "ep":
        return [folder / word if Path(word).suffix else word for word in words]
    return folder / content if name == "baseline" else content


def _limit(name: str, written: object, relative: bool = False) -> object:
    read_amount(name, written, relative)
    return written


def _size(name: str, written: object) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", str(written).strip()):
        hint = " A name with dots needs quotes." * isinstance(written, Mapping)
        raise UsageError(f"The size for '{name}' must be a whole number.{hint}")
    return int(str(written))


def _shape(name: str, written: object) -> list[int]:
    return [_size(name, axis) for axis in (written if isinstance(written, list) else re.split("[,x×]", str(written)))]


_TABLES: dict[str, Callable[[str, Any], Any]] = {
    "max": _limit,
    "max_increase": lambda name, written: _limit(name, written, relative=True),
    "dims": _size,
    "shapes": _shape,
    "values": lambda _, written: written,
    "ep_options": lambda _, written: written,
}
