"""Which rows a table predicts: each distinct row once and, of very many, a weighted sample."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse


@dataclass(frozen=True, eq=False)
class Patterns:
    """Distinct rows of covariates, sorted by cell.

    `first` is a row of the data with each pattern. `pool` (patterns × rows of the data) turns any
    weights of the rows, such as a replicate's, into weights of the patterns.
    """

    first: np.ndarray
    cell: np.ndarray
    pool: sparse.csr_array

    @classmethod
    def find(cls, frame: pd.DataFrame, members: sparse.csr_array) -> "Patterns":
        """The patterns of the rows that `members` (cells × rows) marks in each cell."""
        cell, rows = members.nonzero()
        # Factors sort first, so that a systematic sample is balanced in as much as possible.
        columns = sorted((frame[name] for name in frame), key=lambda data: not is_factor(data))
        keys = [cell, *(_sort_key(data)[rows] for data in columns)]
        order = np.lexsort(keys[::-1])
        is_new = np.zeros(len(order), dtype=bool)
        is_new[:1] = True
        for key in keys:
            in_order = key[order]
            is_new[1:] |= in_order[1:] != in_order[:-1]
        starts = np.flatnonzero(is_new)
        pool = sparse.csr_array(
            (np.ones(len(order)), rows[order], np.append(starts, len(order))),
            shape=(len(starts), len(frame)),
        )
        return cls(rows[order[starts]], cell[order[starts]], pool)

    def __len__(self) -> int:
        return len(self.first)

    def bounded(self, most: int, weights: np.ndarray) -> "Patterns":
        """At most `most` patterns in each cell, drawn systematically in proportion to weight."""
        totals = self.pool @ weights
        scale = np.ones(len(self))
        _, starts, counts = np.unique(self.cell, return_index=True, return_counts=True)
        for start, count in zip(starts[counts > most], counts[counts > most], strict=True):
            cell = slice(start, start + count)
            scale[cell] = systematic(totals[cell], most) / totals[cell]
        kept = np.flatnonzero(scale)
        pool = sparse.csr_array(sparse.diags_array(scale[kept]) @ self.pool[kept])
        return Patterns(self.first[kept], self.cell[kept], pool)


def systematic(weights: np.ndarray, most: int) -> np.ndarray:
    """New weights, of which at most `most` are positive, drawn evenly in proportion to the old."""
    if len(weights) <= most:
        return weights
    cumulative = np.cumsum(weights)
    step = cumulative[-1] / most
    drawn = np.searchsorted(cumulative, (np.arange(most) + 0.5) * step)
    return np.bincount(drawn, minlength=len(weights)) * step


def typical_value(data: pd.Series, weights: np.ndarray) -> str | float:
    """The weighted median or, of a factor, the level with the most weight."""
    present = data.notna().to_numpy()
    if not present.any():
        return np.nan
    if is_factor(data):
        totals = np.bincount(data.cat.codes[present], weights[present])
        return data.cat.categories[totals.argmax()]
    numbers, weights = data.to_numpy()[present], weights[present]
    # The two differ only where exactly half of the weight lies on each side.
    low, high = (
        sign * np.quantile(sign * numbers, 0.5, weights=weights, method="inverted_cdf")
        for sign in (1, -1)
    )
    return float((low + high) / 2)


def is_factor(data: pd.Series) -> bool:
    return isinstance(data.dtype, pd.CategoricalDtype)


def _sort_key(data: pd.Series) -> np.ndarray:
    if is_factor(data):
        return data.cat.codes.to_numpy()
    return np.nan_to_num(data.to_numpy(), nan=np.inf)
