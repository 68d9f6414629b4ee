"""Turning one float matrix into integers and scales. A slice at a time, so that memory stays near its own size."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnxlens.api import Array

BLOCK = 32
"""How many 4-bit weights share a scale."""

_SLICE_ELEMENTS = 1 << 20
_LARGEST = 127
_LARGEST_PAIR = 128  # which, times the largest activation of 255, still fits 16 bits
_LARGEST_NIBBLE = 15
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
    """Better codes than the `nearest` for a matrix with a scale for each column, going by its product with these rows.

    Its rows are rounded in turn, and each makes up for the errors of those before it, as far as their inputs go
    together. That is GPTQ, in the form that needs one Cholesky factor and no inverse.
    """
    order = np.argsort(-np.square(rows).sum(0), kind="stable")
    backwards = rows[:, order[::-1]] / np.abs(rows).max()
    moments = backwards.T @ backwards  # float32 is enough, as the damping keeps it well conditioned
    damping = max(_LEAST_DAMPING, len(weight) / len(rows))  # few rows show their own quirks, and not the inputs'
    moments[np.diag_indices_from(moments)] += damping * np.trace(moments) / len(moments)
    upper = np.linalg.cholesky(moments)[::-1, ::-1]
    feedback = (upper / np.diag(upper)).T
    errors = weight[order] / scales  # in steps; each row holds the weight until it has been rounded
    codes = np.pad(nearest, [(0, len(weight) % 2), (0, 0)])
    for start in range(0, len(weight), _ROWS_AT_ONCE):
        block = slice(start, start + _ROWS_AT_ONCE)
        targets = errors[block] + feedback[block, :start] @ errors[:start]
        for row, target in enumerate(targets, start):
            rounded = np.rint(target + feedback[row, start:row] @ errors[start:row]).clip(-_LARGEST, _LARGEST)
            if may_saturate:
                partner = codes[order[row] ^ 1].astype(np.float32)
                rounded = rounded.clip(-_LARGEST_PAIR - partner, _LARGEST_PAIR - partner)
            codes[order[row]] = rounded
            errors[row] -= rounded
    return codes[: len(weight)]


class Blocks(NamedTuple):
    """In the layout of MatMulNBits. Each has a row for each of the weight's."""

    codes: Array
    scales: Array
    zero_points: Array


def in_blocks(weight: Array) -> Blocks:
    """4-bit codes, with a scale and a zero point for each block of a row."""
    return Blocks(*map(np.concatenate, zip(*(_blocks(weight[rows]) for rows in _slices(weight)), strict=True)))


def _blocks(weight: Array) -> Blocks:
    blocks = np.pad(weight, [(0, 0), (0, -weight.shape[1] % BLOCK)]).reshape(len(weight), -1, BLOCK)
    low = np.minimum(blocks.min(-1), 0)
    high = np.maximum(blocks.max(-1), 0)
    scales = _usable((high - low) / _LARGEST_NIBBLE)
    zero_points = np.rint(-low / scales)
    codes = np.clip(np.rint(blocks / scales[..., None]) + zero_points[..., None], 0, _LARGEST_NIBBLE)
    return Blocks(_packed(codes), scales, _packed(np.pad(zero_points, [(0, 0), (0, scales.shape[1] % 2)])))


def _packed(nibbles: Array) -> Array:
    """Two to a byte, the first in the low half."""
    whole = nibbles.astype(np.uint8)
    return np.asarray(whole[..., ::2] | whole[..., 1::2] << 4)


def _usable(scales: Array) -> Array:
    """A line of zeros needs a scale that it can be divided by."""
    return np.maximum(scales, np.finfo(np.float32).tiny).astype(np.float32)


def _slices(weight: Array) -> Iterator[slice]:
    step = max(_SLICE_ELEMENTS // weight[0].size, 1)
    return (slice(start, start + step) for start in range(0, len(weight), step))
