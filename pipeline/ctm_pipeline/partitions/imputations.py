"""Imputations and plausible values of a large table. Each is scanned and dealt as a table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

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
from ctm_pipeline.partitions.sampling import PERSON
from ctm_pipeline.partitions.scan import scan, understood
from ctm_pipeline.partitions.whole import Sampled
from ctm_pipeline.tables import ColumnInfo, ColumnRequest, InputTable, Values
from ctmcore.base.errors import InputError
from ctmcore.data.imputations import MAX_IMPUTATIONS, refuse_shuffled

_Blocks = Iterator[tuple[dict[str, Values], np.ndarray]]


def scan_each(analysis: Analysis, layout: Layout, shared: Shareable) -> Sampled:
    """As `scan`, with any imputations or plausible values after the first as its `others`."""
    data = analysis.data
    if not (layout.plausible or data.imputation):
        return scan(analysis, layout, shared)
    layout, known = understood(data, layout, shared)
    row_ranges, name = shared.row_ranges(), data.response.name
    views: list[tuple[Callable[[InputTable], InputTable], RowRanges]]
    not_imputed = []
    if layout.plausible:
        for _ in row_ranges.each(_check_plausible, layout, known):
            pass
        views = [(partial(_Plausible, name, own), row_ranges) for own in layout.plausible]
        requests = {n: each for n, each in layout.requests.items() if n not in layout.plausible}
        layout = replace(layout, requests=requests | {name: layout.requests[layout.plausible[0]]})
        known[name] = known[layout.plausible[0]].model_copy(update={"label": name})
    else:
        starts, counts = zip(*row_ranges.each(_counted, data, layout, known), strict=True)
        check_counts(data, layout.file, total := _added(counts))
        not_imputed = [name for name, own in total["checksum"].items() if own.nunique() == 1]
        views = [_stacked(data, label, starts, counts, row_ranges) for label in total.index]
    each: list[Sampled] = []
    for number, (view, own) in enumerate(views):
        try:
            dataset = scan(analysis, layout, _SharedImputation(shared, known, view, own))
        except InputError as error:
            if not (number and layout.plausible):
                raise
            raise InputError(f"Plausible value {layout.plausible[number]!r}: {error}") from None
        # A subpopulation may differ a little between them, but a model mixes their partitions.
        count = (each[0] if each else dataset).whole.count
        each.append(replace(dataset, whole=replace(dataset.whole, imputation=view, count=count)))
    if analysis.has_model and not_imputed:
        _refuse_other_order(each, not_imputed)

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


def _refuse_other_order(each: Sequence[Sampled], not_imputed: Sequence[str]) -> None:
    """As `refuse_other_order`, among the persons whom two samples share."""
    first = each[0]
    for own in each[1:]:
        rows = np.intersect1d(first.numbers, own.numbers, return_indices=True)[1:]
        for name in first.frame.columns.intersection(not_imputed):
            values = pd.concat([first.frame[name].take(rows[0]), own.frame[name].take(rows[1])])
            refuse_shuffled(name, *np.split(pd.factorize(values, use_na_sentinel=False)[0], 2))


def _stacked(
    data: DataSpec,
    label: str | float,
    starts: Sequence[int],
    counts: Sequence[pd.DataFrame],
    row_ranges: RowRanges,
) -> tuple[Callable[[InputTable], InputTable], RowRanges]:
    """One imputation, with the ranges that hold some of it."""
    rows = np.array([own["rows", "all"].get(label, 0) for own in counts])
    before = np.append(0, rows.cumsum()).astype(np.min_scalar_type(rows.sum()))
    view = partial(_Stacked, dict(zip(starts, before, strict=False)), str(data.imputation), label)
    return view, replace(row_ranges, tables=[*compress(row_ranges.tables, rows)])


def _counted(
    data: DataSpec, layout: Layout, known: Mapping[str, ColumnInfo], table: InputTable
) -> tuple[int, pd.DataFrame]:
    """The number of a range's first row, and its counts.

    A column that was not imputed has the same checksum in each imputation, in whatever order.
    """
    requests = {n: replace(each, kind=known[n].kind) for n, each in layout.requests.items()}
    starts, counts = [], []
    for columns, numbers in table.read_blocks(requests, known):
        hashes = {("checksum", n): _short_hashes(each) for n, each in columns.items()}
        counts.append(count_rows(data, layout.file, columns, numbers, hashes))
        starts += numbers[:1].tolist()
    if len(total := _added(counts)) > MAX_IMPUTATIONS:
        check_counts(data, layout.file, total)
    return min(starts, default=-1), total


def _short_hashes(column: Values) -> np.ndarray:
    """Sums of these do not overflow."""
    return (pd.util.hash_array(column.data) >> np.uint64(48)).astype(np.int64)


def _added(counts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(counts).groupby(level=0, observed=True).sum()


class _View(InputTable):
    def __init__(self, column: str, label: str | float, table: InputTable) -> None:
        super().__init__(table.source)
        self._column, self._label, self._table, self.notes = column, label, table, table.notes


class _Stacked(_View):
    """The rows in which a column has this label, numbered by `PERSON`.

    `before` tells how many of them precede each range, by the number of the range's first row.
    """

    def __init__(
        self, before: Mapping[int, np.integer], column: str, label: str | float, table: InputTable
    ) -> None:
        super().__init__(column, label, table)
        self._before = before

    def read_blocks(
        self, requests: Mapping[str, ColumnRequest], known: Mapping[str, ColumnInfo | None]
    ) -> _Blocks:
        requests, count = {self._column: ColumnRequest(), **requests}, None
        for columns, numbers in self._table.read_blocks(requests, known):
            if count is None and len(numbers):
                count = self._before[numbers[0]]
            if (own := np.asarray(columns[self._column].data == self._label)).any():
                assert count is not None
                places = count + np.arange(np.count_nonzero(own), dtype=count.dtype)
                found = {n: Values(c.data[own], c.info) for n, c in columns.items()}
                yield found | {PERSON: Values(places, columns[self._column].info)}, numbers[own]
                count = places[-1] + 1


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
