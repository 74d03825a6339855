"""The CDFs of many groups at the tops of the response's bins, from sums that add up over rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ctmcore.data.response import Response
from ctmcore.figures.response_bins import ResponseBins

# Weights that entered and left again cancel only up to this share of their group's.
_ROUNDING = 1e-11


@dataclass(frozen=True, eq=False)
class LifeTable:
    """Groups × bins: the weight that has its response in a bin, and that which was at risk of it.

    A row that enters or is censored within a bin counts for the share of the bin's probability
    that it was at risk of. Without such rows, the CDFs are those of the rows themselves.
    """

    events: np.ndarray
    at_risk: np.ndarray

    @classmethod
    def of(
        cls, bins: ResponseBins, y: Response, weights: np.ndarray, group: np.ndarray, count: int
    ) -> Self:
        def sums(own: np.ndarray, amounts: np.ndarray) -> np.ndarray:
            totals = np.bincount(group * len(bins) + own, amounts, count * len(bins))
            return totals.reshape(count, -1)

        def at_risk_until(times: np.ndarray, own: np.ndarray, is_event: np.ndarray) -> np.ndarray:
            above, rows = np.zeros(len(times)), np.flatnonzero(~is_event)
            passed = bins.running[np.searchsorted(bins.values, times[rows], "right")]
            above[rows] = (bins.cumulative[own[rows]] - passed) / bins.shares[own[rows]]
            missed = sums(own, weights * above.clip(0, 1))
            return sums(own, weights)[:, ::-1].cumsum(axis=1)[:, ::-1] - missed

        times, is_event = y.known_ends, ~np.isnan(y.values)
        own = np.searchsorted(bins.edges, times)
        at_risk = at_risk_until(times, own, is_event)
        if y.is_truncated:
            entry = y.window[0] - y.step / 2
            first = np.searchsorted(bins.edges, entry)
            at_risk -= at_risk_until(entry, first, np.zeros_like(is_event))
        events = sums(own, weights * is_event)
        least = _ROUNDING * np.bincount(group, weights, count)[:, None]
        return cls(events, np.where(at_risk > least, at_risk, 0))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.events + other.events, self.at_risk + other.at_risk)

    def overall(self) -> Self:
        """With all groups as one."""
        return type(self)(self.events.sum(axis=0)[None], self.at_risk.sum(axis=0)[None])

    @property
    def cumulative(self) -> np.ndarray:
        at_risk = np.maximum(self.at_risk, self.events)
        hazards = np.divide(self.events, at_risk, out=np.zeros(at_risk.shape), where=at_risk > 0)
        hazards[:, -1] = 1
        return 1 - np.cumprod(1 - hazards, axis=1)

    @property
    def is_known(self) -> np.ndarray:
        """Whether a group was followed into a bin, or had no row left to follow.

        If all who are at risk have the event while others have yet to enter, it was not.
        """
        is_reached = self.at_risk[:, ::-1].cumsum(axis=1)[:, ::-1] > 0
        is_last = (self.events > 0) & (self.at_risk <= self.events * (1 + np.sqrt(_ROUNDING)))
        is_over = np.logical_or.accumulate(is_last, axis=1)
        is_disproved = (is_over[:, :-1] & is_reached[:, 1:]).any(axis=1, keepdims=True)
        return np.where(is_over, ~is_disproved, is_reached)
