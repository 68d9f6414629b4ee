"""Least squares in which no coefficient may be negative, by Lawson and Hanson's method."""

import numpy as np

from onnxlens.model.storage import Array

_NOTHING = 1e-10


def fit_non_negative(rows: Array, targets: Array) -> Array:
    """Terms join one at a time, the most helpful first, and leave when they would turn negative."""
    scales = np.maximum(np.linalg.norm(rows, axis=0), np.finfo(float).tiny)
    matrix = rows / scales
    solution = np.zeros(rows.shape[1])
    active = np.zeros(rows.shape[1], bool)
    for _ in range(3 * len(solution)):
        pull = np.where(active, 0, matrix.T @ (targets - matrix @ solution))
        if pull.max() <= _NOTHING:
            break
        active[pull.argmax()] = True
        free = _unconstrained(matrix, targets, active)
        while (falling := active & (free <= 0)).any():
            to_zero = solution[falling] / (solution[falling] - free[falling] + _NOTHING**2)
            solution += (free - solution) * to_zero.min()
            active &= solution > _NOTHING
            free = _unconstrained(matrix, targets, active)
        solution = free
    return np.asarray(solution / scales)


def _unconstrained(matrix: Array, targets: Array, active: Array) -> Array:
    solution = np.zeros(len(active))
    solution[active] = np.linalg.lstsq(matrix[:, active], targets, rcond=None)[0]
    return solution
