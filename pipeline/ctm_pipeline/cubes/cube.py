"""A cube as pure functions over blocks of cells, for Dask and for a single task alike.

A cube's queries are the rows that the model predicts for it, numbered cell by cell.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ctm_pipeline.analysis.cubes import CubeSpec
from ctm_pipeline.base.variables import FIGURES
from ctm_pipeline.cubes.axes import Axis
from ctm_pipeline.cubes.figures import Arrays, Request
from ctm_pipeline.store.blocks import content_key

BLOCK_QUERIES = 4_000

Figures = dict[tuple[str, str], np.ndarray]
"""Arrays by the path of their group in results.zarr and their name."""


@dataclass(frozen=True)
class Contrast:
    """The figures at one position of an axis minus those at another."""

    name: str
    axis: int
    first: int
    second: int

    def of(self, figure: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # Two infinite means have no difference.
            first, second = (figure.take(at, self.axis) for at in (self.first, self.second))
            return np.asarray(first - second)


@dataclass(frozen=True, eq=False)
class Cube:
    """A cube's specification, resolved against the data.

    `base` holds the rows to predict: a domain cube's as they are, the others' to be moved to each
    cell in turn. `pool` (base rows × rows of the data) gives their weights, and `starts` each
    cell's first query, then the number of queries. `cell_of` is each data row's domain, or -1.
    """

    name: str
    spec: CubeSpec
    axes: tuple[Axis, ...]
    request: Request
    contrasts: tuple[Contrast, ...]
    base: pd.DataFrame
    pool: sparse.csr_array
    base_weights: np.ndarray
    starts: np.ndarray
    at: dict[str, str | float]
    is_sampled: bool
    is_ordinal: bool
    cell_of: np.ndarray | None = None

    @property
    def path(self) -> str:
        return f"cubes/{self.name}"

    def contrast_path(self, contrast: Contrast) -> str:
        return f"contrasts/{self.name}/{contrast.name}"

    @property
    def key(self) -> str:
        """A digest of all that determines the figures, given the data and the model."""
        spec = self.spec.model_dump(mode="json", exclude={"min_rows", "store_weights"})
        return content_key(self.name, spec, list(self.spec.over))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes)

    @property
    def size(self) -> int:
        """The number of cells."""
        return prod(self.shape)

    @property
    def queries(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def blocks(self) -> list[range]:
        """Runs of whole cells. Each has at least one query, and none depends on the cluster."""
        blocks, start = [], 0
        while start < self.size:
            stop = int(np.searchsorted(self.starts, self.starts[start] + BLOCK_QUERIES))
            if stop >= self.size or self.starts[stop] == self.queries:
                stop = self.size
            blocks.append(range(start, stop))
            start = stop
        return blocks

    def queries_of(self, cells: range) -> np.ndarray:
        return np.arange(self.starts[cells.start], self.starts[cells.stop])

    def positions(self, queries: np.ndarray) -> Iterator[tuple[Axis, np.ndarray]]:
        """Where on each axis the cell of each query lies."""
        cells = np.searchsorted(self.starts, queries, side="right") - 1
        positions = np.unravel_index(cells, self.shape) if self.axes else ()
        return zip(self.axes, positions, strict=True)

    def rows(self, queries: np.ndarray) -> pd.DataFrame:
        """The covariates of some queries."""
        rows = self.base.take(queries % len(self.base)).reset_index(drop=True)
        if self.spec.kind != "domain":
            for axis, positions in self.positions(queries):
                rows[axis.column] = pd.Series(axis.values[positions], dtype=rows[axis.column].dtype)
        return rows

    def shares(self, cells: range, base_weights: np.ndarray | None = None) -> sparse.csr_array:
        """The weight of each of these cells' queries in its cell: cells × queries."""
        base_weights = self.base_weights if base_weights is None else base_weights
        queries = self.queries_of(cells)
        starts = self.starts[cells.start : cells.stop + 1] - self.starts[cells.start]
        return sparse.csr_array(
            (base_weights[queries % len(self.base)], np.arange(len(queries)), starts),
            shape=(len(cells), len(queries)),
        )

    def combine(self, blocks: Sequence[Arrays]) -> Arrays:
        """The arrays of all the blocks, in the shape of the cube."""
        joined = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
        return {name: array.reshape(self.shape + array.shape[1:]) for name, array in joined.items()}

    def figures(self, arrays: Arrays) -> Figures:
        """The estimates among the cube's arrays, and their contrasts."""
        estimates = {name: arrays[name] for name in FIGURES if name in arrays}
        figures = {(self.path, name): figure for name, figure in estimates.items()}
        if self.is_ordinal:
            del estimates["value"]  # Levels have no differences.
        for contrast in self.contrasts:
            path = self.contrast_path(contrast)
            figures |= {(path, name): contrast.of(figure) for name, figure in estimates.items()}
        return figures

    def evaluate(self, estimator: Any, weights: np.ndarray | None = None) -> Figures:
        """All figures from a fitted estimator; `weights` replace the data's sampling weights."""
        base_weights = None if weights is None else self.pool @ weights
        blocks = [
            self.request.figures(
                estimator.predict_distribution(self.rows(self.queries_of(cells))),
                self.shares(cells, base_weights),
            )
            for cells in self.blocks
        ]
        return self.figures(self.combine(blocks))
