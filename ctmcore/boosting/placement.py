"""Where the grid's points go.

A row decides the point v if its response shows whether Y <= v. An interval that holds v does not.
Every loss but the likelihood needs points that all rows decide.
"""

import numpy as np
from scipy import special

from ctmcore.base.errors import RowError
from ctmcore.data.response import Response
from ctmcore.distributions.family import working_points
from ctmcore.distributions.scale import from_working, to_working

ADVICE = 'loss="likelihood" takes every kind of response'

_TAIL_SHARE = 0.001
_INNER_SHARE = 0.02
# With fewer rows than this between two finite ends, the censoring limits place the grid as well.
_FEWEST_CLOSED_ROWS = 20
# The most rows that one stretch of overlapping intervals may hold, since no grid point can lie
# within it.
_MAX_BLIND_SHARE = 0.2


def spanning_points(response: Response, log: bool, size: int) -> np.ndarray:
    """At most `size` points for the likelihood: dense among the events, and as far as any row."""
    ends = to_working(np.column_stack(response.bounds), log, response.kind)
    everything, closed = ends[np.isfinite(ends)], ends[np.isfinite(ends).all(axis=1)].ravel()
    seen = closed if len(closed) >= 2 * _FEWEST_CLOSED_ROWS and np.ptp(closed) else everything
    distinct = np.unique(everything)
    if len(distinct) == 1:
        t = distinct + np.arange(2)
    elif len(distinct) <= _FEWEST_CLOSED_ROWS:
        # The likelihood reads h at these few values only, so more points could not be told apart.
        t = np.quantile(distinct, np.linspace(0, 1, min(size, len(distinct))), method="nearest")
    else:
        t = _spread(seen, size)
        low, high = np.quantile(everything, [_INNER_SHARE, 1 - _INNER_SHARE])
        t[[0, -1]] = min(t[0], low), max(t[-1], high)
    points = from_working(t, log, response.kind)
    return np.unique(np.round(points) if response.kind == "count" else points)


def deciding_points(response: Response, log: bool, size: int) -> np.ndarray:
    """At most `size` points, at each of which Y <= v is decided for every row."""
    seen = working_points(response, log)
    t = _spread(seen, size)
    if response.kind == "count":
        return np.unique(np.round(from_working(t, log, response.kind)))
    if size > 2 and np.mean(seen <= t[0]) > 10 * _TAIL_SHARE and response.floor == -np.inf:
        # Without a point below them, values tied at the minimum would become a long left tail.
        t = _spread(seen, size - 1)
        t = np.r_[2 * t[0] - t[1], t]
    points = from_working(t, log, response.kind)
    if response.step:
        # A bootstrap replicate may fill a step that is empty now.
        anchor = response.upper[np.argmax(response.upper - response.lower)]
        points = anchor + response.step * np.round((points - anchor) / response.step)
    points = np.unique(_out_of_intervals(np.maximum(points, response.floor), response))
    points = points[np.isfinite(to_working(points, log, response.kind))]
    return points[np.diff(points, prepend=-np.inf) > 1e-9 * (points[-1] - points[0])]


def _spread(t: np.ndarray, size: int) -> np.ndarray:
    """Points spaced by a blend of distance and normal score: evenly, for a normal response.

    A long tail then cannot take most of the points, nor can a few wild values stretch the grid.
    """
    shares = [_TAIL_SHARE, _INNER_SHARE, 1 - _INNER_SHARE, 1 - _TAIL_SHARE]
    low, inner_low, inner_high, high = np.quantile(t, shares)
    if inner_low == inner_high:
        low, high = t.min(), t.max()
    else:
        reach = inner_high - inner_low
        low, high = max(low, inner_low - reach), min(high, inner_high + reach)
    distinct, counts = np.unique(np.clip(t, low, high), return_counts=True)
    score = special.ndtri((np.cumsum(counts) - counts / 2) / len(t))
    place = (distinct - low) / (high - low) + (score - score[0]) / np.ptp(score)
    return np.interp(np.linspace(0, 2, size), place, distinct)


def is_decidable(response: Response) -> bool:
    """Whether a grid can tell all distinct responses apart, and decide Y <= v for each row."""
    if response.is_truncated:
        return False
    if response.is_exact.all():
        return True
    ends = np.concatenate([response.lower, response.upper])
    has_room = response.kind == "ordinal" or np.ptp(ends[np.isfinite(ends)]) > 0
    return bool(has_room and not _merged_rows(response, *_stretches(response))[1].any())


def _stretches(response: Response) -> tuple[np.ndarray, np.ndarray]:
    """The starts and ends of the stretches that overlapping intervals cover."""
    rows = np.flatnonzero(~response.is_exact)
    lower, upper = narrowed(response)
    rows = rows[np.argsort(lower[rows], kind="stable")]
    reach = np.maximum.accumulate(upper[rows])
    opens = np.flatnonzero(np.r_[True, lower[rows][1:] >= reach[:-1]])
    starts = np.minimum.reduceat(response.lower[rows], opens)
    return starts, np.maximum.reduceat(response.upper[rows], opens)


def _merged_rows(
    response: Response, starts: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's stretch, and whether the row says more than that it lies in that stretch."""
    lower, upper = narrowed(response)
    stretch = np.maximum(np.searchsorted(starts, lower, side="right") - 1, 0)
    start, end = starts[stretch], ends[stretch]
    fills = (response.lower == start) & (response.upper == end)
    return stretch, (start <= lower) & (upper <= end) & (lower < end) & (start < upper) & ~fills


def _out_of_intervals(points: np.ndarray, response: Response) -> np.ndarray:
    """Move each point within a stretch of overlapping intervals to the stretch's nearer end."""
    if response.is_exact.all():
        return points
    starts, ends = _stretches(response)
    _refuse_blind_stretch(response, starts, ends)
    if not response.is_exact.any() and not response.step:
        # A bootstrap replicate may fill a gap between intervals, so none may hold a point either.
        edges = np.unique(np.r_[starts, ends])
        starts, ends = np.r_[-np.inf, edges], np.r_[edges, np.inf]
    nearest = np.maximum(np.searchsorted(starts, points) - 1, 0)
    start, end = starts[nearest], ends[nearest]
    moved = np.where(points - start < end - points, start, end)
    return np.where((start < points) & (points < end), moved, points)


def _refuse_blind_stretch(response: Response, starts: np.ndarray, ends: np.ndarray) -> None:
    """Refuse if the grid would have to merge the distinct responses of many rows."""
    stretch, merged = _merged_rows(response, starts, ends)
    counts = np.bincount(stretch[merged], minlength=len(starts))
    worst = int(np.argmax(counts))
    if counts[worst] > _MAX_BLIND_SHARE * len(response):
        lower, upper = narrowed(response)
        raise RowError(
            f"This loss needs to know whether Y <= v for every row, and censoring hides that for "
            f"all v between {starts[worst]:g} and {ends[worst]:g}. {ADVICE}",
            ~response.is_exact & (lower >= starts[worst]) & (upper <= ends[worst]),
        )


def narrowed(response: Response) -> tuple[np.ndarray, np.ndarray]:
    """The intervals, less a hair: 0.1 + 0.05 and 0.2 − 0.05 must count as one boundary."""
    lower, upper = response.lower, response.upper
    width = upper - lower
    hair = 1e-6 * np.where(np.isfinite(width), width, 0.0)
    return lower + hair, upper - hair
