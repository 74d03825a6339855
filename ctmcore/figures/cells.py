"""What a statistic may ask of the cells of a table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from ctmcore.distributions.direct import DirectEstimates
from ctmcore.distributions.protocol import Distributions

# A fitted distribution is integrated over its quantiles at evenly spaced normal scores.
_SCORES = np.linspace(-5, 5, 201)
_COUNTS_LISTED = 1_000


@dataclass(frozen=True, eq=False)
class Cells:
    """The distribution of the response in each cell. Every method returns a row for each cell.

    `sizes` holds the size of each cell's population, and `effects` its mean shift coefficients.
    An argument called `v` is one value for all cells, or one for each, unless it says otherwise.
    """

    distributions: Distributions
    sizes: np.ndarray | float = np.nan
    effects: np.ndarray | None = None

    def quantile(self, p: Any) -> Any:
        """A column for each probability. Ordinal levels come as their positions."""
        return self.distributions.quantile(p, codes=True)

    def sf(self, values: Any) -> Any:
        """P(Y > value), with a column for each value."""
        return self.distributions.sf(list(values))

    def cdf(self, v: Any) -> Any:
        """P(Y ≤ v)."""
        return self.distributions.cdf_at(self.each(v))

    def mean(self) -> Any:
        return self.distributions.mean()

    def size(self) -> Any:
        return self.each(self.sizes)

    def total(self) -> Any:
        return self.size() * self.mean()

    def shortfall(self, v: Any) -> Any:
        """The mean of max(0, v − Y)."""
        steps, v = self.steps, self.each(v)
        return steps.where_known(v, steps.expect(np.maximum(v[steps.cell] - steps.points, 0)))

    def lower_mean(self, p: float) -> Any:
        """The mean of Y, where all that lies above the quantile p counts as zero."""
        quantile = self.quantile([p])[:, 0]
        return quantile * self.cdf(quantile) - self.shortfall(quantile)

    def mean_difference(self) -> Any:
        """The mean distance between two independent responses."""
        return self.steps.where_known(np.inf, self.steps.expect(self.steps.distances()))

    def each(self, v: Any) -> np.ndarray:
        """One number for each cell."""
        return np.full(len(self.distributions), v, dtype=float)

    @cached_property
    def steps(self) -> DirectEstimates:
        """The distributions as steps, over which an integral is a sum."""
        given = self.distributions
        if isinstance(given, DirectEstimates):
            return given
        nodes = special.ndtr(_SCORES)
        if given.family.discrete:
            most = np.nan_to_num(given.quantile(nodes[-1:])).max()
            if most < _COUNTS_LISTED:
                counts = np.arange(most + 1)
                masses = np.diff(given.cdf(counts), prepend=0)
                return DirectEstimates(given.family, [counts] * len(given), list(masses))
        masses = np.exp(-(_SCORES**2) / 2)
        return DirectEstimates(given.family, list(given.quantile(nodes)), [masses] * len(given))
