"""Element types, known everywhere by their numpy-style names."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto, helper

_RENAMED = {"FLOAT": "float32", "DOUBLE": "float64"}
_NAMES = {code: _RENAMED.get(name, name.lower()) for name, code in TensorProto.DataType.items() if code}
_CODES = {name: code for code, name in _NAMES.items()}


def _width(name: str) -> int | None:
    """The first number in a type's name is its width: int4, bfloat16, float8e4m3fn."""
    digits = name.lstrip("abcdefghijklmnopqrstuvwxyz").partition("e")[0]
    return int(digits) if digits else None


_BITS: dict[str | None, int | None] = {name: _width(name) for name in _CODES} | {"bool": 8, None: None}


def dtype_name(code: int) -> str | None:
    """The name of a `TensorProto.DataType`, such as "float32". None if it is undefined."""
    return _NAMES.get(code)


def dtype_code(name: str | None) -> int:
    """The `TensorProto.DataType` of a name."""
    return _CODES.get(name or "", TensorProto.UNDEFINED)


def dtype_names() -> list[str]:
    """Every type that the installed onnx has."""
    return list(_CODES)


def dtype_bits(name: str | None) -> int | None:
    """The packed width of one element. None for strings and unknown types."""
    return _BITS.get(name)


def numpy_dtype(name: str | None) -> np.dtype[Any]:
    """The numpy type for a name, such as "bfloat16"."""
    return np.dtype(helper.tensor_dtype_to_np_dtype(dtype_code(name)))


def is_float(name: str | None) -> bool:
    """Whether a type is a floating-point one, of any width."""
    return name is not None and "float" in name
