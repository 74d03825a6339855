"""The pseudo-responses of a node: fit its model, then center and whiten the rows' scores."""

import math
from typing import NamedTuple

import numpy as np

from ctmcore._kernels import newton
from ctmcore._kernels.cholesky import factorize, solve_lower
from ctmcore._kernels.jit import helper, inlined
from ctmcore._kernels.lanes import (
    LANES,
    add_scaled,
    aligned_zeros,
    clear,
    fused,
    inner,
    load,
    opaque,
    padded,
    plus,
    product,
    repeated,
    set_scaled,
    store,
    times,
    zeros,
)
from ctmcore._kernels.likelihood import Design, differentiate, with_score
from ctmcore._kernels.products import BATCH, Products, add_products

_RANK_TOLERANCE = 1e-9


class NodeModel(NamedTuple):
    """What is fitted in each node. Rows with the same score form a unit.

    Unit u has the atom observed[u], and truncation[u] or −1. Of the coefficients in `order`, the
    first `ignored` are not split on. A node within `drift` of an ancestor is not fitted again.
    """

    design: Design
    observed: np.ndarray
    truncation: np.ndarray
    order: np.ndarray
    ignored: int
    newton_steps: int
    drift: float


class Workspace(NamedTuple):
    """After `whitened_scores`, a row's pseudo-response is weight · white[unit] − white[-1].

    `sums` and `squares` go by unit and are zero between uses. `present` lists a node's units, and
    `raw` holds their scores in that order.
    """

    sums: np.ndarray
    squares: np.ndarray
    present: np.ndarray
    raw: np.ndarray
    white: np.ndarray
    whitener: np.ndarray
    solver: newton.Workspace


def workspace(size: int, n_units: int, n_rows: int) -> Workspace:
    most = min(n_units, n_rows) + 1
    return Workspace(
        np.zeros(n_units),
        np.zeros(n_units),
        np.zeros(most, np.uint32),
        aligned_zeros(most, padded(size)),
        aligned_zeros(n_units + 1, padded(size)),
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
    count, rank = _pool(units, weights, work.sums, work.squares, work.present), 0
    _fit(model, count, coef, node, work)
    if count > 1:
        _moments(
            work.sums,
            work.squares,
            work.present[:count],
            work.raw,
            len(units),
            len(model.order),
            work.solver.batch,
        )
        rank = _find_whitener(model, count, work)
        work.present[count] = len(work.white) - 1
        _whiten(work.raw, work.whitener, work.present[: count + 1], work.white)
    for unit in work.present[:count]:
        work.sums[unit] = work.squares[unit] = 0.0
    return rank


@helper
def inherited(
    units: np.ndarray, weights: np.ndarray, rank: int, drift: float, white: np.ndarray
) -> float:
    """Center an ancestor's pseudo-responses on these rows, and return their mean variance.

    Returns 0 if the rows need a fit of their own. The ancestor's pseudo-responses have mean 0 and
    variance 1, and `drift` limits how far from that these may lie, in Fisher's metric.
    """
    moment = distance = 0.0
    for column in range(0, white.shape[1], LANES):
        total, squares = zeros(), zeros()
        for i in range(len(units)):
            response = load(white, np.uint32(units[i]), column)
            weighted = times(weights[i], response)
            total, squares = plus(total, weighted), plus(squares, product(weighted, weighted))
        mean = times(1 / len(units), total)
        store(white, len(white) - 1, column, mean)
        moment += inner(squares, repeated(1 / len(units)))
        distance += inner(mean, mean)
    variance = (moment - distance) / rank
    is_near = distance / variance + rank / 2 * math.log(variance) ** 2 < drift**2
    return variance if is_near else 0.0


@helper
def _pool(
    units: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
    squares: np.ndarray,
    present: np.ndarray,
) -> int:
    """Sum the weights, and their squares, by unit. Returns how many units are present."""
    count = 0
    for i in range(len(units)):
        unit, weight = np.uint32(units[i]), weights[i]
        before = sums[unit]
        present[np.uintp(count)] = unit
        count += before == 0  # Arithmetic, as a branch here could not be predicted.
        sums[unit] = before + weight
        squares[unit] += weight * weight
    return count


@inlined
def _fit(model: NodeModel, count: int, coef: np.ndarray, node: int, work: Workspace) -> None:
    """Refit coef[node], and fill `work.raw`."""
    terms, total, n_terms, present = work.solver.terms, 0.0, 0, work.present[:count]
    for unit in present:
        total += work.sums[unit]
    for unit in present:
        at, share = np.uintp(n_terms), work.sums[unit] / total
        terms.atoms[at], terms.weights[at] = model.observed[unit], share
        n_terms += 1
        if model.truncation[unit] >= 0:
            terms.atoms[n_terms], terms.weights[n_terms] = model.truncation[unit], share
            n_terms += 1
    known = newton.maximize(model.design, n_terms, coef, node, model.newton_steps, work.solver)[1]
    table = work.solver.tables[max(known, 0)]
    if known < 0:
        differentiate(model.design, terms, n_terms, coef, node, table)
    _unit_scores(model.design, terms.atoms[:n_terms], table, work.raw)


@helper
def _unit_scores(design: Design, atoms: np.ndarray, table: np.ndarray, raw: np.ndarray) -> None:
    """A unit's terms are its observation, and then any truncation, whose sign is negative."""
    for column in range(0, raw.shape[1], LANES):
        slot, score = -1, zeros()
        for term in range(len(atoms)):
            atom = np.uint32(atoms[term])
            if design.sign[atom] > 0:
                slot, score = slot + 1, zeros()
            score = with_score(design, atom, table, term, column, score)
            store(raw, slot, column, score)


@helper
def _moments(
    sums: np.ndarray,
    squares: np.ndarray,
    present: np.ndarray,
    raw: np.ndarray,
    n_rows: int,
    size: int,
    batch: Products,
) -> None:
    """`batch.total` gets the weighted scores' second moments, and in its next row their mean."""
    for j in range(size + 1):
        clear(batch.total, j)
    for start in range(0, len(present), BATCH):
        units = present[start : start + BATCH]
        for column in range(0, raw.shape[1], LANES):
            for k in range(len(units)):
                score = load(raw, start + k, column)
                store(batch.vectors, k, column, score)
                store(batch.factors, k, column, times(squares[units[k]] / n_rows, score))
                batch.factors[k, np.uintp(size)] = sums[units[k]] / n_rows
        add_products(batch, len(units))


@inlined
def _find_whitener(model: NodeModel, count: int, work: Workspace) -> int:
    """Ignored scores come first in the factorization, so the rest are free of what they explain.

    The mean score is put after the `count` rows of `work.raw`.
    """
    size, raw = len(model.order), work.raw
    covariance, factor, vector = work.solver.batch.total, work.solver.factor, work.solver.vector
    set_scaled(raw, count, 1.0, covariance, size)
    for j in range(size):
        moment = covariance[j, j]
        add_scaled(covariance, j, -raw[count, j], raw, count)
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
    return rank


@helper
def _whiten(raw: np.ndarray, whitener: np.ndarray, units: np.ndarray, white: np.ndarray) -> None:
    for column in range(0, white.shape[1], LANES):
        for k in range(len(units)):
            total, j = zeros(), 0
            while j < len(whitener):
                total = fused(raw[k, np.uintp(j)], load(whitener, j, column), total)
                j = opaque(j + 1)
            store(white, units[k], column, total)
