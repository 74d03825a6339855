"""Weighted averages of distributions. CDFs are averaged and then inverted, never quantiles."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ctmcore._kernels import spline as kernels
from ctmcore._kernels.jit import as_input
from ctmcore.base.errors import InputError
from ctmcore.distributions.family import Family

if TYPE_CHECKING:
    from ctmcore.distributions.distribution import Distribution


@dataclass(frozen=True, eq=False)
class Mixture:
    """One averaged distribution for each cell. A cell without weight gives NaN."""

    parts: "Distribution"
    shares: sparse.csr_array

    @classmethod
    def of(cls, parts: "Distribution", weights: sparse.csr_array) -> "Mixture":
        if weights.ndim != 2 or weights.shape[1] != len(parts) or not np.all(weights.data >= 0):
            raise InputError(f"weights must be cells × {len(parts):,} rows, and not negative")
        shares = sparse.csr_array(weights, dtype=float, copy=True)
        shares.eliminate_zeros()
        shares.data /= np.repeat(shares.sum(axis=1), np.diff(shares.indptr))
        return cls(parts, shares)

    @property
    def family(self) -> Family:
        return self.parts.family

    def __len__(self) -> int:
        return self.shares.shape[0]

    def cdf(self, v: Any) -> np.ndarray:
        return np.minimum(self._average(self.parts.cdf(v)), 1)

    def sf(self, v: Any) -> np.ndarray:
        return np.minimum(self._average(self.parts.sf(v)), 1)

    def pdf(self, v: Any) -> np.ndarray:
        return self._average(self.parts.pdf(v))

    def mean(self) -> np.ndarray:
        return self._average(self.parts.mean())

    def quantile(self, p: ArrayLike, codes: bool = False) -> np.ndarray:
        """Cells × len(p). Ordinal quantiles are levels or, with `codes`, their positions."""
        p, parts, family = probabilities(p), self.parts, self.family
        if family.levels:
            cdf = self.cdf(family.levels[:-1])
            numbers = np.where(np.isnan(cdf[:, :1]), np.nan, (cdf[:, :, None] < p).sum(axis=1))
            return numbers if codes else family.labeled(numbers)
        components = kernels.Components(
            int(family.link),
            as_input(parts.theta),
            as_input(np.zeros(len(parts)) if parts.location is None else parts.location),
            as_input(self.shares.indptr, np.int64),
            as_input(self.shares.indices, np.int64),
            as_input(self.shares.data),
        )
        # Averaged quantiles only start the search.
        t = np.ascontiguousarray(self._average(parts._working_quantiles(p[None, :])))
        kernels.average_quantiles(family.spline, components, as_input(p), t)
        return family.natural(t)

    def _average(self, values: np.ndarray) -> np.ndarray:
        averages = self.shares @ values
        averages[np.diff(self.shares.indptr) == 0] = np.nan
        return averages


def probabilities(p: ArrayLike) -> np.ndarray:
    """A checked vector of probabilities."""
    p = np.atleast_1d(np.asarray(p, dtype=float))
    if p.ndim != 1 or not np.all((p >= 0) & (p <= 1)):
        raise InputError("Probabilities must be a list of numbers from 0 to 1, such as [0.1, 0.9]")
    return p
