"""The log-likelihood of any mix of observations, with its gradient and information.

An atom is one term of it: a density or the probability of an interval. Each depends on the
coefficients through two linear forms, u = first·coef and v = second·coef.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ctmcore._kernels.jit import helper, inlined, kernel
from ctmcore._kernels.lanes import LANES, clear, dot, fused, load, plus, store, times, zeros
from ctmcore._kernels.links import NORMAL, factored_density, log_interval
from ctmcore._kernels.products import BATCH, Products, add_products

EXACT, BETWEEN, ABOVE, BELOW = range(4)
# The columns of a table of derivatives, which has a row for each term. A term's log-likelihood
# is PART + log(FACTOR), and its WEIGHT includes its sign.
PART, FACTOR, WEIGHT, D_U, D_V, D_UU, D_VV, D_UV = range(8)
TABLE_COLUMNS = 8


class Design(NamedTuple):
    """The bases at the atoms, each atoms × padded size.

    For an EXACT atom, u is h(y) and v is h'(y). Otherwise they are h at the lower and upper end.
    `sign` is −1 for the probability of being seen under truncation. `bound` is the lowest value
    of each coefficient.
    """

    link: int
    kind: np.ndarray
    sign: np.ndarray
    first: np.ndarray
    second: np.ndarray
    bound: np.ndarray


class Terms(NamedTuple):
    """Atoms with their weights in one likelihood."""

    atoms: np.ndarray
    weights: np.ndarray


@inlined
def _derivatives_at(
    link: int, kind: int, u: float, v: float
) -> tuple[float, tuple[float, float, float, float, float, float]]:
    """An atom's FACTOR, and what `atom_derivatives` gives, with the PART in place of the value."""
    if kind == EXACT:
        part, factor, d_u, d_uu = factored_density(link, u)
        d_v = 1 / v
        return factor * v, (part, d_u, d_v, d_uu, -d_v * d_v, 0.0)
    return 1.0, log_interval(link, -np.inf if kind == BELOW else u, np.inf if kind == ABOVE else v)


@inlined
def atom_derivatives(
    design: Design, atom: int, coef: np.ndarray, row: int
) -> tuple[float, float, float, float, float, float]:
    """An atom's log-likelihood at coef[row], then its derivatives by u, v, uu, vv and uv."""
    u, v = dot(design.first, atom, coef, row), dot(design.second, atom, coef, row)
    kind = design.kind[atom]
    factor, (part, d_u, d_v, d_uu, d_vv, d_uv) = _derivatives_at(design.link, kind, u, v)
    return part + math.log(factor) if kind == EXACT else part, d_u, d_v, d_uu, d_vv, d_uv


@helper
def differentiate(
    design: Design, terms: Terms, count: int, coef: np.ndarray, row: int, table: np.ndarray
) -> None:
    """Fill the `table` for the first `count` terms at coef[row].

    In two short loops the processor works on several terms at once, which it cannot in one long.
    """
    for term in range(count):
        atom, out = np.uint32(terms.atoms[term]), table[term]
        out[D_U], out[D_V] = dot(design.first, atom, coef, row), dot(design.second, atom, coef, row)
        out[WEIGHT] = terms.weights[term] * design.sign[atom]
    if design.link == NORMAL:  # With this link a constant, the loop calls nothing for exact atoms.
        _differentiate(NORMAL, design.kind, terms.atoms[:count], table)
    else:
        _differentiate(design.link, design.kind, terms.atoms[:count], table)


@inlined
def _differentiate(link: int, kinds: np.ndarray, atoms: np.ndarray, table: np.ndarray) -> None:
    """The `table` comes with u and v in the places of their derivatives."""
    for term in range(len(atoms)):
        kind, out = kinds[np.uint32(atoms[term])], table[term]
        out[FACTOR], found = _derivatives_at(link, kind, out[D_U], out[D_V])
        out[PART], out[D_U], out[D_V], out[D_UU], out[D_VV], out[D_UV] = found


@helper
def log_likelihood(table: np.ndarray, count: int) -> float:
    total = 0.0
    for term in range(count):
        total += table[term, WEIGHT] * (table[term, PART] + math.log(table[term, FACTOR]))
    return total


@helper
def least_rise(before: np.ndarray, after: np.ndarray, count: int) -> float:
    """A close lower bound on the rise in log-likelihood between two tables, without logarithms.

    With s = (r − 1) / (r + 1), log r is at least 2s from r = 1 up, and 2s / (1 − s²) below.
    """
    total = 0.0
    for term in range(count):
        old, new = before[term, FACTOR], after[term, FACTOR]
        both, fall = new + old, min(new - old, 0.0)
        of_factor = 2 * (new - old) * both / (both * both - fall * fall)
        rise = after[term, PART] - before[term, PART] + of_factor
        total += after[term, WEIGHT] * rise
    return total


@helper
def sum_derivatives(
    design: Design, atoms: np.ndarray, count: int, table: np.ndarray, batch: Products
) -> None:
    """`batch.total` gets the information (minus the Hessian), and in its next row the gradient."""
    size, factors, vectors = len(design.bound), batch.factors, batch.vectors
    for j in range(size + 1):
        clear(batch.total, j)
    for start in range(0, count, BATCH // 2):
        stop = min(start + BATCH // 2, count)
        for column in range(0, vectors.shape[1], LANES):
            for term in range(np.uintp(start), np.uintp(stop)):
                atom, at, k = np.uint32(atoms[term]), table[term], 2 * (np.intp(term) - start)
                a, b = load(design.first, atom, column), load(design.second, atom, column)
                d_uu, d_vv = -at[WEIGHT] * at[D_UU], -at[WEIGHT] * at[D_VV]
                of_a, of_b = times(d_uu, a), times(d_vv, b)
                if at[D_UV] != 0:
                    d_uv = -at[WEIGHT] * at[D_UV]
                    of_a, of_b = plus(of_a, times(d_uv, b)), plus(of_b, times(d_uv, a))
                store(vectors, k, column, a)
                store(vectors, k + 1, column, b)
                store(factors, k, column, of_a)
                store(factors, k + 1, column, of_b)
                factors[np.uintp(k), np.uintp(size)] = at[WEIGHT] * at[D_U]
                factors[np.uintp(k + 1), np.uintp(size)] = at[WEIGHT] * at[D_V]
        add_products(batch, 2 * (stop - start))


@inlined
def with_score(
    design: Design, atom: int, table: np.ndarray, term: int, column: int, total: Any
) -> Any:
    """The vector `total`, plus the unweighted gradient of a term from this `column` on."""
    sign = design.sign[atom]
    total = fused(sign * table[term, D_U], load(design.first, atom, column), total)
    return fused(sign * table[term, D_V], load(design.second, atom, column), total)


@kernel
def derivatives(
    design: Design,
    terms: Terms,
    coef: np.ndarray,
    table: np.ndarray,
    batch: Products,
    scores: np.ndarray,
) -> float:
    """The log-likelihood at coef[0], with `sum_derivatives` and each term's unweighted gradient."""
    count = len(terms.atoms)
    differentiate(design, terms, count, coef, np.intp(0), table)
    sum_derivatives(design, terms.atoms, count, table, batch)
    for term in range(count):
        atom = np.uint32(terms.atoms[term])
        for column in range(0, scores.shape[1], LANES):
            store(scores, term, column, with_score(design, atom, table, term, column, zeros()))
    return log_likelihood(table, count)
