"""Noticing a table that holds each row several times, once for each imputation."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.dataset.wave_files import WaveFiles
from ctm_pipeline.tables import ColumnRequest, InputTable, Values
from ctm_pipeline.tables.column import toml_text
from ctmcore.base.errors import InputError

IMPUTATION_NAME = (
    r"[._]?(imp|imput(ation)?|implicate|m|mi|mi_m|mult|im0100)[._]?(id|no|nr|num|number)?"
)
_MOST_IMPUTATIONS = 200
# Fewer different weights can repeat by the design of the sample.
_FEWEST_WEIGHTS = 20


def imputation_count(column: Values, weights: Values | None) -> int:
    """How many equal copies of a sample the column numbers; 0 if it does not."""
    codes, numbers = pd.factorize(column.data, sort=True)
    numbers = pd.to_numeric(np.asarray(numbers), errors="coerce")
    if column.info.missing or not 2 <= len(numbers) <= _MOST_IMPUTATIONS:
        return 0
    if numbers[0] not in (0, 1) or (np.diff(numbers) != 1).any() or np.ptp(np.bincount(codes)):
        return 0
    if weights is None or weights.info.is_factor:
        # A flag of 0 and 1 that happens to mark half of the rows looks the same.
        return len(numbers) if numbers[-1] > 1 else 0
    totals = np.bincount(codes, np.nan_to_num(weights.data))
    return len(numbers) if np.allclose(totals, totals[0], rtol=1e-6) else 0


def stacking_notes(weights: np.ndarray | None) -> list[str]:
    """Whatever the column that numbers them is called, copies of a sample repeat its weights."""
    for count in range(_MOST_IMPUTATIONS, 1, -1):
        if weights is not None and not len(weights) % count:
            copies = weights.reshape(count, -1)
            is_repeated = (copies[:, 0] == weights[0]).all() and (copies == copies[0]).all()
            if is_repeated and len(np.unique(copies[0])) >= _FEWEST_WEIGHTS:
                return [
                    f"The weights repeat themselves {count} times, so everyone may be counted "
                    "that often. If the table stacks imputations or waves, name the column that "
                    "numbers them as `imputation` or `wave` in [data]."
                ]
    return []


def refuse_stacked(
    table: InputTable | WaveFiles, analysis: Analysis, read: Callable[..., dict[str, Values]]
) -> None:
    """Taken as one sample, they give too large a population and too small standard errors.

    `read` takes the requests for the weights and, last, a column that may number imputations.
    """
    if (data := analysis.data).imputation:
        return
    used = {*data.named_columns, *(name for cube in analysis.cubes.values() for name in cube.over)}
    used = {name.casefold() for name in used}
    for name in table.names:
        if name.casefold() in used or not re.fullmatch(IMPUTATION_NAME, name.lower()):
            continue
        requests = dict.fromkeys(
            filter(None, [data.weights]), ColumnRequest("numeric", is_design=True)
        )
        notes = list(table.notes)
        try:
            columns = read(requests | {name: ColumnRequest("categorical", is_design=True)})
        except InputError:
            continue  # A column that the analysis does not use must not stop it.
        finally:
            table.notes[:] = notes
        if count := imputation_count(columns[name], columns.get(data.weights or "")):
            raise InputError(
                f"{table.file.name} seems to hold {count} imputations of one sample, numbered in "
                f"column {name!r}, which would count everyone {count} times. Set imputation = "
                f"{toml_text(name)} in [data]. If they are different rows, list all of its values "
                "in `subpopulation`."
            )
