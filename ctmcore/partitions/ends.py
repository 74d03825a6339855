"""Which ends of its group of pooled rows each row is shared between."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from ctmcore.partitions.narrowing import Cuts
from ctmcore.partitions.pooled_rows import PooledRows


@dataclass(frozen=True, eq=False)
class Ends:
    """Each group has its `cell`, `low` and `high`. The groups of one cell do not overlap."""

    cuts: Cuts
    cell: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, cuts: Cuts, groups: PooledRows) -> Self:
        return cls(Cuts(cuts.common), groups.keys[:, 0].copy(), groups.low, groups.high)

    def shares(self, cell: np.ndarray, y: np.ndarray) -> sparse.csr_array:
        """Ends × rows, with the ends in the order of `PooledRows`."""
        group, spans = self._groups(cell, y), self.high - self.low
        upper_end = np.where(spans > 0, len(spans) + np.cumsum(spans > 0) - 1, 0)
        upper = (y - self.low[group]) / np.where(spans > 0, spans, 1)[group]
        shares, ends = np.column_stack([1 - upper, upper]), np.stack([group, upper_end[group]], 1)
        shape = len(spans) + np.count_nonzero(spans), len(y)
        matrix = sparse.csc_array((shares.ravel(), ends.ravel(), 2 * np.arange(len(y) + 1)), shape)
        matrix.eliminate_zeros()
        return matrix.tocsr()

    def _groups(self, cell: np.ndarray, y: np.ndarray) -> np.ndarray:
        ranges = pd.Index(self.cuts.ranges(self.cell, self.low))
        alone = np.flatnonzero(~ranges.duplicated(keep=False))
        group = np.append(alone, -1)[ranges[alone].get_indexer(self.cuts.ranges(cell, y))]
        # Only a range that was split needs a search. Complex numbers sort by real parts first.
        lows, rest = self.cell + 1j * self.low, np.flatnonzero(group < 0)
        order = np.argsort(lows)
        group[rest] = order[np.searchsorted(lows[order], cell[rest] + 1j * y[rest], "right") - 1]
        return group
