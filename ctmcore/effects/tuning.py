"""Choosing a forest's leaves and shrinkage by how well it predicts effects out of bag.

An effect is a small part of the likelihood, so the log score hardly notices its error. Trials here
fit no local models. To first order, a local effect differs from the overall one by the mean
influence of the rows in its leaves, and that takes only sums.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from ctmcore.base.randomness import Purpose, derived_seed
from ctmcore.data.columns import members_of
from ctmcore.effects.plan import AdjustedPlan
from ctmcore.forest.fitted_forest import FittedForest
from ctmcore.forest.plan import ForestPlan
from ctmcore.forest.tuning import LEAF_GROWTH, PILOT_ROWS

_LEAVES = (400, 200, 100, 50, 25)
_FEWEST_TREES, _MOST_TREES = 25, 100
_ROWS_IN_ALL_TREES = 2_000_000
_LARGEST_SUBSAMPLE = 0.8
# Row i helps to predict row j, and j to predict i. So each pair's product enters the evidence
# twice, which doubles its variance when the effect is in truth the same for all.
_PAIRING = 2
_CLEAR_EVIDENCE = float(special.ndtri(0.99)) ** 2
_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class EffectScores:
    """Rows × shift terms: each row's influence on the overall effect, and its information.

    The information has a mean of 1. Neither includes the sampling weights.
    """

    influence: np.ndarray
    information: np.ndarray

    @classmethod
    def of(cls, plan: AdjustedPlan) -> Self:
        fit = plan.row_scores()
        information = plan.treatments**2 * fit.row_information[:, None]
        information /= np.average(information, axis=0, weights=plan.weights) + _TINY
        return cls(fit.influence[:, plan.effect_positions], information)


@dataclass(frozen=True, eq=False)
class EffectTrial:
    """How far a plan's out-of-bag effects are from their mean, and how well that is borne out.

    For each shift term, `slope` is the factor on the `deviations` that fits the rows best.
    `evidence` is its squared z-statistic, or 0 if the slope is negative.
    """

    plan: AdjustedPlan
    deviations: np.ndarray
    slope: np.ndarray
    evidence: np.ndarray

    @classmethod
    def of(cls, plan: AdjustedPlan, scores: EffectScores, n_jobs: int | None) -> Self:
        weights = plan.weights[:, None]
        deviations = _out_of_bag_deviations(plan, scores, n_jobs)
        deviations -= np.mean(weights * scores.information * deviations, axis=0)
        products = weights * deviations * scores.influence
        if (groups := plan.sample.groups) is not None:
            products = members_of(groups, plan.sample.n_groups) @ products
        agreement = np.maximum(products.sum(axis=0), 0)
        spread = np.sum(weights * scores.information * deviations**2, axis=0)
        variance = _PAIRING * np.sum(products**2, axis=0)
        slope, evidence = agreement / (spread + _TINY), agreement**2 / (variance + _TINY)
        return cls(plan, deviations, slope, evidence)

    @property
    def shrinkage(self) -> tuple[float, ...]:
        """By the rule of James and Stein, a slope that may be noise counts for less or nothing."""
        kept = self.slope * (1 - 1 / np.maximum(self.evidence, 1))
        return tuple(np.round(1 - kept.clip(0, 1), 3).tolist())


def tuned_for_effects(plan: ForestPlan, free: Collection[str], n_jobs: int | None) -> AdjustedPlan:
    """The plan adjusted, with its shrinkage chosen, and its leaves and candidates if `free`.

    Unless an effect clearly varies, the leaves stay those that suit the whole distribution.
    """
    start, settings = AdjustedPlan.of(plan), plan.settings
    scores = EffectScores.of(start)
    best = EffectTrial.of(start, scores, n_jobs)

    def better(leaf: int, candidates: int) -> EffectTrial:
        changed = start.with_settings(min_samples_leaf=leaf, max_features=candidates)
        if changed.settings in (settings, best.plan.settings):
            return best
        trial = EffectTrial.of(changed, scores, n_jobs)
        is_clear = trial.evidence.max() > _CLEAR_EVIDENCE
        return trial if is_clear and trial.evidence.sum() > best.evidence.sum() else best

    # Large leaves allow few splits, and each that cannot try the right covariate is wasted.
    most = len(plan.sample.bins.binnings) if "max_features" in free else settings.max_features
    for leaf in _leaves(plan) if "min_samples_leaf" in free else [settings.min_samples_leaf]:
        best = better(leaf, most)
    best = better(best.plan.settings.min_samples_leaf, settings.max_features)
    return best.plan.with_settings(shrinkage=best.shrinkage)


def _leaves(plan: ForestPlan) -> list[int]:
    """The sizes to try. The largest still leaves a tree some choice of where to cut."""
    growth = max(len(plan) / PILOT_ROWS, 1) ** LEAF_GROWTH
    sizes = (round(leaf * growth) for leaf in _LEAVES)
    return [size for size in sizes if 3 * size <= plan.settings.subsample * len(plan)]


def _out_of_bag_deviations(
    plan: AdjustedPlan, scores: EffectScores, n_jobs: int | None
) -> np.ndarray:
    """Rows × shift terms, from trees like the plan's own but on other subsamples."""
    settings, rows = plan.settings, np.arange(len(plan), dtype=np.int32)
    trees = min(settings.n_estimators, _ROWS_IN_ALL_TREES // len(plan), _MOST_TREES)
    trial = plan.with_settings(
        n_estimators=max(trees, _FEWEST_TREES),
        subsample=min(settings.subsample, 1 if settings.replace else _LARGEST_SUBSAMPLE),
        seed=derived_seed(settings.seed, Purpose.EFFECTS),
    )
    values = np.hstack([scores.influence, scores.information])
    totals, by_leaf_size = np.zeros_like(values), settings.weighting == "leaf_size"
    for shard in FittedForest.grow(trial, n_jobs).shards:
        every = np.where(shard.is_leaf, np.arange(len(shard.nodes)), -1)[None, :]
        in_leaf = shard.weights(
            every, rows[:, None], plan.weights[:, None], len(plan), by_leaf_size
        )
        totals += shard.reached(shard.leaves(plan.sample.codes, rows)) @ (in_leaf @ values)
    influence, information = np.hsplit(totals, 2)
    return np.divide(influence, information, out=np.zeros_like(influence), where=information > 1e-6)
