"""Domain figures straight from the weighted responses, with no model to pull them together."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ctmcore.data.columns import members_of
from ctmcore.data.response import Response
from ctmcore.distributions.family import Family
from ctmcore.distributions.protocol import probabilities


@dataclass(frozen=True, eq=False)
class DirectEstimates:
    """The empirical distribution of each domain."""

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
        return cls.within(family, response, weights, members_of(domains, count))

    @classmethod
    def within(
        cls, family: Family, response: Response, weights: np.ndarray, members: sparse.csr_array
    ) -> Self | None:
        """The same, of the rows that `members` (cells × rows) marks."""
        members = sparse.csr_array(members * (weights > 0))
        members.eliminate_zeros()
        rows, ends = members.indices, members.indptr[1:-1]
        if not response[rows].is_complete:
            return None
        return cls(family, np.split(response.values[rows], ends), np.split(weights[rows], ends))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, cells: Any) -> Self:
        chosen = np.atleast_1d(np.arange(len(self))[cells])
        return type(self)(
            self.family, [self.values[c] for c in chosen], [self.weights[c] for c in chosen]
        )

    def cdf(self, v: Any) -> np.ndarray:
        return 1 - self.sf(v)

    def cdf_at(self, v: Any) -> np.ndarray:
        return np.array([self[cell].cdf([value])[0, 0] for cell, value in enumerate(v)])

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
