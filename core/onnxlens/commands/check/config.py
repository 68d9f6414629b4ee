"""`[tool.onnxlens]` in pyproject.toml."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from onnxlens.commands.check.accuracy import read_floor
from onnxlens.commands.check.budgets import Budget
from onnxlens.support.errors import UsageError, unknown_name
from onnxlens.support.toml_file import TomlFile

_SECTION = ("tool", "onnxlens")
_SETTINGS = ("baseline", "device", "ep", "inputs", "mask", "ort_version", "partitions_as_is")


@dataclass(frozen=True)
class Config:
    """What a project asks of its model. Each field is a key of the section."""

    max: Mapping[str, Budget] = field(default_factory=dict)
    max_increase: Mapping[str, Budget] = field(default_factory=dict)
    min: Mapping[str, float] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)
    ep_options: Mapping[str, Any] = field(default_factory=dict)
    baseline: Path | None = None
    ep: Sequence[str | Path] = ()
    ort_version: str | None = None
    partitions_as_is: bool = False
    inputs: Sequence[Path] = ()
    mask: str | None = None
    device: Path | None = None


def nearest_config(folder: Path) -> Path | None:
    """The pyproject.toml of the project that a folder is in."""
    return next(filter(Path.is_file, (parent / "pyproject.toml" for parent in (folder, *folder.parents))), None)


def read_config(path: Path) -> Config:
    """Paths in it are relative to the file."""
    file = TomlFile(path)
    tools = file.table(["tool"], file.content.get("tool", {}))
    written = file.table(_SECTION, tools.get("onnxlens", {}))
    config: dict[str, Any] = {}
    for key, content in written.items():
        name, keys = key.replace("-", "_"), [*_SECTION, key]
        if name in _TABLES:
            entries = file.table(keys, content).items()
            config[name] = {k: _checked(file, [*keys, k], _TABLES[name], k, value) for k, value in entries}
        elif name in _SETTINGS:
            config[name] = _checked(file, keys, _setting, name, content, path.parent)
        else:
            raise file.error(keys, unknown_name("key", key, [*_TABLES, *_SETTINGS]))
    return Config(**config)


def _checked(file: TomlFile, keys: list[str], read: Callable[..., Any], *arguments: object) -> Any:
    try:
        return read(*arguments)
    except UsageError as error:
        raise file.error(keys, error) from None


def _setting(name: str, content: Any, folder: Path) -> Any:
    if name == "partitions_as_is":
        if str(content).lower() not in ("true", "false"):
            raise UsageError(f"'{name}' must be true or false.")
        return str(content).lower() == "true"
    words = content if name in ("ep", "inputs") and isinstance(content, list) else [content]
    if not all(isinstance(word, str) for word in words):
        raise UsageError(f"'{name}' must be text in quotes.")
    if name == "inputs":
        return [folder / word for word in words]
    if name == "ep":
        return [folder / word if Path(word).suffix else word for word in words]
    return folder / content if name in ("baseline", "device") else content


def _size(name: str, written: object) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", str(written).strip()):
        hint = " A name with dots needs quotes." if isinstance(written, Mapping) else ""
        raise UsageError(f"The size for '{name}' must be a whole number.{hint}")
    return int(str(written))


def _shape(name: str, written: object) -> list[int]:
    return [_size(name, axis) for axis in (written if isinstance(written, list) else re.split("[,x×]", str(written)))]


_TABLES: dict[str, Callable[[str, Any], Any]] = {
    "max": Budget.read,
    "max_increase": partial(Budget.read, relative=True),
    "min": read_floor,
    "dims": _size,
    "shapes": _shape,
    "values": lambda _, written: written,
    "ep_options": lambda _, written: written,
}
