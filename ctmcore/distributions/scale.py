"""An increasing map from responses to scores, which carries spikes and bounds into any model."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from ctmcore.base.persistence import stored
from ctmcore.data.response import Kind

_SMALLEST = np.finfo(float).tiny


def to_working(y: np.ndarray, log: bool, kind: Kind) -> np.ndarray:
    """y or, with `log`, log y. For counts that is log(1 + y)."""
    if not log:
        return y
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(y + 1 if kind == "count" else y, 0))


def from_working(u: np.ndarray, log: bool, kind: Kind) -> np.ndarray:
    """The inverse of `to_working`."""
    with np.errstate(over="ignore"):
        return (np.expm1(u) if kind == "count" else np.exp(u)) if log else u


def ramp_widths(u: np.ndarray) -> np.ndarray:
    """The distances between knots. Two values that differ by rounding can have one logarithm."""
    widths = np.diff(u)
    return np.where(widths > 0, widths, np.finfo(float).eps)


def ramp(x: np.ndarray, first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A curve from (0, 0) to (1, 1) with these slopes at its ends, and its derivative.

    It is the ratio of quadratics of Gregory and Delbourgo (1982). Unlike a cubic, it increases for
    any positive slopes, and has an inverse in closed form.
    """
    both = x * (1 - x)
    divisor = 1 + (first + last - 2) * both
    slope = (last * x**2 + 2 * both + first * (1 - x) ** 2) / divisor**2
    return (x**2 + first * both) / divisor, slope


def _ramp_inverse(share: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    b = first - share * (first + last - 2)  # x solves (1 − b) x² + b x = share.
    return 2 * share / (b + np.sqrt(np.maximum(b**2 + 4 * (1 - b) * share, 0)))


@stored("ResponseScale")
@dataclass(frozen=True, eq=False)
class ResponseScale:
    """The score t(y), through the knots (`values`, `scores`). A model's h is a function of t.

    A value that is listed twice is a spike: t jumps there, so the value stands for an interval of
    scores and has a probability of its own. So has an end knot that is also one of the `bounds`,
    which takes all scores beyond it. Any other bound is approached as t goes to infinity.

    Between two knots, t is a `ramp` in u, which is y or, with `log`, log y. `slopes` holds each
    ramp's two slopes, and `tail_slopes` the slope dt/du just outside the first and the last knot.
    `marginal` says that the scores are the response's normal scores, and not just u itself.
    `outermost` holds the least and the greatest response that the scale was made for.
    """

    values: np.ndarray
    scores: np.ndarray
    slopes: np.ndarray
    tail_slopes: tuple[float, float]
    bounds: tuple[float, float]
    marginal: bool
    outermost: tuple[float, float]
    log: bool
    kind: Kind

    @cached_property
    def spikes(self) -> np.ndarray:
        """The values of a continuous response that have a probability of their own."""
        if self.kind != "continuous":
            return np.empty(0)
        ends = self.values[[0, -1]]
        return np.union1d(self.values[1:][np.diff(self.values) == 0], ends[ends == self.bounds])

    def score(self, y: ArrayLike) -> np.ndarray:
        """The t for which Y ≤ y means T ≤ t. At a spike, that is the top of its interval."""
        y = np.asarray(y, dtype=float)
        low, high = self.bounds
        inside = self._evaluate(y, "right")[0]
        return np.where(y < low, -np.inf, np.where(y >= high, np.inf, inside))

    def score_below(self, y: ArrayLike) -> np.ndarray:
        """The t for which Y < y means T ≤ t. It differs from `score` only at a spike."""
        y = np.asarray(y, dtype=float)
        return np.where(y <= self.bounds[0], -np.inf, self._evaluate(y, "left")[0])

    def interval(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores that exact values stand for: one each, or an interval on a spike or a bound.

        A bound that no training row lay on has no mass. A new value there counts as lying somewhere
        beyond the outermost response, or that one row would make a mean log score infinite.
        """
        low, high = self.score_below(y), self.score(y)
        lowest, highest = ((y == bound) & (bound not in self.spikes) for bound in self.bounds)
        if lowest.any():
            high[lowest] = self.score(self.outermost[0])
        if highest.any():
            low[highest] = self.score_below(self.outermost[1])
        return low, high

    def slope(self, y: ArrayLike) -> np.ndarray:
        """dt/du, which is zero beyond a bound."""
        return self._evaluate(np.asarray(y, dtype=float), "right")[1]

    def value(self, t: ArrayLike) -> np.ndarray:
        """The response of each score. The scores of a spike give exactly its value."""
        t = np.asarray(t, dtype=float)
        y = np.full(t.shape, np.nan)
        inside = (t >= self.scores[0]) & (t <= self.scores[-1])
        y[inside] = self._between_scores(t[inside])
        for tail, end in zip(self._tails, (0, -1), strict=True):
            beyond = tail.sign * t > tail.sign * tail.score
            u = tail.invert(t[beyond]) if tail.room else None
            y[beyond] = self.values[end] if u is None else from_working(u, self.log, self.kind)
        return y.clip(*self.bounds)

    def table(self) -> pd.DataFrame:
        """Each spike and bound: its `role` and, on the marginal scale, its `share` of the rows."""
        values = np.union1d(self.spikes, [end for end in self.bounds if np.isfinite(end)])
        roles = np.select([values == end for end in self.bounds], ["floor", "ceiling"], "spike")
        shares = special.ndtr(self.score(values)) - special.ndtr(self.score_below(values))
        has_mass = np.isin(values, self.spikes)
        shares = np.where(has_mass & self.marginal, shares, np.nan)
        columns = {"role": roles, "has_mass": has_mass, "share": shares}
        return pd.DataFrame(columns, index=pd.Index(values, name="value"))

    @cached_property
    def _knots(self) -> np.ndarray:
        return to_working(self.values, self.log, self.kind)

    @cached_property
    def _tails(self) -> list["_Tail"]:
        # The bounds of a count simply take all the probability beyond them.
        limits = self.bounds if self.kind == "continuous" else (-np.inf, np.inf)
        bounds = to_working(np.array(limits), self.log, self.kind)
        # Normal scores grow like the square root of y where the tail of y is exponential.
        bends = self.marginal and not self.log
        return [
            _Tail(
                sign,
                self._knots[end],
                self.scores[end],
                self.tail_slopes[end],
                bounds[end],
                1 / max(abs(self.scores[end]), 1) if bends else 0.0,
            )
            for sign, end in ((-1, 0), (1, -1))
        ]

    def _evaluate(self, y: np.ndarray, side: str) -> tuple[np.ndarray, np.ndarray]:
        u = to_working(y, self.log, self.kind)
        t, slope = np.full(y.shape, np.nan), np.full(y.shape, np.nan)
        inside = (y >= self.values[0]) & (y <= self.values[-1])
        t[inside], slope[inside] = self._between_values(y[inside], u[inside], side)
        for tail, end in zip(self._tails, (0, -1), strict=True):
            if (beyond := tail.sign * y > tail.sign * self.values[end]).any():
                t[beyond], slope[beyond] = tail.evaluate(u[beyond])
        return t, slope

    def _between_values(self, y: np.ndarray, u: np.ndarray, side: str) -> tuple[np.ndarray, ...]:
        if not self.marginal:
            return u, np.ones(len(u))
        k = np.searchsorted(self.values[1:-1], y, "left" if side == "left" else "right")
        width, rise = ramp_widths(self._knots)[k], np.diff(self.scores)[k]
        share, slope = ramp((u - self._knots[k]) / width, *self.slopes[k].T)
        return self.scores[k] + rise * share, slope * rise / width

    def _between_scores(self, t: np.ndarray) -> np.ndarray:
        if not self.marginal:
            return from_working(t, self.log, self.kind)
        k = np.searchsorted(self.scores[1:-1], t)
        width, rise = np.diff(self._knots)[k], np.diff(self.scores)[k]
        x = _ramp_inverse((t - self.scores[k]) / rise, *self.slopes[k].T)
        y = from_working(self._knots[k] + x.clip(0, 1) * width, self.log, self.kind)
        return y.clip(self.values[k], self.values[k + 1])


class _Tail(NamedTuple):
    """The scale beyond the end knot (`knot`, `score`), toward `sign` times infinity.

    Toward a finite `bound`, t is linear in the logarithm of the distance that is left. Otherwise u
    is a quadratic in t, whose slope grows by the share `bend` for each unit of t.
    """

    sign: int
    knot: float
    score: float
    slope: float
    bound: float
    bend: float

    @property
    def room(self) -> float:
        return abs(self.bound - self.knot)

    def evaluate(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """t and dt/du."""
        gone, room = self.sign * (u - self.knot), self.room
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            if room == np.inf:
                root = np.sqrt(1 + 2 * self.bend * self.slope * gone)
                rise, slope = 2 * self.slope * gone / (1 + root), self.slope / root
                is_beyond = gone == np.inf
            else:
                left = self.sign * (self.bound - u)
                # Each form keeps its digits at one end: near the knot, or near the bound.
                logged = np.where(gone < left, np.log1p(-gone / room), np.log(left / room))
                rise, slope = -self.slope * room * logged, self.slope * room / left
                is_beyond = left <= 0
        t = self.score + self.sign * np.where(is_beyond, np.inf, rise)
        return t, np.where(is_beyond, 0, slope)

    def invert(self, t: np.ndarray) -> np.ndarray:
        rise, room = self.sign * (t - self.score), self.room
        if room == np.inf:
            stretch = 1 + self.bend * rise / 2 if self.bend else 1
            return self.knot + self.sign * rise * stretch / self.slope
        logged = -rise / (self.slope * room)
        near_bound = self.bound - self.sign * room * np.exp(logged)
        u = np.where(logged > -1, self.knot - self.sign * room * np.expm1(logged), near_bound)
        # Rounding must not put a finite score on the bound, where the density is zero.
        is_on_bound = (u == self.bound) & np.isfinite(t)
        last = self.bound - self.sign * max(abs(np.spacing(self.bound)), np.sqrt(_SMALLEST))
        return np.where(is_on_bound, last, u)
