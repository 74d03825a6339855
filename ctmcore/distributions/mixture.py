"""Weighted averages of distributions. CDFs are averaged and then inverted, never quantiles."""

from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ctmcore.base.errors import InputError
from ctmcore.distributions.family import Family
from ctmcore.distributions.protocol import Distributions, probabilities

Parts = TypeVar("Parts", bound=Distributions)

_BITS = 64


@dataclass(frozen=True, eq=False)
class Mixture(Generic[Parts]):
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
        """Invert any CDF by bisection. A cell's quantile lies between those of its parts."""
        filled = np.flatnonzero(np.diff(self.shares.indptr))
        cells, quantiles = self[filled], np.full((len(self), len(p)), np.nan)
        of_parts = self.parts.quantile(p)[cells.shares.indices]
        for column, (target, each) in enumerate(zip(p, of_parts.T, strict=True)):
            least = np.minimum.reduceat(each, cells.shares.indptr[:-1])
            most = np.maximum.reduceat(each, cells.shares.indptr[:-1])
            # Halving the ranks of floats ends exactly on a value that has a probability of its own.
            low, high = _ranks(least.view(np.int64)), _ranks(most.view(np.int64))
            for _ in range(_BITS):
                middle = (low >> 1) + (high >> 1) + (low & high & 1)
                is_enough = cells.cdf_at(_ranks(middle).view(float)) >= target
                low, high = np.where(is_enough, low, middle + 1), np.where(is_enough, middle, high)
                low = np.minimum(low, high)
            quantiles[filled, column] = np.where(np.isnan(most), np.nan, _ranks(high).view(float))
        return quantiles


def _ranks(bits: np.ndarray) -> np.ndarray:
    """The bits of floats as integers in the same order as the floats, and the reverse."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)
