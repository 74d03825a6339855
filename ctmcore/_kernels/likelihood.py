"""The log-likelihood of any mix of observations, with its gradient and information.

An atom is one term of it: a density or the probability of an interval. Each depends on the
coefficients through two linear forms, u = first·coef and v = second·coef.
"""

import math
from typing import NamedTuple

import numpy as np

from ctmcore._kernels.jit import helper, inlined, kernel
from ctmcore._kernels.lanes import add_scaled, clear, dot
from ctmcore._kernels.links import log_density, log_interval

EXACT, BETWEEN, ABOVE, BELOW = range(4)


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
def atom_derivatives(
    design: Design, atom: int, coef: np.ndarray, row: int
) -> tuple[float, float, float, float, float, float]:
    """An atom's log-likelihood at coef[row], then its derivatives by u, v, uu, vv and uv."""
    u, v = dot(design.first, atom, coef, row), dot(design.second, atom, coef, row)
    kind = design.kind[atom]
    if kind == EXACT:
        value, d_u, d_uu = log_density(design.link, u)
        d_v = 1 / v
        return value + math.log(v), d_u, d_v, d_uu, -d_v * d_v, 0.0
    return log_interval(
        design.link, -np.inf if kind == BELOW else u, np.inf if kind == ABOVE else v
    )


@helper
def evaluate(
    design: Design,
    terms: Terms,
    count: int,
    coef: np.ndarray,
    row: int,
    out: np.ndarray,
    value_only: bool,
) -> float:
    """The log-likelihood of the first `count` terms at coef[row].

    `out` gets the information (minus the Hessian) in its first rows, and the gradient in the next.
    """
    size, first, second = len(design.bound), design.first, design.second
    for j in range(size + 1):
        clear(out, j)
    total = 0.0
    for term in range(count):
        atom = terms.atoms[term]
        weight = terms.weights[term] * design.sign[atom]
        value, d_u, d_v, d_uu, d_vv, d_uv = atom_derivatives(design, atom, coef, row)
        total += weight * value
        if value_only:
            continue
        add_scaled(out, size, weight * d_u, first, atom)
        add_scaled(out, size, weight * d_v, second, atom)
        d_uu, d_vv, d_uv = -weight * d_uu, -weight * d_vv, -weight * d_uv
        for j in range(size):
            a, b = first[atom, j], second[atom, j]
            if size <= 16 or a != 0 or b != 0:  # Wide designs are mostly zeros.
                add_scaled(out, j, d_uu * a + d_uv * b, first, atom)
                add_scaled(out, j, d_vv * b + d_uv * a, second, atom)
    return total


@helper
def add_score(
    design: Design, atom: int, coef: np.ndarray, row: int, scores: np.ndarray, slot: int
) -> None:
    """Add an atom's gradient at coef[row] to scores[slot]."""
    _, d_u, d_v, _, _, _ = atom_derivatives(design, atom, coef, row)
    add_scaled(scores, slot, design.sign[atom] * d_u, design.first, atom)
    add_scaled(scores, slot, design.sign[atom] * d_v, design.second, atom)


@kernel
def derivatives(
    design: Design, terms: Terms, coef: np.ndarray, out: np.ndarray, scores: np.ndarray
) -> float:
    """`evaluate` at coef[0], and the unweighted gradient of each term."""
    row = np.intp(0)
    for term in range(len(terms.atoms)):
        add_score(design, np.intp(terms.atoms[term]), coef, row, scores, term)
    return evaluate(design, terms, len(terms.atoms), coef, row, out, np.bool_(False))
