"""One pass over a large table, which checks every row, counts, and keeps only samples."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.analysis.cubes import AxisSpec, Breaks, CubeSpec, Steps
from ctm_pipeline.dataset.checks import check_for_total
from ctm_pipeline.dataset.layout import Layout
from ctm_pipeline.dataset.load import as_dataset, count_censored, refuse_no_rows
from ctm_pipeline.dataset.outcome import censoring_notes
from ctm_pipeline.partitions.columns import ANALYZED, CheckedBlock, Columns, digest
from ctm_pipeline.partitions.sampling import ROW, Arrays, Grouping, Reservoir, combined
from ctm_pipeline.partitions.whole import Sampled, WholeTable
from ctm_pipeline.store.blocks import content_key
from ctm_pipeline.tables import ColumnInfo, Table, Values
from ctm_pipeline.tables.table import TooManyLevels
from ctmcore.base.errors import InputError

SAMPLE_ROWS = 200_000
MAX_PSUS = 100_000
MAX_PARTITIONS = 2_000
# The levels of one factor share this part of a sample's size, however rare some of them are.
_SHARE_FOR_LEVELS = 0.05
_FIRST_RESPONSES = 20
_TOO_MANY_PSUS = f"its design has more than {MAX_PSUS:,} PSUs or strata"


class NeedsWholeTable(Exception):
    """The table cannot be partitioned, for the reason in the message."""


def scan(analysis: Analysis, table: Table, layout: Layout) -> Sampled:
    """A sample of the table, with the summary of the whole and the means to deal it out.

    A sampled row's weight is divided by its chance of being sampled, so the sample stands for the
    whole table. The sample holds every level, every PSU, and the extremes of every number.
    """
    data = analysis.data
    try:
        columns = Columns(data, layout, table.describe(layout.requests, MAX_PSUS))
    except TooManyLevels:
        raise NeedsWholeTable(_TOO_MANY_PSUS) from None
    for name in filter(None, (data.strata, data.psu)):
        if not columns.known[name].is_factor:
            raise NeedsWholeTable(f"{name!r} is part of the design, but is also used as a number")
    size = min(SAMPLE_ROWS, data.partition_rows)
    domains = {name: cube for name, cube in analysis.cubes.items() if cube.kind == "domain"}
    # A domain cube has a sample of its own, so that adding a cube never changes the fit.
    by_cube = {name: _cube_reservoir(columns, cube, size) for name, cube in domains.items()}
    for_fit, tally = _fit_reservoir(columns, size), _Tally(columns)
    for block in columns.blocks(table):
        tally.add(block)
        for reservoir in (for_fit, *by_cube.values()):
            reservoir.add(block.arrays)
    if not tally.rows_used:
        refuse_no_rows(layout.file, tally.left_out)
    if data.check_total_row and not table.typed:
        tally.check_for_total()
    count = math.ceil(tally.rows_used / data.partition_rows)
    if count > MAX_PARTITIONS:
        raise InputError(
            f"{layout.file} would make {count:,} partitions, and the limit is "
            f"{MAX_PARTITIONS:,}. Raise `partition_rows` in [data]."
        )

    checksum = table.file.checksum()
    whole = WholeTable(
        columns=columns,
        count=count,
        rows_read=tally.rows_read,
        clusters=tally.design_rows.index.to_numpy(),
        design_rows=tally.design_rows.to_numpy(),
        analyzed_rows=tally.analyzed_rows.reindex(tally.design_rows.index, fill_value=0).to_numpy(),
        digest=tally.digest,
        remote=table.at(data.path, range(1, 2)),
        key=content_key(checksum, data.model_dump(mode="json", exclude={"path"})),
    )
    as_sample = partial(_as_sample, analysis, whole, tally, checksum, table.notes)
    samples = {name: as_sample(reservoir, layout) for name, reservoir in by_cube.items()}
    sample = as_sample(for_fit, replace(layout, domains=()))
    # Only a cube's sample holds every level of the columns that define cells.
    of_cube = next(iter(samples.values()), sample).summary
    described = {
        part: getattr(of_cube, part) | getattr(sample.summary, part)
        for part in ("columns", "ranges", "level_counts")
    }
    return replace(
        sample, summary=sample.summary.model_copy(update=described), cube_samples=samples
    )


@dataclass
class _Tally:
    """What adds up over the blocks. Rows are counted by the keys of `Columns.clusters`."""

    columns: Columns
    rows_read: int = 0
    rows_used: int = 0
    censored: int = 0
    digest: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    missing: Counter[str] = field(default_factory=Counter)
    level_counts: dict[str, np.ndarray] = field(default_factory=dict)
    weight_powers: np.ndarray = field(default_factory=lambda: np.zeros(2))
    design_rows: pd.Series = field(default_factory=lambda: pd.Series(dtype=np.int64))
    analyzed_rows: pd.Series = field(default_factory=lambda: pd.Series(dtype=np.int64))
    responses: tuple[np.ndarray, np.ndarray] = (np.empty(0), np.empty(0, np.int64))

    def add(self, block: CheckedBlock) -> None:
        arrays, data = block.arrays, self.columns.data
        analyzed = arrays[ANALYZED]
        self.rows_read += len(block.numbers)
        self.rows_used += int(analyzed.sum())
        self.left_out.update(block.left_out)
        self.censored += 0 if block.response is None else count_censored(block.response)
        self.digest = (self.digest + digest(arrays)) % 2**64
        for name, info in self.columns.known.items():
            if info.is_factor:
                counts = np.bincount(
                    arrays[name][analyzed] + np.intp(1), None, len(info.levels) + 1
                )
                self.missing[name] += int(counts[0])
                self.level_counts[name] = self.level_counts.get(name, 0) + counts[1:]
            else:
                self.missing[name] += int(np.count_nonzero(np.isnan(arrays[name]) & analyzed))
        weights = arrays[data.weights][analyzed] if data.weights else np.ones(analyzed.sum())
        self.weight_powers += weights.sum(), np.square(weights).sum()
        clusters = pd.Series(self.columns.clusters(arrays))
        self.design_rows = _added(self.design_rows, clusters)
        self.analyzed_rows = _added(self.analyzed_rows, clusters[analyzed])
        if len(self.design_rows) > MAX_PSUS:
            raise NeedsWholeTable(_TOO_MANY_PSUS)
        self._add_responses(block.columns[data.response.name], block.numbers)

    def check_for_total(self) -> None:
        name = self.columns.data.response.name
        values, numbers = self.responses
        info = self.columns.known[name]
        check_for_total(self.columns.layout.file, name, Values(values, info), numbers)

    def _add_responses(self, column: Values, numbers: np.ndarray) -> None:
        """Keep the first few, the last, and two that have the sum and the least of the others."""
        if column.info.is_factor:
            return
        is_known = np.isfinite(column.data)
        values = np.concatenate([self.responses[0], column.data[is_known]])
        if len(between := values[_FIRST_RESPONSES:-1]) > 2:
            least = min(between.min(), 0)
            values = np.r_[values[:_FIRST_RESPONSES], least, between.sum() - least, values[-1]]
        last = numbers[is_known][-1:] if is_known.any() else self.responses[1][-1:]
        self.responses = values, last.repeat(len(values))


def _added(counts: pd.Series, keys: pd.Series) -> pd.Series:
    return counts.add(keys.value_counts(), fill_value=0).astype(np.int64).sort_index()


def _as_sample(
    analysis: Analysis,
    whole: WholeTable,
    tally: _Tally,
    checksum: str,
    notes: list[str],
    reservoir: Reservoir,
    layout: Layout,
) -> Sampled:
    columns, data = whole.columns, analysis.data
    arrays, chances = reservoir.sample()
    values = columns.values(arrays)
    values = values if layout.domains else columns.layout.for_fit(data, values)
    dataset = as_dataset(analysis, layout, values, arrays[ROW], checksum, [])
    summary, design, analyzed = dataset.summary, dataset.design, arrays[ANALYZED]

    def whole_counts(name: str) -> list[int]:
        counts = pd.Series(tally.level_counts[name], columns.known[name].levels)
        return counts.reindex(summary.columns[name].levels, fill_value=0).tolist()

    infos = {
        name: info.model_copy(update={"missing": tally.missing[name]})
        for name, info in summary.columns.items()
    }
    level_counts = {name: whole_counts(name) for name in summary.level_counts}
    of_whole = {
        "rows_read": tally.rows_read,
        "rows_used": tally.rows_used,
        "left_out": dict(tally.left_out),
        "notes": [*dict.fromkeys(notes), *censoring_notes(data.response, infos, level_counts)],
        "columns": infos,
        "level_counts": level_counts,
        "censored": tally.censored,
        "effective_rows": float(tally.weight_powers[0] ** 2 / tally.weight_powers[1]),
        "partitions": whole.count,
    }
    replicates = design.replicate_weights
    design = replace(
        design,
        weights=(1 if design.weights is None else design.weights) / chances,
        replicate_weights=None if replicates is None else replicates / chances[analyzed, None],
        fpc=None if design.fpc is None else whole.fractions(arrays, design.fpc),
    )
    changed = {
        "weights": dataset.row_weights / chances[analyzed],
        "design": design,
        "summary": summary.model_copy(update=of_whole),
    }
    return Sampled(**vars(dataset) | changed, whole=whole, cube_samples={})


def _fit_reservoir(columns: Columns, size: int) -> Reservoir:
    return Reservoir(_groupings(columns, size), partial(_witnesses, _fitted_names(columns)))


def _cube_reservoir(columns: Columns, cube: CubeSpec, size: int) -> Reservoir:
    axes = [(name, columns.known[name], axis) for name, axis in cube.over.items()]
    levels = _level_groupings(columns, list(columns.layout.domains), 0)
    cells = Grouping(partial(_cells, axes), size)
    witnesses = partial(_witnesses, [*_fitted_names(columns), *columns.layout.domains])
    return Reservoir([*_groupings(columns, size), *levels, cells], witnesses)


def _fitted_names(columns: Columns) -> list[str]:
    return [*columns.data.response.columns, *columns.data.covariates]


def _groupings(columns: Columns, size: int) -> list[Grouping]:
    def by_design(arrays: Arrays) -> np.ndarray:
        keys = 2 * columns.clusters(arrays) + arrays[ANALYZED]
        # A row whose correction differs from its stratum's gets into the sample, and is refused.
        return combined([keys, arrays[columns.data.fpc]]) if columns.data.fpc else keys

    everyone = Grouping(lambda arrays: np.where(arrays[ANALYZED], 0, -1), size)
    names = [*_fitted_names(columns), *columns.data.subpopulation]
    levels = _level_groupings(columns, names, round(_SHARE_FOR_LEVELS * size))
    return [everyone, Grouping(by_design, 0), *levels]


def _level_groupings(columns: Columns, names: list[str], budget: int) -> list[Grouping]:
    def by_level(name: str, arrays: Arrays) -> np.ndarray:
        return np.where(arrays[ANALYZED], arrays[name].astype(np.int64) + 1, -1)

    factors = (name for name in dict.fromkeys(names) if columns.known[name].is_factor)
    return [Grouping(partial(by_level, name), budget) for name in factors]


def _cells(axes: list[tuple[str, ColumnInfo, AxisSpec]], arrays: Arrays) -> np.ndarray:
    """Rows of different cells get different keys. The axes themselves are resolved later."""
    parts = [np.zeros(len(arrays[ROW]))]
    for name, info, axis in axes:
        values = arrays[name]
        if isinstance(axis, Breaks) and not info.is_factor:
            breaks = info.as_read(axis.breaks)
            values = np.searchsorted(breaks[:-1], values, "right") + (values > breaks[-1])
        elif isinstance(axis, tuple | Steps) and not info.is_factor:
            listed = axis if isinstance(axis, tuple) else axis.values()
            numbers = [value for value in listed if not isinstance(value, str)]
            values = np.where(np.isin(values, info.as_read(numbers)), values, np.nan)
        parts.append(values)
    return np.where(arrays[ANALYZED], combined(parts), -1)


def _witnesses(names: list[str], arrays: Arrays) -> np.ndarray:
    """Of each numeric column, the analyzed rows with its least, its greatest and no value."""
    analyzed, found = np.flatnonzero(arrays[ANALYZED]), []
    for name in names if len(analyzed) else ():
        if arrays[name].dtype.kind == "f":
            values = arrays[name] if len(analyzed) == len(arrays[ROW]) else arrays[name][analyzed]
            least, greatest = np.fmin.reduce(values), np.fmax.reduce(values)
            masks = values == least, values == greatest, np.isnan(values)
            found += [mask.argmax() for mask in masks if mask.any()]
    return analyzed[np.array(found, np.intp)]
