"""The model as the estimators of cells use it: for rows that it has not seen, and for a census."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse, special

from ctmcore.base.executor import Executor, Shared, read
from ctmcore.base.persistence import OnDemand
from ctmcore.distributions.distribution import Distribution, Status
from ctmcore.estimators.base import DistributionEstimator
from ctmcore.figures.census import MOST_ROWS, Census
from ctmcore.figures.covariates import Covariates
from ctmcore.figures.life_table import LifeTable
from ctmcore.figures.populations import BLOCK_QUERIES
from ctmcore.figures.response_bins import ResponseBins
from ctmcore.tabulation.folds import Folds
from ctmcore.tabulation.survey import CLASS, Classified

Fits = Sequence[Shared[DistributionEstimator]]


def normal_density(scores: np.ndarray) -> np.ndarray:
    return np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi)


@dataclass(frozen=True, eq=False)
class CensusSums:
    """Sums over the units of each group of a census, with a column for each bin of the response.

    `cumulative` sums the units' CDFs. `slopes` sums how fast these fall as the units' normal scores
    are all raised. `failed` counts the units whose fit failed, and has no bins.
    """

    cumulative: np.ndarray
    slopes: np.ndarray
    failed: np.ndarray


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A CDF for each of some rows: `of_rows` gives its position in `cumulative` (CDFs × bins)."""

    cumulative: np.ndarray
    of_rows: np.ndarray

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.cumulative, self.of_rows[rows])

    @property
    def by_row(self) -> np.ndarray:
        return self.cumulative[self.of_rows]

    def mean(self, shares: np.ndarray) -> np.ndarray:
        distinct, position = self._distinct
        return np.bincount(position, shares, len(distinct)) @ self.cumulative[distinct]

    def __matmul__(self, by_bin: np.ndarray) -> np.ndarray:
        distinct, position = self._distinct
        return (self.cumulative[distinct] @ by_bin)[position]

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self.of_rows, return_inverse=True)


@dataclass(frozen=True, eq=False)
class ClassModel:
    """The working model of a large table, which gives all rows of a class one CDF."""

    bins: ResponseBins
    cumulative: np.ndarray

    @classmethod
    def of(cls, classified: Classified, bins: ResponseBins) -> Self:
        """From the sample. So that no class is empty, each gets one more row like the average."""
        sample = classified.sample
        weights, classes = sample.design.weights, sample.X[CLASS].to_numpy(np.intp)
        own = LifeTable.of(
            bins, sample.response, weights / weights.mean(), classes, classified.count
        )
        return cls(bins, (own + LifeTable(bins.shares, 1 - bins.running[bins.starts])).cumulative)

    def held_out(self, X: pd.DataFrame) -> HeldOut:
        return HeldOut(self.cumulative, X[CLASS].to_numpy(np.intp))

    def project(self, units: np.ndarray) -> CensusSums:
        """`units` is groups × classes."""
        slopes = normal_density(special.ndtri(self.cumulative))
        return CensusSums(units @ self.cumulative, units @ slopes, np.zeros(len(units)))


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """`fits` holds a fitted estimator for each of the `folds`. It predicts CDFs at the `bins`.

    `seed` serves whatever else is drawn.
    """

    folds: Folds
    fits: Fits
    bins: ResponseBins
    executor: Executor
    seed: int

    @property
    def covariates(self) -> Covariates:
        return self.folds.covariates

    def held_out(
        self, X: pd.DataFrame, rows: np.ndarray, moves: Mapping[str, Any] | None = None
    ) -> HeldOut:
        """The CDFs of sampled rows, each from a fit that did not see it.

        `moves` gives all of them one value of a covariate. Those not among `rows` have zeros.
        """
        folds, found = self.folds, np.zeros((len(X), len(self.bins)), np.float32)
        by_fold = (rows[folds.fold[rows] == number] for number in range(folds.count))
        parts = [part for own in by_fold for part in _parts(own)]

        def queries(part: np.ndarray) -> tuple[int, pd.DataFrame]:
            moved = X.take(part).assign(**(moves or {}))
            return int(folds.fold[part[0]]), self.covariates.prepared(moved)

        shared = self.fits, self.executor.share(self.bins)
        if folds.count > 1:
            results = self.executor.map(_of_a_fold, OnDemand(queries, parts), *shared)
        else:
            results = self.executor.map(_out_of_bag, parts, *shared)
        for part, cumulative in zip(parts, results, strict=True):
            found[part] = cumulative
        return HeldOut(found, np.arange(len(X)))

    def project(self, census: Census, key: str) -> CensusSums:
        """The fits are averaged, since their residuals could not correct any other fit's errors.

        `key` names the census and the bins, for a run to store the sums by.
        """
        bins = len(self.bins)
        takes_turns = len(census.values) * len(self.fits) > MOST_ROWS

        def total() -> np.ndarray:
            sums = np.zeros((len(census.groups.sizes), 2 * bins + 1))
            blocks = OnDemand(census.block, census.parts)
            shared = self.fits, self.executor.share(self.bins)
            project = _project_in_turns if takes_turns else _project
            for present, part in self.executor.map(project, blocks, *shared):
                sums[present] += part
            return sums

        sums = self.executor.within("projected", key, self.folds.key).cached("sums", total)
        return CensusSums(sums[:, :bins], sums[:, bins:-1], sums[:, -1])


_Block = tuple[pd.DataFrame, sparse.csr_array]


def _of_a_fold(queries: tuple[int, pd.DataFrame], fits: Fits, bins: ResponseBins) -> np.ndarray:
    number, rows = queries
    return _cumulative(read(fits[number]).predict_distribution(rows), bins).astype(np.float32)


def _out_of_bag(rows: np.ndarray, fits: Fits, bins: ResponseBins) -> np.ndarray:
    return _cumulative(read(fits[0]).held_out_distribution(rows), bins).astype(np.float32)


def _project(block: _Block, fits: Fits, bins: ResponseBins) -> tuple[np.ndarray, np.ndarray]:
    """The groups that have units in one block of a census, and their part of the `CensusSums`."""
    rows, counts = block
    return _by_group(counts, np.mean([_terms(fit, rows, bins) for fit in fits], axis=0))


def _project_in_turns(
    block: _Block, fits: Fits, bins: ResponseBins
) -> tuple[np.ndarray, np.ndarray]:
    """Each row goes to one of the fits. Over very many rows, that averages them just as well."""
    rows, counts = block
    terms = np.empty((len(rows), 2 * len(bins) + 1))
    for number in range(min(len(fits), len(rows))):
        turn = slice(number, None, len(fits))
        terms[turn] = _terms(fits[number], rows.iloc[turn], bins)
    return _by_group(counts, terms)


def _by_group(counts: sparse.csr_array, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    present = np.flatnonzero(np.diff(counts.indptr))
    return present, counts[present] @ terms


def _terms(
    fit: Shared[DistributionEstimator], rows: pd.DataFrame, bins: ResponseBins
) -> np.ndarray:
    fitted: Distribution = read(fit).predict_distribution(rows)
    cumulative = _cumulative(fitted, bins)
    failed = fitted.status & (Status.NO_ESTIMATE | Status.NOT_CONVERGED) > 0
    return np.column_stack([cumulative, normal_density(special.ndtri(cumulative)), failed])


def _cumulative(fitted: Distribution, bins: ResponseBins) -> np.ndarray:
    """A row without a fit gets the whole sample's distribution."""
    cumulative = bins.cumulative_of(fitted)
    return np.where(np.isnan(cumulative), np.minimum(bins.cumulative, 1), cumulative)


def _parts(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[at : at + BLOCK_QUERIES] for at in range(0, len(rows), BLOCK_QUERIES)]
