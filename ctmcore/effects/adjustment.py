"""What a forest with shift terms must know of the other covariates before it looks for effects.

Call a shift term w the treatment. Its propensity e(x) is the value of w that the other covariates
lead one to expect. The prognosis m(x) is the shift that they bring about themselves. Local fits are
then F(h(y) − γ m(x) − β (w − e(x))). A leaf that mixes good and bad prospects no longer passes
their difference off as an effect, so leaves can be as large as an effect needs.

Both models are cross-fitted: a training row gets its values from a model that never saw it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from ctmcore.base.persistence import stored
from ctmcore.effects.row_scores import RowScores
from ctmcore.forest.boosted_mean import TreeShape
from ctmcore.forest.centering import Centering
from ctmcore.forest.plan import ForestPlan
from ctmcore.trees.binned import BinnedSample

# One treatment or censored time says little, so these trees are smaller than those of a mean.
_SHAPE = TreeShape(depth=3, leaf=20)
# What both models smooth away biases an effect, while their noise mostly cancels. So they are
# boosted for this many times the rounds that predict best.
_UNDERSMOOTHING = 2
_LARGEST_RESIDUAL = 5.0
# A row whose treatment was very unlikely would otherwise get a wild target.
_LEAST_VARIANCE = 0.1
_CALIBRATION_PASSES = 20
# Where a covariate rules out a treatment, the best slope is infinite.
_STEEPEST_CALIBRATION = 3

Reweighting = Callable[[np.ndarray | None], tuple[np.ndarray, np.ndarray | float]]
"""One pass of iteratively reweighted least squares.

From the last predictions, if any, it gives each row's next target and that target's precision.
"""


@stored("Propensity")
@dataclass(frozen=True, eq=False)
class Propensity:
    """The expected value of one shift term.

    It is `intercept` + `slope` × the prediction of `model`. If the term has only two values, its
    `ends`, that gives the log odds of the higher one. The slope is fitted to held-out predictions.
    It is near 0 in a randomized trial, where the model finds nothing but noise.
    """

    model: Centering
    ends: tuple[float, float] | None
    intercept: float
    slope: float

    @classmethod
    def fit(cls, sample: BinnedSample, term: np.ndarray, seed: int) -> Self:
        low, high = float(term.min()), float(term.max())
        is_binary = low < high and np.isin(term, (low, high)).all()
        reweighting = (
            _logistic(term == high, sample.weights) if is_binary else lambda _: (term, 1.0)
        )
        model = _boosted(sample, reweighting, seed)
        line = _calibration(model.location, reweighting, sample.weights)
        return cls(model, (low, high) if is_binary else None, *line)

    def expected(self, prediction: np.ndarray) -> np.ndarray:
        calibrated = self.intercept + self.slope * prediction
        if self.ends is None:
            return calibrated
        low, high = self.ends
        return low + (high - low) * special.expit(calibrated)


@stored("Adjustment")
@dataclass(frozen=True, eq=False)
class Adjustment:
    """A propensity for each shift term, and the prognosis.

    The prognosis is a sum of the propensities and of the prediction of `score`, with the weights
    `loadings`, less its mean `center`. Methods give rows × (each propensity, then the prognosis).
    """

    propensities: tuple[Propensity, ...]
    score: Centering
    loadings: np.ndarray
    center: float

    @classmethod
    def fit(cls, plan: ForestPlan) -> Self:
        # A centered plan has its fitted mean as one more covariate, which these models do not use.
        bins, terms = plan.sample.bins, plan.sample.shift_matrix
        bins = replace(bins, binnings=bins.binnings[: len(bins.positions)])
        sample = replace(plan.sample, bins=bins)
        propensities = tuple(Propensity.fit(sample, w, plan.settings.seed) for w in terms.T)
        expected = np.column_stack([each.expected(each.model.location) for each in propensities])
        score = _prognostic_score(plan, sample, expected)
        # A centered treatment leaves its expected part, β e(x), to the prognosis.
        known = np.column_stack([expected, score.location])
        centered = known - known.mean(axis=0)
        columns = np.hstack([terms - expected, centered])
        coef = RowScores.fit(plan, columns).coef
        loadings = coef[-known.shape[1] :] * (np.ptp(known, axis=0) > 0)
        loadings[-1] = max(loadings[-1], 0)  # A score that points the wrong way is noise.
        loadings /= _weighted_sum(centered, loadings).std() or 1
        return cls(propensities, score, loadings, float(_weighted_sum(known, loadings).mean()))

    @cached_property
    def of_training(self) -> np.ndarray:
        return self._combined([model.location for model in self._models])

    def predict(self, codes: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """For new rows or, from the models that never saw them, for changed training `rows`."""
        return self._combined([model.predict(codes, rows) for model in self._models])

    @property
    def _models(self) -> list[Centering]:
        return [*(each.model for each in self.propensities), self.score]

    def _combined(self, predictions: list[np.ndarray]) -> np.ndarray:
        pairs = zip(self.propensities, predictions[:-1], strict=True)
        known = np.column_stack([*(each.expected(raw) for each, raw in pairs), predictions[-1]])
        known[:, -1] = _weighted_sum(known, self.loadings) - self.center
        return known


def adjusted_terms(shift: np.ndarray, adjustments: np.ndarray) -> np.ndarray:
    """The columns of a local fit: each shift term less its propensity, then the prognosis."""
    return np.hstack([shift - adjustments[:, :-1], adjustments[:, -1:]])


def _logistic(is_high: np.ndarray, weights: np.ndarray) -> Reweighting:
    """Logistic regression, as a series of least-squares problems."""
    share = np.average(is_high, weights=weights)

    def reweighting(log_odds: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        log_odds = np.full(len(is_high), special.logit(share)) if log_odds is None else log_odds
        chance = special.expit(log_odds)
        variance = np.maximum(chance * (1 - chance), _LEAST_VARIANCE * share * (1 - share))
        return log_odds + (is_high - chance) / variance, variance

    return reweighting


def _calibration(
    x: np.ndarray, reweighting: Reweighting, weights: np.ndarray
) -> tuple[float, float]:
    """The intercept and the slope of a regression on `x` alone."""
    fitted = None
    for _ in range(_CALIBRATION_PASSES):
        target, precision = reweighting(fitted)
        shares = weights * precision / np.sum(weights * precision)
        mean = np.sum(shares * x)
        slope = np.sum(shares * (x - mean) * target) / (np.sum(shares * (x - mean) ** 2) or 1)
        slope = np.clip(slope, 0, _STEEPEST_CALIBRATION)
        intercept = np.sum(shares * target) - slope * mean
        fitted = intercept + slope * x
    return float(intercept), float(slope)


def _prognostic_score(plan: ForestPlan, sample: BinnedSample, expected: np.ndarray) -> Centering:
    """The shift due to the covariates, from the residuals of the likelihood.

    That suits every kind of response. Each pass fits h and the treatments' effects again, beside
    the `expected` treatments, so that no effect takes up a part of the covariates' shift.
    """

    def reweighting(score: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        known = expected if score is None else np.column_stack([expected, score])
        known = known - known.mean(axis=0)
        columns = np.hstack([sample.shift_matrix, known])
        fit = RowScores.fit(plan, columns)
        coef = fit.coef[plan.family.size :]
        information = fit.expected_information(_weighted_sum(columns, coef))
        residuals = fit.residuals.clip(-_LARGEST_RESIDUAL, _LARGEST_RESIDUAL)
        return _weighted_sum(known, coef[-known.shape[1] :]) + residuals / information, information

    return _boosted(sample, reweighting, plan.settings.seed)


def _boosted(sample: BinnedSample, reweighting: Reweighting, seed: int) -> Centering:
    """Reweighted least squares: two quick passes, one that finds the rounds, and the last one."""

    def after(model: Centering | None, rounds: int | None) -> Centering:
        target, precision = reweighting(None if model is None else model.location)
        weights = sample.weights * precision
        weighted = replace(sample, weights=weights / weights.mean())
        return Centering.of_target(weighted, lambda rows: target[rows], seed, rounds, _SHAPE)

    # One round of boosting leaves the model all but linear.
    best = after(after(after(None, 1), 1), None)
    return after(best, _UNDERSMOOTHING * best.rounds)


def _weighted_sum(columns: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """Not a matrix product, whose rounding can depend on the number of rows."""
    return (columns * loadings).sum(axis=1)
