"""From the distributions of a block's rows to the figures of its cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ctmcore.distributions.distribution import Distribution, Status

Arrays = dict[str, np.ndarray]

FLAGS = tuple(str(flag.name).lower() for flag in Status)


@dataclass(frozen=True)
class Request:
    """The figures that are wanted of each cell."""

    quantiles: tuple[float, ...]
    thresholds: tuple[Any, ...]
    mean: bool
    effects: bool

    def read(self, cells: Any) -> Arrays:
        """The figures of the cells' distributions, whether a model's or the data's own."""
        arrays = {"value": cells.quantile(self.quantiles, codes=True)}
        if self.thresholds:
            arrays["exceedance"] = cells.sf(list(self.thresholds))
        if self.mean:
            arrays["mean"] = cells.mean()
        return arrays

    def figures(self, distribution: Distribution, shares: sparse.csr_array) -> Arrays:
        """Arrays with a row for each cell; `shares` (cells × rows) holds the rows' weights."""
        mixture = distribution.average(shares)
        arrays = self.read(mixture)
        if self.effects and distribution.effects is not None:
            arrays["effect"] = mixture.shares @ distribution.effects
            arrays["effect"][np.diff(mixture.shares.indptr) == 0] = np.nan
        behind = (mixture.shares > 0).astype(np.int64)
        arrays["fits"] = behind.sum(axis=1)
        arrays["flagged"] = behind @ distribution.flags().to_numpy(np.int64)
        return arrays
