"""The covariates' names, kinds and levels, fixed at training and applied to any later table."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from sklearn.utils import check_array

from ctmcore.base.errors import InputError, RowError, refuse_rows, suggestion
from ctmcore.base.limits import MAX_LEVELS
from ctmcore.base.persistence import stored
from ctmcore.data.columns import Level, as_numbers, as_pandas, level_codes, plain_level

_NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "empty"}


@stored("Column")
@dataclass(frozen=True)
class Column:
    """One covariate. `low` and `high` are the training range of a numeric one."""

    name: str
    kind: Literal["numeric", "ordered", "unordered"]
    levels: tuple[Level, ...] = ()
    low: float = -np.inf
    high: float = np.inf

    @classmethod
    def learn(cls, name: str, data: pd.Series) -> "Column":
        if isinstance(data.dtype, pd.ArrowDtype):
            data = data.array.__arrow_array__().to_pandas()
        content = infer_dtype(data, skipna=True)
        if content in _NUMBERS:
            numbers = as_numbers(data, f"Column {name!r}")
            low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
            return cls(name, "numeric", low=float(low), high=float(high))
        if content == "categorical":
            levels = list(data.cat.remove_unused_categories().cat.categories)
        elif content in ("string", "boolean"):
            levels = sorted(data.dropna().unique())
        else:
            raise InputError(
                f"Column {name!r} holds {content} values. A covariate must be all numbers, all "
                "text, boolean or categorical; turn a date into a number, such as days or years"
            )
        if len(levels) > MAX_LEVELS:
            raise InputError(
                f"Column {name!r} has {len(levels):,} levels, and the limit is {MAX_LEVELS:,}. "
                "Is it an identifier, or numbers read as text?"
            )
        ordered = content == "categorical" and data.cat.ordered
        return cls(name, "ordered" if ordered else "unordered", tuple(map(plain_level, levels)))

    def encode(self, data: pd.Series, unseen: str = "error") -> np.ndarray:
        if self.kind == "numeric":
            numbers = as_numbers(data, f"Column {self.name!r}")
            refuse_rows(np.isinf(numbers), f"Column {self.name!r} has infinite values")
            return numbers
        codes, unknown = level_codes(data, self.levels)
        if unknown.any() and unseen == "error":
            level = plain_level(data[unknown].iloc[0])
            raise RowError(
                f"Column {self.name!r} has the level {level!r}, which was not seen in training."
                f"{suggestion(level, self.levels)} To count it as missing in a tree, forest or "
                'boosted model, set the option unseen to "missing"',
                unknown,
            )
        return codes


@stored("Features")
@dataclass(frozen=True)
class Features:
    """The covariates. If they came with names (`named`), later frames are matched by name.

    `typical_rows` are encoded rows that stand for those of the training. Older files lack them.
    """

    columns: tuple[Column, ...]
    named: bool = True
    typical_rows: np.ndarray | None = field(default=None, compare=False, repr=False)

    @classmethod
    def learn(cls, X: Any) -> "Features":
        frame, named = as_frame(X)
        _refuse_repeated(frame, list(frame.columns))
        return cls(tuple(Column.learn(name, frame[name]) for name in frame.columns), named)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def position(self, name: str | int) -> int:
        """Where a covariate stands. Columns that came without names go by number as well."""
        if not self.named and isinstance(name, int | np.integer):
            name = f"x{name}"
        if name not in self.names:
            raise InputError(f"There is no covariate {name!r}.{suggestion(name, self.names)}")
        return self.names.index(name)

    def encode(self, X: Any, unseen: str = "error", model: str = "the model") -> np.ndarray:
        """Rows × covariates of numbers and level codes, with NaN for missing values."""
        frame, named = as_frame(self._in_fitted_order(X))
        if self.columns and not (named and self.named):
            if frame.shape[1] != len(self.columns):
                raise InputError(
                    f"X has {frame.shape[1]} features, but {model} is expecting "
                    f"{len(self.columns)} features as input"
                )
            frame = frame.set_axis(self.names, axis=1)
        _refuse_repeated(frame, list(self.names))
        values = np.empty((len(frame), len(self.columns)), order="F")
        for position, column in enumerate(self.columns):
            if column.name not in frame:
                others = set(frame.columns) - set(self.names)
                raise InputError(
                    f"Column {column.name!r} is missing from X.{suggestion(column.name, others)}"
                )
            values[:, position] = column.encode(frame[column.name], unseen)
        return values

    def _in_fitted_order(self, X: Any) -> Any:
        """Columns 0, 1, … count as having no names, but a frame of them may have been reordered."""
        if not isinstance(X, pd.DataFrame):
            return X
        fitted = self.names if self.named else [str(j) for j in range(len(self.columns))]
        given = [str(name) for name in X.columns]
        is_numbered = all(name.isdecimal() for name in given)
        if is_numbered and sorted(given) == sorted(fitted):
            return X.iloc[:, [given.index(name) for name in fitted]]
        return X

    def outside(self, values: np.ndarray) -> np.ndarray:
        """Which rows have a covariate outside its training range."""
        low = np.array([column.low for column in self.columns])
        high = np.array([column.high for column in self.columns])
        return np.any((values < low) | (values > high), axis=1)


def as_frame(X: Any) -> tuple[pd.DataFrame, bool]:
    """`X` with text for column names, and whether it came with names."""
    X = as_pandas(X)
    if _is_table_with_text(X):
        X = pd.DataFrame(X).infer_objects()
    if not isinstance(X, pd.DataFrame):
        array = check_array(X, ensure_all_finite=False, ensure_min_features=0, ensure_min_samples=0)
        X = pd.DataFrame(array, copy=False)
    given = X.columns.tolist()
    named = given != list(range(len(given)))
    names = [str(name) if named else f"x{name}" for name in given]
    return X.copy(deep=False) if given and names == given else X.set_axis(names, axis=1), named


def _is_table_with_text(X: Any) -> bool:
    """Such as `to_numpy()` makes of a frame with numbers and text."""
    is_table = isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 2
    return is_table and any(infer_dtype(column) == "string" for column in X.T)


def _refuse_repeated(frame: pd.DataFrame, used: list[str]) -> None:
    if frame.columns.is_unique:
        return
    repeated = frame.columns[frame.columns.duplicated()].intersection(used)
    if len(repeated):
        raise InputError(f"X has more than one column named {repeated[0]!r}")
