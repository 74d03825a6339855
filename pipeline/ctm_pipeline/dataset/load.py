"""Reading the columns that an analysis names, and narrowing them to the rows that it uses."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import NoReturn

import numpy as np
import pandas as pd

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.analysis.data import DataSpec
from ctm_pipeline.analysis.response import ResponseSpec
from ctm_pipeline.analysis.responses import naming_response
from ctm_pipeline.dataset.checks import check_covariate, check_for_total, check_has_values
from ctm_pipeline.dataset.imputations import stacking_notes
from ctm_pipeline.dataset.imputed import with_imputations
from ctm_pipeline.dataset.layout import Layout
from ctm_pipeline.dataset.outcome import censoring_notes, class_notes
from ctm_pipeline.dataset.replicates import check_replicates
from ctm_pipeline.dataset.rows import Dataset, DataSummary
from ctm_pipeline.dataset.survey import calibration_notes, survey_columns
from ctm_pipeline.dataset.wave_files import Opener, WaveFiles, open_waves
from ctm_pipeline.dataset.waves import recurring_psus
from ctm_pipeline.tables import ColumnInfo, ColumnRequest, InputTable, Values, checksum, open_table
from ctm_pipeline.tables.levels import extended, used_levels
from ctmcore.base.errors import InputError
from ctmcore.data.response import Response
from ctmcore.data.sample import effective_rows


def load_dataset(analysis: Analysis) -> Dataset:
    """Read the columns that the analysis needs, and keep the rows that it can use."""
    with open_data(analysis.data, analysis.data.named_columns) as table:
        return read_whole({"": analysis}, table)[""]


def open_data(
    data: DataSpec, wanted: Sequence[str], opener: Opener = open_table
) -> AbstractContextManager[InputTable | WaveFiles]:
    return open_waves(data, wanted, opener) if data.waves else opener(data.path, data, wanted)


def read_whole(
    analyses: Mapping[str, Analysis], table: InputTable | WaveFiles, most_rows: int | None = None
) -> dict[str, Dataset]:
    """The rows of each response, from one open table. More than `most_rows` raise `TooLarge`."""
    layouts = {}
    for name, analysis in analyses.items():
        with naming_response(name):
            layouts[name] = Layout.of(table, analysis)
    columns, numbers = _read(table, layouts, most_rows)
    waves = table.checksums() if isinstance(table, WaveFiles) else {}
    own_checksum = (
        next(iter(waves.values())) if isinstance(table, WaveFiles) else table.file.checksum()
    )
    datasets = {}
    for name, analysis in analyses.items():
        data, layout, own = analysis.data, layouts[name], columns.pop(name)
        column = (*layout.plausible, data.response.name)[0]
        response = own[column]
        with naming_response(name):
            build = partial(
                as_dataset, analysis, layout, file_checksum=own_checksum, notes=table.notes
            )
            dataset = with_imputations(analysis, layout, own, numbers, build)
            if data.check_total_row and not table.typed:
                check_for_total(layout.file, column, response, numbers, list(table.parts))
        files = {wave: (data.waves[wave].path, each) for wave, each in waves.items()}
        datasets[name] = replace(
            dataset, summary=dataset.summary.model_copy(update={"waves": files})
        )
    return datasets


def _read(
    table: InputTable | WaveFiles, layouts: Mapping[str, Layout], most_rows: int | None
) -> tuple[dict[str, dict[str, Values]], np.ndarray]:
    """The columns of each layout. One pass serves all, unless they read a column in two ways.

    That is so for a column of 0 and 1 that is both a binary response and another's covariate.
    """
    ways: dict[str, list[ColumnRequest]] = {}
    for name, request in (item for each in layouts.values() for item in each.requests.items()):
        if request not in ways.setdefault(name, []):
            ways[name].append(request)
    passes = []
    for number in range(max(map(len, ways.values()))):
        requests = {name: own[number] for name, own in ways.items() if number < len(own)}
        columns, numbers = table.read(requests, most_rows=most_rows)
        passes.append(columns)
    return {
        response: {n: passes[ways[n].index(each)][n] for n, each in layout.requests.items()}
        for response, layout in layouts.items()
    }, numbers


def as_dataset(
    analysis: Analysis,
    layout: Layout,
    columns: dict[str, Values],
    numbers: np.ndarray,
    file_checksum: str,
    notes: list[str],
) -> Dataset:
    """The analyzed rows among these. It takes the columns out of `columns`, to save memory."""
    data, file = analysis.data, layout.file
    domains, replicates = layout.domains, layout.replicates
    check_replicates(file, data, {name: columns[name].data for name in replicates})
    analyzed, left_out, response = layout.checked_rows(data, columns, numbers)
    if response is None:
        refuse_no_rows(file, left_out)
    rows = numbers[analyzed]
    wave = columns.get(data.wave_column)
    for_cubes = {name: columns.pop(name) for name in domains if name not in data.named_columns}

    weights = columns[data.weights].data[analyzed] if data.weights else None
    design = survey_columns(data, columns, analyzed, replicates, file, numbers, wave)
    clusters = design.clusters()
    if clusters is not None and design.waves is not None:
        notes = [*notes, *recurring_psus(data, clusters, design.waves)]
    columns |= for_cubes
    response_only = set(data.response.columns) - set(data.covariates)
    # Each column is narrowed and released in turn, so that the table is never held twice.
    used = {
        name: _narrow(columns.pop(name), analyzed, keep_levels=name in response_only)
        for name in dict.fromkeys((*data.response.columns, *data.covariates, *domains))
    }
    for name in data.covariates:
        for term in analysis.model.terms or ():
            used[name] = _with_levels(used[name], term.nodes(name))
        check_covariate(file, name, used[name].info, len(rows))
    for name in domains:
        check_has_values(file, name, used[name].info, len(rows))

    infos = {name: column.info for name, column in used.items()}
    infos[data.response.name] = _as_named(infos[data.response.name], data.response)
    level_counts = {
        name: column.data.value_counts(dropna=True).tolist()
        for name, column in used.items()
        if isinstance(column.data, pd.Categorical)
    }
    notes = [*dict.fromkeys(notes), *censoring_notes(data.response, infos, level_counts)]
    notes += class_notes(analysis, response) + (stacking_notes(weights) if wave is None else [])
    summary = DataSummary(
        location=data.path,
        checksum=file_checksum,
        model_files={location: checksum(location) for location in analysis.model.files},
        rows_read=len(numbers),
        rows_used=len(rows),
        left_out=left_out,
        notes=notes + calibration_notes(design),
        columns=infos,
        ranges={name: span for name, column in used.items() if (span := _range(column))},
        level_counts=level_counts,
        censored=count_censored(response),
        effective_rows=len(rows) if weights is None else effective_rows(weights),
        strata=None if design.strata is None else len(design.strata.categories),
        psus=None if clusters is None else int(clusters.max()) + 1,
    )
    X, beside = (
        pd.DataFrame({n: used[n].data for n in names}, pd.RangeIndex(len(rows)), copy=False)
        for names in (data.covariates, domains)
    )
    dataset = Dataset(X, response, weights, None, design, rows, summary, beside)
    if data.hold_out == "rows":
        return dataset
    groups = dataset.survey_design.clusters if clusters is None else clusters[design.analyzed]
    # Of a single PSU, only rows can be held out.
    return dataset if groups is None or not np.ptp(groups) else replace(dataset, groups=groups)


def _as_named(info: ColumnInfo, response: ResponseSpec) -> ColumnInfo:
    label = response.label or info.label
    return info.model_copy(
        update={"label": f"{label} ({response.unit})" if response.unit else label}
    )


def refuse_no_rows(file: str, left_out: Mapping[str, int]) -> NoReturn:
    reasons = "; ".join(f"{reason}: {count:,}" for reason, count in left_out.items())
    raise InputError(f"{file}: no row is left to analyze ({reasons}).")


def _narrow(column: Values, analyzed: np.ndarray, *, keep_levels: bool) -> Values:
    values = column.data if analyzed.all() else column.data[analyzed]
    changes: dict[str, object] = {"missing": int(pd.isna(values).sum())}
    if isinstance(values, pd.Categorical) and not keep_levels:
        values = used_levels(values)
        changes["levels"] = tuple(values.categories)
    return Values(values, column.info.model_copy(update=changes))


def _with_levels(column: Values, nodes: set[str]) -> Values:
    """A district with neighbors but no rows is a level too: the model has an estimate for it."""
    info = column.info
    if not isinstance(column.data, pd.Categorical) or nodes <= set(info.levels):
        return column
    levels = extended(info.levels, nodes)
    return Values(
        column.data.set_categories(levels), info.model_copy(update={"levels": tuple(levels)})
    )


def _range(column: Values) -> tuple[float, float, float] | None:
    if column.info.is_factor or not len(finite := column.data[np.isfinite(column.data)]):
        return None
    return float(finite.min()), float(np.median(finite, overwrite_input=True)), float(finite.max())


def count_censored(response: Response) -> int:
    if response.kind != "continuous" or response.step:
        return 0
    return int(np.count_nonzero(~response.is_exact))
