"""Pooling the rows of all partitions by cell and response, and splitting some groups again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.partitions.designs import WholeDesign
from ctm_pipeline.partitions.merging import merged
from ctm_pipeline.partitions.sampling import Arrays, joined, taken
from ctm_pipeline.partitions.stored import Partition, StoredPartition
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.cache import load_once
from ctmcore.partitions.narrowing import Cuts
from ctmcore.partitions.pooled_rows import PooledRows
from ctmcore.partitions.response_grid import PoolingGrid
from ctmcore.survey.designs import Design
from ctmcore.tabulation.axes import Axis
from ctmcore.tabulation.survey import CLASS, Survey

# Pooling takes several numbers for each row and each replicate weight.
_WEIGHTS_AT_ONCE = 500_000
# To store a larger share of the rows a second time would cost more than to read them all again.
_LARGEST_EXTRACT = 0.1


@dataclass(frozen=True, eq=False)
class Division:
    """What a cube tells rows apart by: `axes`, the keys of a `grid`, and so many `classes`."""

    axes: tuple[Axis, ...]
    grid: PoolingGrid
    is_described: bool
    classes: int = 1

    def locate(self, run: Partition) -> tuple[np.ndarray, np.ndarray]:
        """Each row's cell, and its response."""
        cell, response = np.zeros(len(run.numbers), np.int64), run.response()
        frame = run.frame([axis.column for axis in self.axes])
        for axis in self.axes:
            cell = cell * (len(axis) + 1) + axis.locate(frame) + 1
        if self.classes > 1:
            cell = cell * self.classes + run.arrays[CLASS]
        if len(self.grid) == 1:
            return cell, response.values
        return cell * len(self.grid) + self.grid.keys(response), response.known_ends

    def survey(self, groups: PooledRows, design: Design) -> Survey:
        """The groups' ends as the rows of a survey."""
        cell, axes = groups.keys[groups.of_ends, 0], self.axes
        shape = *(len(axis) + 1 for axis in axes), self.classes, len(self.grid)
        *positions, classes, keys = np.unravel_index(cell, shape)
        X = {axis.column: axis.values_at(at - 1) for axis, at in zip(axes, positions, strict=True)}
        return Survey(
            pd.DataFrame(X | {CLASS: classes}),
            self.grid.response(keys, groups.ends, groups.low[groups.of_ends]),
            design,
            self.is_described,
            counts=groups.end_rows,
            unevenness=groups.unevenness,
        )


@dataclass(frozen=True)
class _Extract:
    """The rows of a partition that lie in some ranges."""

    of: StoredPartition
    block: Block

    def read(self, with_coded: bool) -> Partition:
        return Partition(self.of.whole, load_once(self.of.index)[0], self.block.load())


@dataclass(frozen=True, eq=False)
class Pooling:
    """The `groups` of a table under some `cuts`. Their keys are the cuts', and the design's unit.

    The rows of the `extracted` ranges are stored apart, so to split those reads little.
    """

    executor: RunExecutor
    partitions: Sequence[StoredPartition]
    division: Division
    design: WholeDesign
    cuts: Cuts
    groups: PooledRows
    extracted: Sequence[int] | np.ndarray = ()
    extracts: Sequence[_Extract] = ()

    @classmethod
    def first(
        cls,
        executor: RunExecutor,
        partitions: Sequence[StoredPartition],
        division: Division,
        design: WholeDesign,
        cuts: Cuts,
    ) -> Self:
        given = division, design, cuts
        groups = merged(executor, PooledRows.joined, _groups, partitions, *given, None)
        return cls(executor, partitions, *given, groups)

    def split(self, cuts: Cuts, ranges: np.ndarray) -> Self:
        """With the rows of these `ranges` pooled again, under more cuts."""
        executor, groups = self.executor, self.groups
        is_split = np.isin(cuts.ranges(groups.keys[:, 0], groups.low), ranges)
        share = groups.rows[is_split].sum() / groups.rows.sum()
        is_extracted = np.isin(ranges, self.extracted).all()
        if share <= _LARGEST_EXTRACT and not is_extracted:
            return self._with_extracts(ranges).split(cuts, ranges)
        sources = self.extracts if is_extracted else self.partitions
        given = self.division, self.design, executor.share(cuts), ranges
        in_task = round(1 / _LARGEST_EXTRACT) if is_extracted else 0
        new = merged(executor, PooledRows.joined, _groups, sources, *given, in_task=in_task)
        return replace(self, cuts=cuts, groups=PooledRows.joined([groups[~is_split], new]))

    def _with_extracts(self, ranges: np.ndarray) -> Self:
        given = self.division, Cuts(self.cuts.common), ranges
        within = self.executor.within("extracts", ranges.tolist())
        blocks = within.cached_map("rows", _extracted, self.partitions, *given).blocks
        extracts = [*map(_Extract, self.partitions, blocks)]
        return replace(self, extracted=ranges, extracts=extracts)


def _extracted(
    stored: StoredPartition, division: Division, cuts: Cuts, ranges: np.ndarray
) -> Arrays:
    runs = _runs(stored.read(with_coded=False))
    return joined([_within(run, division, cuts, ranges).arrays for run in runs])


def _groups(
    source: StoredPartition | _Extract,
    division: Division,
    design: WholeDesign,
    cuts: Cuts,
    ranges: np.ndarray | None,
) -> PooledRows | None:
    def of_run(run: Partition) -> PooledRows:
        cell, y = division.locate(run)
        return PooledRows.of([*cuts.keys(cell, y), design.units(run)], y, design.weights(run))

    runs = _runs(source.read(with_coded=False))
    if ranges is not None:
        runs = (_within(run, division, cuts, ranges) for run in runs)
    parts = [of_run(run) for run in runs if len(run.numbers)]
    return PooledRows.joined(parts) if parts else None


def _runs(partition: Partition) -> Iterator[Partition]:
    return partition.runs(
        _WEIGHTS_AT_ONCE // (1 + len(partition.whole.columns.layout.replicates) // 8)
    )


def _within(run: Partition, division: Division, cuts: Cuts, ranges: np.ndarray) -> Partition:
    rows = np.flatnonzero(np.isin(cuts.ranges(*division.locate(run)), ranges))
    return replace(run, arrays=taken(run.arrays, rows))
