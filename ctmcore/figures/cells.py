"""What a statistic may ask of the cells of a table."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ctmcore.distributions.protocol import Distributions


@dataclass(frozen=True, eq=False)
class Cells:
    """The distribution of the response in each cell. Every method returns a row for each cell."""

    distributions: Distributions
    effects: np.ndarray | None = None

    def quantile(self, p: Any) -> Any:
        """A column for each probability. Ordinal levels come as their positions."""
        return self.distributions.quantile(p, codes=True)

    def sf(self, v: Any) -> Any:
        """P(Y > v), with a column for each value."""
        return self.distributions.sf(list(v))

    def mean(self) -> Any:
        return self.distributions.mean()
