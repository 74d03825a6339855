"""The transformation h: its values, its inverse, and the quantiles of averaged distributions."""

import math
from typing import NamedTuple

import numpy as np

from ctmcore._kernels.jit import as_input, helper, inlined, kernel
from ctmcore._kernels.lanes import opaque
from ctmcore._kernels.links import log_density, mirrored, upper_tail

_TOLERANCE = 1e-13
_MAX_STEPS = 200
_BATCH = 64
_FIELDS = "h_start", "slope_start", "h_end", "slope_end", "point", "h", "slope", "low", "high"
_SEARCH = np.dtype([(name, np.float64) for name in _FIELDS], align=True)


class Spline(NamedTuple):
    """A clamped B-spline, continued as a straight line, with room to evaluate it in batches.

    Entry k of a batch asks for the coefficients of `rows[k]` at `t[k]`, and gets `h[k]` and
    `slope[k]`. It remembers the piece of the spline that it last used, and the knots around it.
    """

    knots: np.ndarray
    degree: int
    rows: np.ndarray
    t: np.ndarray
    h: np.ndarray
    slope: np.ndarray
    pieces: np.ndarray
    near_knots: np.ndarray
    points: np.ndarray


def clamped_spline(knots: np.ndarray, degree: int) -> Spline:
    return Spline(
        as_input(knots.take(np.arange(-degree, len(knots) + degree), mode="clip")),
        degree,
        np.zeros(_BATCH, np.uintp),
        *np.zeros((3, _BATCH)),
        np.full(_BATCH, -1),
        np.zeros((2 * degree + 1, _BATCH)),
        np.zeros((degree + 1, _BATCH)),
    )


class Components(NamedTuple):
    """Distributions, and the CSR matrix (cell × distribution) of their shares."""

    link: int
    theta: np.ndarray
    location: np.ndarray
    indptr: np.ndarray
    indices: np.ndarray
    shares: np.ndarray


@helper
def _evaluate(spline: Spline, theta: np.ndarray, count: int) -> None:
    """h and h' for the first `count` of the batch, by de Boor's algorithm, all in step."""
    knots, degree, rows, t, inside, rise, pieces, near, points = spline
    size = theta.shape[1]
    for k in range(count):
        inside[k], rise[k], piece = min(max(t[k], knots[0]), knots[np.uintp(size)]), 0.0, degree
        while piece < size - 1 and inside[k] >= knots[piece + 1]:
            piece += 1
        if pieces[k] != piece:
            pieces[k] = piece
            for j in range(len(near)):
                near[j, k] = knots[piece - degree + j]
        j = 0
        while j <= degree:
            points[np.uintp(j), k] = theta[rows[k], np.uintp(piece - degree + j)]
            j = opaque(j + 1)
    for level in range(1, degree + 1):
        for j in range(degree, level - 1, -1):
            upper, lower = points[j], points[j - 1]
            left, right = near[j], near[degree + 1 + j - level]
            for k in range(count):
                rise[k] = (upper[k] - lower[k]) / (right[k] - left[k])
                upper[k] = lower[k] + (inside[k] - left[k]) * rise[k]
    for k in range(count):
        spline.slope[k] = degree * rise[k]
        spline.h[k] = points[np.uintp(degree), k] + spline.slope[k] * (t[k] - inside[k])


@kernel
def transform(
    spline: Spline, theta: np.ndarray, t: np.ndarray, h: np.ndarray, slope: np.ndarray
) -> None:
    """h and h' at each row's own points `t` (rows × points)."""
    for first in range(0, len(t), _BATCH):
        count = min(_BATCH, len(t) - first)
        for j in range(t.shape[1]):
            for k in range(count):
                spline.rows[k], spline.t[k] = first + k, t[first + k, j]
            _evaluate(spline, theta, count)
            for k in range(count):
                row = np.uintp(first + k)
                if math.isnan(theta[row, 0]):
                    h[row, j], slope[row, j] = np.nan, np.nan
                elif math.isfinite(t[row, j]):
                    h[row, j], slope[row, j] = spline.h[k], spline.slope[k]
                else:
                    h[row, j], slope[row, j] = t[row, j], 0.0


@inlined
def _next_guess(
    t: float, error: float, slope: float, low: float, high: float, reach: float
) -> tuple[float, float, float]:
    """Newton's step for an increasing function, kept within `reach` and within the bracket."""
    low, high = (low if error >= 0 else t), (t if error > 0 else high)
    if error == 0:
        return t, low, high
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

    A batch of rows search together. `active` lists those that have not found their point yet.
    """
    start, end = spline.knots[0], spline.knots[-1]
    width = end - start
    for first in range(0, len(z), _BATCH):
        n_rows = min(_BATCH, len(z) - first)
        for k in range(n_rows):
            spline.rows[k], spline.t[k] = first + k, start
        _evaluate(spline, theta, n_rows)
        for k in range(n_rows):
            searches[k].h_start, searches[k].slope_start = spline.h[k], spline.slope[k]
            spline.t[k] = end
        _evaluate(spline, theta, n_rows)
        for k in range(n_rows):
            at = searches[k]
            at.h_end, at.slope_end = spline.h[k], spline.slope[k]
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
                    to = np.uintp(count)
                    active[to], spline.rows[to], spline.t[to] = i, first + i, found[i]
                    count += (step == 0) | (not close | (at.high - at.low < _TOLERANCE * width))
                if not count:
                    break
                _evaluate(spline, theta, count)
                for k in range(count):
                    at = searches[active[k]]
                    at.point, at.h, at.slope = spline.t[k], spline.h[k], spline.slope[k]


def room_to_invert() -> tuple[np.ndarray, np.ndarray]:
    """The `searches` and `active` of `invert`."""
    return np.zeros(_BATCH, _SEARCH), np.zeros(_BATCH, np.uint32)


@helper
def _average_cdf(spline: Spline, parts: Components, cell: int, t: float) -> tuple[float, float]:
    cdf, density = 0.0, 0.0
    for first in range(parts.indptr[cell], parts.indptr[cell + 1], _BATCH):
        count = min(_BATCH, parts.indptr[cell + 1] - first)
        for k in range(count):
            row = parts.indices[first + k]
            spline.rows[k], spline.t[k] = row, t - parts.location[row]
        _evaluate(spline, parts.theta, count)
        for k in range(count):
            share, h = parts.shares[first + k], spline.h[k]
            cdf += share * math.exp(upper_tail(mirrored(parts.link), -h)[0])
            density += share * math.exp(log_density(parts.link, h)) * spline.slope[k]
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
