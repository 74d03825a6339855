"""A sample that comes in several versions, since some of its values were drawn from a model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd

from ctmcore.base.errors import InputError, RowError, refuse_beyond, refuse_rows
from ctmcore.base.formatting import counted, level_name
from ctmcore.data.columns import as_pandas, as_series
from ctmcore.data.response import Response, as_response

MAX_IMPUTATIONS = 200


@dataclass(frozen=True, eq=False)
class Imputation:
    """One version: its `rows` among those of `X`, their responses, and whom each row stands for."""

    rows: np.ndarray
    response: Response
    persons: np.ndarray


class Imputations:
    """A `y` for a table that holds each person once for each imputation, in the same order."""

    def __init__(self, y: Any, imputation: Any) -> None:
        """`imputation` says which one each row belongs to."""
        response, labels = as_response(y), as_series(imputation)
        if len(labels) != len(response):
            raise InputError(f"imputation has {len(labels):,} rows, but y has {len(response):,}")
        split = split_imputations(labels).values()
        self.each = tuple(Imputation(at, response[at], np.arange(len(at))) for at in split)

    @classmethod
    def of(cls, each: Iterable[Imputation]) -> Self:
        made = cls.__new__(cls)
        made.each = tuple(each)
        return made

    def __len__(self) -> int:
        """The number of rows that `X` must have."""
        return max(int(each.rows.max(initial=-1)) for each in self.each) + 1

    def __array__(self, *given: Any, **options: Any) -> NoReturn:
        raise InputError(
            "This takes a single imputation or plausible value. To combine them all, use "
            "`estimate`, or a model's `fit`."
        )


class PlausibleValues(Imputations):
    """A `y` with several values for each row, all drawn from what is known of its true one.

    `frame` has a column for each. A list of `Response` objects does as well.
    """

    def __init__(self, frame: Any) -> None:
        is_listed = isinstance(frame, Sequence) and all(isinstance(y, Response) for y in frame)
        columns = enumerate(frame) if is_listed else pd.DataFrame(as_pandas(frame)).items()
        responses = []
        for name, column in columns:
            try:
                responses.append(as_response(column))
            except RowError as error:
                raise RowError(f"Plausible value {name!r}: {error.problem}", error.rows) from None
        check_count(len(responses), "plausible value")
        if len({(len(each), each.kind, each.levels) for each in responses}) > 1:
            raise InputError(
                "The plausible values must be of one length and kind, with like levels"
            )
        rows = np.arange(len(responses[0]))
        self.each = tuple(Imputation(rows, response, rows) for response in responses)

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)([each.response[rows] for each in self.each])


def mean_score(score: Callable[[Any], np.ndarray], y: Any) -> np.ndarray:
    """The `score` of `y` or, of plausible values, the mean of each row's scores."""
    if isinstance(y, PlausibleValues):
        return np.mean([score(each.response) for each in y.each], axis=0)
    return score(y)


def check_count(count: int, noun: str) -> None:
    if count < 2:
        raise InputError(
            f"There is {'only ' if count else ''}{counted(count, noun)}. It takes two or more to "
            "see how much they differ."
        )
    refuse_beyond(count, MAX_IMPUTATIONS, f"{noun}s", "Is that the right column?")


def split_imputations(labels: pd.Series) -> dict[str, np.ndarray]:
    """The positions of each imputation's rows, by its name. All must have equally many."""
    codes, levels = pd.factorize(labels, sort=True)
    refuse_rows(codes < 0, "The imputation is missing")
    names = [level_name(level) for level in levels]
    check_sizes(names, np.bincount(codes))
    return dict(zip(names, np.split(np.argsort(codes, kind="stable"), len(names)), strict=True))


def check_sizes(names: list[str], counts: np.ndarray) -> None:
    check_count(len(names), "imputation")
    usual = pd.Series(counts).mode().max()
    for odd in np.flatnonzero(counts != usual)[:1]:
        raise InputError(
            f"The imputations have unequal rows: imputation {names[odd]} has {counts[odd]:,}, and "
            f"imputation {names[np.argmax(counts == usual)]} has {usual:,}. Each must hold every "
            "row of the sample."
        )


def refuse_other_order(columns: Mapping[Any, Any], rows: Sequence[np.ndarray]) -> None:
    """A model holds out a person in all imputations at once, and knows them only by their place.

    A column that was not imputed has the same values in each imputation.
    """
    for name, column in columns.items():
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        first = codes[rows[0]]
        for own in (codes[each] for each in rows[1:]):
            if np.array_equal(np.sort(own), np.sort(first)):
                refuse_shuffled(name, first, own)


def refuse_shuffled(name: Any, first: np.ndarray, own: np.ndarray) -> None:
    """A column's codes in two imputations must agree row by row, clearly better than by chance."""
    by_chance = 1 - np.sum((np.bincount(first) / len(first)) ** 2)
    if np.count_nonzero(own != first) > len(first) * by_chance / 2:
        raise InputError(
            f"The imputations hold their rows in different orders, as {name!r} shows. "
            "Sort the table by its identifier, so that a model can tell who is who."
        )
