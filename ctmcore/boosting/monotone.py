"""Boosting does not keep h increasing in v. This makes it so, and keeps its tails in bounds."""

import numpy as np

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
    place = knot_averages(family)
    even = np.diff(place) / np.ptp(place) * max(np.ptp(unconditional), 1.0)
    in_tail = np.zeros(family.size - 1, dtype=bool)
    in_tail[[0, -1]] = family.degree > 1
    least = np.where(in_tail, _OF_AVERAGE_IN_TAILS, _OF_AVERAGE) * even
    rises = np.maximum(np.diff(unconditional), least)
    rises *= np.where(in_tail, _OF_UNCONDITIONAL_IN_TAILS, _OF_UNCONDITIONAL)
    ramp = np.cumsum(np.r_[0.0, rises])
    return np.sort(theta - ramp, axis=1) + ramp
