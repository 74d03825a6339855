"""Domain figures straight from the weighted responses, with no model to pull them together."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ctmcore.data.response import Response
from ctmcore.distributions.family import Family
from ctmcore.distributions.protocol import probabilities


@dataclass(frozen=True, eq=False)
class DirectEstimates:
    """The empirical distribution of each domain, with the methods of a `Mixture`."""

    family: Family
    values: list[np.ndarray]
    weights: list[np.ndarray]

    @classmethod
    def of(
        cls,
        family: Family,
        response: Response,
        weights: np.ndarray,
        domains: np.ndarray,
        count: int,
    ) -> Self | None:
        """None for censored or truncated responses. A row in no domain has -1."""
        rows = np.flatnonzero((domains >= 0) & (weights > 0))
        if not response[rows].is_complete:
            return None
        rows = rows[np.argsort(domains[rows], kind="stable")]
        ends = np.searchsorted(domains[rows], np.arange(1, count))
        return cls(family, np.split(response.values[rows], ends), np.split(weights[rows], ends))

    def quantile(self, p: ArrayLike, codes: bool = False) -> np.ndarray:
        p = probabilities(p)
        numbers = self._each(
            lambda y, w: np.quantile(y, p, weights=w, method="inverted_cdf"), len(p)
        )
        return numbers if codes else self.family.labeled(numbers)

    def sf(self, v: Any) -> np.ndarray:
        v = self.family.numbers(v)
        return self._each(lambda y, w: np.average(y[:, None] > v, axis=0, weights=w), len(v))

    def mean(self) -> np.ndarray:
        def mean_of(y: np.ndarray, w: np.ndarray) -> Any:
            scores = self.family.level_scores[y.astype(int)] if self.family.levels else y
            return np.average(scores, weights=w)

        return self._each(mean_of, 1)[:, 0]

    def _each(self, figure: Callable[[np.ndarray, np.ndarray], Any], width: int) -> np.ndarray:
        out = np.full((len(self.values), width), np.nan)
        for domain, (values, weights) in enumerate(zip(self.values, self.weights, strict=True)):
            if len(values):
                out[domain] = figure(values, weights)
        return out
