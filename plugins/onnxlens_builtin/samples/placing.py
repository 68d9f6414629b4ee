"""Where a picture lies in a model's input. The sums are NumPy's, so that they can also be written into a graph."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onnxlens.api import ModelError
from onnxlens_builtin.samples.recipe import Recipe

Sides: TypeAlias = Any
"""A height and a width: an array, or a value of a graph that acts as one."""

PREPROCESSING, POSTPROCESSING = "add-preprocessing", "add-postprocessing"
"""Among a model's ends, the keys of what it does to a raw picture, and to its answers."""


class Placing(NamedTuple):
    """Each is in whole pixels."""

    resized: Sides
    shown: Sides
    """What is left after the crop."""
    whole: Sides
    """With the padding."""
    margin: Sides
    """The padding before it."""

    @property
    def cut(self) -> Sides:
        """What the crop takes off before it. That is negative if the picture is smaller."""
        return np.trunc((self.resized + self.shown) / 2) - self.shown


@dataclass(frozen=True)
class Preparation:
    """A recipe, and the input that it is carried out for."""

    recipe: Recipe
    wanted: Sequence[int | None]
    """The height and the width that the input fixes."""
    has_mask: bool
    """Whether the model is told which pixels are padding."""

    @classmethod
    def noted_in(cls, ends: Mapping[str, Any]) -> Preparation | None:
        """That which a model carries out itself."""
        if PREPROCESSING not in ends:
            return None
        try:
            noted = ends[PREPROCESSING]["preparation"]
            return cls(Recipe(**noted["recipe"]), noted["wanted"], noted["has_mask"])
        except (KeyError, TypeError):
            raise ModelError(f"What the model's metadata says of {PREPROCESSING} is damaged.") from None

    def plain(self) -> dict[str, Any]:
        """For JSON."""
        return asdict(self)

    def placing(self, sides: Sides) -> Placing:
        """Of a picture of this size."""
        recipe = self.recipe
        resized = np.maximum(np.trunc(self._scaled(sides) / recipe.divisor), 1) * recipe.divisor
        shown = np.array(recipe.crop) if recipe.crop else resized
        whole = np.array(recipe.padded) if recipe.padded else self._filled(shown)
        return Placing(resized, shown, whole, np.trunc((whole - shown) / 2) if recipe.is_centred else np.zeros(2))

    def extent(self, sides: Sides) -> Sides:
        """What boxes in shares are shares of."""
        placing = self.placing(sides)
        return placing.shown if self.has_mask else placing.whole

    def _filled(self, shown: Sides) -> Sides:
        """A picture that keeps its proportions is padded to the size that the model fixes."""
        fixed = np.array([size or 0 for size in self.wanted])
        if list(self.recipe.size or ()) not in (["height"], ["longest_edge"]) or not fixed.any():
            return shown
        return fixed if fixed.all() else np.where(fixed > 0, fixed, shown)

    def _scaled(self, sides: Sides) -> Sides:
        size = self.recipe.size
        if not size:
            return sides
        if "width" in size:
            return np.array([size["height"], size["width"]])
        height, width = sides[0], sides[1]
        short, long = np.minimum(height, width), np.maximum(height, width)
        if "height" in size:  # a line of text, which is squeezed if it is too wide
            widest = (self.recipe.padded or self.wanted)[1] or math.inf
            rounded_up = np.trunc((size["height"] * sides + height - 1) / height)
            return np.minimum(rounded_up, np.array([math.inf, widest]))
        if "max_height" in size:
            return np.trunc(sides * np.minimum(size["max_height"] / height, size["max_width"] / width))
        if "shortest_edge" not in size:
            return np.trunc(sides * (size["longest_edge"] / long) + 0.5)
        wanted: Any = size["shortest_edge"]
        if "longest_edge" in size:
            wanted = np.minimum(wanted, size["longest_edge"] * short / long)
        fitted = np.where(sides == short, np.rint(wanted), np.trunc(wanted * long / short))
        return np.where(np.rint(wanted) == short, sides, fitted)
