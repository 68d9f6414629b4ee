"""A TOML file that a person wrote, with errors that name the line."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from onnxlens.support.errors import UsageError, unknown_name
from onnxlens.support.files import read_text


class TomlFile:
    """The file's content, and where in it each key stands."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = read_text(path)
        try:
            self.content: dict[str, Any] = tomllib.loads(self._text)
        except tomllib.TOMLDecodeError as error:
            raise UsageError(f"{path} is not valid TOML: {error}.") from error

    def error(self, keys: Sequence[str], message: object) -> UsageError:
        """An error about the value at a path of keys."""
        return UsageError(f"{self.path}, line {self._line(keys)}: {message}")

    def table(self, keys: Sequence[str], content: Any, allowed: Collection[str] | None = None) -> Mapping[str, Any]:
        """`content`, which must be a table with none but the allowed keys."""
        if not isinstance(content, dict):
            raise self.error(keys, f"'{keys[-1]}' must be a table, such as {keys[-1]} = {{ ... }}.")
        for key in content:
            if allowed is not None and key not in allowed:
                raise self.error([*keys, key], unknown_name("key", key, allowed))
        return content

    def _line(self, keys: Sequence[str]) -> int:
        """tomllib keeps no positions, so each key is looked for after the one that holds it."""
        text = re.sub(r"(?m)^\s*#.*", lambda comment: "\n" * comment[0].count("\n"), self._text)
        position = 0
        for key in keys:
            as_key = rf"""(?<![\w-]){re.escape(key)}["']?\s*[=.\]]"""
            found = re.compile(as_key).search(text, position) or re.compile(re.escape(key)).search(text, position)
            position = found.start() if found else position
        return text.count("\n", 0, position) + 1
