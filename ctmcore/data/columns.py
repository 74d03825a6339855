"""Users' vectors as plain arrays of numbers or of level codes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ctmcore.base.errors import InputError, RowError
from ctmcore.base.formatting import level_name

Level = str | int | float | bool


def as_pandas(data: Any) -> Any:
    """A Polars, Arrow or masked table or column as pandas; anything else as it is."""
    if np.ma.is_masked(data):
        return pd.Series(data) if data.ndim == 1 else pd.DataFrame(data)
    return data.to_pandas() if hasattr(data, "to_pandas") else data


def as_series(data: Any) -> pd.Series:
    data = as_pandas(data)
    if hasattr(data, "__array__") and not hasattr(data, "dtype"):
        data = np.asarray(data)
    return data if isinstance(data, pd.Series) else pd.Series(data, copy=False)


def as_numbers(data: Any, name: str, length: int | None = None) -> np.ndarray:
    """Floats, with NaN for missing values. Given a length, a single number is repeated."""
    if length is not None and np.isscalar(data):
        data = np.full(length, data)
    try:
        series = as_series(data)
    except ValueError as error:
        raise InputError(f"{name} must be one-dimensional: {error}") from error
    if series.dtype.kind in "Mmc":
        raise InputError(f"{name} must hold real numbers, not {series.dtype}")
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiub":
        numbers = series.to_numpy(dtype=float, copy=True)
    else:
        numbers = pd.to_numeric(series, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
        text = np.isnan(numbers) & series.notna().to_numpy()
        if text.any():
            raise RowError(f"{name} must hold numbers, but has {series[text].iloc[0]!r}", text)
    if length is not None and len(numbers) != length:
        raise InputError(f"{name} has {len(numbers):,} values, but there are {length:,} rows")
    return numbers


def plain_level(level: Any) -> Level:
    """A level in a form that JSON keeps; intervals and the like become their text."""
    level = level.item() if isinstance(level, np.generic) else level
    return level if isinstance(level, str | int | float | bool) else str(level)


def level_codes(data: Any, levels: Sequence[Level]) -> tuple[np.ndarray, np.ndarray]:
    """Each value's position in `levels` (else NaN), and which values are present but unknown."""
    found, distinct = pd.factorize(as_series(data))
    position = {level: code for code, level in enumerate(levels)}

    def code(level: Level) -> float:
        # A run reads every level as text, also from a column of booleans or of numbers.
        text = str(level).lower() if isinstance(level, bool) else level_name(level)
        return position.get(level, position.get(text, np.nan))

    codes = np.array([code(plain_level(level)) for level in distinct] + [np.nan])[found]
    return codes, np.isnan(codes) & (found >= 0)


def members_of(cells: np.ndarray, count: int) -> sparse.csr_array:
    """Marks the rows of each of `count` cells, given each row's cell or -1: cells × rows."""
    rows = np.flatnonzero(cells >= 0)
    return sparse.csr_array((np.ones(len(rows)), (cells[rows], rows)), shape=(count, len(cells)))


def rows_of(members: sparse.csr_array) -> Iterator[np.ndarray]:
    """The rows that `members` (cells × rows) marks, cell by cell."""
    return (members.indices[start:stop] for start, stop in pairwise(members.indptr))


def distinct_rows(columns: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct combination of values, and each row's combination."""
    inverse = None
    for column in columns:
        codes, values = pd.factorize(column)
        if inverse is None:
            inverse = codes
        elif len(values) > 1:
            inverse = pd.factorize(inverse * len(values) + codes)[0]
    assert inverse is not None
    # Combinations are numbered as they appear, so each first one raises the running maximum.
    return np.flatnonzero(np.diff(np.maximum.accumulate(inverse), prepend=-1)), inverse


def distinct_codes(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """As `distinct_rows` for integers, but in no set order. Small ones need no hashing."""
    rows = len(columns[0])
    lows = [int(each.min(initial=0)) for each in columns]
    spans = [int(each.max(initial=0)) - low + 1 for each, low in zip(columns, lows, strict=True)]
    if prod(spans) >= 2**62:
        return distinct_rows(columns)
    keys = np.zeros(rows, np.int64)
    for column, low, span in zip(columns, lows, spans, strict=True):
        if span > 1:
            keys *= span
            keys += column
            keys -= low
    if prod(spans) > 4 * rows:
        return distinct_rows([keys])
    first = np.full(prod(spans), rows)
    np.minimum.at(first, keys, np.arange(rows))
    return first[first < rows], (np.cumsum(first < rows) - 1).take(keys)
