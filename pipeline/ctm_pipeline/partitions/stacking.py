"""What it takes to notice that a large table stacks imputations."""

import numpy as np
import pandas as pd

from ctm_pipeline.partitions.row_ranges import Shareable
from ctm_pipeline.tables import ColumnInfo, ColumnRequest, InputTable, Values
from ctmcore.base.errors import InputError
from ctmcore.data.imputations import MAX_IMPUTATIONS


def by_level(shared: Shareable, requests: dict[str, ColumnRequest]) -> dict[str, Values]:
    """One row for each level of the last column, with the others' totals, if all are as common."""
    *weights, name = requests
    known = {n: each.info for n, each in shared.excerpts(requests, MAX_IMPUTATIONS).items()}
    counts, *totals = np.sum([*shared.row_ranges().each(_level_sums, requests, known)], axis=0)
    if counts[0] or np.ptp(counts[1:]):
        raise InputError(f"{name!r} does not divide the rows evenly")
    columns = {n: Values(each[1:], known[n]) for n, each in zip(weights, totals, strict=True)}
    levels = known[name].levels
    return columns | {name: Values(pd.Categorical(levels, levels), known[name])}


def _level_sums(
    requests: dict[str, ColumnRequest], known: dict[str, ColumnInfo], table: InputTable
) -> np.ndarray:
    """The rows, and the total of any weights: where the level is missing, and for each level."""
    *weights, name = requests
    sums = np.zeros((len(requests), 1 + len(known[name].levels)))
    for columns, _ in table.read_blocks(requests, known):
        codes = pd.Categorical(columns[name].data).codes + np.intp(1)
        terms = [None, *(np.nan_to_num(columns[each].data) for each in weights)]
        sums += [np.bincount(codes, each, sums.shape[1]) for each in terms]
    return sums
