"""The weighted Kaplan–Meier estimate of one cell, and how it depends on each row."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ctmcore.data.response import Response


@dataclass(frozen=True, eq=False)
class KaplanMeier:
    """A step at each distinct event time and, if probability is left over, a last one at infinity.

    A row is at risk of the events numbered from `first` up to, but not including, `stop`.
    `at_risk` is the share of the cell's weight at risk of each event, and `hazards` the share of
    that weight which has the event.
    """

    values: np.ndarray
    masses: np.ndarray
    followed_until: float
    at_risk: np.ndarray
    hazards: np.ndarray
    first: np.ndarray
    stop: np.ndarray
    had_event: np.ndarray

    @classmethod
    def of(cls, response: Response, weights: np.ndarray) -> Self:
        """The responses may be right-censored and left-truncated, and the weights are positive.

        If all who are at risk have the event while others have yet to enter, the curve would fall
        to zero, which those others disprove. The follow-up then ends just before that event.
        """
        had_event = ~np.isnan(response.values)
        times = np.where(had_event, response.values, response.lower)
        values, shares = np.unique(times[had_event]), weights / weights.sum()
        # A rounded value stands for a whole step, and a row may enter anywhere within that.
        entry = response.window[0] - response.step / 2
        first, stop = (np.searchsorted(values, t, "right") for t in (entry, times))

        def beyond(positions: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
            return np.bincount(positions, weights, len(values) + 1)[::-1].cumsum()[::-1][1:]

        at_risk = beyond(stop, shares) - beyond(first, shares)
        hazards = np.bincount(stop[had_event] - 1, shares[had_event], len(values)) / at_risk
        # Rows are counted, because rounded weights may not show that nobody is left.
        events = np.bincount(stop[had_event] - 1, None, len(values))
        hazards[events == beyond(stop, None) - beyond(first, None)] = 1
        too_early = values[hazards == 1][:1] if response.kind == "continuous" else values[:0]
        if len(too_early) and too_early[0] <= entry.max():
            seen = np.minimum(times, np.nextafter(too_early[0], -np.inf))
            upper = np.where(had_event & (times == seen), times, np.inf)
            return cls.of(Response(seen, upper, entry), weights)
        survival = np.cumprod(np.append(1, 1 - hazards))
        masses, until = survival[:-1] * hazards, np.inf
        if survival[-1] > 0 and len(weights):
            values, masses = np.append(values, np.inf), np.append(masses, survival[-1])
            until = times.max()
        return cls(values, masses, until, at_risk, hazards, first, stop, had_event)

    def contributions(self, at_steps: np.ndarray) -> np.ndarray:
        """Each row's influence on the estimated mean of a function, given its value at each step.

        A higher hazard moves probability to an event's time from all later ones. A row raises the
        hazard at its own event, and lowers it at every event that it was at risk of.
        """
        events = len(self.hazards)
        later, later_sum = (
            np.append(each[::-1].cumsum()[::-1], 0)
            for each in (self.masses, self.masses * at_steps)
        )
        later_mean = later_sum[1:] / np.where(later[1:] > 0, later[1:], 1)
        gains = (later[:-1] * (at_steps - later_mean))[:events] / self.at_risk
        expected = np.append(0, np.cumsum(gains * self.hazards))
        own = np.where(self.had_event, np.append(0, gains)[self.stop], 0)
        return own - (expected[self.stop] - expected[self.first])
