"""The one solver: Newton's method under lower bounds, for nodes, local fits and linear models."""

import math
from typing import NamedTuple

import numpy as np

from ctmcore._kernels.cholesky import factorize, solve_lower, solve_upper
from ctmcore._kernels.jit import helper, inlined, kernel
from ctmcore._kernels.lanes import aligned_zeros, clear, dot, padded, set_scaled
from ctmcore._kernels.likelihood import (
    TABLE_COLUMNS,
    Design,
    Terms,
    differentiate,
    least_rise,
    log_likelihood,
    sum_derivatives,
)
from ctmcore._kernels.products import Products, products

MAX_STEPS = 200
# The last step is still taken, so the coefficients are accurate to about this as well.
GAIN_TOLERANCE = 1e-10
_SUFFICIENT_GAIN = 1e-4
_LEAST_RIDGE = 1e-11
_ROUNDING = 1e-11
_STEP, _TRIAL = 0, 1


class Workspace(NamedTuple):
    terms: Terms
    tables: np.ndarray
    batch: Products
    factor: np.ndarray
    points: np.ndarray
    vector: np.ndarray
    free: np.ndarray
    held: np.ndarray
    tolerance: float


def workspace(size: int, most_terms: int, tolerance: float = GAIN_TOLERANCE) -> Workspace:
    return Workspace(
        Terms(np.empty(most_terms, np.int32), np.empty(most_terms)),
        np.empty((2, most_terms, TABLE_COLUMNS)),
        products(size),
        np.zeros((size, size)),
        aligned_zeros(2, padded(size)),
        np.zeros(size),
        np.zeros(size, np.intp),
        np.zeros(size, np.bool_),
        tolerance,
    )


@helper
def maximize(
    design: Design, count: int, coef: np.ndarray, row: int, max_steps: int, work: Workspace
) -> tuple[bool, int]:
    """Improve coef[row] for the first `count` of `work.terms`, whose weights sum to about 1.

    Returns whether the maximum was reached, and which of `work.tables` holds the derivatives at
    the result, or −1 if neither does.
    """
    size, points, trial, tables = len(design.bound), work.points, np.intp(_TRIAL), work.tables
    here = 0
    differentiate(design, work.terms, count, coef, row, tables[here])
    for _ in range(max_steps):
        sum_derivatives(design, work.terms.atoms, count, tables[here], work.batch)
        if not _bounded_step(design.bound, coef, row, work):
            return False, here
        gain = dot(points, _STEP, work.batch.total, size)
        length = 1.0
        while True:
            for j in range(size):
                points[trial, j] = max(coef[row, j] + length * points[_STEP, j], design.bound[j])
            if gain < work.tolerance:
                break
            differentiate(design, work.terms, count, points, trial, tables[1 - here])
            if _rises(tables[here], tables[1 - here], count, _SUFFICIENT_GAIN * length * gain):
                break
            length *= 0.5
            if length < 1e-18:
                return gain < 1e-7, here  # Rounding hides a gain this small.
        set_scaled(coef, row, 1.0, points, trial)
        if gain < work.tolerance:
            return True, -1
        here = 1 - here
    return False, here


@inlined
def _rises(before: np.ndarray, after: np.ndarray, count: int, needed: float) -> bool:
    """The quick bound settles nearly every step."""
    if least_rise(before, after, count) > needed + _ROUNDING:
        return True
    return log_likelihood(after, count) >= log_likelihood(before, count) + needed


@inlined
def _bounded_step(bound: np.ndarray, coef: np.ndarray, row: int, work: Workspace) -> bool:
    """Maximize the quadratic model within the bounds, by the active-set method.

    Truncation can make the model curve upward; a ridge then grows until it does not.
    """
    size, information, points, held = len(bound), work.batch.total, work.points, work.held
    clear(points, _STEP)
    for j in range(size):
        held[j] = coef[row, j] <= bound[j] * (1 + 1e-6) and information[size, j] <= 0
    ridge = _LEAST_RIDGE
    for _ in range(4 * size + 30):
        count = 0
        for j in range(size):
            if not held[j]:
                work.free[count] = j
                work.vector[count] = information[size, j] - dot(information, j, points, _STEP)
                count += 1
        if factorize(information, work.free, count, ridge, 0.0, work.factor) < count:
            if ridge > 1e6:
                return False
            ridge *= 10
            clear(points, _STEP)
            continue
        solve_lower(work.factor, count, work.vector)
        solve_upper(work.factor, count, work.vector)

        length, blocking = 1.0, -1
        for i in range(count):
            j = work.free[i]
            room = min(bound[j] - coef[row, j] - points[_STEP, j], 0.0)
            if length * work.vector[i] < room:
                length, blocking = room / work.vector[i], j
        for i in range(count):
            points[_STEP, work.free[i]] += length * work.vector[i]
        if blocking >= 0:
            held[blocking] = True
            continue

        strongest, released = 1e-12, -1
        for j in range(size):
            if held[j]:
                push = information[size, j] - dot(information, j, points, _STEP)
                if push > strongest:
                    strongest, released = push, j
        if released < 0:
            break
        held[released] = False
    return True


@helper
def _match_moments(
    design: Design, terms: Terms, count: int, reference: np.ndarray, coef: np.ndarray, row: int
) -> None:
    """A Newton step at most doubles a slope, so a narrow neighborhood would otherwise need many."""
    total = mean = square = 0.0
    for term in range(count):
        h, weight = dot(design.first, np.uint32(terms.atoms[term]), coef, row), terms.weights[term]
        total, mean, square = total + weight, mean + weight * h, square + weight * h * h
    mean /= total
    variance = square / total - mean * mean
    if variance > 1e-6 * reference[1] ** 2:
        scale = reference[1] / math.sqrt(variance)
        coef[row, 0] = (coef[row, 0] - mean) * scale + reference[0]
        for j in range(1, len(design.bound)):
            coef[row, j] = max(coef[row, j] * scale, design.bound[j])


class Neighborhoods(NamedTuple):
    """A CSR matrix of weights, query × atom."""

    indptr: np.ndarray
    atoms: np.ndarray
    weights: np.ndarray


@kernel
def maximize_each(
    design: Design,
    local: Neighborhoods,
    prior: Terms,
    prior_slot: np.ndarray,
    reference: np.ndarray,
    coef: np.ndarray,
    converged: np.ndarray,
    work: Workspace,
) -> None:
    """One fit for each query, from the start in `coef`, with the `prior` terms added to each.

    `prior_slot` gives each atom's position in `prior`, or −1. If `reference` holds the mean and
    standard deviation of h(y) among all rows, each start is first moved and scaled to match them.
    """
    terms = work.terms
    for query in range(len(converged)):
        count = len(prior.atoms)
        for slot in range(count):
            terms.atoms[slot], terms.weights[slot] = prior.atoms[slot], prior.weights[slot]
        for entry in range(local.indptr[query], local.indptr[query + 1]):
            slot = prior_slot[local.atoms[entry]]
            if slot >= 0:
                terms.weights[slot] += local.weights[entry]
            else:
                terms.atoms[count], terms.weights[count] = local.atoms[entry], local.weights[entry]
                count += 1
        if len(reference):
            _match_moments(design, terms, count, reference, coef, query)
        converged[query] = maximize(design, count, coef, query, np.intp(MAX_STEPS), work)[0]
