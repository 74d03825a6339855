"""Which columns the starter file takes as covariates, and why it passes over the others."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from ctm_pipeline.tables import Values
from ctmcore.base.limits import MAX_LEVELS

_MOST_COVARIATES = 50
# A model that needs complete rows is not given covariates that leave it fewer than this share.
_LEAST_COMPLETE = 0.75
_REPLICATE_NAME = r"(rw|.*(rep|brr|jk|boot|bsw|wgtp|wt))\D*\d{1,4}"
_IDENTIFIER_NAME = r".*id|seqn|rownames|unnamed: 0"


def choose_covariates(
    columns: Mapping[str, Values],
    analyzed: np.ndarray,
    offered: Collection[str | None],
    *,
    needs_complete_rows: bool,
) -> tuple[list[str], dict[str, str]]:
    """The columns to take, and a reason for each of the others.

    Surveys ask many questions of some people only, so a column is judged by the `analyzed` rows.
    `offered` are the columns that may belong to the survey design.
    """
    reasons = {}
    for name, column in columns.items():
        if name in offered:
            reasons[name] = "may belong to the survey design; see below"
        elif reason := _why_unsuitable(name, column, columns) or _why_constant(column, analyzed):
            reasons[name] = reason
    suitable = [name for name in columns if name not in reasons]
    chosen = suitable[:_MOST_COVARIATES]
    reasons |= dict.fromkeys(suitable[len(chosen) :], f"is beyond the first {_MOST_COVARIATES}")
    if needs_complete_rows:
        reasons |= _why_incomplete({name: columns[name] for name in chosen}, analyzed)
    return [name for name in chosen if name not in reasons], reasons


def looks_like_replicate(name: str, names: Collection[str]) -> bool:
    if not re.fullmatch(_REPLICATE_NAME, name.lower()):
        return False
    return sum(other.rstrip("0123456789") == name.rstrip("0123456789") for other in names) >= 8


def _why_unsuitable(name: str, column: Values, names: Collection[str]) -> str | None:
    present = column.data[~pd.isna(column.data)]
    distinct = len(pd.unique(present))
    if looks_like_replicate(name, names):
        return "may be a replicate weight"
    if distinct < 2:
        return "holds one value only" if distinct else "is empty"
    is_whole = column.info.is_factor or (present == np.floor(present)).all()
    if re.fullmatch(_IDENTIFIER_NAME, name.lower()) and is_whole and distinct > len(present) / 2:
        return "looks like an identifier"
    if column.info.is_factor:
        if distinct > min(MAX_LEVELS, max(len(present) / 3, 20)):
            return f"has {distinct:,} different values, like an identifier or free text"
    elif np.isinf(present).any():
        return "holds infinite values"
    elif len(present) > 20 and (np.diff(present) == 1).all():
        return "numbers the rows"
    return None


def _why_constant(column: Values, rows: np.ndarray) -> str | None:
    distinct = pd.Series(column.data[rows]).nunique()
    if distinct > 1:
        return None
    return f"{'holds one value only' if distinct else 'is empty'} in the rows that are analyzed"


def _why_incomplete(columns: Mapping[str, Values], analyzed: np.ndarray) -> dict[str, str]:
    """Take the columns with the fewest gaps first, for as long as enough rows stay complete."""
    gaps = {name: pd.isna(column.data) & analyzed for name, column in columns.items()}
    complete, reasons, total = analyzed, {}, analyzed.sum()
    for name in sorted(gaps, key=lambda name: gaps[name].sum()):
        left = complete & ~gaps[name]
        if left.sum() >= _LEAST_COMPLETE * total:
            complete = left
        else:
            reasons[name] = f"has gaps that would leave this model {left.sum():,} of {total:,} rows"
    # The question that leads to another has one answer only among those who were asked both.
    constant = {name: _why_constant(column, complete) for name, column in columns.items()}
    return {name: reason for name, reason in constant.items() if reason} | reasons
