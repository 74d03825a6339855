"""One pass over a large table, which checks every row, counts, and keeps only samples."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.analysis.cubes import AxisSpec, BreaksSpec, CubeSpec, StepsSpec
from ctm_pipeline.analysis.data import DataSpec
from ctm_pipeline.dataset.layout import Layout
from ctm_pipeline.dataset.load import as_dataset, refuse_no_rows
from ctm_pipeline.dataset.outcome import censoring_notes
from ctm_pipeline.partitions.columns import ANALYZED, Columns
from ctm_pipeline.partitions.excerpts import ManyUnits
from ctm_pipeline.partitions.identifiers import IdentifierReader
from ctm_pipeline.partitions.row_ranges import Shareable
from ctm_pipeline.partitions.sampling import ROW, Arrays, Grouping, Reservoir, combined, persons
from ctm_pipeline.partitions.tally import MAX_STRATA, Tally
from ctm_pipeline.partitions.units import (
    is_faulty,
    some_psus_in_each_wave,
    two_psus_of_each_stratum,
)
from ctm_pipeline.partitions.whole import Sampled, WholeTable
from ctm_pipeline.store.blocks import content_key
from ctm_pipeline.tables import ColumnInfo, ColumnRequest, InputTable
from ctm_pipeline.tables.reading import as_list
from ctmcore.base.errors import InputError
from ctmcore.tabulation.tabulation import Breaks, steps

SAMPLE_ROWS = 200_000
MAX_PARTITIONS = 2_000
# The levels of one factor share this part of a sample's size, however rare some of them are.
_SHARE_FOR_LEVELS = 0.05


def scan(analysis: Analysis, layout: Layout, shared: Shareable) -> Sampled:
    """A sample of the table, with the summary of the whole and the means to deal it out.

    A sampled row's weight is divided by its chance of being sampled, so the sample stands for the
    whole table. The sample holds every level, every stratum, and the extremes of every number.
    """
    data, table, waiting = analysis.data, shared.table, shared.checksums()
    layout, known = understood(data, layout, shared)
    row_ranges = shared.row_ranges()
    columns = Columns(data, layout, known).with_waves(row_ranges.each)
    size = min(SAMPLE_ROWS, data.partition_rows)
    domains = {name: cube for name, cube in analysis.cubes.items() if cube.has_domains}
    # A domain cube has a sample of its own, so that adding a cube never changes the fit.
    by_cube = {name: _cube_reservoir(columns, cube, size) for name, cube in domains.items()}
    model_strata = as_list(analysis.model.arguments.get("strata") or ())
    for_fit, tally = _fit_reservoir(columns, model_strata, size), Tally(columns)
    reservoirs = [for_fit, *by_cube.values()]
    for group in row_ranges.rounds():
        # A group knows which rows the earlier ones turned away, so it sends back about one sample.
        emptied = [each.emptied() for each in reservoirs]
        for counted, sampled in group.each(_scanned, columns, emptied):
            tally.absorb(counted)
            for reservoir, more in zip(reservoirs, sampled, strict=True):
                reservoir.absorb(more)
    if not tally.rows_used:
        refuse_no_rows(layout.file, tally.left_out)
    if data.check_total_row and not table.typed:
        tally.check_for_total(list(table.parts))
    count = math.ceil(tally.rows_used / data.partition_rows)
    if count > MAX_PARTITIONS:
        raise InputError(
            f"{layout.file} would make {count:,} partitions, and the limit is "
            f"{MAX_PARTITIONS:,}. Raise `partition_rows` in [data]."
        )

    checksums = [checksum() for checksum in waiting]
    whole = WholeTable(
        columns=columns,
        count=count,
        rows_read=tally.rows_read,
        strata=tally.design_rows.index.to_numpy(),
        design_rows=tally.design_rows.to_numpy(),
        analyzed_rows=tally.analyzed_rows.reindex(tally.design_rows.index, fill_value=0).to_numpy(),
        digest=tally.digest,
        row_ranges=shared.row_ranges().tables if row_ranges.shareable else [],
        key=content_key(*checksums, data.model_dump(mode="json", exclude={"path"})),
    )
    if data.has_design or len(whole.strata) > 1:
        whole = whole.with_units(*for_fit.sample())
    as_sample = partial(_as_sample, analysis, whole, tally, checksums, table.notes + tally.notes)
    samples = {name: as_sample(reservoir, layout) for name, reservoir in by_cube.items()}
    waves = [name for name in layout.domains if data.states_waves and name == data.wave_column]
    sample = as_sample(for_fit, replace(layout, domains=tuple(waves)))
    # Only a cube's sample holds every level of the columns that define cells.
    of_cube = next(iter(samples.values()), sample).summary
    described = {
        part: getattr(of_cube, part) | getattr(sample.summary, part)
        for part in ("columns", "ranges", "level_counts")
    }
    return replace(
        sample, summary=sample.summary.model_copy(update=described), cube_samples=samples
    )


def _scanned(
    columns: Columns, reservoirs: list[Reservoir], row_range: InputTable
) -> tuple[Tally, list[Reservoir]]:
    tally, reservoirs = Tally(columns), [each.emptied() for each in reservoirs]
    for block in columns.blocks(row_range):
        tally.absorb(Tally.of(columns, block))
        for reservoir in reservoirs:
            reservoir.add(block.arrays)
    return replace(tally, notes=row_range.notes), reservoirs


def _as_sample(
    analysis: Analysis,
    whole: WholeTable,
    tally: Tally,
    checksums: list[str],
    notes: list[str],
    reservoir: Reservoir,
    layout: Layout,
) -> Sampled:
    columns, data = whole.columns, analysis.data
    arrays, chances = reservoir.sample()
    unused = set(columns.layout.domains) - {*layout.domains, *data.named_columns}
    values = {name: each for name, each in columns.values(arrays).items() if name not in unused}
    dataset = as_dataset(analysis, layout, values, arrays[ROW], checksums[0], [])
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
        "psus": tally.psus.count() if data.psu else None,
        "waves": {w: (data.waves[w].path, checksums[at]) for at, w in enumerate(data.waves)},
    }
    replicates = design.replicate_weights
    before, fpc = design.design_weights, design.fpc
    design = replace(
        design,
        weights=(1 if design.weights is None else design.weights) / chances,
        design_weights=None if before is None else before / chances,
        replicate_weights=None if replicates is None else replicates / chances[analyzed, None],
        fpc=fpc if fpc is None or data.psu else whole.fractions[whole.strata_of(arrays)],
    )
    if data.lonely_psu == "fail" and len(data.stages) > 1:
        # The sample may have one unit of a PSU that has more. A pass checks the table itself.
        design = replace(design, spec=data.model_copy(update={"lonely_psu": "adjust"}))
    changed = {
        "weights": dataset.row_weights / chances[analyzed],
        "design": design,
        "persons": persons(arrays)[analyzed] if data.is_imputed else None,
        "summary": summary.model_copy(update=of_whole),
    }
    return Sampled(**vars(dataset) | changed, whole=whole, cube_samples={})


def understood(
    data: DataSpec, layout: Layout, shared: Shareable
) -> tuple[Layout, dict[str, ColumnInfo]]:
    """What each column holds. The layout reads the names of many sampling units as numbers."""
    requests, others = dict(layout.requests), {data.strata, *data.calibrated_on, *layout.domains}
    for name in set(data.stages) - others:
        requests[name] = replace(requests[name], names_units=requests[name].is_design)
    while True:
        try:
            found = shared.excerpts(requests, MAX_STRATA)
        except ManyUnits as many:
            requests[many.args[0]] = ColumnRequest("categorical", True, reader=IdentifierReader)
        else:
            return replace(layout, requests=requests), {n: each.info for n, each in found.items()}


def _fit_reservoir(columns: Columns, model_strata: list[str], size: int) -> Reservoir:
    """A model has a baseline for each combination of its strata, so the sample holds them all."""
    groupings = _groupings(columns, size)
    # The model itself refuses a stratum that is no covariate.
    if names := [name for name in model_strata if name in columns.known]:
        groupings.append(Grouping(partial(_combinations, names), round(_SHARE_FOR_LEVELS * size)))
    return Reservoir(groupings, partial(_certain, columns, _fitted_names(columns)))


def _combinations(names: list[str], arrays: Arrays) -> np.ndarray:
    return np.where(arrays[ANALYZED], combined(arrays[name] for name in names), -1)


def _cube_reservoir(columns: Columns, cube: CubeSpec, size: int) -> Reservoir:
    groups: dict[str, AxisSpec] = dict.fromkeys(cube.standard, "levels")
    for name, each in cube.tabulation.standard.items():
        if isinstance(each.groups, Breaks):
            groups[name] = BreaksSpec(breaks=each.groups.edges)
    axes = [(name, columns.known[name], axis) for name, axis in (cube.over | groups).items()]
    levels = _level_groupings(columns, list(columns.layout.domains), 0)
    cells = Grouping(partial(_cells, axes), size)
    extremes = partial(_certain, columns, [*_fitted_names(columns), *columns.layout.domains])
    return Reservoir([*_groupings(columns, size), *levels, cells], extremes)


def _fitted_names(columns: Columns) -> list[str]:
    return [*columns.data.response.columns, *columns.data.covariates]


def _groupings(columns: Columns, size: int) -> list[Grouping]:
    def by_design(arrays: Arrays) -> np.ndarray:
        keys = 2 * columns.strata(arrays) + arrays[ANALYZED]
        if columns.waves is not None:
            keys = combined([keys, columns.wave_codes(arrays)])
        # A row whose correction differs from its stratum's gets into the sample, and is refused.
        return combined([keys, arrays[columns.data.fpc[0]]]) if columns.data.fpc else keys

    everyone = Grouping(lambda arrays: np.where(arrays[ANALYZED], 0, -1), size)
    names = [*_fitted_names(columns), *columns.data.subpopulation]
    levels = _level_groupings(columns, names, round(_SHARE_FOR_LEVELS * size))
    groupings = [everyone, Grouping(by_design, 0), *levels]
    if columns.data.calibrated_on or columns.data.psu:
        others = Grouping(lambda arrays: np.where(arrays[ANALYZED], -1, 0), size // 4)
        groupings += [others, Grouping(lambda arrays: is_faulty(columns, arrays) - 1, 0)]
    return groupings


def _level_groupings(columns: Columns, names: list[str], budget: int) -> list[Grouping]:
    def by_level(name: str, arrays: Arrays) -> np.ndarray:
        return np.where(arrays[ANALYZED], arrays[name].astype(np.int64) + 1, -1)

    factors = (name for name in dict.fromkeys(names) if columns.known[name].is_factor)
    return [Grouping(partial(by_level, name), budget) for name in factors]


def _cells(axes: list[tuple[str, ColumnInfo, AxisSpec]], arrays: Arrays) -> np.ndarray:
    """Rows of different cells get different keys. The axes themselves are resolved later."""
    keys, numbers = np.zeros(len(arrays[ROW]), np.int64), []
    for name, info, axis in axes:
        values = arrays[name]
        if info.is_factor:
            keys = keys * (len(info.levels) + 1) + values + 1
        elif isinstance(axis, BreaksSpec):
            breaks = info.as_read(axis.breaks)
            at = np.searchsorted(breaks[:-1], values, "right") + (values > breaks[-1])
            keys = keys * (len(breaks) + 1) + at
        elif isinstance(axis, tuple | StepsSpec):
            listed = axis if isinstance(axis, tuple) else steps(axis.start, axis.stop, axis.step)
            wanted = info.as_read([value for value in listed if not isinstance(value, str)])
            numbers.append(np.where(np.isin(values, wanted), values, np.nan))
        else:
            numbers.append(values)
    # Without its sign, a key that has overflowed is as good as a hash.
    keys = combined([keys, *numbers]) if numbers else keys & np.iinfo(np.int64).max
    return np.where(arrays[ANALYZED], keys, -1)


def _certain(columns: Columns, names: list[str], arrays: Arrays) -> np.ndarray:
    of_design = two_psus_of_each_stratum(columns, arrays), some_psus_in_each_wave(columns, arrays)
    return np.concatenate([_extremes(names, arrays), *of_design])


def _extremes(names: list[str], arrays: Arrays) -> np.ndarray:
    """Of each numeric column, the analyzed rows with its least, its greatest and no value."""
    analyzed, found = np.flatnonzero(arrays[ANALYZED]), []
    for name in names if len(analyzed) else ():
        if arrays[name].dtype.kind == "f":
            values = arrays[name] if len(analyzed) == len(arrays[ROW]) else arrays[name][analyzed]
            found += [values.argmin(), values.argmax()]  # Both find the first NaN, if there is one.
            if np.isnan(values[found[-1]]) and not np.isnan(values).all():
                found += [np.nanargmin(values), np.nanargmax(values)]
    return analyzed[np.array(found, np.intp)]
