"""The knots of the marginal scale: Φ⁻¹(G(y)), where G is the response's own distribution.

G need not be exact. Every increasing scale gives a valid model, and h makes up for smooth errors.
What G must get right is what a polynomial cannot: spikes, gaps and narrow modes.
"""

from itertools import pairwise

import numpy as np
from scipy import special

from ctmcore.base.errors import InputError
from ctmcore.data.response import Response
from ctmcore.data.sample import effective_rows
from ctmcore.distributions.scale import ramp, to_working

_CANDIDATES = 2_000
# More rows than this would buy knots for wiggles that no figure shows.
_MOST_EVIDENCE = 20_000
# Neighboring secants that differ by more than this factor stand for a jump of the density.
_JUMP = 10
_STRAIGHT = np.ones(2)
_MOST_SWEEPS = 200
_TOLERANCE = 1e-5
_ROUNDING_ERROR = 1e-13


def marginal_knots(
    response: Response, weights: np.ndarray, log: bool, spikes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Values, their normal scores, and the ramps' slopes. Each of the `spikes` is listed twice."""
    values, below = _candidates(response, weights, spikes)
    rows = min(effective_rows(weights), _MOST_EVIDENCE)
    below = _without_empty_gaps(below, rows)
    scores = special.ndtri(below)
    u = to_working(values, log, response.kind)
    is_knot = np.isin(values, spikes)
    is_knot[[0, -1]] = True
    stretches = list(pairwise(np.flatnonzero(is_knot)))
    while stretches:
        first, last = stretches.pop()
        if cut := _worst_misfit(u[first : last + 1], scores[first : last + 1], _STRAIGHT, rows):
            is_knot[first + cut] = True
            stretches += [(first, first + cut), (first + cut, last)]
    # The knots were placed for straight lines. Each line is bent as far as the rows allow.
    knots = np.flatnonzero(is_knot)
    slopes = _smooth_slopes(u[knots], scores[knots])
    for own, (first, last) in zip(slopes, pairwise(knots), strict=True):
        part = u[first : last + 1], scores[first : last + 1]
        own **= next((power for power in (1, 0.5) if not _worst_misfit(*part, own**power, rows)), 0)
    return values[knots], scores[knots], slopes


def threshold_knots(response: Response, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The code of each ordinal level but the last, and the normal score of G there."""
    codes = np.arange(len(response.levels) - 1.0)
    below = _masses(response, weights, codes).cumsum()[1:-1].clip(0, 1)
    return codes, special.ndtri(_without_empty_gaps(below, effective_rows(weights)))


def _smooth_slopes(u: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The slopes at both ends of each ramp between two knots, relative to its own secant.

    Two ramps meet at the geometric mean of their secants, in which the shorter counts more, so that
    the density is continuous. Beside a spike, or the edge of a gap, the density really jumps. There
    and at the outer knots, a ramp goes on bending as it does at its other end.
    """
    widths = np.diff(u)
    with np.errstate(divide="ignore", invalid="ignore"):
        change = np.diff(np.log(np.diff(scores) / widths))
        change[~(np.abs(change) < np.log(_JUMP))] = np.nan
        left_share = widths[:-1] / (widths[:-1] + widths[1:])
    first = np.append(np.nan, -change * (1 - left_share))
    last = np.append(change * left_share, np.nan)
    logs = np.column_stack([first, last])
    return np.exp(np.nan_to_num(np.where(np.isnan(logs), -logs[:, ::-1], logs)))


def _without_empty_gaps(below: np.ndarray, rows: float) -> np.ndarray:
    """G with half a row spread over all gaps, so that a new value anywhere has a density."""
    spread = np.arange(1, len(below) + 1) / (len(below) + 1)
    return (rows * below + spread / 2) / (rows + 0.5)


def _worst_misfit(u: np.ndarray, scores: np.ndarray, slopes: np.ndarray, rows: float) -> int:
    """Where the ramp between the ends divides the rows most wrongly; 0 if that may be chance.

    The measure is the binomial likelihood ratio. The threshold is that of Schwarz's criterion for
    two more parameters, a knot's place and height.
    """
    if len(u) < 3 or u[0] == u[-1]:
        return 0
    below = special.ndtr(scores)
    mass = below[-1] - below[0]
    share = ramp((u[1:-1] - u[0]) / (u[-1] - u[0]), *slopes)[0]
    curve = special.ndtr(scores[0] + share * (scores[-1] - scores[0]))
    expected = ((curve - below[0]) / mass).clip(1e-12, 1 - 1e-12)
    seen = (below[1:-1] - below[0]) / mass
    misfit = special.rel_entr(seen, expected) + special.rel_entr(1 - seen, 1 - expected)
    return int(misfit.argmax()) + 1 if rows * mass * misfit.max() > np.log(rows) else 0


def _candidates(
    response: Response, weights: np.ndarray, spikes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The values that may become knots, with G at each."""
    lower, upper = response.lower, response.upper
    points = np.union1d(upper[np.isfinite(lower) & np.isfinite(upper)], spikes)
    if len(points) < 2 or not response.is_exact.any():
        # Intervals say how much lies below each of their ends, and nothing about their insides.
        points = np.unique(np.concatenate([lower, upper]))
        points = points[np.isfinite(points)]
    points = _without_twins(points, spikes)
    if len(points) + len(spikes) < 2:
        raise InputError("The response is constant, apart from its censoring")
    mass = _masses(response, weights, points)
    up_to, own = mass.cumsum()[1:-1], mass[1:-1]
    is_spike = np.isin(points, spikes)
    # The middle of a step of the empirical distribution is also right for values that were rounded.
    below = up_to - np.where(is_spike | (not response.is_exact.any()), 0, own / 2)
    chosen = np.arange(len(points))
    if len(points) > _CANDIDATES:
        tail = 2 ** np.arange((len(points) // _CANDIDATES).bit_length() + 1) - 1
        even = np.searchsorted(up_to, np.linspace(0, up_to[-1], _CANDIDATES))
        chosen = np.unique([*tail, *(len(points) - 1 - tail), *even, *np.flatnonzero(is_spike)])
    values = np.concatenate([points[is_spike], points[chosen]])
    order = np.argsort(values, kind="stable")
    return values[order], np.concatenate([(up_to - own)[is_spike], below[chosen]])[order].clip(0, 1)


def _without_twins(points: np.ndarray, spikes: np.ndarray) -> np.ndarray:
    """One of any points that differ only by rounding error, as 0.1 + 0.05 and 0.2 − 0.05 do.

    Kept apart, they would leave a sliver with a probability of its own, and so a huge density.
    """
    is_twin = np.diff(points) <= _ROUNDING_ERROR * np.abs(points[1:])
    is_spike, is_dropped = np.isin(points, spikes), np.zeros(len(points), dtype=bool)
    # The outermost point stays beside a spike, or its rows would lie beyond all probability.
    is_dropped[1:] = is_twin
    is_dropped[-1:] &= ~is_spike[-2:].any()
    is_dropped[1:-1] |= (is_twin & is_spike[1:])[1:]
    return points[is_spike | ~is_dropped]


def _masses(response: Response, weights: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The probability below all `points`, at each of them, and above them all.

    This is Turnbull's (1976) estimate, which for right censoring is that of Kaplan and Meier. Each
    sweep shares every row among the points that it may be at, by their current probabilities.
    Truncation is left to h: it bends G smoothly, and a few early rows could throw the estimate off.
    """
    size, shares = len(points) + 2, weights / weights.sum()
    lower, upper = response.lower, response.upper
    stop = np.where(upper == np.inf, size, np.searchsorted(points, upper, "right") + 1)
    start = np.where(lower == -np.inf, 0, np.searchsorted(points, lower, "right") + 1)
    start = np.minimum(start, stop - 1)
    is_known = stop - start == 1
    known = np.bincount(start[is_known], shares[is_known], size)
    start, stop, shares = start[~is_known], stop[~is_known], shares[~is_known]
    mass = np.full(size, 1 / size)
    for _ in range(_MOST_SWEEPS):
        total = np.append(0, mass.cumsum())
        ratio = shares / np.maximum(total[stop] - total[start], 1e-15)
        steps = np.bincount(start, ratio, size + 1) - np.bincount(stop, ratio, size + 1)
        updated = known + mass * np.maximum(steps.cumsum()[:-1], 0)
        moved, mass = np.abs((updated - mass).cumsum()).max(), updated
        if moved < _TOLERANCE:
            break
    return mass
