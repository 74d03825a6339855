"""From the arguments `marginal` and `bounds`, and the responses, to a `ResponseScale`."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from ctmcore.base.errors import InputError, refuse_rows
from ctmcore.data.response import Response
from ctmcore.distributions.family import TAIL_SHARE, check_response, working_points
from ctmcore.distributions.marginal import marginal_knots, threshold_knots
from ctmcore.distributions.scale import ResponseScale, ramp_widths, to_working
from ctmcore.distributions.spikes import find_spikes, natural_limits

Bounds = tuple[float | None, float | None] | str | None


def learn_scale(
    response: Response, weights: np.ndarray, log: bool, marginal: bool, bounds: Any
) -> ResponseScale | None:
    """The scale for these rows, or None if y or log y serves as it is.

    `bounds` is (low, high), "auto" or None. With "auto", the limits are those that the data make
    evident. Survival times have the limit 0 unless `bounds` is None. A limit that was not declared
    leaves the fit as it is: the probability beyond it only moves to the stretch between the limit
    and the nearest response.
    """
    check_response(response, log)
    declared = np.array(declared_bounds(bounds))
    _refuse_outside(response, *declared)
    if response.levels:
        return _ordinal_scale(response, weights) if marginal else None
    evident = _evident_limits(response, bounds)
    is_declared = np.isfinite(declared)
    limits = np.where(is_declared, declared, evident)
    if limits[0] <= 0 and (log or response.kind == "count"):
        limits[0] = -np.inf  # Nothing can lie below it anyway.
    if marginal:
        return _marginal_scale(response, weights, bool(log), limits, is_declared)
    if not response.is_duration:
        # A mass on an evident limit would change the fit, and is left to the marginal scale.
        limits = np.where(_is_reached(response, limits), declared, limits)
    if np.isinf(limits).all():
        return None
    return _bounded_scale(response, bool(log), limits, is_declared)


def declared_bounds(bounds: Any) -> tuple[float, float]:
    """The argument `bounds` as two numbers, infinite where nothing is declared."""
    low, high = (None, None) if bounds is None or isinstance(bounds, str) else bounds
    return float(-np.inf if low is None else low), float(np.inf if high is None else high)


def is_pair_of_bounds(value: Any) -> bool:
    """Whether this is two numbers in order, either of which may be None."""
    if not isinstance(value, tuple | list | np.ndarray) or len(value) != 2:
        return False
    if not all(end is None or isinstance(end, Real) for end in value):
        return False
    low, high = declared_bounds(value)
    return low < high


def plain_bounds(bounds: Any) -> Bounds:
    """The argument `bounds` in one form that can be hashed, and written as JSON."""
    if bounds is None or isinstance(bounds, str):
        return bounds
    low, high = (end if np.isfinite(end) else None for end in declared_bounds(bounds))
    return low, high


def _refuse_outside(response: Response, low: float, high: float) -> None:
    finite = [end for end in (low, high) if np.isfinite(end)]
    if finite and response.levels:
        raise InputError("An ordinal response is bounded by its levels; leave out bounds")
    if response.kind == "count" and any(end < 0 or end % 1 for end in finite):
        raise InputError(f"The bounds of a count must be whole numbers from 0, not {finite}")
    above = np.where(response.is_exact, response.lower > high, response.lower >= high)
    refuse_rows(response.upper < low, f"The response lies below its lower bound of {low:g}")
    refuse_rows(above, f"The response lies above its upper bound of {high:g}")


def _evident_limits(response: Response, bounds: Any) -> tuple[float, float]:
    if bounds is not None and response.is_duration:
        return 0.0, np.inf
    return natural_limits(response) if isinstance(bounds, str) else (-np.inf, np.inf)


def _is_reached(response: Response, limits: np.ndarray) -> np.ndarray:
    """Whether each limit needs a probability of its own, because rows lie exactly on it."""
    if response.kind == "count":
        return np.isfinite(limits)
    low, high = limits
    return np.array([np.any(response.upper == low), np.any(response.lower == high)])


def _bounded_scale(
    response: Response, log: bool, limits: np.ndarray, is_declared: np.ndarray
) -> ResponseScale:
    """y or log y itself, bent so that it runs to infinity at each limit that no row lies on.

    The bend starts at the nearer quartile if the limit was declared, else at the outermost row.
    """
    ends = np.concatenate([*response.bounds, *response.window])
    ends = ends[(ends > max(limits[0], 0 if log else -np.inf)) & (ends < limits[1])]
    values = limits
    if len(ends):
        quartiles = np.quantile(ends, [0.25, 0.75])
        values = np.where(is_declared, quartiles, [ends.min(), ends.max()])
    values = np.where(_is_reached(response, limits), limits, values)
    u = to_working(values, log, response.kind)
    support = np.quantile(working_points(response, log), [TAIL_SHARE, 1 - TAIL_SHARE])
    reach = np.abs(support - u) * ~is_declared
    return _assembled(values, u, np.ones((1, 2)), reach, limits, False, log, response)


def _marginal_scale(
    response: Response, weights: np.ndarray, log: bool, limits: np.ndarray, is_declared: np.ndarray
) -> ResponseScale:
    """The response's own normal scores. A spike at the lowest or highest value becomes a limit."""
    spikes = find_spikes(response, weights)
    if len(spikes.values):
        limits = np.where(spikes.piles & ~is_declared, spikes.values[[0, -1]], limits)
    if response.floor > limits[0] and np.any(response.upper <= response.floor):
        limits = np.array([response.floor, limits[1]])
    masses = spikes.values
    if response.kind == "continuous":
        masses = np.union1d(masses, limits[_is_reached(response, limits)])
        response = _opened(response, max(limits[0], 0) if log else limits[0], limits[1])
    values, scores, slopes = marginal_knots(response, weights, log, masses)
    for end in (0, -1):
        values, scores, slopes = _finish_end(values, scores, slopes, end, limits[end], log)
    # This is about how fast normal scores change with log y, if the density is flat near a limit.
    reach = 1 / np.maximum(np.abs(scores[[0, -1]]), 1)
    return _assembled(values, scores, slopes, reach, limits, True, log, response)


def _ordinal_scale(response: Response, weights: np.ndarray) -> ResponseScale | None:
    """A knot at each threshold, so that a few coefficients serve any number of levels."""
    if len(response.levels) < 3:
        return None
    values, scores = threshold_knots(response, weights)
    slopes, limits = np.ones((len(values) - 1, 2)), np.array([-np.inf, np.inf])
    return _assembled(values, scores, slopes, np.zeros(2), limits, True, False, response)


def _opened(response: Response, low: float, high: float) -> Response:
    """The same rows, with the end of an interval left open where it reaches a limit."""
    is_interval = ~response.is_exact
    lower = np.where(is_interval & (response.lower <= low), -np.inf, response.lower)
    upper = np.where(is_interval & (response.upper >= high), np.inf, response.upper)
    return replace(response, lower=lower, upper=upper)


def _finish_end(
    values: np.ndarray, scores: np.ndarray, slopes: np.ndarray, end: int, limit: float, log: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A spike on the limit loses its outer knot. Any other end spike gets one more, for a tail."""
    if np.count_nonzero(values == values[end]) == 1:
        return values, scores, slopes
    if values[end] == limit:
        return np.delete(values, end), np.delete(scores, end), np.delete(slopes, end, axis=0)
    outward, place = (-1, 0) if end == 0 else (1, len(values))
    room = min(abs(limit - values[end]), values[end] if log else np.inf)
    step = min(np.ptp(values) / len(values) or room, room / 2)
    step = step if np.isfinite(step) else 1.0
    return (
        np.insert(values, place, values[end] + outward * step),
        np.insert(scores, place, scores[end] + outward / max(abs(scores[end]), 1)),
        np.insert(slopes, min(place, len(slopes)), 1, axis=0),
    )


def _assembled(
    values: np.ndarray,
    scores: np.ndarray,
    slopes: np.ndarray,
    reach: np.ndarray,
    limits: np.ndarray,
    marginal: bool,
    log: bool,
    response: Response,
) -> ResponseScale:
    """The scale through these knots.

    As the distance to a limit shrinks by the factor e, t changes by at least `reach`. Otherwise a
    knot that lies very near the limit would press all of the tail against it.
    """
    kind, ends_seen = response.kind, np.concatenate([response.lower, response.upper])
    inside = ends_seen[(ends_seen > limits[0]) & (ends_seen < limits[1])]
    outermost = (inside.min(), inside.max()) if len(inside) else (values[0], values[-1])
    u = to_working(values, log, kind)
    ends = [0, -1]
    outer = slopes[ends, ends] * np.diff(scores)[ends] / ramp_widths(u)[ends] if marginal else 1.0
    room = np.abs(to_working(limits, log, kind) - u[ends])
    least = np.divide(reach, room, out=np.zeros(2), where=(room > 0) & (kind == "continuous"))
    first, last = np.maximum(outer, least).tolist()
    low, high = limits.tolist()
    return ResponseScale(
        values, scores, slopes, (first, last), (low, high), marginal, outermost, log, kind
    )
