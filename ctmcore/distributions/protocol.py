"""What figures and plots may ask of a set of distributions, however it was estimated."""

from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from ctmcore.base.errors import InputError
from ctmcore.distributions.family import Family


class Distributions(Protocol):
    """Several distributions of one response: one for each row, or one for each cell of a table.

    Values of an ordinal response are named by their levels. Every result has a row for each
    distribution, which is NaN where there is no estimate.
    """

    @property
    def family(self) -> Family: ...

    def __len__(self) -> int: ...

    def __getitem__(self, positions: Any) -> Self: ...

    def cdf(self, v: Any) -> np.ndarray:
        """P(Y ≤ v), with a column for each value."""

    def cdf_at(self, v: Any) -> np.ndarray:
        """P(Y ≤ v), with one value for each distribution."""

    def sf(self, v: Any) -> np.ndarray:
        """P(Y > v), with a column for each value."""

    def quantile(self, p: ArrayLike, codes: bool = False) -> np.ndarray:
        """The least y with P(Y ≤ y) ≥ p. With `codes`, ordinal levels come as their positions."""

    def mean(self) -> np.ndarray: ...


def probabilities(p: ArrayLike) -> np.ndarray:
    """A checked vector of probabilities."""
    p = np.atleast_1d(np.asarray(p, dtype=float))
    if p.ndim != 1 or not np.all((p >= 0) & (p <= 1)):
        raise InputError("Probabilities must be a list of numbers from 0 to 1, such as [0.1, 0.9]")
    return p
