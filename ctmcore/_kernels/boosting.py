"""The passes over the data that one boosting iteration makes.

A pattern is a distinct row of covariates. Its `state` holds the coefficients of its
transformation in the response basis, so that no array of rows by grid points ever exists.
"""

from typing import NamedTuple

import numpy as np

from ctmcore._kernels.jit import inlined, kernel
from ctmcore._kernels.lanes import LANES, add_scaled, clear, fused, load, plus, store, times, zeros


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
    """The response basis B_v (points × functions), its transpose, and a row of room for each.

    The rows of all four are padded for vector arithmetic, as are those of the gradient.
    """

    basis: np.ndarray
    transposed: np.ndarray
    h: np.ndarray
    slopes: np.ndarray


@kernel
def add_rows(
    state: np.ndarray, rows: Rows, first_slot: int, end_slot: int, coefficients: np.ndarray
) -> None:
    """state += rows[:, first_slot:end_slot] @ coefficients"""
    whole = state.shape[1] // LANES * LANES
    for p in range(state.shape[0]):
        for k in range(0, whole, LANES):
            vector = load(state, p, k)
            for slot in range(first_slot, end_slot):
                column = np.intp(rows.columns[p, slot])
                vector = plus(vector, times(rows.values[p, slot], load(coefficients, column, k)))
            store(state, p, k, vector)
        for k in range(whole, state.shape[1]):
            total = state[p, k]
            for slot in range(first_slot, end_slot):
                total += rows.values[p, slot] * coefficients[np.uintp(rows.columns[p, slot]), k]
            state[p, k] = total


@kernel
def risk_and_gradient(
    state: np.ndarray, grid: Grid, counts: Counts, loss: LossTable, rows: Rows, gradient: np.ndarray
) -> float:
    """The risk; and, unless `gradient` is empty, its negative gradient B_x' W U B_v / n there."""
    n_points = grid.basis.shape[0]
    for column in range(gradient.shape[0]):
        clear(gradient, column)
    risk = 0.0
    for p in range(state.shape[0]):
        _combine(grid.h, state, p, state.shape[1], grid.transposed)
        risk += _loss_along_grid(grid.h, n_points, counts, p, loss)
        if gradient.size:
            _combine(grid.slopes, grid.h, 0, n_points, grid.basis)
            for slot in range(rows.columns.shape[1]):
                column, value = np.intp(rows.columns[p, slot]), rows.values[p, slot]
                add_scaled(gradient, column, -value / n_points, grid.slopes, 0)
    return risk / n_points


@inlined
def _combine(out: np.ndarray, factors: np.ndarray, i: int, count: int, matrix: np.ndarray) -> None:
    """out[0] = factors[i, :count] @ matrix, summed in registers."""
    for column in range(0, out.shape[1], LANES):
        total = zeros()
        for k in range(count):
            total = fused(factors[i, k], load(matrix, k, column), total)
        store(out, 0, column, total)


@inlined
def _loss_along_grid(
    h: np.ndarray, n_points: int, counts: Counts, pattern: int, loss: LossTable
) -> float:
    """A pattern's weighted loss at `h`, summed. Each h is replaced by the loss's slope there."""
    entry, end = counts.starts[pattern], counts.starts[pattern + 1]
    total = 0.0
    for e in range(entry, end):
        total += counts.weight[e]
    cubics, last = loss.cubics, loss.cubics.shape[0] - 1.0
    below, summed = 0.0, 0.0
    for v in range(n_points):
        if entry < end and counts.first[entry] == v:
            below += counts.weight[entry]
            entry += 1
        above = total - below
        position = h[0, v] * loss.resolution + loss.origin
        # Written so that a NaN also gives an index within the table.
        piece = int(min(position, last)) if position > 0.0 else 0
        i, t = np.uintp(piece), position - piece
        c0 = below * cubics[i, 0, 0] + above * cubics[i, 1, 0]
        c1 = below * cubics[i, 0, 1] + above * cubics[i, 1, 1]
        c2 = below * cubics[i, 0, 2] + above * cubics[i, 1, 2]
        c3 = below * cubics[i, 0, 3] + above * cubics[i, 1, 3]
        summed += c0 + t * (c1 + t * (c2 + t * c3))
        h[0, v] = (c1 + t * (2.0 * c2 + 3.0 * t * c3)) * loss.resolution
    return summed
