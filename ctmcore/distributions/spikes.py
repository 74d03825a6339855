"""What a sample shows of itself: values that many rows share, and limits that it stops at."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from ctmcore.base.errors import FitWarning
from ctmcore.data.response import Response

# Fewer equal values than this can be chance, or a row that was entered twice.
_FEWEST_ROWS = 5
_LEAST_SHARE = 0.01
# Rounding gives every value some share. From this one on, the steps show in the quantiles.
_COARSE_SHARE = 0.05
# From this share on, even plain rounding is too coarse for a density.
_DOMINANT_SHARE = 0.25
_NEIGHBORS = 3
_STANDS_OUT = 3
# A liking for round numbers makes small heaps in many smooth responses, and smoothing them over
# does no harm. A heap is evidence only if it has this share, or this many times the usual count.
_TELLING_SHARE, _UNMISTAKABLE = 0.03, 20
_FALSE_ALARMS = 0.01
_EDGE_ROWS = 20
_EDGE_VALUES = 10
# The cost of a fit grows with the cube of its coefficients, and each needs rows of its own.
_FREE_LEVELS = 12
_NATURAL_CEILINGS = (1.0, 100.0)


class Spikes(NamedTuple):
    """Values with a probability of their own, in order, and their weighted shares of the rows.

    `piles` says whether the first one is the floor of the response, and the last one its ceiling.
    `stand_out` marks the piles, and the values that are far more common than their neighbors.
    """

    values: np.ndarray
    shares: np.ndarray
    piles: tuple[bool, bool]
    stand_out: np.ndarray


_NONE = Spikes(np.empty(0), np.empty(0), (False, False), np.empty(0, dtype=bool))


def find_spikes(response: Response, weights: np.ndarray) -> Spikes:
    """The values that no smooth density can describe, if there are any.

    One such value is enough: a pile at an edge, a value far more common than its neighbors, or a
    very common value. Every value with ten rows and 1% of the weight then counts as a spike too.
    """
    exact = response.is_exact
    values, counts = np.unique(response.upper[exact], return_counts=True)
    if len(values) == 0:
        return _NONE
    edges = np.array([0, len(values) - 1])
    is_on_limit = values[edges] == natural_limits(response)
    if counts.max() < _FEWEST_ROWS and not is_on_limit.any():
        return _NONE
    shares = np.bincount(values.searchsorted(response.upper[exact]), weights[exact]) / weights.sum()
    is_repeated = counts >= _FEWEST_ROWS
    common = np.flatnonzero(is_repeated & (shares >= _LEAST_SHARE))
    count, usual = counts[common], _usual_counts(counts, common)
    by_chance = special.pdtrc(count - 1, usual) * len(values)
    stands_out = (count >= _STANDS_OUT * usual) & (by_chance < _FALSE_ALARMS)
    is_frequent = count >= 2 * _FEWEST_ROWS
    is_coarse = is_frequent & (shares[common] >= _COARSE_SHARE)

    # An edge value is no limit if a censored row is known to lie beyond it.
    others = response[~exact]
    is_last = np.array([np.all(others.upper > values[0]), np.all(others.lower < values[-1])])
    # Toward an ordinary tail the counts dwindle. At a pile they stop short.
    nearby = [inward[1 : 1 + _EDGE_VALUES].max(initial=1) for inward in (counts, counts[::-1])]
    is_abrupt = is_repeated[edges] & (_STANDS_OUT * counts[edges] >= nearby)
    piles = is_last & (is_abrupt | is_on_limit)
    is_telling = (shares[common] >= _TELLING_SHARE) | (count >= _UNMISTAKABLE * usual)
    if np.any(stands_out & is_telling) or is_coarse.any() or piles.any():
        piles |= is_last & np.isin(edges, common) & (counts[edges] >= _EDGE_ROWS)
        marked = np.union1d(common[stands_out], edges[piles])
        found = np.union1d(common[is_frequent], marked)
        return Spikes(
            values[found], shares[found], (bool(piles[0]), bool(piles[1])), np.isin(found, marked)
        )
    return _NONE


def needs_marginal(response: Response, weights: np.ndarray) -> bool:
    """Whether the rows have spikes, or more ordinal levels than can each have a coefficient."""
    return len(response.levels) > _FREE_LEVELS or len(find_spikes(response, weights).values) > 0


def natural_limits(response: Response) -> tuple[float, float]:
    """0, and 1 or 100, if uncensored responses run right up to such a limit and stop there.

    Take the stretch next to the limit that holds 20 rows. Under a flat density, the next stretch
    of that width holds as many. In a normal tail that merely ends nearby, it holds 4 to 8 times as
    many. The line is drawn between these.
    """
    y = response.upper
    if len(y) < 10 * _EDGE_ROWS or not response.is_exact.all() or y.min() < 0:
        return -np.inf, np.inf

    def stops(distances: np.ndarray) -> bool:
        width = np.partition(distances, _EDGE_ROWS - 1)[_EDGE_ROWS - 1]
        following = np.count_nonzero((distances > width) & (distances <= 2 * width))
        return bool(following <= 2.5 * _EDGE_ROWS)

    top = next((limit for limit in _NATURAL_CEILINGS if y.max() <= limit), np.inf)
    return 0.0 if stops(y) else -np.inf, top if top < np.inf and stops(top - y) else np.inf


def warn_of_spikes(response: Response, weights: np.ndarray, fitted: np.ndarray) -> None:
    """Warn if a model leaves out a large spike. `fitted` lists those that it has."""
    spikes = find_spikes(response, weights)
    is_large = spikes.shares >= np.where(spikes.stand_out, _COARSE_SHARE, _DOMINANT_SHARE)
    shares = spikes.shares * (is_large & ~np.isin(spikes.values, fitted))
    if shares.any():
        value = spikes.values[shares.argmax()]
        warnings.warn(
            f"{shares.max():.0%} of the responses are exactly {value:g}. A smooth distribution "
            "cannot fit such a spike, so quantiles and probabilities near it will be wrong. Set "
            "marginal=True or, if the value is a limit, declare it in bounds.",
            FitWarning,
            stacklevel=3,
        )


def _usual_counts(counts: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The median count of the nearest other values."""
    padded = np.pad(counts, _NEIGHBORS, mode="reflect")
    windows = sliding_window_view(padded, 2 * _NEIGHBORS + 1)[at]
    return np.median(np.delete(windows, _NEIGHBORS, axis=1), axis=1)
