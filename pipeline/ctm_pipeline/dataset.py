"""The rows that an analysis fits: covariates, response, weights and survey design."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.analysis.data import DataSpec
from ctm_pipeline.analysis.section import suggestion
from ctm_pipeline.outcome import build_response, naming_rows, response_requests
from ctm_pipeline.selection import empty_rows, select_rows
from ctm_pipeline.tables import ColumnInfo, Request, Table, Values, checksum, open_table
from ctm_pipeline.tables.files import file_name
from ctmcore.errors import InputError, refuse_rows
from ctmcore.limits import MAX_LEVELS
from ctmcore.response import Response


class DataSummary(BaseModel):
    """What was read and what became of it. It is recorded with a run, and holds no row."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())

    location: str
    checksum: str
    model_files: dict[str, str]
    """Checksums of the other files that the model reads."""
    rows_read: int
    rows_used: int
    left_out: dict[str, int]
    notes: list[str]
    columns: dict[str, ColumnInfo]
    ranges: dict[str, tuple[float, float, float]]
    """Least, median and greatest value of each numeric column in the rows used, unweighted."""
    level_counts: dict[str, list[int]]
    censored: int
    effective_rows: float
    strata: int | None
    psus: int | None


@dataclass(frozen=True)
class SurveyColumns:
    """Strata and PSUs of all rows that have them, so that a subpopulation keeps its design."""

    strata: pd.Categorical | None
    psu: pd.Categorical | None
    analyzed: np.ndarray
    replicate_weights: np.ndarray | None
    replicate_names: tuple[str, ...]

    def clusters(self) -> np.ndarray | None:
        """A number for each row's PSU. PSU names may repeat across strata."""
        if self.psu is None:
            return None
        stratum = 0 if self.strata is None else self.strata.codes.astype(np.int64)
        return pd.factorize(stratum * len(self.psu.categories) + self.psu.codes, sort=True)[0]


@dataclass(frozen=True)
class Dataset:
    """The analyzed rows, in the order of the file. `rows` are their numbers there."""

    X: pd.DataFrame
    response: Response
    weights: np.ndarray | None
    groups: np.ndarray | None
    design: SurveyColumns
    rows: np.ndarray
    summary: DataSummary

    def __len__(self) -> int:
        return len(self.response)

    @property
    def columns(self) -> dict[str, ColumnInfo]:
        return self.summary.columns

    @property
    def checksum(self) -> str:
        return self.summary.checksum

    @cached_property
    def fingerprint(self) -> str:
        """SHA-256 of all that a fit or a replicate sees, whatever format it came in."""
        digest = hashlib.sha256()
        for part in self._parts():
            if isinstance(part, np.ndarray):
                digest.update(f"{part.dtype}{part.shape}".encode())
                digest.update(part.ravel(order="K").data)
            else:
                digest.update(json.dumps(part).encode())
        return digest.hexdigest()

    def _parts(self) -> Iterator[object]:
        y, design = self.response, self.design
        yield from (list(self.X), y.kind, y.levels, y.floor, y.step, y.lower, y.upper)
        yield from (y.truncation_lower, y.truncation_upper, self.weights, self.groups)
        yield from (design.analyzed, design.replicate_weights, *self.summary.model_files.values())
        for column in (*(self.X[name].values for name in self.X), design.strata, design.psu):
            if isinstance(column, pd.Categorical):
                yield from (list(column.categories), column.ordered, column.codes)
            else:
                yield column

    def naming_rows(self) -> AbstractContextManager[None]:
        """Within this context, errors about rows name them as the file does."""
        return naming_rows(file_name(self.summary.location), self.rows)


def load_dataset(analysis: Analysis) -> Dataset:
    """Read the columns that the analysis needs, and keep the rows that it can use."""
    data = analysis.data
    with open_table(data.path, data, data.named_columns) as table:
        replicates = _replicate_columns(table, data)
        _check_names(table, data)
        columns, numbers = table.read(_requests(data, replicates))
        file_checksum = table.file.checksum()
    file = table.file.name

    analyzed, left_out = select_rows(data, columns)
    if not analyzed.any():
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in left_out.items())
        raise InputError(f"{file}: no row is left to analyze ({reasons}).")
    rows = numbers[analyzed]
    for name, column in columns.items():
        with naming_rows(file, rows, (name,)):
            _check_values(
                data, name, column, analyzed, is_weight=name in (data.weights, *replicates)
            )
    with naming_rows(file, rows, data.response.columns):
        response = build_response(data.response, columns, analyzed)
    _check_for_total(file, data.response.name, columns[data.response.name], numbers)

    weights = columns[data.weights].data[analyzed] if data.weights else None
    design = _survey_columns(data, columns, analyzed, replicates)
    clusters = design.clusters()
    # Each column is narrowed and released in turn, so that the table is never held twice.
    used = {
        name: _narrow(columns.pop(name), analyzed, keep_levels=name not in data.covariates)
        for name in dict.fromkeys((*data.response.columns, *data.covariates))
    }
    for name in data.covariates:
        _check_covariate(file, name, used[name].info, len(rows))

    summary = DataSummary(
        location=data.path,
        checksum=file_checksum,
        model_files={location: checksum(location) for location in analysis.model.files},
        rows_read=len(numbers),
        rows_used=len(rows),
        left_out=left_out,
        notes=table.notes,
        columns={name: column.info for name, column in used.items()},
        ranges={name: span for name, column in used.items() if (span := _range(column))},
        level_counts={
            name: column.data.value_counts(dropna=True).tolist()
            for name, column in used.items()
            if isinstance(column.data, pd.Categorical)
        },
        censored=_count_censored(response),
        effective_rows=len(rows) if weights is None else weights.sum() ** 2 / (weights @ weights),
        strata=None if design.strata is None else len(design.strata.categories),
        psus=None if clusters is None else int(clusters.max()) + 1,
    )
    X = pd.DataFrame(
        {name: used[name].data for name in data.covariates}, pd.RangeIndex(len(rows)), copy=False
    )
    groups = clusters[design.analyzed] if clusters is not None and data.hold_out == "psu" else None
    return Dataset(X, response, weights, groups, design, rows, summary)


def _replicate_columns(table: Table, data: DataSpec) -> tuple[str, ...]:
    """A pattern such as "wt*" does not take in the full-sample weight, or any other part."""
    found = (name for pattern in data.replicate_weights for name in table.matching(pattern))
    taken = {table.position(name) for name in data.named_columns}
    names = {table.position(name): name for name in found if table.position(name) not in taken}
    if data.replicate_weights and len(names) < 2:
        raise InputError(
            f"[data] replicate_weights: matches {len(names)} columns of {table.file.name} that "
            "are not otherwise in use; at least 2 are needed."
        )
    return tuple(names.values())


def _check_names(table: Table, data: DataSpec) -> None:
    """Settings for a column under another spelling would be ignored in silence."""
    used: dict[int, str] = {}
    for name in (*data.named_columns, *data.columns):
        if name not in data.named_columns and not table.has(name):
            raise InputError(
                f"[data.columns]: {table.file.name} has no column {name!r}. "
                + suggestion(name, table.names)
            )
        if used.setdefault(position := table.position(name), name) != name:
            raise InputError(
                f"[data]: {used[position]!r} and {name!r} are the same column of "
                f"{table.file.name}. Spell it in one way."
            )


def _requests(data: DataSpec, replicates: tuple[str, ...]) -> dict[str, Request]:
    requests = dict.fromkeys(data.named_columns, Request())
    for name in filter(None, (data.strata, data.psu)):
        if name not in (*data.covariates, *data.subpopulation):
            requests[name] = Request("categorical", is_design=True)
    for name in filter(None, (data.weights, *replicates)):
        requests[name] = Request("numeric", is_design=True)
    return requests | response_requests(data.response)


def _check_values(
    data: DataSpec, name: str, column: Values, analyzed: np.ndarray, *, is_weight: bool
) -> None:
    if is_weight or name in (data.strata, data.psu):
        part = "weight" if is_weight else "stratum" if name == data.strata else "PSU"
        refuse_rows(
            pd.isna(column.data)[analyzed],
            f"the {part} is missing. Fill it in, or leave such rows out with `subpopulation`",
        )
    if is_weight:
        refuse_rows((column.data < 0)[analyzed], "the weight is negative")
    if not column.info.is_factor and (is_weight or name in data.covariates):
        refuse_rows(np.isinf(column.data)[analyzed], "the value is infinite")


def _check_for_total(file: str, name: str, column: Values, numbers: np.ndarray) -> None:
    """A spreadsheet's last row may be a total, whose label is in a column that was not read."""
    if column.info.is_factor:
        return
    values = column.data[np.isfinite(column.data)]
    if np.count_nonzero(values) > 10 and values.min() >= 0:
        total = values[:-1].sum()
        if abs(values[-1] - total) <= 1e-4 * total:
            row = numbers[np.isfinite(column.data)][-1]
            raise InputError(
                f"{file}, column {name!r}, row {row:,}: this is the total of the rows above. "
                "Remove that row."
            )


def _check_covariate(file: str, name: str, info: ColumnInfo, rows: int) -> None:
    if info.missing == rows:
        raise InputError(f"{file}, column {name!r}: has no value in any row that is analyzed.")
    if len(info.levels) > MAX_LEVELS:
        raise InputError(
            f"{file}, column {name!r}: has {len(info.levels):,} levels, and the limit is "
            f"{MAX_LEVELS:,}. If it is an identifier or free text, take it out of `covariates`."
        )


def _survey_columns(
    data: DataSpec, columns: dict[str, Values], analyzed: np.ndarray, replicates: tuple[str, ...]
) -> SurveyColumns:
    in_design = ~empty_rows(columns)
    for name in filter(None, (data.strata, data.psu)):
        in_design &= ~pd.isna(columns[name].data)
    strata, psu = (
        _used_levels(pd.Categorical(columns[name].data[in_design])) if name else None
        for name in (data.strata, data.psu)
    )
    matrix = np.empty((analyzed.sum(), len(replicates)), order="F")
    for position, name in enumerate(replicates):
        matrix[:, position] = columns.pop(name).data[analyzed]
    return SurveyColumns(
        strata, psu, analyzed[in_design], matrix if replicates else None, replicates
    )


def _used_levels(values: pd.Categorical) -> pd.Categorical:
    """As `remove_unused_categories`, which sorts the rows and so is slow on millions."""
    counts = values.value_counts(dropna=True).to_numpy()
    return values if counts.all() else values.set_categories(values.categories[counts > 0])


def _narrow(column: Values, analyzed: np.ndarray, *, keep_levels: bool) -> Values:
    values = column.data if analyzed.all() else column.data[analyzed]
    changes: dict[str, object] = {"missing": int(pd.isna(values).sum())}
    if isinstance(values, pd.Categorical) and not keep_levels:
        values = _used_levels(values)
        changes["levels"] = tuple(values.categories)
    return Values(values, column.info.model_copy(update=changes))


def _range(column: Values) -> tuple[float, float, float] | None:
    if column.info.is_factor or not len(finite := column.data[np.isfinite(column.data)]):
        return None
    return float(finite.min()), float(np.median(finite, overwrite_input=True)), float(finite.max())


def _count_censored(response: Response) -> int:
    if response.kind != "continuous" or response.step:
        return 0
    return int(np.count_nonzero(~response.is_exact))
