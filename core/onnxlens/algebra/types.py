"""What a size is. sympy is only named here, as importing it takes longer than most analyses."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, Union

if TYPE_CHECKING:
    import sympy

Dim: TypeAlias = Union[int, "sympy.Expr"]
"""A size or a count: a number, or a formula in sizes. `+`, `-` and `*` work on both."""
Shape: TypeAlias = tuple[Dim, ...]
Terms: TypeAlias = Mapping[Dim, Any]
"""A sum, as the rational coefficient of each product of unknowns. The constant's key is 1."""
