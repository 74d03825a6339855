"""A partition's rows as trees take them, in the bins and terms that the table's sample fixed."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ctmcore.data.rows import Training
from ctmcore.forest.centering import Centering
from ctmcore.trees.binned import BinnedSample


def binned_like(sample: BinnedSample, rows: Training) -> BinnedSample:
    """Each covariate to split on is categorical, so that only its categories need to be binned."""
    bins, columns, n_rows = sample.bins, sample.features.columns, len(rows.response)
    codes = np.zeros((sample.codes.shape[1], n_rows), np.uint16)
    for own, position, binning in zip(codes, bins.positions, bins.binnings, strict=False):
        values = rows.X[columns[position].name].array
        levels = columns[position].encode(pd.Series(values.categories), "missing")
        own[:] = binning.codes(np.append(levels, np.nan)).astype(np.uint16)[values.codes]
    shifted = np.empty((n_rows, len(sample.shift.columns)))
    for number, column in enumerate(sample.shift.columns):
        shifted[:, number] = column.encode(rows.X[column.name])
    terms = replace(sample.shift, positions=tuple(range(shifted.shape[1])))
    return replace(
        sample,
        codes=np.ascontiguousarray(codes.T),
        shift_matrix=terms.matrix(shifted),
        response=rows.response,
        weights=np.ones(n_rows) if rows.weights is None else rows.weights / rows.weights.mean(),
        groups=None if rows.groups is None else pd.factorize(rows.groups)[0].astype(np.int32),
        kept=np.ones(n_rows, bool),
    )


def folds_like(model: Centering, n_rows: int, sampled: np.ndarray) -> np.ndarray:
    """For each row of a partition, a fold of the `model` that never saw it.

    `sampled` gives, for each row of the sample, its position in the partition or −1.
    """
    folds = (np.arange(n_rows) % len(model.models)).astype(np.uint8)
    folds[sampled[sampled >= 0]] = model.folds[sampled >= 0]
    return folds


def positions_in(numbers: np.ndarray, of_sample: np.ndarray) -> np.ndarray:
    """Where each row of the sample is in a partition, or −1. Both go by their numbers, in order."""
    found = np.minimum(np.searchsorted(numbers, of_sample), len(numbers) - 1)
    return np.where(numbers[found] == of_sample, found, -1)
