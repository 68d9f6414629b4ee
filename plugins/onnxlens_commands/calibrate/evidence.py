"""From timings to rates, and to how far those can be trusted."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

import numpy as np

from onnxlens_commands.calibrate.fitting import fit_non_negative
from onnxlens_commands.estimate.device import UNKNOWN_RANGE

Term = tuple[str, str]
"""A class of kernels, and one of its terms."""

_LEAST_NETWORKS = 4
_LEAST_SPREAD = 0.12  # real models differ more among themselves than a few generated networks do
_DEVIATIONS = 2.5  # by Student's t, a bound from eight networks that holds for 39 others in 40


@dataclass(eq=False)
class Example:
    """One graph, and its fastest run in each turn."""

    terms: Mapping[Term, int]
    largest: Mapping[Term, int]
    """The most that one call of a kernel has of each term."""
    macs: int
    traffic: int
    is_network: bool
    times: list[float] = field(default_factory=list)


class Fit(NamedTuple):
    """What a calibration found."""

    classes: dict[str, dict[str, float]]
    error: float
    """The median, on the graphs that were fitted."""
    range: tuple[float, float]
    """What an estimate is multiplied by, for the least and the most that a real run should take."""


def noise_of(examples: Sequence[Example]) -> float | None:
    """The median difference between a graph's two best timings. None if none was timed twice."""
    spreads = [sorted(each.times)[1] / min(each.times) - 1 for each in examples if len(each.times) > 1]
    return median(spreads) if spreads else None


def fitted(examples: Sequence[Example]) -> Fit:
    """All classes are fitted at once, to the relative error. The whole networks are not, and so can test the fit."""
    kernels = [each for each in examples if not each.is_network] or list(examples)
    terms = list(dict.fromkeys(term for example in kernels for term in example.terms))
    rows = np.array([[each.terms.get(term, 0) / min(each.times) for term in terms] for each in examples], float)
    is_network = np.array([each not in kernels for each in examples])
    seconds = fit_non_negative(rows[~is_network], np.ones(len(kernels)))
    ratios = rows @ seconds
    misses = -np.log(ratios[is_network & (ratios > 0)])
    scale = math.exp(np.median(misses)) if misses.size else 1
    classes: dict[str, dict[str, float]] = {}
    for (name, term), each in zip(terms, seconds * scale, strict=True):
        classes.setdefault(name, {})[term] = float(each)
    error = float(np.median(abs(ratios[~is_network] - 1)))
    return Fit(classes, error, _range(misses.tolist(), noise_of(examples)))


def _range(misses: Sequence[float], noise: float | None) -> tuple[float, float]:
    """`misses` are the logarithms of the networks' real times over their estimates."""
    if len(misses) < _LEAST_NETWORKS or noise is None:
        return UNKNOWN_RANGE
    spread = max(float(np.std(misses, ddof=1)), _LEAST_SPREAD)
    reach = _DEVIATIONS * math.hypot(spread, noise)
    return math.exp(-reach), math.exp(reach)


def largest_timed(examples: Sequence[Example]) -> dict[str, dict[str, float]]:
    """By class and term, the most that any kernel had."""
    found: dict[str, dict[str, float]] = {}
    for (name, term), amount in (item for example in examples for item in example.largest.items()):
        terms = found.setdefault(name, {})
        terms[term] = max(amount, terms.get(term, 0))
    return found
