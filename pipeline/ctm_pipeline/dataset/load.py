"""Reading the columns that an analysis names, and narrowing them to the rows that it uses."""

import numpy as np
import pandas as pd

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.dataset.checks import (
    check_covariate,
    check_for_total,
    check_has_values,
    check_names,
    check_values,
)
from ctm_pipeline.dataset.outcome import (
    build_response,
    censoring_notes,
    naming_rows,
    response_requests,
)
from ctm_pipeline.dataset.replicates import check_replicates, replicate_columns
from ctm_pipeline.dataset.rows import Dataset, DataSummary
from ctm_pipeline.dataset.selection import select_rows
from ctm_pipeline.dataset.survey import calibration_notes, survey_columns
from ctm_pipeline.tables import Request, Table, Values, checksum, open_table
from ctm_pipeline.tables.levels import natural_order, used_levels
from ctmcore.base.errors import InputError
from ctmcore.data.response import Response
from ctmcore.data.sample import effective_rows


def load_dataset(analysis: Analysis) -> Dataset:
    """Read the columns that the analysis needs, and keep the rows that it can use."""
    data = analysis.data
    with open_table(data.path, data, data.named_columns) as table:
        domains = _domain_columns(table, analysis)
        replicates = replicate_columns(table, data, (*data.named_columns, *domains))
        check_names(table, data, domains)
        columns, numbers = table.read(_requests(analysis, domains, replicates))
        file_checksum = table.file.checksum()
    file = table.file.name
    # A column that only a cube names has no say in which rows are fitted.
    for_cubes = {name: columns.pop(name) for name in domains if name not in data.named_columns}
    check_replicates(file, data, {name: columns[name].data for name in replicates})

    analyzed, left_out = select_rows(data, columns)
    if not analyzed.any():
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in left_out.items())
        raise InputError(f"{file}: no row is left to analyze ({reasons}).")
    rows = numbers[analyzed]
    for name, column in columns.items():
        with naming_rows(file, rows, (name,)):
            check_values(data, name, column, analyzed, is_replicate=name in replicates)
    with naming_rows(file, rows, data.response.columns):
        response = build_response(data.response, columns, analyzed)
    notes = table.notes + censoring_notes(data.response, columns, analyzed)
    if data.check_total_row and not table.typed:
        check_for_total(file, data.response.name, columns[data.response.name], numbers)

    weights = columns[data.weights].data[analyzed] if data.weights else None
    design = survey_columns(data, columns, analyzed, replicates, file, numbers)
    notes += calibration_notes(design)
    clusters = design.clusters()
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

    summary = DataSummary(
        location=data.path,
        checksum=file_checksum,
        model_files={location: checksum(location) for location in analysis.model.files},
        rows_read=len(numbers),
        rows_used=len(rows),
        left_out=left_out,
        notes=notes,
        columns={name: column.info for name, column in used.items()},
        ranges={name: span for name, column in used.items() if (span := _range(column))},
        level_counts={
            name: column.data.value_counts(dropna=True).tolist()
            for name, column in used.items()
            if isinstance(column.data, pd.Categorical)
        },
        censored=_count_censored(response),
        effective_rows=len(rows) if weights is None else effective_rows(weights),
        strata=None if design.strata is None else len(design.strata.categories),
        psus=None if clusters is None else int(clusters.max()) + 1,
    )
    X, beside = (
        pd.DataFrame({n: used[n].data for n in names}, pd.RangeIndex(len(rows)), copy=False)
        for names in (data.covariates, domains)
    )
    groups = clusters[design.analyzed] if clusters is not None and data.hold_out == "psu" else None
    return Dataset(X, response, weights, groups, design, rows, summary, beside)


def _domain_columns(table: Table, analysis: Analysis) -> tuple[str, ...]:
    """The axes of domain cubes that are not covariates."""
    names: dict[str, None] = {}
    for cube_name, cube in analysis.cubes.items():
        for name in cube.over if cube.kind == "domain" else ():
            if name not in analysis.data.covariates:
                try:
                    table.position(name)
                except InputError as error:
                    raise InputError(f"[cubes.{cube_name}] over: {error}") from None
                names[name] = None
    return tuple(names)


def _requests(
    analysis: Analysis, domains: tuple[str, ...], replicates: tuple[str, ...]
) -> dict[str, Request]:
    data = analysis.data
    requests = dict.fromkeys((*data.named_columns, *domains), Request())
    for term in analysis.model.terms or ():
        undeclared = (name for name in term.factor_columns if not data.column(name).kind)
        requests |= dict.fromkeys(undeclared, Request("categorical"))
    for name in filter(None, (data.strata, data.psu)):
        if name not in (*data.covariates, *data.subpopulation):
            requests[name] = Request("categorical", is_design=True)
    for name in filter(None, (data.weights, data.fpc, *replicates)):
        requests[name] = Request("numeric", is_design=True)
    return requests | response_requests(data.response)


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
    added = natural_order(nodes - set(info.levels))
    levels = [*info.levels, *added]
    if list(info.levels) == natural_order(set(info.levels)):
        levels = natural_order(set(levels))
    return Values(
        column.data.set_categories(levels), info.model_copy(update={"levels": tuple(levels)})
    )


def _range(column: Values) -> tuple[float, float, float] | None:
    if column.info.is_factor or not len(finite := column.data[np.isfinite(column.data)]):
        return None
    return float(finite.min()), float(np.median(finite, overwrite_input=True)), float(finite.max())


def _count_censored(response: Response) -> int:
    if response.kind != "continuous" or response.step:
        return 0
    return int(np.count_nonzero(~response.is_exact))
