"""Training data, checked and encoded."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ctmcore.base.errors import InputError, RowError, refuse_rows
from ctmcore.base.persistence import stored
from ctmcore.data.columns import as_numbers, as_series
from ctmcore.data.features import Features, as_frame
from ctmcore.data.imputations import Imputations, refuse_other_order
from ctmcore.data.response import Response, as_response
from ctmcore.data.typical_rows import typical_rows


@stored("Sample")
@dataclass(frozen=True, eq=False)
class Sample:
    """The rows of positive weight. `kept` marks them among the rows that were given.

    Of several imputations it holds the first, which is a sample like any other. Its `stack` then
    holds the rows of them all.
    """

    features: Features
    values: np.ndarray
    response: Response
    weights: np.ndarray
    groups: np.ndarray | None
    kept: np.ndarray
    stack: "Stack | None" = None

    @classmethod
    def build(
        cls,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        learn_features: Callable[[Any], Features] = Features.learn,
    ) -> "Sample":
        if isinstance(y, Imputations):
            return Stack.build(X, y, sample_weight, groups, learn_features).first()
        frame, response = paired_rows(X, y)
        weights = sampling_weights(sample_weight, len(frame))
        kept = weights > 0
        if kept.sum() < 2:
            raise InputError(f"A fit needs at least 2 rows, but there is {kept.sum()} sample(s)")
        codes = None if groups is None else _group_codes(groups, kept)
        if not kept.all():
            frame, response, weights = frame[kept], response[kept], weights[kept]
        with rows_as_given(kept):
            features = learn_features(frame)
            values = features.encode(frame)
        if features.typical_rows is None:
            features = replace(features, typical_rows=typical_rows(values, weights))
        return cls(features, values, response, weights / weights.mean(), codes, kept)

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: np.ndarray) -> "Sample":
        """A sample of its own from some of the rows."""
        weights = self.weights[rows]
        kept = np.ones(len(weights), dtype=bool)
        return replace(
            self,
            values=self.values[rows],
            response=self.response[rows],
            weights=weights / weights.mean(),
            groups=None if self.groups is None else _group_codes(self.groups[rows], kept),
            kept=kept,
            stack=None,
        )

    @property
    def stacked(self) -> "Sample":
        """The rows of all imputations, in which the copies of a person are in one group."""
        return self if self.stack is None else self.stack.sample


@dataclass(frozen=True, eq=False)
class Stack:
    """The rows of one imputation after another. Each begins at its entry in `starts`.

    The `sample` has the persons as its groups, unless it `has_clusters`.
    """

    sample: Sample
    starts: np.ndarray
    given: Imputations
    has_clusters: bool

    @classmethod
    def build(
        cls,
        X: Any,
        y: Imputations,
        sample_weight: Any,
        groups: Any,
        learn_features: Callable[[Any], Features],
    ) -> "Stack":
        frame, weights = frame_of(X, len(y)), sampling_weights(sample_weight, len(y))
        rows = np.concatenate([each.rows for each in y.each])
        if groups is None:
            alike = [own.rows for own in y.each if np.array_equal(own.persons, y.each[0].persons)]
            refuse_other_order({**frame, "sample_weight": weights}, alike)
            units = np.concatenate([each.persons for each in y.each])
        else:
            units = np.full(len(y), -1)
            units[weights > 0] = _group_codes(groups, weights > 0)
            units = units[rows]
        response = Response.joined([each.response for each in y.each])
        try:
            sample = Sample.build(frame.take(rows), response, weights[rows], units, learn_features)
        except RowError as error:
            raise RowError(error.problem, np.unique(rows[error.rows])) from None
        starts = np.cumsum([0, *(np.count_nonzero(weights[each.rows]) for each in y.each)])
        if np.diff(starts).min() < 2:
            raise InputError("A fit needs at least 2 rows of positive weight in each imputation")
        return cls(sample, starts, y, groups is not None)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, number: int) -> Sample:
        """One imputation, as a sample of its own."""
        own = self.sample.take(np.arange(self.starts[number], self.starts[number + 1]))
        kept = np.split(self.sample.kept, np.cumsum([len(each.rows) for each in self.given.each]))
        return replace(own, groups=own.groups if self.has_clusters else None, kept=kept[number])

    def first(self) -> Sample:
        return replace(self[0], stack=self)


def paired_rows(X: Any, y: Any) -> tuple[pd.DataFrame, Response]:
    """Covariates and responses of one length. Columns that came without names are numbered."""
    response = as_response(y)
    return frame_of(X, len(response)), response


def frame_of(X: Any, n_rows: int) -> pd.DataFrame:
    frame, named = as_frame(np.empty((n_rows, 0)) if X is None else X)
    if len(frame) != n_rows:
        raise InputError(f"X has {len(frame):,} rows, but y has {n_rows:,}")
    return frame if named else frame.set_axis(range(frame.shape[1]), axis=1)


def sampling_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Checked weights. Their scale has no meaning, so the largest becomes 1."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = as_numbers(sample_weight, "sample_weight", n_rows)
    refuse_rows(~np.isfinite(weights), "The sampling weight is missing or infinite")
    refuse_rows(weights < 0, "The sampling weight is negative")
    if not weights.any():
        raise InputError("All sampling weights are zero")
    return weights / weights.max()


def effective_rows(weights: ArrayLike) -> float:
    """Kish's effective sample size: how many equally weighted rows are as precise."""
    values = np.asarray(weights, dtype=np.float64)
    return float(values.sum() ** 2 / np.sum(values**2)) if values.any() else 0.0


@contextmanager
def rows_as_given(kept: np.ndarray) -> Iterator[None]:
    """Make errors count rows as the user does, with those of weight zero."""
    try:
        yield
    except RowError as error:
        raise RowError(error.problem, np.flatnonzero(kept)[error.rows]) from None


def _group_codes(groups: Any, kept: np.ndarray) -> np.ndarray:
    if np.ndim(groups) != 1:
        raise InputError("groups must hold one label for each row")
    series = as_series(groups)
    if len(series) != len(kept):
        raise InputError(f"groups has {len(series):,} values, but there are {len(kept):,} rows")
    refuse_rows(series.isna().to_numpy() & kept, "The group is missing")
    return pd.factorize(series[kept])[0].astype(np.int32)
