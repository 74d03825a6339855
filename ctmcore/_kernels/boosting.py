"""The passes over the data that one boosting iteration makes.

A pattern is a distinct row of covariates. Its `state` holds the coefficients of its
transformation in the response basis, so that no array of rows by grid points ever exists.
"""

from typing import NamedTuple

import numpy as np

from ctmcore._kernels.jit import inlined, kernel


class Rows(NamedTuple):
    """Sparse rows with equally many entries each: [patterns, slots] columns and values."""

    columns: np.ndarray
    values: np.ndarray


class Counts(NamedTuple):
    """Pattern p has entries `starts[p]:starts[p + 1]`, sorted by `first`.

    An entry is the `weight` of the responses that lie at or below grid point `first` and above
    the one before.
    """

    starts: np.ndarray
    first: np.ndarray
    weight: np.ndarray


class LossTable(NamedTuple):
    """The loss as cubics in h: [pieces, 2, 4], for Y <= v and for Y > v.

    Piece i starts at h = (i - origin) / resolution. The outer two continue without end.
    """

    cubics: np.ndarray
    origin: float
    resolution: float


class Grid(NamedTuple):
    """The response basis B_v (points × functions), its transpose, and room for one pattern."""

    basis: np.ndarray
    transposed: np.ndarray
    h: np.ndarray
    slope: np.ndarray
    projected: np.ndarray


@kernel
def add_rows(
    state: np.ndarray, rows: Rows, first_slot: int, end_slot: int, coefficients: np.ndarray
) -> None:
    """state += rows[:, first_slot:end_slot] @ coefficients"""
    for p in range(state.shape[0]):
        for slot in range(first_slot, end_slot):
            column, value = rows.columns[p, slot], rows.values[p, slot]
            for k in range(state.shape[1]):
                state[p, k] += value * coefficients[column, k]


@kernel
def risk_and_gradient(
    state: np.ndarray, grid: Grid, counts: Counts, loss: LossTable, rows: Rows, gradient: np.ndarray
) -> float:
    """The risk; and, unless `gradient` is empty, its negative gradient B_x' W U B_v / n there."""
    n_points, size = grid.basis.shape
    for column in range(gradient.shape[0]):
        for k in range(size):
            gradient[column, k] = 0.0
    risk = 0.0
    for p in range(state.shape[0]):
        _combine(state[p], grid.transposed, grid.h)
        risk += _loss_along_grid(grid.h, counts, p, loss, grid.slope)
        if gradient.size:
            _combine(grid.slope, grid.basis, grid.projected)
            for slot in range(rows.columns.shape[1]):
                column, value = rows.columns[p, slot], -rows.values[p, slot] / n_points
                for k in range(size):
                    gradient[column, k] += value * grid.projected[k]
    return risk / n_points


@inlined
def _combine(factors: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    """out = factors @ matrix"""
    for j in range(out.size):
        out[j] = 0.0
    for i in range(matrix.shape[0]):
        factor = factors[i]
        for j in range(matrix.shape[1]):
            out[j] += factor * matrix[i, j]


@inlined
def _loss_along_grid(
    h: np.ndarray, counts: Counts, pattern: int, loss: LossTable, slope: np.ndarray
) -> float:
    """The weighted loss of a pattern, summed over the grid; `slope` gets its derivatives."""
    entry, end = counts.starts[pattern], counts.starts[pattern + 1]
    total = 0.0
    for e in range(entry, end):
        total += counts.weight[e]
    cubics, last = loss.cubics, loss.cubics.shape[0] - 1.0
    below, summed = 0.0, 0.0
    for v in range(h.size):
        if entry < end and counts.first[entry] == v:
            below += counts.weight[entry]
            entry += 1
        above = total - below
        position = h[v] * loss.resolution + loss.origin
        # Written so that a NaN also gives an index within the table.
        i = int(min(position, last)) if position > 0.0 else 0
        t = position - i
        c0 = below * cubics[i, 0, 0] + above * cubics[i, 1, 0]
        c1 = below * cubics[i, 0, 1] + above * cubics[i, 1, 1]
        c2 = below * cubics[i, 0, 2] + above * cubics[i, 1, 2]
        c3 = below * cubics[i, 0, 3] + above * cubics[i, 1, 3]
        summed += c0 + t * (c1 + t * (c2 + t * c3))
        slope[v] = (c1 + t * (2.0 * c2 + 3.0 * t * c3)) * loss.resolution
    return summed
