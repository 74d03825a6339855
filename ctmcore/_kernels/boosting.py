"""The passes over the data that one boosting iteration makes.

A pattern is a distinct row of covariates. Its `state` holds the coefficients of its
transformation in the response basis, so that no array of rows by grid points ever exists.
"""

from typing import Any, NamedTuple

import numpy as np

from ctmcore._kernels.jit import inlined, kernel
from ctmcore._kernels.lanes import LANES, clear, fused, load, mixed_cubic, plus, store, times, zeros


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
    """The loss as cubics in h: pieces × 8, four coefficients for Y <= v and four for Y > v.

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
    width = state.shape[1]
    for p in range(state.shape[0]):
        columns, values = rows.columns[p, first_slot:end_slot], rows.values[p, first_slot:end_slot]
        if width < LANES:
            for k in range(width):
                total = state[p, k]
                for slot in range(len(columns)):
                    total += values[slot] * coefficients[np.uint32(columns[slot]), k]
                state[p, k] = total
            continue
        # The last vector overlaps the one before, so it is read before that one is written.
        last = _added(state, p, width - LANES, columns, values, coefficients)
        for k in range(0, width - LANES, LANES):
            store(state, p, k, _added(state, p, k, columns, values, coefficients))
        store(state, p, width - LANES, last)


@inlined
def _added(
    state: np.ndarray, p: int, k: int, columns: np.ndarray, values: np.ndarray, steps: np.ndarray
) -> Any:
    vector = load(state, p, k)
    for slot in range(len(columns)):
        vector = plus(vector, times(values[slot], load(steps, np.uint32(columns[slot]), k)))
    return vector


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
            columns, values = rows.columns[p], rows.values[p]
            for k in range(0, gradient.shape[1], LANES):
                slopes = times(-1 / n_points, load(grid.slopes, 0, k))
                for slot in range(len(columns)):
                    row = np.uint32(columns[slot])
                    store(gradient, row, k, fused(values[slot], slopes, load(gradient, row, k)))
    return risk / n_points


@inlined
def _combine(out: np.ndarray, factors: np.ndarray, i: int, count: int, matrix: np.ndarray) -> None:
    """out[0] = factors[i, :count] @ matrix. Two vectors at a time do not wait for each other."""
    for column in range(0, out.shape[1], 2 * LANES):
        other = min(column + LANES, out.shape[1] - LANES)
        first, second = zeros(), zeros()
        for k in range(count):
            first = fused(factors[i, k], load(matrix, k, column), first)
            second = fused(factors[i, k], load(matrix, k, other), second)
        store(out, 0, column, first)
        store(out, 0, other, second)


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
        value, slope = mixed_cubic(below, above, load(cubics, piece, 0), position - piece)
        summed += value
        h[0, v] = slope * loss.resolution
    return summed
