"""Small forests on a sample of the rows, whose out-of-bag scores tell good settings from bad."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ctmcore.base.executor import Executor, blocks
from ctmcore.base.randomness import Purpose, bounded_rows, derived_seed, generator
from ctmcore.data.sample import Sample, effective_rows
from ctmcore.distributions.distribution import Distribution
from ctmcore.fitting.likelihood import Likelihood
from ctmcore.forest.centering import Centering, CrossFit, mean_targets
from ctmcore.forest.fitted_forest import FittedForest
from ctmcore.forest.plan import ForestPlan
from ctmcore.forest.racing import Losses, row_scores
from ctmcore.forest.settings import ForestSettings, Scales
from ctmcore.trees.binned import BinnedSample
from ctmcore.trees.flat_trees import Forest

SUBSAMPLE = 0.5
# A third of the rows are scored, within these limits.
_FEWEST_SCORED, _MOST_SCORED = 1_500, 4_000
_SCORED_PER_TASK = 2_500
_GROWN_PER_TASK = 100_000
_TREES = 50
_GRID_POINTS = 40
_TOLERANCE = 1e-3
_ROUGH_ROUNDS = 30
# The echo is measured on so many rows, in as many trees as keep the cost low.
_ECHO_ROWS, _ECHO_SUMMED = 1_000, 40_000


class _RoughPlan(ForestPlan):
    """A score needs far less accurate local fits than a published figure does."""

    @cached_property
    def likelihood(self) -> Likelihood:
        return replace(super().likelihood, local_tolerance=_TOLERANCE)


class Pilot:
    """Tries settings. Every trial uses the same subsamples, so that noise mostly cancels.

    Trials share all that they can. Those that differ only in their local fits have the same trees,
    and trees with large leaves are pruned from those with small ones. A centering model has only a
    few rounds until it is `completed`.

    `rows` are the positions of the pilot's `sample` among all rows. The `scales` are those of all
    rows, so that every trial has the same spikes. A log score counts a spike by its mass and any
    other value by its density, so scores with other spikes could not be compared.
    """

    def __init__(
        self,
        sample: Sample,
        binned: BinnedSample,
        scales: Scales,
        seed: int,
        executor: Executor,
        most_rows: int,
    ) -> None:
        rng = generator(seed, Purpose.PILOT)
        self.rows = bounded_rows(len(sample), most_rows, rng)
        self.sample = BinnedSample.encode(sample.take(self.rows), binned.bins, binned.shift)
        n_scored = min(max(len(sample) // 3, _FEWEST_SCORED), _MOST_SCORED)
        self.scored = rng.permutation(len(self.rows))[:n_scored]
        self._whole, self._executor = binned, executor
        self.scale, self._seed = scales, derived_seed(seed, Purpose.PILOT, 0)
        self._rough: dict[tuple[bool, bool], CrossFit] = {}
        self._complete: dict[tuple[bool, bool], Centering] = {}
        self._of_own_rows: dict[tuple[bool, bool], Centering] = {}
        self._plans: dict[Any, ForestPlan] = {}
        self._trees: dict[Any, dict[int, Forest]] = {}
        self._noise: dict[Any, float] = {}
        self._influences: dict[Any, tuple[np.ndarray, np.ndarray]] = {}
        self._scores: dict[Any, np.ndarray] = {}

    def rough(self, settings: ForestSettings) -> CrossFit:
        """The first rounds of the centering model, on the pilot's rows."""
        key = _scale_of(settings)
        if key not in self._rough:
            start = self._cross_fit(self.sample, settings)
            self._rough[key] = start.stopped_early(self._executor, _ROUGH_ROUNDS)
        return self._rough[key]

    def completed(self, settings: ForestSettings) -> Centering:
        """The final forest's centering, of all rows. Later trials use it too."""
        key = _scale_of(settings)
        if key not in self._complete:
            is_whole = len(self.rows) == len(self._whole)
            begun = self.rough(settings) if is_whole else self._cross_fit(self._whole, settings)
            whole = begun.stopped_early(self._executor).blended(None, self._executor)
            own = replace(whole, folds=whole.folds[self.rows], location=whole.location[self.rows])
            self._complete[key], self._of_own_rows[key] = whole, whole if is_whole else own
        return self._complete[key]

    def unconditional(self, settings: ForestSettings) -> Distribution:
        """The fit to all the pilot's rows, as a forest without splits would give it for each."""
        likelihood = self._plan(replace(settings, center=False)).likelihood
        fit = likelihood.overall[np.zeros(len(self.rows), dtype=int)]
        return likelihood.parameterization.distribution(fit, self.sample.shift_matrix)

    def forest(self, settings: ForestSettings) -> FittedForest:
        plan, leaf = self._plan(settings), settings.min_samples_leaf
        splitting = self._residuals_of(settings), settings.max_features, settings.split_degree
        grown = self._trees.setdefault(splitting, {})
        if leaf < min(grown, default=np.inf):
            parts = [range(_TREES)[part] for part in blocks(_TREES, _GROWN_PER_TASK // len(plan))]
            _ = plan.likelihood.overall  # Once, before the tasks each want it.
            grown[leaf] = Forest.concatenate(list(self._executor.map(plan.grow, parts)))
        nearest = max(size for size in grown if size <= leaf)
        return FittedForest(plan, [grown[leaf] if leaf in grown else grown[nearest].pruned(leaf)])

    def losses(self, trials: Sequence[ForestSettings], n_rows: int) -> list[Losses]:
        """Each trial's out-of-bag losses on the first `n_rows` of the scored rows."""
        keys = [(self._residuals_of(trial), trial) for trial in trials]
        owners, tasks = [], []
        for key, trial in dict(zip(keys, trials, strict=True)).items():
            known = self._scores.setdefault(key, np.empty((0, 2)))
            if len(wanted := self.scored[len(known) : n_rows]):
                forest = self.forest(trial)
                for part in blocks(len(wanted), _SCORED_PER_TASK):
                    owners.append(key)
                    tasks.append(partial(row_scores, forest, wanted[part]))
                if key not in self._noise:
                    few_trees = _noise_of_few_trees(forest, trial.n_estimators)
                    self._noise[key] = few_trees + self._echo(forest, trial)
        for key, scores in zip(owners, self._executor.map(operator.call, tasks), strict=True):
            self._scores[key] = np.concatenate([self._scores[key], scores])
        weights = self.sample.weights[self.scored[:n_rows]]
        return [
            Losses.of(self._scores[key][:n_rows], weights).plus(
                self.optimism(key[1]) - self._noise[key]
            )
            for key in keys
        ]

    def optimism(self, settings: ForestSettings) -> float:
        """What a marginal scale gains by having seen the scored rows, by Akaike's rule.

        Each of its knots has a place and a height that were fitted.
        """
        scale = self.scale(settings)
        if scale is None or not scale.marginal:
            return 0.0
        return 2 * len(scale.values) / effective_rows(self._whole.weights)

    def _echo(self, forest: FittedForest, settings: ForestSettings) -> float:
        """What a centered forest loses out of bag, but not on new rows.

        A row with a high response has raised m(x) of its neighbors. So their residuals are low, and
        point away from it, the more so in small leaves. The loss is the share of the squared error
        that this adds, half of it in the log score and half in the log of the CRPS.
        """
        plan, (trees,), rows = forest.plan, forest.shards, self.scored[:_ECHO_ROWS]
        if (centering := plan.centering) is None:
            return 0.0
        if (key := self._residuals_of(settings)) not in self._influences:
            target = mean_targets(plan.response, settings.log, self.scale(settings))
            residuals = target - centering.location
            self._influences[key] = residuals, centering.influences(plan.sample.codes, residuals)
        residuals, influences = self._influences[key]
        trees = trees.first(max(_ECHO_SUMMED // len(plan), 1))
        leaves = trees.leaves(plan.sample.codes[rows], rows)
        echo = trees.leaf_means(leaves, influences, centering.folds[rows])
        scores = plan.weights[rows] * residuals[rows]
        return float(2 * np.sum(scores * echo) / (np.sum(scores * residuals[rows]) + 1e-300))

    def _cross_fit(self, sample: BinnedSample, settings: ForestSettings) -> CrossFit:
        return CrossFit.of_response(sample, settings.log, settings.seed, self.scale(settings))

    def _residuals_of(self, settings: ForestSettings) -> tuple:
        """All that decides which values the trees and the local fits see.

        A centering that gained nothing by being completed is the same object, and keeps its trials.
        """
        return _scale_of(settings), self._centering(settings)

    def _centering(self, settings: ForestSettings) -> Centering | None:
        if not settings.center:
            return None
        return self._of_own_rows.get(_scale_of(settings)) or self.rough(settings).best_centering

    def _plan(self, settings: ForestSettings) -> ForestPlan:
        key = self._residuals_of(settings), settings.link, settings.degree
        if key not in self._plans:
            given = self.sample, settings, self._centering(settings), self.scale(settings)
            self._plans[key] = plan = _RoughPlan.build(*given, _GRID_POINTS)
            _ = plan.likelihood  # Copies of the plan share it from now on.
        small = {"n_estimators": _TREES, "subsample": SUBSAMPLE, "replace": False}
        return self._plans[key].with_settings(**vars(settings) | small | {"seed": self._seed})


def _noise_of_few_trees(forest: FittedForest, n_trees: int) -> float:
    """The loss of a pilot that a forest of `n_trees` will not have, and small leaves make large.

    Fitting k coefficients to m rows adds k / 2m to the log score, and 1 / m to the log of the CRPS.
    Trees that all have other leaves give a fit as many rows as their leaves hold together.
    """
    (trees,) = forest.shards
    leaves_per_row = np.count_nonzero(trees.is_leaf) / len(trees.rows)
    fewer = 1 / ((1 - SUBSAMPLE) * _TREES) - 1 / n_trees
    coefficients = len(forest.plan.likelihood.design.bound)
    return (coefficients / 2 + forest.plan.response.is_complete) * leaves_per_row * fewer


def _scale_of(settings: ForestSettings) -> tuple[bool, bool]:
    return settings.log, settings.marginal
