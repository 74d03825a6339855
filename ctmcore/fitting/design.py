"""The bases evaluated at the responses, in the solver's coefficients.

For each stratum, the solver has the first θ and then the increment from each θ to the next. That h
increases is then a lower bound on each increment. The shift coefficients come last.
"""

from typing import NamedTuple

import numpy as np

from ctmcore._kernels.jit import as_input
from ctmcore._kernels.lanes import aligned_zeros, padded
from ctmcore._kernels.likelihood import ABOVE, BELOW, BETWEEN, EXACT, Design
from ctmcore.distributions.family import Family

LEAST_INCREMENT = 1e-8
# On the marginal scale all rows together have the slope 1. A tenth of that is already a tail ten
# times as wide as theirs, so a flatter one can only come from a lack of data.
_LEAST_TAIL_SLOPE = 0.1


class Atoms(NamedTuple):
    """Terms of a likelihood: intervals or points of the working scale, with their covariates.

    `sign` is −1 for a truncation window. `shift` is atoms × terms.
    """

    lower: np.ndarray
    upper: np.ndarray
    sign: np.ndarray
    shift: np.ndarray
    stratum: np.ndarray


def build_design(family: Family, atoms: Atoms, n_strata: int = 1) -> Design:
    exact = atoms.lower == atoms.upper
    has_lower, has_upper = np.isfinite(atoms.lower), np.isfinite(atoms.upper)
    kind = np.select([exact, ~has_upper, ~has_lower], [EXACT, ABOVE, BELOW], BETWEEN)
    n_baseline = n_strata * family.size
    size = n_baseline + atoms.shift.shape[1]

    def place(out: np.ndarray, chosen: np.ndarray, t: np.ndarray, derivative: bool) -> None:
        rows = np.flatnonzero(chosen)
        # An increment raises its own θ and all later ones.
        basis = family.basis(t[rows], derivative)[:, ::-1].cumsum(axis=1)[:, ::-1]
        basis[:, 0] = not derivative
        columns = atoms.stratum[rows, None] * family.size + np.arange(family.size)
        out[rows[:, None], columns] = np.maximum(basis, 0) if derivative else basis
        if not derivative:
            out[rows, n_baseline:size] = -atoms.shift[rows]

    first, second = (aligned_zeros(len(kind), padded(size)) for _ in range(2))
    place(first, has_lower, atoms.lower, derivative=False)
    place(second, has_upper & ~exact, atoms.upper, derivative=False)
    place(second, exact, atoms.upper, derivative=True)
    return Design(
        int(family.link),
        as_input(kind, np.int8),
        as_input(atoms.sign),
        as_input(first),
        as_input(second),
        as_input(lower_bounds(family, n_strata, atoms.shift.shape[1])),
    )


def lower_bounds(family: Family, n_strata: int, n_shifts: int) -> np.ndarray:
    """The least value of each coefficient. Only the increments have one."""
    baseline = np.tile(np.append(-np.inf, _least_increments(family)), n_strata)
    return np.append(baseline, np.full(n_shifts, -np.inf))


def starting_point(family: Family, atoms: Atoms, n_strata: int = 1) -> np.ndarray:
    """A straight line through the data, flat enough that no value lies far out in a tail."""
    ends = np.concatenate([atoms.lower[atoms.sign > 0], atoms.upper[atoms.sign > 0]])
    ends = ends[np.isfinite(ends)]
    spread = max(ends.std(), np.ptp(ends) / 10) or 1.0
    theta = (np.linspace(family.knots[0], family.knots[-1], family.size) - np.median(ends)) / spread
    increments = np.append(theta[0], np.maximum(np.diff(theta), _least_increments(family)))
    return np.concatenate([np.tile(increments, n_strata), np.zeros(atoms.shift.shape[1])])


def _least_increments(family: Family) -> np.ndarray:
    least = np.full(family.size - 1, LEAST_INCREMENT)
    if family.scale and family.scale.marginal and not family.levels:
        tails = np.array([0, -1])[[family.is_open_below, family.is_open_above]]
        rise = _LEAST_TAIL_SLOPE * np.ptp(family.knots) / family.degree
        least[tails] = max(rise, LEAST_INCREMENT)
    return least
