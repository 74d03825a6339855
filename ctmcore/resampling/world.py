"""A world: a flexible fit that stands in for the population, so that its figures are known.

Refits of a model to its own draws cannot show what the model misses. Refits to a world's draws
can, because their figures are compared with the world's.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ctmcore.base.persistence import stored
from ctmcore.base.randomness import Purpose, derived_seed, generator
from ctmcore.data.response import Response
from ctmcore.data.rows import Training
from ctmcore.diagnostics.cross_validation import held_out
from ctmcore.distributions.distribution import Distribution
from ctmcore.estimators.base import DistributionEstimator
from ctmcore.estimators.forest import TransformationForest
from ctmcore.estimators.held_out import FIT_FAILURES, FOLDS, folds_of
from ctmcore.resampling.correlation import correlated_uniforms, intraclass_correlation
from ctmcore.resampling.observation import draw_responses
from ctmcore.survey.designs import if_clustered

_SAY_WHAT_IS_ESTIMATED = ("shift", "bounds")
_DO_NOT_SMOOTH = ("n_estimators", "random_state", "n_jobs", "unseen")
_ROWS_COMPARED = 4_000
_DECILES = np.linspace(0.1, 0.9, 9)
_CLEAR_LEAD = 2.0
"""In standard errors."""


@stored("World")
@dataclass(frozen=True, eq=False)
class World:
    """`model` gives the world's figures, and `rows` the distributions that responses come from.

    The `rival` is a default forest that predicts better than the model which is to get bands.
    What that model misses is then seen only through a forest, and no better than a forest errs.
    """

    model: DistributionEstimator
    rows: Distribution
    clusters: np.ndarray | None
    correlation: float
    rival: DistributionEstimator | None

    @classmethod
    def of(
        cls,
        seed: int,
        model: DistributionEstimator,
        training: Training,
        clusters: np.ndarray | None,
    ) -> Self:
        """For a fitted `model` and its rows. `clusters` numbers each row's PSU."""
        clusters = clusters if clusters is None else clusters[training.is_present]
        clusters = clusters if clusters is None else if_clustered(clusters)
        rows = _as_seen(training.present(), model, clusters)
        given = rows.X, rows.response, rows.weights, rows.groups

        forest = _default_forest(model, rows, seed)
        lead = 0.0 if forest is None or forest is model else _lead(model, forest, rows, seed)
        if forest is None or _has_no_bias(model, lead):
            world = model.refit(*given[:3], groups=rows.groups)
        else:
            world = forest.grown_rougher(*given, derived_seed(seed, Purpose.WORLD, 1))
        # A forest has drawn each row's distribution toward that row's own response. Out of bag it
        # has not, and so gives the distributions that it would give to new rows.
        distributions = world.training_distribution(rows.X)
        correlation = intraclass_correlation(distributions, rows.response, clusters)
        return cls(world, distributions, clusters, correlation, forest if lead < 0 else None)

    def as_seen(self, rows: Training) -> Training:
        """Rows of positive weight as the world's forests take them."""
        return _as_seen(rows, self.model, self.clusters)

    def draw(self, observed: Response, seed: int, number: int) -> Response:
        """New responses for the rows of positive weight, which were `observed` like these."""
        rng = generator(seed, Purpose.PARAMETRIC, number)
        draws = correlated_uniforms(len(observed), self.clusters, self.correlation, rng)
        return draw_responses(self.rows, observed, rng, draws)


def forest_to_judge_by(
    model: DistributionEstimator, training: Training, seed: int
) -> TransformationForest | None:
    """The forest whose rougher refits show the model's bias. None if no forest can show any."""
    rows = _as_seen(training.present(), model, None)
    forest = _default_forest(model, rows, seed)
    if forest is None or model.traits.smooths:
        return forest
    return None if _has_no_bias(model, _lead(model, forest, rows, seed)) else forest


def _has_no_bias(model: DistributionEstimator, lead: float) -> bool:
    """A model that does not smooth has no bias but its lack of fit. Where it is clearly better than
    the forest, the forest's errors would be taken for such a lack."""
    return lead > _CLEAR_LEAD and not model.traits.smooths


def _as_seen(rows: Training, model: DistributionEstimator, clusters: np.ndarray | None) -> Training:
    """With only the covariates that the model uses, and with PSUs held out whole."""
    names = list(model.features_.names)
    X = rows.X[names] if set(names) <= set(rows.X) else rows.X
    return replace(rows, X=X, groups=rows.groups if clusters is None else clusters)


def _default_forest(
    model: DistributionEstimator, rows: Training, seed: int
) -> TransformationForest | None:
    """A tuned forest that estimates what `model` does. None if the rows allow no forest."""
    own, defaults = model.get_params(deep=False), TransformationForest().get_params()
    shared: dict[str, Any] = {name: own[name] for name in _SAY_WHAT_IS_ESTIMATED if name in own}
    if shared.get("shift") is not None:
        shared["link"] = own["link"]  # It gives the effects their meaning.
    changed = {name for name in own if repr(own[name]) != repr(defaults.get(name))}
    if isinstance(model, TransformationForest) and changed <= {*shared, *_DO_NOT_SMOOTH}:
        return model
    if model.family_.log and rows.response.kind == "continuous":
        shared["log"] = True  # The model could not be refitted to a negative draw.
    # A model may know a level without rows, such as a district of a map.
    shared["unseen"] = "missing"
    forest = TransformationForest(**shared, random_state=derived_seed(seed, Purpose.WORLD, 0))
    try:
        return forest.fit(rows.X, rows.response, rows.weights, rows.groups)
    except FIT_FAILURES:
        return None


def _lead(
    model: DistributionEstimator, forest: TransformationForest, rows: Training, seed: int
) -> float:
    """By how many standard errors the model's held-out log-likelihood is above the forest's."""
    n_rows, coarse = len(rows.response), _in_deciles(rows.response)
    folds, gains = folds_of(rows.groups, n_rows, seed), np.full(n_rows, np.nan)
    for fold in range(min(-(-FOLDS * _ROWS_COMPARED // n_rows), folds.max() + 1)):
        held = np.flatnonzero(folds == fold)[:_ROWS_COMPARED]
        if (own := held_out(model, rows, folds == fold, held)) is not None:
            scores = [
                # No single row may decide, so none counts as less likely than one in n.
                np.maximum(each.log_likelihood(coarse[held]), -np.log(n_rows))
                for each in (own, forest.held_out_distribution(held))
            ]
            gains[held] = scores[0] - scores[1]
    if not (is_scored := np.isfinite(gains)).any():
        return 0.0
    weights = np.ones(n_rows) if rows.weights is None else rows.weights
    mean = np.average(gains[is_scored], weights=weights[is_scored])
    clusters = np.arange(n_rows) if rows.groups is None else np.unique_inverse(rows.groups)[1]
    totals = np.bincount(clusters, np.where(is_scored, weights * (gains - mean), 0))
    error = np.sqrt(np.sum(totals**2)) / weights[is_scored].sum()
    return float(mean / error) if error else 0.0


def _in_deciles(response: Response) -> Response:
    """Widened to the deciles. A density cannot be compared with the mass of a spike; these can."""
    if response.kind != "continuous":
        return response
    cuts = np.unique(np.quantile(response.known_ends, _DECILES, method="inverted_cdf"))
    edges = np.concatenate([[-np.inf], cuts, [np.inf]])
    upper = np.searchsorted(cuts, response.upper) + 1
    lower = np.minimum(np.searchsorted(cuts, response.lower, side="right"), upper - 1)
    return replace(response, lower=edges[lower], upper=edges[upper], step=0.0)
