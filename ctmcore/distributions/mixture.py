"""Weighted averages of distributions. CDFs are averaged and then inverted, never quantiles."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ctmcore._kernels import spline as kernels
from ctmcore._kernels.jit import as_input
from ctmcore.base.errors import InputError
from ctmcore.distributions.family import Family
from ctmcore.distributions.protocol import Distributions, probabilities


class Parts(Distributions, Protocol):
    """What a mixture needs of a `Distribution`, whose own module imports this one."""

    @property
    def theta(self) -> np.ndarray: ...

    @property
    def location(self) -> np.ndarray | None: ...

    def pdf(self, v: Any) -> np.ndarray: ...

    def working_quantiles(self, p: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Mixture:
    """One averaged distribution for each cell. A cell without weight gives NaN.

    `shares` (cells × parts) holds each part's weight in each cell, and each of its rows sums to 1.
    """

    parts: Parts
    shares: sparse.csr_array

    @classmethod
    def of(cls, parts: Parts, weights: sparse.csr_array) -> Self:
        if weights.ndim != 2 or weights.shape[1] != len(parts) or not np.all(weights.data >= 0):
            raise InputError(f"weights must be cells × {len(parts):,} rows, and not negative")
        shares = sparse.csr_array(weights, dtype=float, copy=True)
        shares.eliminate_zeros()
        shares.data /= np.repeat(shares.sum(axis=1), np.diff(shares.indptr))
        return cls(parts, shares)

    @property
    def family(self) -> Family:
        return self.parts.family

    @property
    def location(self) -> np.ndarray | None:
        """Each cell's average of the means that a centered model subtracts."""
        return None if self.parts.location is None else self.average(self.parts.location)

    def __len__(self) -> int:
        return self.shares.shape[0]

    def __getitem__(self, cells: Any) -> Self:
        return replace(self, shares=self.shares[np.atleast_1d(np.arange(len(self))[cells])])

    def cdf(self, v: Any) -> np.ndarray:
        return np.minimum(self.average(self.parts.cdf(v)), 1)

    def cdf_at(self, v: Any) -> np.ndarray:
        cells = np.repeat(np.arange(len(self)), np.diff(self.shares.indptr))
        each = self.parts[self.shares.indices].cdf_at(np.asarray(v)[cells])
        sums = np.bincount(cells, self.shares.data * each, len(self))
        return np.where(np.diff(self.shares.indptr) > 0, np.minimum(sums, 1), np.nan)

    def sf(self, v: Any) -> np.ndarray:
        return np.minimum(self.average(self.parts.sf(v)), 1)

    def pdf(self, v: Any) -> np.ndarray:
        return self.average(self.parts.pdf(v))

    def mean(self) -> np.ndarray:
        return self.average(self.parts.mean())

    def quantile(self, p: ArrayLike, codes: bool = False) -> np.ndarray:
        """Cells × len(p). Ordinal quantiles are levels or, with `codes`, their positions."""
        p, family = probabilities(p), self.family
        if not family.levels:
            return self._invert(p)
        cdf = self.cdf(family.levels[:-1])
        numbers = np.where(np.isnan(cdf[:, :1]), np.nan, (cdf[:, :, None] < p).sum(axis=1))
        return numbers if codes else family.labeled(numbers)

    def average(self, values: np.ndarray) -> np.ndarray:
        """Each cell's weighted mean of `values`, which has a row for each part."""
        averages = self.shares @ values
        averages[np.diff(self.shares.indptr) == 0] = np.nan
        return averages

    def _invert(self, p: np.ndarray) -> np.ndarray:
        """Newton's method on each averaged CDF, starting from the average of the quantiles."""
        parts, family = self.parts, self.family
        components = kernels.Components(
            int(family.link),
            as_input(parts.theta),
            as_input(np.zeros(len(parts)) if parts.location is None else parts.location),
            as_input(self.shares.indptr, np.int64),
            as_input(self.shares.indices, np.int64),
            as_input(self.shares.data),
        )
        t = np.ascontiguousarray(self.average(parts.working_quantiles(p[None, :])))
        kernels.average_quantiles(family.spline, components, as_input(p), t)
        return family.natural(t)
