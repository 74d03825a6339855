"""Boosting does not keep h increasing in v. This makes it so, and keeps its tails in bounds."""

import numpy as np

from ctmcore._kernels.boosted_likelihood import Bend, bend_rows
from ctmcore._kernels.jit import as_input
from ctmcore.boosting.grid import knot_averages
from ctmcore.distributions.family import Family

# The least slope of a row's h, as a share of the unconditional slope there. Conditioning can
# flatten the middle of a distribution, but hardly lengthens its tails, of which the grid says
# little.
_OF_UNCONDITIONAL, _OF_UNCONDITIONAL_IN_TAILS = 0.05, 0.5
# The unconditional slope, in turn, counts as at least this share of its average.
_OF_AVERAGE, _OF_AVERAGE_IN_TAILS = 0.02, 0.2


def increasing(theta: np.ndarray, unconditional: np.ndarray, family: Family) -> np.ndarray:
    """Coefficients that rise steadily along each row; rows that already do stay as they are.

    A B-spline with increasing coefficients increases everywhere. Sorting is continuous in
    `theta`, and cannot take it further from any vector that rises enough.
    """
    if family.size == 1:
        return theta
    rises = np.maximum(np.diff(unconditional), least_rises(family, max(np.ptp(unconditional), 1.0)))
    ramp = np.cumsum(np.r_[0.0, rises * _least_shares(family)])
    return np.sort(theta - ramp, axis=1) + ramp


def bent(theta: np.ndarray, unconditional: np.ndarray, family: Family) -> np.ndarray:
    """Like `increasing`, but by a smooth map, through which the likelihood can be boosted."""
    state = np.diff(theta, axis=1, prepend=0)
    bend_rows(state, bend_for(unconditional, family))
    return state.cumsum(axis=1)


def bend_for(unconditional: np.ndarray, family: Family) -> Bend:
    """A rise is bent from halfway between its least and its unconditional value."""
    rises = np.diff(unconditional)
    floor = rises * _least_shares(family)
    return Bend(as_input(np.r_[-np.inf, (floor + rises) / 2]), as_input(np.r_[-np.inf, floor]))


def least_rises(family: Family, total: float) -> np.ndarray:
    """The least steps between the coefficients of an unconditional h that rises by `total`."""
    place = knot_averages(family)
    even = np.diff(place) / np.ptp(place) * total
    return np.where(_in_tail(family), _OF_AVERAGE_IN_TAILS, _OF_AVERAGE) * even


def _least_shares(family: Family) -> np.ndarray:
    return np.where(_in_tail(family), _OF_UNCONDITIONAL_IN_TAILS, _OF_UNCONDITIONAL)


def _in_tail(family: Family) -> np.ndarray:
    return np.isin(np.arange(family.size - 1), [0, family.size - 2]) & (family.degree > 1)
