"""The average of a forest's effects over its rows, with a standard error.

The mean of the forest's own estimates would carry its smoothing bias, and one β for all rows would
favor the rows that say most. So a simple model is fitted first. The mean of its effects is then
corrected by its residuals, each weighted by the inverse of its treatment's propensity and of its
information. An error of the result is a product of two errors: that of the model, and that of these
weights.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ctmcore.base.executor import blocks
from ctmcore.effects.plan import AdjustedPlan
from ctmcore.effects.row_scores import RowScores, scaled_inverse
from ctmcore.effects.tuning import EffectScores, EffectTrial
from ctmcore.fitting import solver
from ctmcore.fitting.likelihood import Likelihood
from ctmcore.fitting.linear import wald_table
from ctmcore.fitting.pooling import pool_rows
from ctmcore.survey.designs import Design, whole_df

# A row hardly could have had a treatment if its chance is below this share of the average chance.
_LEAST_CHANCE = 0.1
_MOST_DEVIATIONS = 3
# An effect that rests this much on a single row has no standard error.
_MOST_LEVERAGE = 0.9
_INFORMATION_POINTS = 101


def average_effects(
    plan: AdjustedPlan, design: Design, level: float, n_jobs: int | None
) -> pd.DataFrame:
    """A row for each shift term, laid out like a linear model's summary.

    `poor_overlap` is the weighted share of the rows that hardly could have had one of the two
    treatments compared. Their effects are taken from the other rows.
    """
    weights, shift, is_unlikely = plan.weights, plan.sample.shift, _contrasts(plan)[1]
    _, by_row, leverage = SimpleModel.fit(plan, effect_deviations(plan, n_jobs))
    coef = np.average(by_row, axis=0, weights=weights)
    # A row draws the fit toward itself, which shrinks its residual by the share of its leverage.
    errors = np.nan_to_num(by_row - coef) / (1 - leverage.clip(0, _MOST_LEVERAGE))
    errors = (errors - np.average(errors, axis=0, weights=weights)) * weights[:, None] / len(plan)
    se = np.where(np.isnan(coef), np.nan, np.sqrt(np.diag(design.covariance_of_total(errors))))
    table = wald_table(shift.names, coef, se, whole_df(design), level)
    return table.assign(poor_overlap=np.average(is_unlikely, axis=0, weights=weights))


@dataclass(frozen=True, eq=False)
class SimpleModel:
    """Effects that are linear in their `deviations`, and what it takes to correct them row by row.

    `solution` turns a row's equations into its influence on the effects. `information` holds some
    fitted shifts, and what a row with such a shift is expected to say.
    """

    varies: np.ndarray
    mean_score: float
    coef: np.ndarray
    solution: np.ndarray
    information: np.ndarray

    @classmethod
    def fit(cls, plan: AdjustedPlan, deviations: np.ndarray) -> tuple[Self, np.ndarray, np.ndarray]:
        """Also rows × terms: the effect plus the row's influence on it, and the row's leverage.

        A term whose effect the data do not bound gets NaN.
        """
        varies = np.asarray(deviations.any(axis=0))
        mean_score = float(plan.adjustment.score.location.mean())
        columns = _columns(plan, deviations, varies, mean_score)
        fit, own = RowScores.fit(plan, columns), plan.effect_positions
        fitted = columns @ fit.coef[own.start :]
        information = fit.expected_information(fitted)
        contrasts = _contrasts(plan)[0] / information[:, None]
        # These equations replace the likelihood's own for the effects. One Newton step solves them.
        slopes = fit.information.copy()
        slopes[own] = -(contrasts * plan.weights[:, None]).T @ fit.residual_slopes / len(plan)
        inverse = scaled_inverse(slopes)
        some = np.argsort(fitted)[np.linspace(0, len(plan) - 1, _INFORMATION_POINTS).astype(int)]
        curve = np.array([fitted[some], information[some]])
        model = cls(varies, mean_score, fit.coef, inverse[own].T, curve)

        effects = model._corrected(plan, deviations, fit.scores, contrasts)
        leverage = -contrasts * (fit.residual_slopes @ inverse[:, own]) * plan.weights[:, None]
        leverage /= len(plan)
        is_loose = fit.is_unbounded[own] | (leverage.max(axis=0) > _MOST_LEVERAGE)
        effects[:, ~(np.diag(slopes)[own] > 0) | is_loose] = np.nan
        return model, effects, leverage

    def of_other_rows(
        self, rows: AdjustedPlan, deviations: np.ndarray, at_once: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows × terms: the corrected effects, and whether each treatment was hardly possible."""
        columns = _columns(rows, deviations, self.varies, self.mean_score)
        contrasts, is_unlikely = _contrasts(rows)
        fitted = (columns * self.coef[rows.family.size :]).sum(axis=1)
        contrasts /= np.interp(fitted, *self.information)[:, None]
        effects = np.empty(deviations.shape)
        for run in blocks(len(rows), at_once):
            location = None if rows.centering is None else rows.centering.location[run]
            pool = pool_rows(rows.family, rows.response[run], columns[run], location=location)
            own = Likelihood(rows.family, rows.sample.shift, pool, rows.weights[run])
            at = solver.derivatives(own.design, own.atom_weights, self.coef)
            scores = own.rows_to_atoms() @ at.scores
            effects[run] = self._corrected(rows, deviations[run], scores, contrasts[run])
        return effects, is_unlikely

    def _corrected(
        self, plan: AdjustedPlan, deviations: np.ndarray, scores: np.ndarray, contrasts: np.ndarray
    ) -> np.ndarray:
        own, varies, equations = plan.effect_positions, self.varies, scores.copy()
        effects = np.tile(self.coef[own], (len(scores), 1))
        effects[:, varies] += deviations[:, varies] * self.coef[len(self.coef) - varies.sum() :]
        equations[:, own] = contrasts * -scores[:, :1]
        return (effects + equations @ self.solution) / plan.sample.shift.scale


def _columns(
    plan: AdjustedPlan, deviations: np.ndarray, varies: np.ndarray, mean_score: float
) -> np.ndarray:
    # The propensities stay out of this model. Its error would otherwise share their noise.
    others = plan.adjustment.score.location - mean_score, deviations[:, varies]
    interactions = (plan.treatments * deviations)[:, varies]
    return np.column_stack([plan.sample.shift_matrix, *others, interactions])


def effect_deviations(plan: AdjustedPlan, n_jobs: int | None) -> np.ndarray:
    """Rows × terms: each row's out-of-bag effect less the mean. Zeros if that is all noise."""
    scores = EffectScores.of(plan)
    trial = EffectTrial.of(plan, scores, n_jobs)
    # A row whose neighbors say nothing of the effect can have a wild value.
    variance = np.average(scores.information * trial.deviations**2, axis=0, weights=plan.weights)
    reach = _MOST_DEVIATIONS * np.sqrt(variance)
    deviations = trial.deviations.clip(-reach, reach) * (trial.kept > 0)
    return deviations - np.average(deviations, axis=0, weights=plan.weights)


def _contrasts(plan: AdjustedPlan) -> tuple[np.ndarray, np.ndarray]:
    """Rows × terms: what each residual counts for in an effect, and whether that had to be capped.

    For a level of a factor, this is 1 / propensity in the rows that have the level, and
    −1 / propensity in those that have the first level. For a number it is its distance from the
    expected value.
    """
    terms, expected = plan.sample.shift_matrix, plan.adjustment.of_training[:, :-1]
    contrasts, is_unlikely = terms - expected, np.zeros(terms.shape, dtype=bool)
    sources = np.array([source for source, _ in plan.sample.shift.sources])
    for column in plan.sample.shift.columns:
        own = np.flatnonzero(sources == column.name)
        ends = (0, 1) if column.levels else plan.adjustment.propensities[own[0]].ends
        if ends is None:
            continue
        had, chance = (
            _with_first_level((each[:, own] - ends[0]) / (ends[1] - ends[0]))
            for each in (terms, expected)
        )
        least = _LEAST_CHANCE * np.average(had, axis=0, weights=plan.weights) + 1e-12
        # Subtracting the chance keeps the mean at zero where the cap applies.
        inverse, is_capped = (had - chance) / np.maximum(chance, least), chance < least
        contrasts[:, own] = inverse[:, 1:] - inverse[:, :1]
        is_unlikely[:, own] = is_capped[:, 1:] | is_capped[:, :1]
    return contrasts, is_unlikely


def _with_first_level(indicators: np.ndarray) -> np.ndarray:
    return np.column_stack([1 - indicators.sum(axis=1), indicators])
