"""The transformation forest as an estimator."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace as with_changes
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from ctmcore.base.errors import InputError
from ctmcore.base.executor import Executor, Threads
from ctmcore.base.limits import MAX_TREES
from ctmcore.base.persistence import stored
from ctmcore.base.randomness import Purpose, RandomState, derived_seed
from ctmcore.data.sample import Sample, effective_rows, rows_as_given
from ctmcore.distributions.distribution import Distribution
from ctmcore.distributions.family import Family
from ctmcore.distributions.spikes import warn_of_spikes
from ctmcore.effects.plan import AdjustedPlan
from ctmcore.estimators import arguments
from ctmcore.estimators.arguments import AUTO, BOOLEAN, NONE, SHARE, Allowed, one_of, whole
from ctmcore.estimators.base import DistributionEstimator, Traits
from ctmcore.estimators.forest_arguments import ForestArguments
from ctmcore.estimators.forest_effects import ForestEffects
from ctmcore.estimators.out_of_bag import OutOfBagEstimator
from ctmcore.forest.fitted_forest import FittedForest
from ctmcore.forest.imputed import ImputedPlan
from ctmcore.forest.plan import ForestPlan
from ctmcore.forest.settings import ForestSettings, Scales
from ctmcore.forest.tuning import untuned_plan
from ctmcore.trees.binned import BinnedSample
from ctmcore.trees.flat_trees import Forest

_SMALLEST_LEAF = 8
_TREES_OF_A_REPLICATE = 50


@stored("TransformationForest")
class TransformationForest(OutOfBagEstimator, ForestEffects):
    """A forest whose neighborhoods weight a maximum-likelihood fit of the whole distribution.

    Arguments left at "auto" are chosen out of bag on a pilot sample, and `settings_` shows them.
    With `center`, `log` and `min_samples_leaf` all given, no pilot is run: the link is then normal,
    `degree` 5, `max_features` a third and `pull` 0.002.

    Parameters
    ----------
    n_estimators : int
    min_samples_leaf : int or "auto"
        The fewest in-bag rows in a leaf, whatever their weights.
    max_features : int, fraction, "sqrt", None (all) or "auto"
        The covariates tried at each node.
    max_depth : int, optional
    subsample : fraction, optional
        The share of the rows, or clusters, drawn for a tree: 0.632, or 1 with `replace`.
    replace : bool
        Whether they are drawn with replacement.
    center : bool or "auto"
        Whether to grow the forest on the residuals of a cross-fitted model of the mean.
    pull : fraction or "auto"
        The share of each local fit's weight that goes to all rows, against flat tails.
    weighting : "leaf_size" or "counts"
        Whether a tree gives each row of the query's leaf the weight 1 / leaf size, or 1.
    screen : "auto", False or list of column names
        The covariates to split on. Among 20 or more, "auto" tests which ones matter, and leaves
        out the others if they are at least half. False keeps all.
    split_degree : int, None or "auto"
        The degree of the model that the trees' nodes fit, if lower than `degree`. With 1 they
        look for changes in location and spread alone; with None, for any change.
    marginal : bool or "auto"
        Whether to work on the response's own normal scores, which keeps its spikes, heaps and
        narrow modes. "auto" does so if it has spikes, or if the pilot finds a clear gain.
    adjust : bool
        With `shift`: whether to allow for propensity and prognosis, and to tune for the effects.
    split_test, shift, split_on, unseen
        As in `TransformationTree`.
    link, degree, support, log, bounds
        The family, as in `TransformationModel`; `link`, `degree` and `log` may be "auto".
    random_state : int, optional
    n_jobs : int, optional
        The number of threads, or -1 for all cores. Results do not depend on it.
    """

    traits = Traits(row_weights=True)
    added_arguments = arguments.WITHOUT_SCALE | {
        "screen": False,
        "split_degree": None,
        "adjust": False,
    }
    _allowed: ClassVar[dict[str, Allowed]] = {
        **DistributionEstimator._allowed,
        **arguments.FAMILY,
        **arguments.SPLITTING,
        "n_estimators": whole(1, MAX_TREES),
        "min_samples_leaf": whole(1) | AUTO,
        "max_features": whole(1) | SHARE | one_of("auto", "sqrt") | NONE,
        "subsample": SHARE | NONE,
        "replace": BOOLEAN,
        "adjust": BOOLEAN,
        "center": BOOLEAN | AUTO,
        "pull": arguments.number("from 0 to below 1", lambda pull: 0 <= pull < 1) | AUTO,
        "weighting": one_of("leaf_size", "counts"),
        "link": arguments.LINK | AUTO,
        "degree": arguments.DEGREE | AUTO,
        "split_degree": arguments.DEGREE | NONE | AUTO,
        "log": BOOLEAN | AUTO,
        "marginal": BOOLEAN | AUTO,
        "bounds": arguments.BOUNDS,
        "screen": AUTO | Allowed("False", lambda value: value is False) | arguments.LIST,
        "random_state": arguments.SEED,
        "n_jobs": arguments.THREADS,
    }

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        min_samples_leaf: int | str = "auto",
        max_features: int | float | str | None = "auto",
        max_depth: int | None = None,
        subsample: float | None = None,
        replace: bool = False,
        center: bool | str = "auto",
        pull: float | str = "auto",
        weighting: str = "leaf_size",
        split_test: str = "max",
        shift: Any = None,
        split_on: Any = "all",
        link: str = "auto",
        degree: int | str = "auto",
        support: tuple[float, float] | None = None,
        log: bool | str = "auto",
        unseen: str = "error",
        random_state: RandomState = None,
        n_jobs: int | None = None,
        marginal: bool | str = "auto",
        bounds: Any = "auto",
        screen: Any = "auto",
        adjust: bool = True,
        split_degree: int | str | None = "auto",
    ) -> None:
        self.n_estimators = n_estimators
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.max_depth = max_depth
        self.subsample = subsample
        self.replace = replace
        self.center = center
        self.pull = pull
        self.weighting = weighting
        self.split_test = split_test
        self.shift = shift
        self.split_on = split_on
        self.link = link
        self.degree = degree
        self.support = support
        self.log = log
        self.unseen = unseen
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.marginal = marginal
        self.bounds = bounds
        self.screen = screen
        self.split_degree = split_degree
        self.adjust = adjust

    @property
    def settings_(self) -> ForestSettings:
        """The settings that the forest was grown with, the chosen ones included."""
        return self.model_.plan.settings

    def weights(self, X: Any) -> sparse.csr_matrix:
        """The forest weights: query × training row, each row summing to 1."""
        values = self.encode(X)
        return sparse.csr_matrix(self.model_.row_weights(values, self.n_jobs))

    def for_replicates(self) -> Self:
        """With fewer trees. Their noise is small beside that of the rows, and only widens bands."""
        trees = min(self.settings_.n_estimators, _TREES_OF_A_REPLICATE)
        return self.assemble(self._plan().with_settings(n_estimators=trees), ())

    def grown_rougher(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, seed: int, trees: int | None = None
    ) -> Self:
        """A refit that smooths half as much, and so has less bias and more noise.

        Its leaves are half as large, its centering takes twice the rounds, and each node tries
        every covariate. A leaf keeps enough rows to say something about a shape.
        """
        plan = self._plan()
        leaf = plan.settings.min_samples_leaf
        settings = with_changes(
            plan.settings,
            n_estimators=trees or TransformationForest().n_estimators,
            min_samples_leaf=max(leaf // 2, min(leaf, _SMALLEST_LEAF)),
            max_features=len(plan.sample.bins.binnings),
            seed=seed,
        )
        sample = Sample.build(X, y, sample_weight, groups, lambda _: self.features_)
        return copy(self)._adopt(sample, self._regrown(sample, settings, 2))

    @property
    def family_(self) -> Family:
        return self._plan().family

    def remembered_weights(self, n_rows: int) -> np.ndarray:
        sample = self._plan().sample
        if len(sample.kept) != n_rows:
            raise InputError(
                f"The forest was fitted to {len(sample.kept):,} rows, but X has {n_rows:,}"
            )
        weights = np.zeros(n_rows)
        weights[sample.kept] = sample.weights[: len(self._plan())]
        return weights

    def predict_encoded(self, values: np.ndarray) -> Distribution:
        return self.model_.predict(values, self.n_jobs)

    def plan(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        chosen: Mapping[str, Any] | None = None,
        mapper: Callable[..., Iterable[Any]] | None = None,
    ) -> ForestPlan:
        """All of `fit` that comes before the trees, for growing them elsewhere.

        `chosen` holds what an earlier fit took for the arguments at "auto". It replaces the search.
        A `mapper`, which works like `map`, runs the trials and the folds in place of threads.
        """
        sample = self._sample(X, y, sample_weight, groups)
        with rows_as_given(sample.kept):
            plan = self._arguments().plan(sample, chosen, Executor(mapper) if mapper else None)
        warn_of_spikes(sample.response, sample.weights, plan.family.spikes)
        return plan

    def assemble(self, plan: ForestPlan, shards: Sequence[Forest]) -> Self:
        """A fitted copy from a plan and its grown shards. Without shards it can only `refit`."""
        fitted = copy(self)
        fitted.features_, fitted.model_ = plan.features, FittedForest(plan, plan.held(shards))
        fitted.effective_rows_ = effective_rows(plan.weights[: len(plan)])
        fitted.follow_up_ = plan.response.follow_up
        return fitted

    def _check(self, sample: Sample) -> None:
        self._arguments().checked_settings(sample, Scales(sample), seed=0)

    def _arguments(self) -> ForestArguments:
        return ForestArguments(SimpleNamespace(**self.get_params(deep=False)))

    def _fit(self, sample: Sample) -> FittedForest:
        return FittedForest.grow(self._arguments().plan(sample), self.n_jobs)

    def _refit(self, sample: Sample, replicate: int) -> FittedForest:
        settings, leaf = self.settings_, self.settings_.min_samples_leaf
        if settings.adjust:
            # An effect needs leaves that hold a large share of all rows. A replicate's weights
            # leave many rows out, and with leaves as large its trees could hardly split.
            leaf = math.ceil(leaf * min(len(sample) / len(self._plan()), 1))
        seed = derived_seed(settings.seed, Purpose.REFIT, replicate)
        return self._regrown(sample, with_changes(settings, seed=seed, min_samples_leaf=leaf), 1)

    def _regrown(self, sample: Sample, settings: ForestSettings, longer: int) -> FittedForest:
        plan = self.model_.plan
        binned = BinnedSample.encode(sample, plan.sample.bins, plan.sample.shift)
        rounds = None if plan.centering is None else longer * plan.centering.rounds
        scale = Scales(binned)(settings)
        plan = untuned_plan(binned, settings, scale, rounds, Threads(self.n_jobs))
        plan = plan if sample.stack is None else ImputedPlan.of(plan, sample.stack)
        # Refits are not shrunk, or a band would hide the variation that shrinkage may have lost.
        return FittedForest.grow(AdjustedPlan.of(plan) if settings.adjust else plan, self.n_jobs)

    def _outside(self, values: np.ndarray) -> np.ndarray:
        return self.model_.plan.outside(values)
