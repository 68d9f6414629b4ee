"""What plugins yield: one frozen record for each thing that they provide."""

from __future__ import annotations

from dataclasses import dataclass, fields, is_dataclass


@dataclass(frozen=True, kw_only=True)
class Record:
    replaces: bool = False
    """Must be True to take the place of a built-in."""

    def _validate(self) -> None:
        """Catch at loading what would otherwise fail far from its cause."""
        for field in fields(self):
            value, kind = getattr(self, field.name), str(field.type)
            wrong = (kind == "str" and not isinstance(value, str)) or (
                kind.startswith("Callable") and not callable(value)
            )
            if wrong and not (value is None and kind.endswith("| None")):
                raise TypeError(f"{type(self).__name__}.{field.name} cannot be {value!r:.40}")
            if field.name == "options" and not is_dataclass(value()):
                raise TypeError(f"{type(self).__name__}.options must be a dataclass")


@dataclass(frozen=True, kw_only=True)
class OpRecord(Record):
    op_type: str
    domain: str = ""


@dataclass(frozen=True, kw_only=True)
class NamedRecord(Record):
    name: str


@dataclass(frozen=True)
class NoOptions:
    """The options of a transform or a checker that has none."""
