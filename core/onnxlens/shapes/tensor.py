"""What is known about one value in a graph."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from onnxlens.algebra.dims import ceil_div, is_static, product, total
from onnxlens.algebra.types import Dim, Shape
from onnxlens.model.dtypes import dtype_bits
from onnxlens.model.graph import Weight
from onnxlens.model.storage import Array
from onnxlens.support.errors import NoFormula

MAX_VALUE_SIZE = 64
"""Contents are followed for tensors of up to this many elements, which is enough for shape arithmetic."""


@dataclass(frozen=True, slots=True, eq=False)
class Tensor:
    """A value's type, shape and contents, each None where it is not known.

    `value` is an object array of ints, floats, bools and formulas, with None for an unknown element.
    A sequence has no shape of its own and holds its tensors in `items`.
    """

    dtype: str | None = None
    shape: Shape | None = None
    value: Array | None = None
    items: tuple[Tensor, ...] | None = None
    weight: Weight | None = None
    """Set by the core on a stored tensor. It stays set where a rule returns its input as it is."""
    hidden_by: str | None = None
    """Set by the core on a value of unknown shape: the node or input at fault."""
    repeated: tuple[Tensor, Dim] | None = None
    """In place of `items`, for a sequence of like tensors whose length is a formula: one of them, and the length."""
    summary: Any = None
    """What rules tell each other of contents that are too large to follow. The core only passes it on."""

    @classmethod
    def of(cls, dtype: str | None, value: object) -> Tensor:
        """A tensor with these contents, given as an array, nested lists or one element."""
        array = np.asarray(value, dtype=object)
        return cls(dtype, array.shape, array)

    @property
    def is_small(self) -> bool:
        """Whether contents of this shape are worth following."""
        shape = self.shape
        return shape is not None and is_static(shape) and math.prod(filter(None, shape)) <= MAX_VALUE_SIZE

    @property
    def size_in_bytes(self) -> Dim | None:
        """With sub-byte types packed. None if the shape or the width of an element is unknown."""
        if self.items is not None:
            sizes = [item.size_in_bytes for item in self.items]
            return None if None in sizes else total(sizes)
        if self.repeated is not None:
            item, length = self.repeated
            return None if item.shape is None else _packed_bytes(item.dtype, (length, *item.shape))
        return None if self.shape is None else _packed_bytes(self.dtype, tuple(self.shape))

    @property
    def is_known(self) -> bool:
        """Whether it has a shape or, for a sequence, its items."""
        return self.shape is not None or self.items is not None or self.repeated is not None


@lru_cache(maxsize=1 << 12)  # a graph has thousands of values but few distinct shapes
def _packed_bytes(dtype: str | None, shape: Shape) -> Dim | None:
    bits = dtype_bits(dtype)
    if bits is None:
        return None
    try:
        return ceil_div(product((bits, *shape)), 8) if bits % 8 else product((bits // 8, *shape))
    except NoFormula:
        return None


def as_elements(array: Array) -> Array | None:
    """An array as `Tensor.value` holds it, or None if its elements are not real numbers."""
    name = array.dtype.name
    if not name.startswith(("bool", "int", "uint", "float", "bfloat")):
        return None
    if array.dtype.isbuiltin != 1:  # ml_dtypes' scalars would not turn into Python's
        array = array.astype(np.float64 if "float" in name else np.int64)
    return array.astype(object)
