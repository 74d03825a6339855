"""Whom the cells of a table describe. A query is a row of covariates that a model predicts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
from scipy import sparse

BLOCK_QUERIES = 4_000


class Population(Protocol):
    def blocks(self, weights: np.ndarray | None) -> Iterator[tuple[Any, sparse.csr_array | None]]:
        """For each run of cells, its queries and their weights in each cell (cells × queries).

        Without such weights each query is a cell. `weights` replace the sampling weights.
        """


@dataclass(frozen=True, eq=False)
class Points:
    """Each row of covariates is a cell."""

    rows: Any

    def blocks(self, weights: np.ndarray | None) -> Iterator[tuple[Any, None]]:
        yield self.rows, None


@dataclass(frozen=True, eq=False)
class Averages:
    """Each cell is a weighted average over rows of the data. Queries are numbered cell by cell.

    `base` holds the rows to predict. Without `moves` they are sorted by cell. With them, each cell
    has all of those rows, moved to one combination of the values that `moves` lists by column.
    `pool` (base rows × rows of the data) turns the data's weights into `base_weights`. `starts`
    holds each cell's first query, and then the number of queries.
    """

    base: pd.DataFrame
    pool: sparse.csr_array
    base_weights: np.ndarray
    starts: np.ndarray
    moves: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def within(cls, X: pd.DataFrame, members: sparse.csr_array, weights: np.ndarray) -> Self:
        """Every row that `members` (cells × rows) marks, as it is."""
        pool = sparse.eye_array(len(X), format="csr")[members.indices]
        return cls(X.take(members.indices), pool, pool @ weights, members.indptr)

    @property
    def queries(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def runs(self) -> list[range]:
        """The cells of each block. Each block has a query, and none depends on the cluster."""
        runs, start, size = [], 0, len(self.starts) - 1
        while start < size:
            stop = int(np.searchsorted(self.starts, self.starts[start] + BLOCK_QUERIES))
            if stop >= size or self.starts[stop] == self.queries:
                stop = size
            runs.append(range(start, stop))
            start = stop
        return runs

    def blocks(self, weights: np.ndarray | None) -> Iterator[tuple[Any, sparse.csr_array]]:
        base_weights = self.base_weights if weights is None else self.pool @ weights
        return (self.block(cells, base_weights) for cells in self.runs)

    def block(self, cells: range, base_weights: np.ndarray) -> tuple[Any, sparse.csr_array]:
        starts = self.starts[cells.start : cells.stop + 1]
        queries = np.arange(starts[0], starts[-1])
        weights = base_weights[queries % len(self.base)]
        shares = sparse.csr_array(
            (weights, queries - starts[0], starts - starts[0]), (len(cells), len(queries))
        )
        # A replicate gives many rows no weight. They are not predicted, unless no other is left.
        kept = np.flatnonzero(weights) if weights.any() else [0]
        return self.rows(queries[kept]), shares[:, kept]

    def cells_of(self, queries: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, queries, side="right") - 1

    def rows(self, queries: np.ndarray) -> pd.DataFrame:
        """The covariates of some queries."""
        rows = self.base.take(queries % len(self.base)).reset_index(drop=True)
        shape = [len(values) for values in self.moves.values()]
        positions = np.unravel_index(self.cells_of(queries), shape) if shape else ()
        for (column, values), at in zip(self.moves.items(), positions, strict=True):
            rows[column] = pd.Series(values[at], dtype=rows[column].dtype)
        return rows
