"""Small forests on a sample of the rows, whose out-of-bag scores tell good settings from bad."""

from dataclasses import replace

import numpy as np

from ctmcore.base.randomness import Purpose, bounded_rows, derived_seed, generator
from ctmcore.data.sample import Sample, effective_rows
from ctmcore.distributions.distribution import Distribution, Status
from ctmcore.distributions.scale import ResponseScale
from ctmcore.forest.centering import Centering
from ctmcore.forest.fitted_forest import FittedForest
from ctmcore.forest.plan import ForestPlan, ForestSettings
from ctmcore.trees.binned import BinnedSample

SUBSAMPLE = 0.5
_SCORED_ROWS = 4_000
_TREES = 50
_GRID_POINTS = 48
_PROBABILITIES = np.arange(0.025, 1, 0.05)


class Pilot:
    """Tries settings. Every trial uses the same subsamples, so that noise mostly cancels.

    `rows` are the positions of the pilot's `sample` among all rows.
    """

    def __init__(
        self,
        sample: Sample,
        binned: BinnedSample,
        seed: int,
        n_jobs: int | None,
        most_rows: int,
    ) -> None:
        rng = generator(seed, Purpose.PILOT)
        self.rows = bounded_rows(len(sample), most_rows, rng)
        self.sample = BinnedSample.encode(sample.take(self.rows), binned.bins, binned.shift)
        self._scored = bounded_rows(len(self.rows), _SCORED_ROWS, rng)
        self._whole, self._n_jobs = binned, n_jobs
        self._scales: dict[tuple[bool, bool], ResponseScale | None] = {}
        self._centerings: dict[tuple[bool, bool], Centering] = {}
        self._forests: dict[ForestSettings, FittedForest] = {}
        self._losses: dict[ForestSettings, float] = {}

    def scale(self, settings: ForestSettings) -> ResponseScale | None:
        """The scale of all rows, so that every trial has the spikes of the final forest.

        A log score counts a spike by its mass and any other value by its density. Two log scores
        can therefore be compared only if both models have the same spikes.
        """
        key = settings.log, settings.marginal
        if key not in self._scales:
            self._scales[key] = settings.scale(self._whole)
        return self._scales[key]

    def centering(self, settings: ForestSettings) -> Centering | None:
        key = settings.log, settings.marginal
        if settings.center and key not in self._centerings:
            self._centerings[key] = Centering.fit(
                self.sample, settings.log, settings.seed, scale=self.scale(settings)
            )
        return self._centerings[key] if settings.center else None

    def plan(self, settings: ForestSettings) -> ForestPlan:
        centering = self.centering(settings)
        return ForestPlan.build(
            self.sample, settings, centering, self.scale(settings), _GRID_POINTS
        )

    def unconditional(self, settings: ForestSettings) -> Distribution:
        """The fit to all the pilot's rows, as a forest without splits would give it for each."""
        likelihood = self.plan(replace(settings, center=False)).likelihood
        fit = likelihood.overall[np.zeros(len(self.rows), dtype=int)]
        return likelihood.parameterization.distribution(fit, self.sample.shift_matrix)

    def forest(self, settings: ForestSettings) -> FittedForest:
        seed = derived_seed(settings.seed, Purpose.PILOT, 0)
        small = replace(
            settings, n_estimators=_TREES, subsample=SUBSAMPLE, replace=False, seed=seed
        )
        same_trees = replace(small, pull=0.0)
        if same_trees not in self._forests:
            plan = replace(self.plan(settings), settings=small)
            self._forests[same_trees] = FittedForest.grow(plan, self._n_jobs)
        forest = self._forests[same_trees]
        if forest.plan.settings == small:
            return forest
        return replace(forest, plan=replace(forest.plan, settings=small))

    def loss(self, settings: ForestSettings) -> float:
        """The out-of-bag log score, plus the logarithm of the CRPS if there is one."""
        if settings not in self._losses:
            rows = self._scored
            distribution = self.forest(settings).out_of_bag(rows, n_jobs=self._n_jobs)
            response, weights = self.sample.response[rows], self.sample.weights[rows]
            loss = -_mean(distribution.log_likelihood(response), weights) + self.optimism(settings)
            loss += np.mean(distribution.status & Status.NOT_CONVERGED > 0)
            if response.is_complete:
                error = distribution.quantile(_PROBABILITIES, codes=True) - response.values[:, None]
                pinball = (error * ((error > 0) - _PROBABILITIES)).mean(axis=1)
                # On the log scale CRPS has no units, and moves about as the log score does.
                loss += np.log(_mean(pinball, weights) + 1e-300)
            self._losses[settings] = loss
        return self._losses[settings]

    def optimism(self, settings: ForestSettings) -> float:
        """What a marginal scale gains by having seen the scored rows, by Akaike's rule.

        Each of its knots has a place and a height that were fitted.
        """
        scale = self.scale(settings)
        if scale is None or not scale.marginal:
            return 0.0
        return 2 * len(scale.values) / effective_rows(self._whole.weights)


def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    """Rows that were never out of bag are the same in every trial, and are left out."""
    scored = ~np.isnan(values)
    return float(np.average(values[scored], weights=weights[scored]))
