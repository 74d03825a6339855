"""The pseudo-responses of a node: fit its model, then center and whiten the rows' scores."""

from typing import NamedTuple

import numpy as np

from ctmcore._kernels import newton
from ctmcore._kernels.cholesky import factorize, solve_lower
from ctmcore._kernels.jit import helper
from ctmcore._kernels.lanes import add_scaled, aligned_zeros, clear, padded
from ctmcore._kernels.likelihood import Design, add_score

_RANK_TOLERANCE = 1e-9


class NodeModel(NamedTuple):
    """What is fitted in each node. Rows with the same score form a unit.

    Unit u has the atom observed[u], and truncation[u] or −1. If there are `residuals`, one for each
    unit, they are the scores and nothing is fitted. Of the coefficients in `order`, the first
    `ignored` are not split on.
    """

    design: Design
    observed: np.ndarray
    truncation: np.ndarray
    residuals: np.ndarray
    order: np.ndarray
    ignored: int
    newton_steps: int


class Workspace(NamedTuple):
    """A node's units are numbered by slot. After `whitened_scores`, the pseudo-response of the row
    at position i is weight[i] · white[slots[i]] − white[-1]."""

    slot_of_unit: np.ndarray
    units: np.ndarray
    sums: np.ndarray
    slots: np.ndarray
    raw: np.ndarray
    white: np.ndarray
    whitener: np.ndarray
    solver: newton.Workspace


def workspace(size: int, n_units: int, n_rows: int) -> Workspace:
    most = min(n_units, n_rows) + 1
    return Workspace(
        np.full(n_units, -1, np.int32),
        np.zeros(most, np.int32),
        np.zeros((most, 2)),
        np.empty(n_rows, np.uint32),
        aligned_zeros(most, padded(size)),
        aligned_zeros(most, padded(size)),
        aligned_zeros(size, padded(size)),
        newton.workspace(size, 2 * most),
    )


@helper
def whitened_scores(
    model: NodeModel,
    units: np.ndarray,
    weights: np.ndarray,
    coef: np.ndarray,
    node: int,
    work: Workspace,
) -> int:
    """Refit coef[node] to these rows, fill `work.white`, and return the number of its columns."""
    count = _pool(units, weights, work)
    if len(model.residuals):
        for slot in range(count):
            clear(work.raw, slot)
            work.raw[slot, 0] = model.residuals[work.units[slot]]
    else:
        _fit(model, count, coef, node, work)
        for slot in range(count):
            unit = work.units[slot]
            clear(work.raw, slot)
            add_score(model.design, np.intp(model.observed[unit]), coef, node, work.raw, slot)
            if model.truncation[unit] >= 0:
                add_score(model.design, np.intp(model.truncation[unit]), coef, node, work.raw, slot)
    rank = _whiten(model, count, len(units), work) if count > 1 else 0
    for slot in range(count):
        work.slot_of_unit[work.units[slot]] = -1
        work.sums[slot, 0] = work.sums[slot, 1] = 0.0
    return rank


@helper
def _pool(units: np.ndarray, weights: np.ndarray, work: Workspace) -> int:
    """Sum the weights, and their squares, by unit."""
    count = 0
    for i in range(len(units)):
        unit = np.uint32(units[i])
        known = work.slot_of_unit[unit]
        is_new = -(known >> 31)  # Arithmetic, as a branch here could not be predicted.
        slot = np.uint32(known + is_new * (count + 1))
        count += is_new
        work.slot_of_unit[unit], work.units[slot], work.slots[i] = slot, unit, slot
        work.sums[slot, 0] += weights[i]
        work.sums[slot, 1] += weights[i] * weights[i]
    return count


@helper
def _fit(model: NodeModel, count: int, coef: np.ndarray, node: int, work: Workspace) -> None:
    terms, total, n_terms = work.solver.terms, 0.0, 0
    for slot in range(count):
        total += work.sums[slot, 0]
    for slot in range(count):
        unit = work.units[slot]
        for atom in (model.observed[unit], model.truncation[unit]):
            terms.atoms[n_terms], terms.weights[n_terms] = atom, work.sums[slot, 0] / total
            n_terms += atom >= 0
    newton.maximize(model.design, n_terms, coef, node, model.newton_steps, work.solver)


@helper
def _whiten(model: NodeModel, count: int, n_rows: int, work: Workspace) -> int:
    """Ignored scores come first in the factorization, so the rest are free of what they explain."""
    size, raw, mean = len(model.order), work.raw, len(work.raw) - 1
    covariance, factor, vector = work.solver.derivatives, work.solver.factor, work.solver.vector
    clear(raw, mean)
    for j in range(size):
        clear(covariance, j)
    for slot in range(count):
        add_scaled(raw, mean, work.sums[slot, 0] / n_rows, raw, slot)
        square = work.sums[slot, 1] / n_rows
        for j in range(size):
            add_scaled(covariance, j, square * raw[slot, j], raw, slot)
    for j in range(size):
        moment = covariance[j, j]
        add_scaled(covariance, j, -raw[mean, j], raw, mean)
        if covariance[j, j] < _RANK_TOLERANCE * moment:
            covariance[j, j] = 0.0  # The score is constant, and the rest is rounding.
    factorize(covariance, model.order, size, 0.0, _RANK_TOLERANCE, factor)

    rank = 0
    for j in range(size):
        for i in range(size):
            vector[i] = i == j
        solve_lower(factor, size, vector)
        for i in range(model.ignored, size):
            work.whitener[model.order[j], i] = vector[i]
        rank += j >= model.ignored and factor[j, j] > 0
    for slot in range(-1, count):
        row = mean if slot < 0 else slot
        clear(work.white, row)
        for j in range(size):
            add_scaled(work.white, row, raw[row, j], work.whitener, j)
    return rank
