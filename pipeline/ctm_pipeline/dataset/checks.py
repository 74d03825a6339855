"""Faults in a table that show only once the part of each column is known."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ctm_pipeline.analysis.data import DataSpec
from ctm_pipeline.dataset.row_names import by_file
from ctm_pipeline.dataset.wave_files import WaveFiles
from ctm_pipeline.tables import ColumnInfo, InputTable, Values
from ctmcore.base.errors import InputError, nearest_or_choices, refuse_rows
from ctmcore.base.limits import MAX_LEVELS


def check_names(
    table: InputTable | WaveFiles, data: DataSpec, named: Sequence[str], domains: Sequence[str]
) -> None:
    """Settings for a column under another spelling would be ignored in silence."""
    for name in data.psu:  # Stages that add no variance are not read, but must exist.
        table.position(name)
    used: dict[int, str] = {}
    for name in (*named, *domains, *data.columns):
        if name not in named and not table.has(name):
            raise InputError(
                f"[data.columns]: {table.file.name} has no column {name!r}. "
                + nearest_or_choices(name, table.names)
            )
        if used.setdefault(position := table.position(name), name) != name:
            raise InputError(
                f"[data]: {used[position]!r} and {name!r} are the same column of "
                f"{table.file.name}. Spell it in one way."
            )


def check_values(
    data: DataSpec, name: str, column: Values, analyzed: np.ndarray, *, is_replicate: bool
) -> None:
    is_weight = is_replicate or name == data.weights
    if is_weight or name in data.unit_columns:
        part = "weight" if is_weight else "stratum" if name == data.strata else "PSU"
        refuse_rows(
            pd.isna(column.data)[analyzed],
            f"the {part} is missing. Fill it in, or leave such rows out with `subpopulation`",
        )
    # Calibration can make a replicate weight negative, and surveys publish such weights.
    if name == data.weights:
        refuse_rows((column.data < 0)[analyzed], "the weight is negative")
    if not column.info.is_factor and (is_weight or name in data.covariates):
        refuse_rows(np.isinf(column.data)[analyzed], "the value is infinite")


def check_for_total(
    file: str, name: str, column: Values, numbers: np.ndarray, ends: Sequence[int] = ()
) -> None:
    """A spreadsheet's last row may be a total, whose label is in a column that was not read.

    `ends` are the rows after which another file of a folder begins.
    """
    for own_file, part, rows in () if column.info.is_factor else by_file(file, numbers):
        cuts = np.searchsorted(numbers[part], ends, side="right")
        for data, own in zip(np.split(column.data[part], cuts), np.split(rows, cuts), strict=True):
            _check_last_row(own_file, name, data, own)


def _check_last_row(file: str, name: str, data: np.ndarray, numbers: np.ndarray) -> None:
    values = data[np.isfinite(data)]
    if np.count_nonzero(values) > 10 and values.min() >= 0:
        total = values[:-1].sum()
        if abs(values[-1] - total) <= 1e-4 * total:
            row = numbers[np.isfinite(data)][-1]
            raise InputError(
                f"{file}, column {name!r}, row {row:,}: this is the total of the rows above. "
                "Remove that row or, if it is an observation, set check_total_row = false in "
                "[data]."
            )


def check_has_values(file: str, name: str, info: ColumnInfo, rows: int) -> None:
    if info.missing == rows:
        raise InputError(f"{file}, column {name!r}: has no value in any row that is analyzed.")


def check_covariate(file: str, name: str, info: ColumnInfo, rows: int) -> None:
    check_has_values(file, name, info, rows)
    if len(info.levels) > MAX_LEVELS:
        raise InputError(
            f"{file}, column {name!r}: has {len(info.levels):,} levels, and the limit is "
            f"{MAX_LEVELS:,}. If it is an identifier or free text, take it out of `covariates`."
        )
