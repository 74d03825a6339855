"""Rows of another table, such as a census, in the terms of the survey's covariates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ctmcore.data.features import Column


@dataclass(frozen=True, eq=False)
class Covariates:
    """The covariates as the survey has them, and the `typical` value of each, as a number or code.

    A model cannot be asked about a level that it never saw, nor always about a missing value. The
    typical value stands in for those, and for every value of a column that is `held` fixed.
    """

    columns: tuple[Column, ...]
    typical: np.ndarray
    may_be_missing: np.ndarray
    held: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, columns: Sequence[Column], X: pd.DataFrame, weights: np.ndarray, held: Sequence[str]
    ) -> Self:
        typical, missing = [], []
        for column in columns:
            values = column.encode(X[column.name][weights > 0], "missing")
            totals = pd.Series(weights[weights > 0]).groupby(values).sum()
            is_median = totals.cumsum() >= totals.sum() / 2
            ranked = totals if column.levels else is_median
            typical.append(ranked.idxmax() if len(totals) else np.nan)
            missing.append(np.isnan(values).any())
        fixed = tuple(column.name for column in columns if column.name in held)
        return cls(tuple(columns), np.array(typical), np.array(missing, bool), fixed)

    def encode(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Rows × covariates as a model takes them, and which of these the survey lacks."""
        values = np.tile(self.typical, (len(frame), 1))
        is_lacking = np.zeros(values.shape, dtype=bool)
        for j, column in enumerate(self.columns):
            if column.name not in self.held:
                given = column.encode(frame[column.name], "missing")
                is_usable = ~np.isnan(given)
                if self.may_be_missing[j]:
                    is_usable |= frame[column.name].isna().to_numpy()
                values[:, j] = np.where(is_usable, given, self.typical[j])
                is_lacking[:, j] = ~is_usable | (given < column.low) | (given > column.high)
        return values, is_lacking

    def prepared(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The covariates among a table's columns, with the typical values standing in."""
        return self.frame(self.encode(frame)[0])

    def frame(self, values: np.ndarray) -> pd.DataFrame:
        """Encoded rows as a table again."""
        data = {
            column.name: pd.Categorical.from_codes(
                np.nan_to_num(numbers, nan=-1).astype(int), pd.Index(column.levels, dtype=object)
            )
            if column.levels
            else numbers
            for column, numbers in zip(self.columns, values.T, strict=True)
        }
        return pd.DataFrame(data, pd.RangeIndex(len(values)))
