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
# A trial needs rows that are out of bag, even if the forest itself leaves none.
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

    For each shift term, `kept` is the factor on the `deviations` that the rows support, and
    `evidence` is its squared z-statistic, or 0 if the rows go against them. `gains` say how much
    closer the kept deviations come to the influence of each row, or of each cluster.
    """

    plan: AdjustedPlan
    deviations: np.ndarray
    kept: np.ndarray
    evidence: np.ndarray
    gains: np.ndarray

    @classmethod
    def of(cls, plan: AdjustedPlan, scores: EffectScores, n_jobs: int | None) -> Self:
        weights = plan.weights[:, None]
        deviations = _out_of_bag_deviations(plan, scores, n_jobs)
        deviations -= np.mean(weights * scores.information * deviations, axis=0)
        products = weights * deviations * scores.influence
        squares = weights * deviations**2 * scores.information
        if (groups := plan.sample.groups) is not None:
            members = members_of(groups, plan.sample.n_groups)
            products, squares = members @ products, members @ squares
        agreement = np.maximum(products.sum(axis=0), 0)
        evidence = agreement**2 / (_PAIRING * np.sum(products**2, axis=0) + _TINY)
        # By the rule of James and Stein, a slope that may be noise counts for less or nothing.
        trust = np.where(evidence > _CLEAR_EVIDENCE, 1, 1 - 1 / np.maximum(evidence, 1))
        kept = np.minimum(trust * agreement / (squares.sum(axis=0) + _TINY), 1)
        noise = np.mean(weights * scores.influence**2, axis=0) + _TINY
        gains = np.sum((2 * kept * products - kept**2 * squares) / noise, axis=1)
        return cls(plan, deviations, kept, evidence, gains)

    @property
    def shrinkage(self) -> tuple[float, ...]:
        return tuple(np.round(1 - self.kept, 3).tolist())

    def beats(self, other: Self) -> bool:
        """Whether it gains more than the other, by more than one standard error."""
        lead = self.gains - other.gains
        return bool(lead.sum() > np.sqrt(_PAIRING * np.sum(lead**2)))


def tuned_for_effects(plan: ForestPlan, free: Collection[str], n_jobs: int | None) -> AdjustedPlan:
    """The plan adjusted, with its shrinkage chosen, and its leaves and candidates if `free`.

    Unless an effect clearly varies, the leaves stay those that suit the whole distribution. If it
    does, they are the largest that smaller ones do not beat.
    """
    start, settings = AdjustedPlan.of(plan), plan.settings
    scores, own = EffectScores.of(start), (settings.min_samples_leaf, settings.max_features)
    leaves = _leaves(plan) if "min_samples_leaf" in free else [settings.min_samples_leaf]
    # Large leaves allow few splits, and each that cannot try the right covariate is wasted.
    most = len(plan.sample.bins.binnings) if "max_features" in free else settings.max_features
    best: EffectTrial | None = None
    for leaf, candidates in sorted({own, *((leaf, most) for leaf in leaves)}, reverse=True):
        changed = start.with_settings(min_samples_leaf=leaf, max_features=candidates)
        trial = EffectTrial.of(changed, scores, n_jobs)
        if (leaf, candidates) == own:
            unchanged = trial
        if trial.evidence.max() > _CLEAR_EVIDENCE and (best is None or trial.beats(best)):
            best = trial
    best = best or unchanged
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
        in_leaf = shard.weights(
            shard.own_leaves, rows[:, None], plan.weights[:, None], len(plan), by_leaf_size
        )
        totals += shard.reached(shard.leaves(plan.sample.codes, rows)) @ (in_leaf @ values)
    influence, information = np.hsplit(totals, 2)
    return np.divide(influence, information, out=np.zeros_like(influence), where=information > 1e-6)
