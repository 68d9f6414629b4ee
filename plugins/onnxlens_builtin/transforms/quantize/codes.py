"""Turning one float matrix into integers and scales. A slice at a time, so that memory stays near its own size."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from onnxlens.api import Array

BLOCK = 32
"""How many weights of a block share a scale."""

MOST_FITTED = 4096
"""Inputs of a product, as the work of fitting its codes goes with their cube."""

_SLICE_ELEMENTS = 1 << 20
_LARGEST = 127
_LARGEST_PAIR = 128  # which, times the largest activation of 255, still fits 16 bits
_FITTED_ELEMENTS = 1 << 22
_REACHES = -1, -0.5, 0, 0.5, 1, 1.5  # steps beyond the lowest code at which a block's peak may lie
_ROWS_AT_ONCE = 64
_LEAST_DAMPING = 0.1  # of the mean square of an input


def in_int8(weight: Array, along: int, bits: int, least: Array | float = 0) -> tuple[Array, Array]:
    """Codes that are symmetric about 0, and for each line along this axis a scale of at least `least`."""
    peaks = np.maximum(weight.max(along, keepdims=True), -weight.min(along, keepdims=True))
    scales = _usable(np.maximum(peaks / (2 ** (bits - 1) - 1), least))
    codes = np.empty(weight.shape, np.int8)
    spread = np.broadcast_to(scales, weight.shape)
    for rows in _slices(weight):
        codes[rows] = np.rint(weight[rows] / spread[rows])
    return codes, scales


def in_pairs(matrix: Array) -> tuple[Array, Array]:
    """Codes and a scale for each column, as fine as they can be without saturating.

    x86 processors without VNNI add the products of rows 0 and 1, 2 and 3, and so on in 16 bits. Seven bits for each
    weight would be safe, but only the two together need be that small, and only where they have the same sign.
    """
    pairs = np.pad(matrix, [(0, len(matrix) % 2), (0, 0)]).reshape(-1, 2, matrix.shape[1])
    sums = np.abs(pairs.sum(1)).max(0, keepdims=True)
    return in_int8(matrix, 0, 8, least=sums / (_LARGEST_PAIR - 1))  # rounding both may add 1


def fitted_codes(weight: Array, nearest: Array, scales: Array, rows: Array, may_saturate: bool) -> Array:
    """Better codes than the `nearest` for a matrix with a scale for each column, by its product with these rows.

    This is GPTQ. On MiniLM it gains as much as an eighth bit.
    """
    rows = rows / np.abs(rows).max()
    codes = np.pad(nearest, [(0, len(weight) % 2), (0, 0)])

    def rounded(row: int, target: Array) -> Array:
        steps: Array = np.rint(target).clip(-_LARGEST, _LARGEST)
        if may_saturate:
            partner = codes[row ^ 1].astype(np.float32)
            steps = steps.clip(-_LARGEST_PAIR - partner, _LARGEST_PAIR - partner)
        codes[row] = steps
        return steps

    Feedback(rows.T @ rows, len(rows)).round_in_turn(weight / scales, rounded)
    return codes[: len(weight)]


class Feedback:
    """A matrix's rows are rounded in turn, and each makes up for the errors of those before it, as far as their inputs
    go together. That is GPTQ, in the form that needs one Cholesky factor and no inverse.
    """

    def __init__(self, moments: Array, count: int) -> None:
        """`moments` is XᵀX of `count` inputs. float32 is enough, as the damping keeps it well conditioned."""
        self._order = np.argsort(-np.diag(moments), kind="stable")
        backwards = moments[np.ix_(self._order[::-1], self._order[::-1])]
        damping = max(_LEAST_DAMPING, len(moments) / count)  # few inputs show their own quirks
        backwards[np.diag_indices_from(backwards)] += damping * np.trace(moments) / len(moments)
        upper = np.linalg.cholesky(backwards)[::-1, ::-1]
        self._feedback = (upper / np.diag(upper)).T
        self.importance = np.diag(upper)[np.argsort(self._order)] ** 2
        """For each row, what an error costs once the later rows have made up for it."""

    def round_in_turn(self, weight: Array, rounded: Callable[[int, Array], Array]) -> None:
        """`rounded` gets a row's number and what it should be, and gives what it will be."""
        errors = weight[self._order]  # each row holds the weight until it has been rounded
        for start in range(0, len(weight), _ROWS_AT_ONCE):
            block = slice(start, start + _ROWS_AT_ONCE)
            targets = errors[block] + self._feedback[block, :start] @ errors[:start]
            for row, target in enumerate(targets, start):
                errors[row] -= rounded(self._order[row], target + self._feedback[row, start:row] @ errors[start:row])


class Blocks(NamedTuple):
    """In the layout of MatMulNBits. Each has a row for each of the weight's."""

    codes: Array
    scales: Array


def in_blocks(weight: Array, bits: int, feedback: Feedback | None = None) -> Blocks:
    """A scale for each block of a row, and no zero point: those would cost an eighth of the speed."""
    pieces = (_blocks(weight[rows], bits, feedback) for rows in _slices(weight, _FITTED_ELEMENTS))
    return Blocks(*map(np.concatenate, zip(*pieces, strict=True)))


def _blocks(weight: Array, bits: int, feedback: Feedback | None) -> Blocks:
    middle = 1 << (bits - 1)
    filling = 0, -weight.shape[1] % BLOCK
    blocks = np.pad(weight.T, [filling, (0, 0)]).reshape(-1, BLOCK, len(weight))
    importance = np.pad(feedback.importance if feedback else np.ones(weight.shape[1], np.float32), filling)
    scales = np.array([_scales(*each, middle) for each in zip(blocks, importance.reshape(-1, BLOCK), strict=True)])
    codes = np.rint(blocks / scales[:, None]).clip(-middle, middle - 1)

    def rounded(row: int, target: Array) -> Array:
        block, place = divmod(row, BLOCK)
        codes[block, place] = np.rint(target / scales[block]).clip(-middle, middle - 1)
        return np.asarray(codes[block, place] * scales[block])

    if feedback:
        feedback.round_in_turn(weight.T, rounded)
    whole = (codes + middle).astype(np.uint8).transpose(2, 0, 1)
    packed = whole[..., ::2] | whole[..., 1::2] << 4 if bits == 4 else whole  # the first is in the low half
    return Blocks(packed, scales.T)


def _scales(block: Array, importance: Array, middle: int) -> Array:
    """For each column. Negative codes reach one step further, so a scale's sign puts the peak on that side."""
    low, high = block.min(0), block.max(0)
    units = _usable(np.maximum(high, -low)) * np.where(high > -low, np.float32(-1), np.float32(1))
    shares = block / units

    def error(reach: float) -> Array:
        steps = shares * np.float32(reach)
        return np.asarray(importance @ np.square(steps - np.rint(steps).clip(-middle, middle - 1)) / reach**2)

    reaches = middle + np.array(_REACHES if middle == 8 else [-1], np.float32)
    return np.asarray(units / reaches[np.argmin([error(reach) for reach in reaches], 0)])


def _usable(scales: Array) -> Array:
    """A line of zeros needs a scale that it can be divided by."""
    return np.maximum(scales, np.finfo(np.float32).tiny).astype(np.float32)


def _slices(weight: Array, elements: int = _SLICE_ELEMENTS) -> Iterator[slice]:
    step = max(elements // weight[0].size, 1)
    return (slice(start, start + step) for start in range(0, len(weight), step))
