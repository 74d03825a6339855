"""The analyzed rows in the run's store. Workers read them there, and never open the data file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ctm_pipeline.dataset.rows import Dataset
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.cache import once
from ctmcore.data.imputations import Imputation, Imputations, PlausibleValues
from ctmcore.data.response import Response
from ctmcore.data.rows import Training


@dataclass(frozen=True)
class StoredRows:
    """The rows in a block. The handle is small enough to be an argument of any task.

    It reads those of one `imputation`, except for a fit, which takes them all. If it `is_mixed`,
    both get the rows of the first, with each person's values in their `picked_imputation`.
    """

    block: Block
    imputation: int = 0
    is_mixed: bool = False

    @staticmethod
    def encode(dataset: Dataset) -> list[tuple]:
        def columns(X: pd.DataFrame) -> dict[Any, Any]:
            return {
                name: (data.cat.codes.to_numpy(), list(data.cat.categories), data.cat.ordered)
                if isinstance(data.dtype, pd.CategoricalDtype)
                else data.to_numpy()
                for name, data in X.items()
            }

        # Plausible values share the covariates of the first.
        return [
            (
                columns(each.X) if each is dataset or each.X is not dataset.X else None,
                *(each.response, each.weights, each.groups, each.persons),
            )
            for each in dataset.imputations
        ]

    def load(self) -> Training:
        """The rows, read once by each process."""
        return once(self, self.read)

    def read(self) -> Training:
        stored = self.block.load()
        return _mixed(stored) if self.is_mixed else _decoded(stored, self.imputation)

    def to_fit(self) -> tuple:
        if self.is_mixed:
            return fit_arguments([self.read()], [None])
        stored = self.block.load()
        each = [_decoded(stored, number) for number in range(len(stored))]
        return fit_arguments(each, [own[-1] for own in stored])


def fit_arguments(each: Sequence[Training | Dataset], persons: Sequence[Any]) -> tuple:
    """The X, y, weights and groups of an estimator's `fit`, from the rows of each imputation."""
    first = each[0]
    if persons[0] is None:
        y = PlausibleValues([own.response for own in each]) if each[1:] else first.response
        return first.X, y, first.weights, first.groups
    # The persons of a large table's sample have numbers far beyond its size.
    everyone, groups = pd.factorize(np.concatenate(persons))[0], None
    if first.groups is not None:
        # Someone whom the first imputation puts outside the subpopulation is a group alone.
        by_person = -1 - np.arange(everyone.max() + 1)
        by_person[: len(persons[0])] = first.groups
        groups = by_person[everyone]
    rows = np.split(np.arange(len(everyone)), np.cumsum([len(own) for own in persons[:-1]]))
    stacked = Imputations.of(map(Imputation, rows, (own.response for own in each), persons))
    weights = [own.weights for own in each if own.weights is not None]
    X = pd.concat([own.X for own in each], ignore_index=True)
    return X, stacked, np.concatenate(weights) if weights else None, groups


def picked_imputation(persons: np.ndarray, count: int) -> np.ndarray:
    """For each person, one of so many, which is unrelated to how rows are sampled or dealt."""
    return pd.util.hash_array(pd.util.hash_array(persons.astype(np.uint64))) % np.uint64(count)


def _mixed(stored: list[tuple]) -> Training:
    """A person whom the picked imputation lacks keeps the values of the first."""
    each = [_decoded(stored, number) for number in range(len(stored))]
    persons, start = stored[0][-1], 0
    rows, picks = np.arange(len(persons)), picked_imputation(persons, len(each))
    for number, (*_, own) in enumerate(stored):
        at = pd.Index(own).get_indexer(persons)
        rows, start = np.where((picks == number) & (at >= 0), start + at, rows), start + len(own)
    X, _, weights, _ = fit_arguments(each, [own[-1] for own in stored])
    response = Response.joined([own.response for own in each])[rows]
    return Training(X.take(rows).reset_index(drop=True), response, weights[rows], each[0].groups)


def _decoded(stored: list[tuple], number: int) -> Training:
    columns, response, weights, groups, _ = stored[number]
    decoded = {
        name: pd.Categorical.from_codes(*column) if isinstance(column, tuple) else column
        for name, column in (columns or stored[0][0]).items()
    }
    X = pd.DataFrame(decoded, index=pd.RangeIndex(len(response)), copy=False)
    return Training(X, response, weights, groups)
