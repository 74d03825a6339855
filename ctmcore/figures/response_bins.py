"""Distributions held as the probabilities of a fixed set of bins of the response.

Sums over a census and draws for thousands of areas are then plain arrays. Within a bin, every
distribution has the shape of the whole sample's, so spikes, heaps and whole numbers are kept.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ctmcore.base.errors import InputError
from ctmcore.data.response import Response
from ctmcore.distributions.distribution import Distribution
from ctmcore.distributions.family import Family
from ctmcore.distributions.kaplan_meier import KaplanMeier
from ctmcore.distributions.protocol import probabilities
from ctmcore.figures.cells import Cells

# No bin then holds more than about 3% of the sample, unless one value does.
_BINS = 96
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class ResponseBins:
    """The sample's distinct `values` and their `masses`, cut into bins that begin at `starts`.

    Censoring can leave a last value of infinity, and nothing is known beyond `followed_until`.
    `edges` lie between the bins, and say how a model's probability is divided among them.
    """

    family: Family
    values: np.ndarray
    masses: np.ndarray
    starts: np.ndarray
    followed_until: float
    edges: np.ndarray

    @classmethod
    def of(cls, family: Family, response: Response, weights: np.ndarray, cuts: ArrayLike) -> Self:
        """Bins that are evenly spaced in normal scores, and that also end at each of the `cuts`."""
        curve = KaplanMeier.of(response[weights > 0], weights[weights > 0])
        if response.known_ends[weights > 0].max() > curve.followed_until:
            raise InputError(
                f"All who are at risk at {curve.followed_until:.6g} have the event, before the "
                "other rows enter. Keep the rows that outlast a later time, and enter them then."
            )
        values, masses = curve.values[curve.masses > 0], curve.masses[curve.masses > 0]
        reach = special.ndtri(1 - 1 / (2 * len(weights)))
        shares = special.ndtr(np.linspace(-reach, reach, _BINS - 1))
        starts = np.union1d(
            np.searchsorted(np.cumsum(masses), shares) + 1,
            np.searchsorted(values, [-np.inf, *np.ravel(cuts), np.finfo(float).max], "right"),
        )
        starts = np.arange(len(values)) if len(values) <= _BINS else starts[starts < len(values)]
        below, above = values[starts[1:] - 1], values[starts[1:]]
        edges = np.where(np.isinf(above), curve.followed_until, below / 2 + above / 2)
        for cut in () if response.step else np.ravel(cuts):
            edges[(below < cut) & (cut < above)] = cut
        edges = np.floor(edges) if family.discrete else edges
        return cls(family, values, masses, starts, curve.followed_until, edges)

    def __len__(self) -> int:
        return len(self.starts)

    def with_cumulative(self, cumulative: np.ndarray) -> Self:
        """With the CDF of more rows at the top of each bin. The shape within a bin stays."""
        factors = np.maximum(np.diff(cumulative, prepend=0) / self.shares, _ROUNDING)
        return replace(self, masses=self.masses * factors.repeat(self.stops - self.starts))

    def cumulative_of(self, distribution: Distribution) -> np.ndarray:
        """Each row's CDF at the top of each bin: rows × bins. The last bin holds all the rest."""
        return np.column_stack(
            [distribution.cdf(self.family.labeled(self.edges)), np.ones(len(distribution))]
        )

    @cached_property
    def cumulative(self) -> np.ndarray:
        """The whole sample's CDF at the top of each bin."""
        return self.running[self.stops]

    @cached_property
    def shares(self) -> np.ndarray:
        """The whole sample's probability of each bin."""
        return np.add.reduceat(self.masses, self.starts)

    @cached_property
    def medians(self) -> np.ndarray:
        """A value of the sample that stands for each bin."""
        middle = np.searchsorted(self.running[1:], self.cumulative - self.shares / 2)
        return self.values[np.clip(middle, self.starts, self.stops - 1)]

    @cached_property
    def stops(self) -> np.ndarray:
        return np.append(self.starts[1:], len(self.values))

    @cached_property
    def running(self) -> np.ndarray:
        """The probability of the first 0, 1, 2, ... values."""
        return np.append(0, np.cumsum(self.masses))

    @cached_property
    def running_amounts(self) -> np.ndarray:
        """The same, where each value's probability is multiplied by the value."""
        return np.append(0, np.cumsum(self.masses * self._amounts))

    @cached_property
    def means(self) -> np.ndarray:
        return np.add.reduceat(self.masses * self._amounts, self.starts) / self.shares

    @cached_property
    def mean_differences(self) -> np.ndarray:
        """The mean distance between two responses from the same bin."""
        of_value = np.repeat(np.arange(len(self)), self.stops - self.starts)
        within = self.masses / self.shares[of_value]
        above = (self.cumulative[of_value] - self.running[1:]) / self.shares[of_value]
        centered = self._amounts - self.means[of_value]
        return np.add.reduceat(2 * within * centered * (1 - 2 * above - within), self.starts)

    @property
    def _amounts(self) -> np.ndarray:
        if self.family.levels:
            return self.family.level_scores[self.values.astype(int)]
        return np.where(np.isfinite(self.values), self.values, 0)


@dataclass(frozen=True, eq=False)
class Binned:
    """`Distributions` that are given by their CDFs at the tops of the bins: cells × bins."""

    bins: ResponseBins
    cumulative: np.ndarray

    @property
    def family(self) -> Family:
        return self.bins.family

    def __len__(self) -> int:
        return len(self.cumulative)

    def __getitem__(self, cells: Any) -> Self:
        return replace(self, cumulative=np.atleast_2d(self.cumulative[cells]))

    @cached_property
    def masses(self) -> np.ndarray:
        return np.diff(self.cumulative, prepend=0)

    def cdf(self, v: Any) -> np.ndarray:
        numbers = self.family.numbers(v)
        return np.column_stack([self.share_up_to(np.full(len(self), each)) for each in numbers])

    def cdf_at(self, v: Any) -> np.ndarray:
        return self.share_up_to(self.family.numbers(v))

    def sf(self, v: Any) -> np.ndarray:
        return 1 - self.cdf(v)

    def share_up_to(self, numbers: np.ndarray) -> np.ndarray:
        """P(Y ≤ number), with one number for each cell. Ordinal levels go by their positions."""
        count, own = self._locate(numbers)
        above = (self.bins.cumulative[own] - self.bins.running[count]) / self.bins.shares[own]
        below, upto = self._ends(own)
        return self.where_known(numbers, np.clip(upto - above * (upto - below), 0, 1))

    def amount_up_to(self, numbers: np.ndarray) -> np.ndarray:
        """The mean of Y, where all that lies above a cell's number counts as zero."""
        bins, (count, own) = self.bins, self._locate(numbers)
        whole = (self.masses * (np.arange(len(bins)) < own[:, None])) @ bins.means
        part = bins.running_amounts[count] - bins.running_amounts[bins.starts[own]]
        below, upto = self._ends(own)
        return whole + (upto - below) * part / bins.shares[own]

    def quantile(self, p: ArrayLike, codes: bool = False) -> np.ndarray:
        numbers = np.column_stack([self._invert(each) for each in probabilities(p)])
        numbers[np.isinf(numbers) | np.isnan(self.cumulative[:, :1])] = np.nan
        return numbers if codes else self.family.labeled(numbers)

    def mean(self) -> np.ndarray:
        return self.where_known(np.inf, self.masses @ self.bins.means)

    def where_known(self, upto: Any, figures: np.ndarray) -> np.ndarray:
        """NaN in place of the figures that need more of the distribution than is known."""
        return np.where(upto <= self.bins.followed_until, figures, np.nan)

    def _invert(self, p: float) -> np.ndarray:
        bins = self.bins
        own = (self.cumulative[:, :-1] < p - _ROUNDING).sum(axis=1)
        below, upto = self._ends(own)
        above = (upto - p) / np.maximum(upto - below, _ROUNDING)
        share = bins.cumulative[own] - above * bins.shares[own]
        found = np.searchsorted(bins.running[1:], share - _ROUNDING)
        return bins.values[np.clip(found, bins.starts[own], bins.stops[own] - 1)]

    def _locate(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many of the values are at most each number, and the bin of the last of them."""
        count = np.searchsorted(self.bins.values, numbers, "right")
        return count, np.searchsorted(self.bins.stops, count)

    def _ends(self, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's CDF at the bottom and at the top of its own bin."""
        cells = np.arange(len(self))
        return self.cumulative[cells, own - 1] * (own > 0), self.cumulative[cells, own]


@dataclass(frozen=True, eq=False)
class BinnedCells(Cells):
    """Cells whose integrals are sums over the bins."""

    distributions: Binned

    def shortfall(self, v: Any) -> Any:
        v = self.each(v)
        return v * self.distributions.share_up_to(v) - self.distributions.amount_up_to(v)

    def mean_difference(self) -> Any:
        given, bins = self.distributions, self.distributions.bins
        between = 2 * (given.masses * (2 * given.cumulative - given.masses - 1)) @ bins.means
        return given.where_known(np.inf, between + given.masses**2 @ bins.mean_differences)


def made_proper(cumulative: np.ndarray) -> np.ndarray:
    """CDFs, along the last axis, that never fall and that stay within 0 and 1.

    The running maximum lies above a curve that falls in places, and the running minimum from the
    right lies below it. Their average leans neither way, and leaves a proper CDF as it is.
    """
    high = np.maximum.accumulate(cumulative, axis=-1)
    low = np.minimum.accumulate(cumulative[..., ::-1], axis=-1)[..., ::-1]
    proper = np.clip((high + low) / 2, 0, 1)
    proper[..., -1] = np.where(np.isnan(proper[..., -1]), np.nan, 1)
    return proper
