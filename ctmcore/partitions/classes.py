"""A cheap model that puts rows into classes, by the level and the spread of their responses.

To predict a whole distribution for every row of a large table would take longer than all the rest
of a run. Boosted trees for two numbers are far quicker, and the rows of one class can be pooled.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from ctmcore.data.features import Features
from ctmcore.data.rows import Training
from ctmcore.data.sample import Sample
from ctmcore.distributions.family import Family
from ctmcore.figures.covariates import Covariates
from ctmcore.figures.response_bins import Binned, ResponseBins
from ctmcore.forest.boosted_mean import TreeShape
from ctmcore.forest.centering import Centering
from ctmcore.tabulation.small_area.scores import Scores
from ctmcore.trees.binned import BinnedSample
from ctmcore.trees.bins import FOREST_BINS, Bins

# Sixteen levels keep 99% of the variance of a normal prediction.
_LEVELS, _SPREADS = 16, 4
CLASSES = _LEVELS * _SPREADS
# The rounds of boosting are fixed, since they set the time for each row.
_LEVEL_ROUNDS, _SPREAD_ROUNDS = 80, 30
_SHAPE = TreeShape(depth=5, leaf=4)


@dataclass(frozen=True, eq=False)
class Classifier:
    """Each of the `parts` is a cross-fitted model, with the cuts between its classes.

    The spread counts in the last digit of a class, so to divide classes by a power of two merges
    those that are most alike. `clusters` are those of the training rows, with their `folds`.
    """

    covariates: Covariates
    bins: Bins
    parts: tuple[tuple[Centering, np.ndarray], ...]
    clusters: pd.Index
    folds: np.ndarray

    @classmethod
    def fit(cls, rows: Training, family: Family, covariates: Covariates, seed: int) -> Self:
        """The rows' `groups` are numbers that name their clusters throughout the table."""
        assert rows.groups is not None
        assert rows.weights is not None
        clusters, first = np.unique(rows.groups, return_index=True)
        if len(covariates.columns) == len(covariates.held) or len(clusters) < 2:
            return cls(covariates, Bins((), ()), (), pd.Index(clusters[:0]), first[:0])
        bins = ResponseBins.of(family, rows.response, rows.weights, ())
        overall = Binned(bins, np.broadcast_to(bins.cumulative, (len(rows.X), len(bins))))
        scores = Scores.of(overall, rows.response, rows.weights, len(rows.X)).working
        X, features = covariates.prepared(rows.X), Features(covariates.columns)
        given = Sample.build(X, scores, rows.weights, rows.groups, lambda _: features)
        sample = BinnedSample.learn(given, (), FOREST_BINS)
        # The same seed deals the same folds.
        level = Centering.of_target(sample, scores.take, seed, _LEVEL_ROUNDS, _SHAPE)
        distances = np.abs(scores - level.location)
        spread = Centering.of_target(sample, distances.take, seed, _SPREAD_ROUNDS, _SHAPE)
        parts = (level, _cuts(level, _LEVELS)), (spread, _cuts(spread, _SPREADS))
        return cls(covariates, sample.bins, parts, pd.Index(clusters), level.folds[first])

    @property
    def fold_count(self) -> int:
        return int(self.folds.max(initial=0)) + 1

    def held_out(self, X: pd.DataFrame, clusters: np.ndarray) -> np.ndarray:
        """The classes of rows of the table, each by a fold's model that never saw its cluster."""
        at = self.clusters.get_indexer(clusters)
        folds = pd.util.hash_array(clusters) % np.uint64(self.fold_count)
        folds[at >= 0] = self.folds[at[at >= 0]]
        return self.classes(X, folds)

    def classes(self, X: pd.DataFrame, folds: np.ndarray) -> np.ndarray:
        """Each row's, by the model of the given fold."""
        found, codes = np.zeros(len(X), np.intp), self.bins.codes(self.covariates.encode(X)[0])
        for model, cuts in self.parts:
            predicted = model.of_rows(codes, folds.astype(np.uint8)).location
            found = found * (len(cuts) + 1) + np.searchsorted(cuts, predicted)
        return found.astype(np.uint8)


def _cuts(model: Centering, count: int) -> np.ndarray:
    """Classes lose least variance if their density is the cube root of that of the predictions
    (Panter and Dite, 1951). For normal ones, that is a normal density with thrice the variance."""
    scores = np.sqrt(3) * special.ndtri(np.arange(1, count) / count)
    return np.quantile(model.location, special.ndtr(scores))
