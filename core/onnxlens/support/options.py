"""Filling a plugin's options dataclass from words on a command line, or from a caller's values."""

from __future__ import annotations

import dataclasses
import math
import re
import types
import typing
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Literal

from onnxlens.support.errors import UsageError, unknown_name

_TRUTH = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}


def field_for(options: type, key: str) -> str | None:
    """`RequireStaticInputShapes` and `require-static-input-shapes` both mean `require_static_input_shapes`."""
    wanted = re.sub("[-_]", "", key).lower()
    return next((f.name for f in dataclasses.fields(options) if f.name.replace("_", "") == wanted), None)


@cache
def field_types(options: type) -> dict[str, Any]:
    """Each field's type, without `| None`."""
    hints = typing.get_type_hints(options)
    return {field.name: _required(hints[field.name]) for field in dataclasses.fields(options)}


def _required(kind: Any) -> Any:
    if typing.get_origin(kind) in (types.UnionType, typing.Union):
        return next(member for member in typing.get_args(kind) if member is not types.NoneType)
    return kind


def item_type(kind: Any) -> Any | None:
    """The type of the items, if this is a list or a tuple."""
    origin = typing.get_origin(kind)
    return typing.get_args(kind)[0] if origin not in (None, Literal) else None


def build_options(options: type, given: Mapping[str, Any], owner: str) -> Any:
    """An instance of the dataclass. `owner` is who errors say that the options belong to."""
    kinds = field_types(options)
    values = {}
    for key, value in given.items():
        name = field_for(options, key)
        if name is None:
            raise unknown_name(f"option of {owner}", key, kinds)
        values[name] = _converted(kinds[name], value, key)
    try:
        return options(**values)
    except (ValueError, TypeError) as error:
        raise UsageError(f"{owner}: {error}") from error


def _pairs(words: Iterable[str], key: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not (name and equals):
            raise UsageError(f"The option {key} takes NAME=VALUE, not '{word}'.")
        if pairs.setdefault(name, text) != text:
            raise UsageError(f"The option {key} gives '{name}' as both {pairs[name]} and {text}. Keep one.")
    return pairs


def _converted(kind: Any, value: Any, key: str) -> Any:
    if typing.get_origin(kind) is Mapping:
        return dict(value) if isinstance(value, Mapping) else _pairs([value] if isinstance(value, str) else value, key)
    if item := item_type(kind):
        items = filter(None, re.split("[,;]", value)) if isinstance(value, str) else value
        if item is not str:  # a flag may be repeated, and each may hold a list
            items = [part for each in items for part in (each.split(",") if isinstance(each, str) else [each])]
        return tuple(_converted(item, each, key) for each in items)
    if typing.get_origin(kind) is Literal:
        choices = {str(choice): choice for choice in typing.get_args(kind)}
        if str(value) not in choices:
            raise unknown_name(f"choice for {key}", str(value), choices)
        return choices[str(value)]
    if not isinstance(value, str):
        return value
    try:
        converted = _TRUTH[value.strip().lower()] if kind is bool else kind(value)
        if kind is float and math.isnan(converted):
            raise ValueError
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}.get(kind, kind.__name__)
        raise UsageError(f"The option {key} takes {wanted}, not '{value}'.") from None
    return converted
