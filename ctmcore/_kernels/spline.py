"""The transformation h: its values, its inverse, and the quantiles of averaged distributions."""

import math
from typing import NamedTuple

import numpy as np

from ctmcore._kernels.jit import helper, inlined, kernel
from ctmcore._kernels.lanes import opaque
from ctmcore._kernels.links import log_density, mirrored, upper_tail

_TOLERANCE = 1e-13
_MAX_STEPS = 200
_ROWS_IN_TURN = 32
_FIELDS = "h_start", "slope_start", "h_end", "slope_end", "point", "h", "slope", "low", "high"
_SEARCH = np.dtype([(name, np.float64) for name in _FIELDS], align=True)


class Spline(NamedTuple):
    """A clamped B-spline, continued as a straight line. `scratch` holds degree + 1 numbers."""

    knots: np.ndarray
    degree: int
    scratch: np.ndarray


class Components(NamedTuple):
    """Distributions, and the CSR matrix (cell × distribution) of their shares."""

    link: int
    theta: np.ndarray
    location: np.ndarray
    indptr: np.ndarray
    indices: np.ndarray
    shares: np.ndarray


@inlined
def _evaluate(spline: Spline, theta: np.ndarray, row: int, t: float) -> tuple[float, float]:
    """h(t) and h'(t), by de Boor's algorithm."""
    knots, degree, points = spline
    size = theta.shape[1]
    inside = min(max(t, knots[0]), knots[size])
    piece = degree
    while piece < size - 1 and inside >= knots[piece + 1]:
        piece += 1
    own, lefts, rights = theta[row, piece - degree :], knots[piece - degree :], knots[piece + 1 :]
    j = 0
    while j <= degree:
        points[np.uintp(j)] = own[np.uintp(j)]
        j = opaque(j + 1)
    rise = 0.0
    for level in range(1, degree + 1):
        j, upper = degree, points[np.uintp(degree)]
        while j >= level:
            left, lower = lefts[np.uintp(j)], points[np.uintp(j - 1)]
            rise = (upper - lower) / (rights[np.uintp(j - level)] - left)
            points[np.uintp(j)] = lower + (inside - left) * rise
            j, upper = opaque(j - 1), lower
    slope = degree * rise
    return points[degree] + slope * (t - inside), slope


@kernel
def transform(
    spline: Spline, theta: np.ndarray, t: np.ndarray, h: np.ndarray, slope: np.ndarray
) -> None:
    """h and h' at each row's own points `t` (rows × points)."""
    for row in range(t.shape[0]):
        for j in range(t.shape[1]):
            if math.isnan(theta[row, 0]):
                h[row, j], slope[row, j] = np.nan, np.nan
            elif math.isfinite(t[row, j]):
                h[row, j], slope[row, j] = _evaluate(spline, theta, row, t[row, j])
            else:
                h[row, j], slope[row, j] = t[row, j], 0.0


@inlined
def _next_guess(
    t: float, error: float, slope: float, low: float, high: float, reach: float
) -> tuple[float, float, float]:
    """Newton's step for an increasing function, kept within `reach` and within the bracket."""
    if error == 0:
        return t, low, high
    if error > 0:
        high = t
    else:
        low = t
    guess = t - math.copysign(min(abs(error / slope), reach), error)
    if guess != t and not low < guess < high:
        guess = 0.5 * (low + high)
    return guess, low, high


@kernel
def invert(
    spline: Spline,
    theta: np.ndarray,
    z: np.ndarray,
    t: np.ndarray,
    searches: np.ndarray,
    active: np.ndarray,
) -> None:
    """The `t` with h(t) = z, for each row's own `z` (rows × points).

    Each step of a search waits for the one before, so len(`active`) rows take their steps in turn.
    """
    start, end = spline.knots[0], spline.knots[-1]
    width = end - start
    for first in range(0, len(z), len(active)):
        n_rows = min(len(active), len(z) - first)
        for k in range(n_rows):
            at = searches[k]
            at.h_start, at.slope_start = _evaluate(spline, theta, first + k, start)
            at.h_end, at.slope_end = _evaluate(spline, theta, first + k, end)
            # The last point evaluated starts the next search: neighboring quantiles lie close.
            at.point, at.h, at.slope = start, at.h_start, (at.h_end - at.h_start) / width
        for j in range(z.shape[1]):
            targets, found, count = z[first:, j], t[first:, j], 0
            for k in range(n_rows):
                at, target = searches[k], targets[k]
                if not target > at.h_start:
                    found[k] = start + (target - at.h_start) / at.slope_start
                elif target >= at.h_end:
                    found[k] = end + (target - at.h_end) / at.slope_end
                else:
                    at.low, at.high, active[count] = start, end, k
                    count += 1
            for step in range(_MAX_STEPS):
                searching, count = active[:count], 0
                for i in searching:
                    at, error = searches[i], searches[i].h - targets[i]
                    found[i], at.low, at.high = _next_guess(
                        at.point, error, at.slope, at.low, at.high, width
                    )
                    # Convergence is quadratic, so a small step from an exact slope is the last.
                    close = (abs(error) < 1e-7) & (abs(found[i] - at.point) < 1e-7 * width)
                    active[np.uintp(count)] = i
                    count += (step == 0) | (not close | (at.high - at.low < _TOLERANCE * width))
                if not count:
                    break
                for i in active[:count]:
                    at = searches[i]
                    at.point = found[i]
                    at.h, at.slope = _evaluate(spline, theta, first + i, at.point)


def room_to_invert() -> tuple[np.ndarray, np.ndarray]:
    """The `searches` and `active` of `invert`."""
    return np.zeros(_ROWS_IN_TURN, _SEARCH), np.zeros(_ROWS_IN_TURN, np.uint32)


@helper
def _average_cdf(spline: Spline, parts: Components, cell: int, t: float) -> tuple[float, float]:
    cdf, density = 0.0, 0.0
    for entry in range(parts.indptr[cell], parts.indptr[cell + 1]):
        row = parts.indices[entry]
        h, slope = _evaluate(spline, parts.theta, row, t - parts.location[row])
        cdf += parts.shares[entry] * math.exp(upper_tail(mirrored(parts.link), -h)[0])
        density += parts.shares[entry] * math.exp(log_density(parts.link, h)[0]) * slope
    return cdf, density


@kernel
def average_quantiles(spline: Spline, parts: Components, p: np.ndarray, t: np.ndarray) -> None:
    """Invert each cell's averaged CDF. `t` (cells × probabilities) comes with first guesses."""
    width = spline.knots[-1] - spline.knots[0]
    for cell in range(t.shape[0]):
        for j in range(t.shape[1]):
            point, low, high, reach = t[cell, j], -np.inf, np.inf, width / 4
            if not math.isfinite(point):
                continue
            for _ in range(_MAX_STEPS):
                cdf, density = _average_cdf(spline, parts, cell, point)
                guess, low, high = _next_guess(point, cdf - p[j], density, low, high, reach)
                moved, point, reach = abs(guess - point), guess, 2 * reach
                if moved < 1e-11 * width:
                    break
            t[cell, j] = point
