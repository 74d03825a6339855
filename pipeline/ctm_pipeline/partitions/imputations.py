"""Imputations and plausible values of a large table. Each is scanned and dealt as a table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.analysis.data import DataSpec
from ctm_pipeline.dataset.imputed import (
    as_one,
    check_counts,
    check_plausible,
    count_rows,
    with_common_levels,
)
from ctm_pipeline.dataset.layout import Layout
from ctm_pipeline.partitions.row_ranges import RowRanges, Shareable
from ctm_pipeline.partitions.scan import scan, understood
from ctm_pipeline.partitions.whole import Sampled
from ctm_pipeline.tables import ColumnInfo, ColumnRequest, InputTable, Values
from ctmcore.base.errors import InputError
from ctmcore.data.imputations import MAX_IMPUTATIONS

_Blocks = Iterator[tuple[dict[str, Values], np.ndarray]]


def scan_each(analysis: Analysis, layout: Layout, shared: Shareable) -> Sampled:
    """As `scan`, with any imputations or plausible values after the first as its `others`."""
    data = analysis.data
    if not (layout.plausible or data.imputation):
        return scan(analysis, layout, shared)
    layout, known = understood(data, layout, shared)
    row_ranges, name = shared.row_ranges(), data.response.name
    views: list[tuple[Callable[[InputTable], InputTable], RowRanges]]
    if layout.plausible:
        for _ in row_ranges.each(_check_plausible, layout, known):
            pass
        views = [(partial(_Plausible, name, own), row_ranges) for own in layout.plausible]
        requests = {n: each for n, each in layout.requests.items() if n not in layout.plausible}
        layout = replace(layout, requests=requests | {name: layout.requests[layout.plausible[0]]})
        known[name] = known[layout.plausible[0]].model_copy(update={"label": name})
    else:
        views = list(_stacked(data, layout, known, row_ranges))
    each = []
    for number, (view, own) in enumerate(views):
        try:
            dataset = scan(analysis, layout, _SharedImputation(shared, known, view, own))
        except InputError as error:
            if not (number and layout.plausible):
                raise
            raise InputError(f"Plausible value {layout.plausible[number]!r}: {error}") from None
        each.append(replace(dataset, whole=replace(dataset.whole, imputation=view)))

    by_cube = {
        cube: with_common_levels([own.for_cube(cube) for own in each], known)
        for cube in each[0].cube_samples
    }
    for samples in by_cube.values():
        samples[0] = as_one(samples, layout)
    each = [
        replace(own, cube_samples={cube: samples[number] for cube, samples in by_cube.items()})
        for number, own in enumerate(with_common_levels(each, known))
    ]
    return as_one(each, layout)


def _check_plausible(layout: Layout, known: Mapping[str, ColumnInfo], table: InputTable) -> None:
    requests = {name: layout.requests[name] for name in layout.plausible}
    for columns, numbers in table.read_blocks(requests, known):
        check_plausible(layout.file, columns, numbers)


def _stacked(
    data: DataSpec, layout: Layout, known: Mapping[str, ColumnInfo], row_ranges: RowRanges
) -> Iterator[tuple[Callable[[InputTable], InputTable], RowRanges]]:
    """Each imputation, with the ranges that hold some of it."""
    counts = list(row_ranges.each(_counted, data, layout, known))
    check_counts(data, layout.file, total := _added(counts))
    for label in total.index:
        pairs = zip(row_ranges.tables, counts, strict=True)
        own = [table for table, found in pairs if label in found.index]
        yield partial(_Stacked, str(data.imputation), label), replace(row_ranges, tables=own)


def _counted(
    data: DataSpec, layout: Layout, known: Mapping[str, ColumnInfo], table: InputTable
) -> pd.DataFrame:
    requests = {n: replace(each, kind=known[n].kind) for n, each in layout.requests.items()}
    counts = _added([count_rows(data, layout.file, *b) for b in table.read_blocks(requests, known)])
    if len(counts) > MAX_IMPUTATIONS:
        check_counts(data, layout.file, counts)
    return counts


def _added(counts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(counts).groupby(level=0, observed=True).sum()


class _View(InputTable):
    def __init__(self, column: str, label: str | float, table: InputTable) -> None:
        super().__init__(table.source)
        self._column, self._label, self._table, self.notes = column, label, table, table.notes


class _Stacked(_View):
    """The rows in which a column has this label."""

    def read_blocks(
        self, requests: Mapping[str, ColumnRequest], known: Mapping[str, ColumnInfo | None]
    ) -> _Blocks:
        requests = {self._column: ColumnRequest(), **requests}
        for columns, numbers in self._table.read_blocks(requests, known):
            if (own := np.asarray(columns[self._column].data == self._label)).any():
                yield {n: Values(c.data[own], c.info) for n, c in columns.items()}, numbers[own]


class _Plausible(_View):
    """The response's column is read from the plausible value with this label."""

    def read_blocks(
        self, requests: Mapping[str, ColumnRequest], known: Mapping[str, ColumnInfo | None]
    ) -> _Blocks:
        own = {name: str(self._label) if name == self._column else name for name in requests}
        given = {own[n]: requests[n] for n in own}, {own[n]: known[n] for n in own}
        for columns, numbers in self._table.read_blocks(*given):
            yield {name: columns[own[name]] for name in own}, numbers


class _SharedImputation:
    """One imputation of a table whose columns are `known`, as the `view` of some `ranges`."""

    def __init__(
        self,
        shared: Shareable,
        known: Mapping[str, ColumnInfo],
        view: Callable[[InputTable], InputTable],
        ranges: RowRanges,
    ) -> None:
        self.table, self.checksums, self._known = shared.table, shared.checksums, known
        self._ranges = replace(ranges, tables=[*map(view, ranges.tables)])

    def excerpts(self, requests: Mapping[str, ColumnRequest], most: int) -> dict[str, Values]:
        return {name: Values(np.empty(0), self._known[name]) for name in requests}

    def row_ranges(self) -> RowRanges:
        return self._ranges
