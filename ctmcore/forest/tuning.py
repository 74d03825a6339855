"""Choosing a forest's settings by the out-of-bag scores of small forests on a pilot sample."""

import warnings
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ctmcore.base.errors import FitWarning, InputError
from ctmcore.base.randomness import Purpose, bounded_rows, derived_seed, generator
from ctmcore.data.sample import Sample
from ctmcore.distributions.distribution import Status
from ctmcore.forest.centering import Centering, why_not_centered
from ctmcore.forest.fitted_forest import FittedForest
from ctmcore.forest.plan import ForestPlan, ForestSettings
from ctmcore.trees.binned import BinnedSample

PILOT_ROWS = 10_000
_FEWEST_ROWS = 50
_SCORED_ROWS = 4_000
_TREES = 50
_SUBSAMPLE = 0.5
_GRID_POINTS = 48
_LEAVES = (3, 6, 12, 25, 50, 100, 200, 400)
_PULLS = (0.0005, 0.002, 0.01)
_DEGREES, _DEGREE_GAIN = (7, 15), 0.01
LEAF_GROWTH = 0.4
_LEAST_GAIN = 2e-4
_COMMON_VALUE = 0.2
_PROBABILITIES = np.arange(0.025, 1, 0.05)


def tuned_plan(
    sample: Sample,
    binned: BinnedSample,
    settings: ForestSettings,
    free: Collection[str],
    n_jobs: int | None,
    search: bool = True,
) -> ForestPlan:
    """Choose the settings named in `free`, starting from their values in `settings`.

    Without `search` those values stand, and the plan is the one that their choice would give.
    """
    centering = None
    if free and len(sample) >= _FEWEST_ROWS:
        pilot = _Pilot(sample, binned, settings, free, n_jobs)
        try:
            settings = pilot.search() if search else settings
        except InputError as error:  # With very rare events, the pilot may have drawn none.
            message = f"The forest was not tuned, because in the pilot sample: {error}"
            warnings.warn(message, FitWarning, stacklevel=2)
        if len(sample) <= PILOT_ROWS:
            centering = pilot.centering(settings)
    if settings.center and centering is None:
        centering = Centering.fit(binned, settings.log, settings.seed)
    return ForestPlan.build(binned, settings, centering)


class _Pilot:
    """A coordinate search. Every trial uses the same subsamples, so that noise mostly cancels."""

    def __init__(
        self,
        sample: Sample,
        binned: BinnedSample,
        settings: ForestSettings,
        free: Collection[str],
        n_jobs: int | None,
    ) -> None:
        rng = generator(settings.seed, Purpose.PILOT)
        rows = bounded_rows(len(sample), PILOT_ROWS, rng)
        self._sample = BinnedSample.encode(sample.take(rows), binned.bins, binned.shift)
        self._scored = bounded_rows(len(rows), _SCORED_ROWS, rng)
        self._start, self._free, self._n_jobs = settings, free, n_jobs
        self._response = sample.response
        # The best leaf grows with the rows in a tree, and the pilot's trees see fewer.
        in_bag = min(settings.subsample, 1) * len(sample)
        self._leaf_factor = (in_bag / (_SUBSAMPLE * len(rows))) ** LEAF_GROWTH
        self._centerings: dict[bool, Centering] = {}
        self._forests: dict[ForestSettings, FittedForest] = {}
        self._losses: dict[ForestSettings, float] = {}

    def search(self) -> ForestSettings:
        best = self._start
        if "log" in self._free and self._may_take_logs():
            # Under delayed entry, no score can see probability that is lost to negative times.
            delayed = self._response.truncation_lower is not None and self._response.kind != "count"
            best = replace(best, log=True) if delayed else self._choose(best, "log", [True])
        starts = [best]
        if "center" in self._free and self._may_center(best.log):
            # The skew that called for logs may have been that of the mean alone.
            starts.append(self._choose(replace(best, center=True), "log", [False]))
        best = self._least(self._choose_leaf(start) for start in starts)
        best = self._choose(best, "link", ["logistic"])
        best = self._choose_degree(best)
        n_covariates = len(self._sample.bins.binnings) + best.center
        best = self._choose_leaf(self._choose(best, "max_features", [n_covariates]))
        best = self._choose(best, "pull", _PULLS)
        if "min_samples_leaf" in self._free:
            best = replace(best, min_samples_leaf=round(best.min_samples_leaf * self._leaf_factor))
        return best

    def centering(self, settings: ForestSettings) -> Centering | None:
        if settings.center and settings.log not in self._centerings:
            fitted = Centering.fit(self._sample, settings.log, settings.seed)
            self._centerings[settings.log] = fitted
        return self._centerings[settings.log] if settings.center else None

    def _may_take_logs(self) -> bool:
        response, support = self._response, self._start.support
        if response.kind != "continuous":
            return response.kind == "count" and (support is None or support[0] >= 0)
        if self._start.center and why_not_centered(response, log=True):
            return False
        return bool(response.upper.min() > 0) and (support is None or support[0] > 0)

    def _may_center(self, log: bool) -> bool:
        """Effects and a given support are on the scale of y, and a common value would blur."""
        if self._start.shift or self._start.support or why_not_centered(self._response, log):
            return False
        counts = np.unique(self._sample.response.upper, return_counts=True)[1]
        return bool(counts.max() < _COMMON_VALUE * counts.sum())

    def _choose(self, best: ForestSettings, name: str, values: Iterable[Any]) -> ForestSettings:
        if name not in self._free:
            return best
        return self._least([best, *(replace(best, **{name: value}) for value in values)])

    def _choose_leaf(self, best: ForestSettings) -> ForestSettings:
        """Walk toward larger leaves while that helps, and else toward smaller ones."""
        size = best.min_samples_leaf
        larger = [leaf for leaf in _LEAVES if size < leaf <= _SUBSAMPLE * len(self._sample)]
        for leaves in (larger, [leaf for leaf in reversed(_LEAVES) if leaf < size]):
            for leaf in leaves:
                best = self._choose(best, "min_samples_leaf", [leaf])
                if best.min_samples_leaf != leaf:
                    break
            if best.min_samples_leaf != size:
                break
        return best

    def _choose_degree(self, best: ForestSettings) -> ForestSettings:
        """A higher degree, which two modes need, is slower: it has to earn its place."""
        for degree in _DEGREES if "degree" in self._free and not self._response.levels else ():
            trial = replace(best, degree=degree)
            if self._loss(trial) > self._loss(best) - _DEGREE_GAIN:
                break
            best = trial
        return best

    def _least(self, trials: Iterable[ForestSettings]) -> ForestSettings:
        """The first trial, unless another is better by more than a trifle."""
        best, *others = trials
        for trial in others:
            if self._loss(trial) < self._loss(best) - _LEAST_GAIN:
                best = trial
        return best

    def _loss(self, settings: ForestSettings) -> float:
        if settings not in self._losses:
            forest, rows = self._forest(settings), self._scored
            distribution = forest.out_of_bag(rows, n_jobs=self._n_jobs)
            response, weights = self._sample.response[rows], self._sample.weights[rows]
            loss = -_mean(distribution.log_likelihood(response), weights)
            loss += np.mean(distribution.status & Status.NOT_CONVERGED > 0)
            if response.is_complete:
                error = distribution.quantile(_PROBABILITIES, codes=True) - response.values[:, None]
                pinball = (error * ((error > 0) - _PROBABILITIES)).mean(axis=1)
                # On the log scale CRPS has no units, and moves about as the log score does.
                loss += np.log(_mean(pinball, weights) + 1e-300)
            self._losses[settings] = loss
        return self._losses[settings]

    def _forest(self, settings: ForestSettings) -> FittedForest:
        seed = derived_seed(settings.seed, Purpose.PILOT, 0)
        small = replace(
            settings, n_estimators=_TREES, subsample=_SUBSAMPLE, replace=False, seed=seed
        )
        same_trees = replace(small, pull=0.0)
        if same_trees not in self._forests:
            plan = ForestPlan.build(self._sample, small, self.centering(settings), _GRID_POINTS)
            self._forests[same_trees] = FittedForest.grow(plan, self._n_jobs)
        forest = self._forests[same_trees]
        if forest.plan.settings == small:
            return forest
        return replace(forest, plan=replace(forest.plan, settings=small))


def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    """Rows that were never out of bag are the same in every trial, and are left out."""
    scored = ~np.isnan(values)
    return float(np.average(values[scored], weights=weights[scored]))
