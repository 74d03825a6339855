"""The axes of a cube: what the analysis file asks for, checked against a column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from ctm_pipeline.analysis.cubes import AxisSpec, Breaks, Steps
from ctm_pipeline.base.section import nearest_or_choices
from ctm_pipeline.dataset import Dataset
from ctm_pipeline.tables import ColumnInfo
from ctm_pipeline.tables.reading import DATE_ADVICE
from ctmcore.base.errors import InputError
from ctmcore.base.formatting import level_name
from ctmcore.figures.patterns import is_factor
from ctmcore.figures.populations import MARGIN

MAX_NUMERIC_LEVELS = 1_000
"""More distinct numbers than this are a measurement, of which "levels" is surely a mistake."""


@dataclass(frozen=True, eq=False)
class Axis:
    """`values` holds numbers, a factor's levels or, with `breaks`, the names of the ranges.

    With `has_margin`, the axis has one more position after those, which holds every row.
    """

    name: str
    column: str
    label: str
    values: np.ndarray
    breaks: np.ndarray | None = None
    has_margin: bool = False
    has_whole_numbers: bool = False

    @classmethod
    def resolve(
        cls, name: str, column: str, spec: AxisSpec, dataset: Dataset, more: Sequence[Any] = ()
    ) -> "Axis":
        """`more` holds numbers that count among the "levels", though no row may have them."""
        data = any_column(column, dataset)
        label = dataset.columns[column].label
        if isinstance(spec, Breaks | Steps) and is_factor(data):
            raise InputError(f'{column!r} is categorical, so it takes "levels" or a list of them')
        if isinstance(spec, Breaks):
            names, is_whole = _band_names(spec.breaks), bool((data.dropna() % 1 == 0).all())
            return cls(name, column, label, names, np.array(spec.breaks), False, is_whole)
        values: list[Any]
        if isinstance(spec, Steps):
            values = spec.values()
        elif isinstance(spec, str):
            values = _all_values(data, more)
        else:
            values = [typed_value(column, given, dataset) for given in spec]
        if len(set(values)) < len(values):
            raise InputError(f"the values of {column!r} hold the same one twice")
        return cls(name, column, label, np.array(values, object if is_factor(data) else float))

    def __len__(self) -> int:
        return len(self.values) + self.has_margin

    def with_margin(self) -> "Axis":
        if MARGIN in self.values.tolist():
            raise InputError(f"{self.column!r} has a level {MARGIN!r}, which names the margin")
        return replace(self, has_margin=True)

    @property
    def labels(self) -> np.ndarray:
        """The name of each position. Beside a margin, numbers become text."""
        if not self.has_margin:
            return self.values
        return np.array([*map(level_name, self.values), MARGIN], dtype=object)

    def position(self, given: Any, dataset: Dataset) -> int:
        """Where a value that the user typed lies on this axis. Name a range by its lower end."""
        if self.has_margin and given == MARGIN:
            return len(self.values)
        names = self.values.tolist()
        if self.breaks is None:
            given, choices = typed_value(self.column, given, dataset), names
        else:
            choices = names if isinstance(given, str) else self.breaks[:-1].tolist()
        if given not in choices:
            hint = nearest_or_choices(str(given), map(str, choices))
            raise InputError(f"{given!r} is not on the axis {self.column!r}. {hint}")
        return choices.index(given)

    def locate(self, dataset: Dataset) -> np.ndarray:
        """Each row's position on the axis; -1 if it has none."""
        return self.positions_of(any_column(self.column, dataset), dataset.columns[self.column])

    def positions_of_keys(self, keys: pd.Series, info: ColumnInfo) -> np.ndarray:
        """As `positions_of`, where ranges are given by their names."""
        values = self.values if self.values.dtype == object else info.as_read(self.values)
        return pd.Index(values).get_indexer(keys)

    def positions_of(self, data: pd.Series, info: ColumnInfo) -> np.ndarray:
        as_read = info.as_read
        if self.breaks is None:
            values = self.values if is_factor(data) else as_read(self.values)
            return pd.Index(values).get_indexer(data)
        numbers, breaks = data.to_numpy(), as_read(self.breaks)
        ranges = np.searchsorted(breaks[:-1], numbers, side="right") - 1
        return np.where(numbers <= breaks[-1], ranges, -1)


def any_column(column: str, dataset: Dataset) -> pd.Series:
    """A covariate, or a column that was read only for the axis of a domain cube."""
    return dataset.domains[column] if column in dataset.domains else covariate(column, dataset)


def covariate(column: str, dataset: Dataset) -> pd.Series:
    if column not in dataset.X:
        hint = nearest_or_choices(column, dataset.X)
        raise InputError(f"{column!r} is not among the covariates in [data]. {hint}")
    return dataset.X[column]


def typed_value(column: str, given: Any, dataset: Dataset) -> str | float:
    """The level or number of a column that the user means."""
    data = any_column(column, dataset)
    if not is_factor(data):
        if isinstance(given, str | bool):
            advice = f"; {DATE_ADVICE}" if dataset.columns[column].kind == "date" else ""
            raise InputError(f"{column!r} is numeric, and {given!r} is not a number{advice}")
        return float(given)
    level = dataset.columns[column].level(given)
    if level is None:
        hint = nearest_or_choices(str(given), data.cat.categories)
        raise InputError(f"{column!r} has no level {given!r} in the analyzed rows. {hint}")
    return level


def _all_values(data: pd.Series, more: Sequence[Any]) -> list[Any]:
    if is_factor(data):
        return list(data.cat.categories)
    numbers = np.union1d(data.dropna(), more)
    if not 0 < len(numbers) <= MAX_NUMERIC_LEVELS:
        raise InputError(
            f'{data.name!r} is numeric with {len(numbers):,} distinct values; in place of "levels" '
            "give { start, stop, step }, a list or, in a domain cube, { breaks = [...] }. If the "
            'numbers are codes, set type = "categorical" for the column'
        )
    return numbers.tolist()


def _band_names(breaks: tuple[float, ...]) -> np.ndarray:
    names = [f"[{low:.15g}, {high:.15g})" for low, high in pairwise(breaks)]
    names[-1] = names[-1].replace(")", "]")
    if np.isinf(breaks[0]) and np.isfinite(breaks[1]):
        names[0] = f"under {breaks[1]:.15g}" if len(names) > 1 else f"up to {breaks[1]:.15g}"
    if np.isinf(breaks[-1]) and np.isfinite(breaks[-2]):
        names[-1] = f"{breaks[-2]:.15g} and over"
    return np.array(names, dtype=object)
