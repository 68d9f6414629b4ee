"""Weighted least squares from running sums, and the order in which units can best be spared."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onnxlens.api import Array
from onnxlens_builtin.transforms.shrinking.units import Weights

_DAMPING = 0.03  # of an input's mean square. It draws a fit towards the weights that were trained.
_ROWS_AT_ONCE = 2048  # for fewer, a product spends its time on reading the sums
_POOL = 4  # times as many units as are removed at once


class Sums:
    """Of the products of a projection's inputs with each other and, if there are any, with its targets."""

    def __init__(self, has_bias: bool) -> None:
        self._has_bias = has_bias
        self._waiting: list[tuple[Array, Array]] = []
        self._rows = 0
        self._gram: Any = 0
        self._cross: Any = 0

    def add(self, inputs: Array, weights: Array, targets: Array | None = None) -> None:
        """One sample's, with a weight for each token. A column of ones gives the means."""
        counts = weights > 0
        roots = np.sqrt(weights[counts], dtype=np.float32)[:, None]
        wanted = roots[:, :0] if targets is None else targets[counts] * roots
        self._waiting.append((np.hstack([inputs[counts] * roots, roots]), wanted))
        self._rows += len(roots)
        if self._rows >= _ROWS_AT_ONCE:
            self._flush()

    def _flush(self) -> None:
        if self._waiting:
            inputs, targets = map(np.concatenate, zip(*self._waiting, strict=True))
            self._gram += inputs.T @ inputs
            self._cross += inputs.T @ targets
        self._waiting, self._rows = [], 0

    def moments(self) -> Moments:
        """About the means, if a bias can take those up."""
        self._flush()
        gram, cross = self._gram / self._gram[-1, -1], self._cross / self._gram[-1, -1]
        mean, target_mean = gram[-1, :-1] * self._has_bias, cross[-1] * self._has_bias
        gram = gram[:-1, :-1] - np.outer(mean, mean)
        damping = _DAMPING * max(float(gram.diagonal().mean()), 1e-12)
        gram[np.diag_indices_from(gram)] += damping
        return Moments(gram, cross[:-1] - np.outer(mean, target_mean), mean, target_mean, damping)


class Moments(NamedTuple):
    """`gram` has the damping on its diagonal."""

    gram: Array
    cross: Array
    mean: Array
    target_mean: Array
    damping: float

    def without_others(self, columns: Array, trained: Weights) -> Weights:
        """The weights for these inputs alone that come nearest to what the trained ones make of them all."""
        matrix = np.linalg.solve(self.gram[np.ix_(columns, columns)], self.gram[columns] @ trained.matrix)
        shift = self.mean @ trained.matrix - self.mean[columns] @ matrix
        return Weights(matrix, None if trained.bias is None else trained.bias + shift)

    def towards_targets(self, trained: Array) -> Weights:
        """The weights that come nearest to the targets."""
        matrix = np.linalg.solve(self.gram, self.cross + self.damping * trained)
        return Weights(matrix, self.target_mean - self.mean @ matrix)


class Removal(NamedTuple):
    """What is left after some more units have gone, and the squared error that this has added."""

    units: Array
    error: float


def removals(gram: Array, matrix: Array, size: int, step: int) -> Iterator[Removal]:
    """Down to `step` units, in multiples of it. Each unit is `size` rows of the matrix."""
    left = _Surgeon(np.linalg.inv(gram), matrix, np.arange(len(matrix) // size), size)
    while len(left.units) > step:
        left, error = left.without(left.cheapest((len(left.units) - 1) % step + 1))
        yield Removal(left.units, error)


class _Surgeon(NamedTuple):
    """Hassibi and Stork's: to remove rows r, with the best refit of the others, costs Wᵣᵀ (G⁻¹ᵣᵣ)⁻¹ Wᵣ."""

    inverse: Array
    matrix: Array
    units: Array
    size: int

    def cheapest(self, count: int) -> list[int]:
        """They are taken one by one, as each of two twins is cheap only while the other stays."""
        pool = self._only(np.isin(self.units, self.units[np.argsort(self._costs())[: _POOL * count]]))
        taken: list[int] = []
        for _ in range(count):
            taken.append(pool.units[pool._costs().argmin()])
            pool, _ = pool.without(taken[-1:])
        return taken

    def without(self, units: list[int]) -> tuple[_Surgeon, float]:
        stays = ~np.isin(self.units, units)
        kept, gone = stays.repeat(self.size), ~stays.repeat(self.size)
        rows = self.inverse[gone]
        own = np.linalg.inv(rows[:, gone])
        shares = rows[:, kept].T @ own
        rest = self._only(stays)
        rest.inverse[...] -= shares @ rows[:, kept]
        rest.matrix[...] -= shares @ self.matrix[gone]
        return rest, float(np.sum(own @ self.matrix[gone] * self.matrix[gone]))

    def _only(self, stays: Array) -> _Surgeon:
        rows = stays.repeat(self.size)
        return _Surgeon(self.inverse[rows].compress(rows, 1), self.matrix[rows], self.units[stays], self.size)

    def _costs(self) -> Array:
        count, each = len(self.units), np.arange(len(self.units))
        own = self.inverse.reshape(count, self.size, count, self.size)[each, :, each]
        rows = self.matrix.reshape(count, self.size, -1)
        return np.asarray(np.sum(np.linalg.inv(own) * (rows @ rows.transpose(0, 2, 1)), (1, 2)))
