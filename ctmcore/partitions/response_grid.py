"""What pooled rows must share beside their responses: their censoring, and their entry.

A Kaplan–Meier estimate depends on the order of events, exits and entries. Pooling keeps that order
between the points of a grid. It is exact if every time of the table is such a point.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ctmcore._kernels.search import count_below
from ctmcore.data.response import Response
from ctmcore.data.ties import tied
from ctmcore.tabulation.direct import is_beyond_direct

_STATES = _KNOWN, _CENSORED, _NEEDS_MODEL = range(3)
# The grid aims at no more groups than this, but keeps some points however many cells there are.
_GROUPS, _FEWEST_POINTS = 150_000, 64
# With so many sampled rows for each key, the sample shows most of the keys that the table has.
_ROWS_PER_KEY = 10
# Relative. It is more than what makes two times tie, and less than any real difference.
_JUST_BEFORE = 2.0**-30


@dataclass(frozen=True, eq=False)
class PoolingGrid:
    """`like` has the kind of the response. Without `points`, all responses are taken to be known.

    `used` is about how many keys the rows of a cell have.
    """

    like: Response
    points: np.ndarray = field(default_factory=lambda: np.empty(0))
    used: int = 1

    @classmethod
    def of(cls, sample: Response, parts: int) -> Self:
        """The finest that memory allows, if pooling keeps so many `parts` of the rows apart."""
        times = np.concatenate([sample.known_ends, _entries(sample)])
        times = np.sort(times[np.isfinite(times)])
        distinct, counts = np.unique(times, return_counts=True)
        most, points = min(_GROUPS / parts, len(sample) / _ROWS_PER_KEY), distinct
        while True:
            # An entry must be able to come before a time that many share, and not only at it.
            shared = points[counts[np.searchsorted(distinct, points)] > 1]
            before = shared - _margin(shared, sample.step)
            grid = cls(sample[:1], np.concatenate([[-np.inf], np.union1d(points, before)]))
            used = len(np.unique(grid.keys(sample)))
            if used <= most or len(points) <= _FEWEST_POINTS:
                return replace(grid, used=used)
            # Few are at risk at both ends, so the points lie closer there.
            count = int(min(len(points) * min(np.sqrt(most / used), 0.8), most))
            angles = np.linspace(0, np.pi / 2, max(count, _FEWEST_POINTS))
            points = np.unique(times[np.rint(np.sin(angles) ** 2 * (len(times) - 1)).astype(int)])

    def __len__(self) -> int:
        return len(_STATES) * (len(self.points) + 1) ** 2 if len(self.points) else 1

    def keys(self, response: Response) -> np.ndarray:
        """From each row's state, the points around its time, and the point nearest to its entry."""
        points, response = self.points, replace(response, floor=self.like.floor)
        state = np.where(np.isnan(response.values), _CENSORED, _KNOWN)
        state[is_beyond_direct(response)] = _NEEDS_MODEL
        keys = state * (len(points) + 1) + count_below(points, response.known_ends)
        keys *= len(points) + 1
        if response.truncation_lower is not None:
            middles = np.append(np.finfo(float).min, points[1:-1] / 2 + points[2:] / 2)
            keys += count_below(middles, _entries(response))
        return keys

    def response(self, keys: np.ndarray, y: np.ndarray, least: np.ndarray) -> Response:
        """That of pooled rows. `least` is the least response in the group of each."""
        like, size = self.like, len(self.points) + 1
        if like.kind != "continuous":
            top = len(like.levels) - 1 if like.levels else np.inf
            lower, upper = np.where(y > 0, y - 1, -np.inf), np.where(y < top, y, np.inf)
        else:
            lower = y - like.step / 2
            upper = y + (y - lower)
        made = replace(like, lower=lower, upper=upper, truncation_lower=None, truncation_upper=None)
        if not len(self.points):
            return made
        state, entry = keys // size**2, self.points[keys % size]
        if like.timed:
            lower, upper, least, entry = tied(lower, upper, least, entry)
        # A group enters before its first event, although the nearest point may come after that.
        entry = np.minimum(entry, least - _margin(least, like.step))
        entry += like.step / 2 + _margin(0, like.step) / 2
        # No direct estimate takes a row that is truncated above, so that marks all such rows.
        limit = np.where(state == _NEEDS_MODEL, y + like.step, np.inf)
        low, high = (each if np.isfinite(each).any() else None for each in (entry, limit))
        upper = np.where(state == _CENSORED, np.inf, upper)
        return replace(made, lower=lower, upper=upper, truncation_lower=low, truncation_upper=high)


def _entries(response: Response) -> np.ndarray:
    """As a Kaplan–Meier estimate compares them with the values."""
    return response.window[0] - response.step / 2


def _margin(times: np.ndarray | float, step: float) -> np.ndarray:
    return _JUST_BEFORE * (np.abs(times) + 2**10 * step) + np.finfo(float).tiny
