"""How each training row pulls on a fit to all rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg

from ctmcore.data.shift import ShiftTerms
from ctmcore.fitting import solver
from ctmcore.fitting.likelihood import Likelihood
from ctmcore.fitting.pooling import pool_rows
from ctmcore.forest.plan import ForestPlan

_STEP = 1e-4
_NIL, _RIDGE = 1e-20, 1e-12
_LARGEST_COEFFICIENT = 10
_AT_BOUND = 1e-7
_KNOTS, _ROWS_PER_KNOT = 10, 100
_LEAST_INFORMATION = 0.2


@dataclass(frozen=True, eq=False)
class RowScores:
    """A fit of F(h(y) − x'β) to all rows, with the derivatives of each row's log-likelihood.

    A row's `scores` are its gradient in the solver's `coef`, and `information` is minus the mean
    Hessian. Its residual is its score for a shift x'β, and `residual_slopes` says how that changes
    with each coefficient. A coefficient that rests on its bound counts as fixed: it has zeros.
    """

    coef: np.ndarray
    information: np.ndarray
    scores: np.ndarray
    residual_slopes: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, likelihood: Likelihood) -> Self:
        design, coef = likelihood.design, likelihood.overall.coef[0]
        # The first coefficient raises all of h, which is the same as lowering the shift.
        step = _STEP * (np.arange(len(coef)) == 0)
        at, below, above = (
            solver.derivatives(design, likelihood.atom_weights, point)
            for point in (coef, coef - step, coef + step)
        )
        is_free, to_atoms = coef > design.bound + _AT_BOUND, likelihood.rows_to_atoms()
        return cls(
            coef,
            at.information * np.outer(is_free, is_free),
            to_atoms @ at.scores * is_free,
            to_atoms @ (below.scores - above.scores) * is_free / (2 * _STEP),
            likelihood.weights,
        )

    @classmethod
    def fit(cls, plan: ForestPlan, columns: np.ndarray) -> Self:
        """For the plan's rows and family, with any `columns` as x. Their coefficients come last."""
        unnamed = ShiftTerms((), (), np.empty(0), np.empty(0))
        location = None if plan.centering is None else plan.centering.location
        pool = pool_rows(plan.family, plan.response, columns, location=location)
        return cls.of(Likelihood(plan.family, unnamed, pool, plan.weights))

    @property
    def residuals(self) -> np.ndarray:
        """Positive where the response is larger than the fit expects."""
        return -self.scores[:, 0]

    @property
    def row_information(self) -> np.ndarray:
        """How much each row says about its own shift. A row that was censored early says little."""
        return np.maximum(self.residual_slopes[:, 0], 0)

    @cached_property
    def influence(self) -> np.ndarray:
        """Rows × coefficients. To first order, the mean over some rows is how their fit differs."""
        return self.scores @ scaled_inverse(self.information)

    @property
    def is_unbounded(self) -> np.ndarray:
        """Which coefficients all rows together leave as uncertain as they could ever be large.

        With no event under one treatment, say, the fit runs off, and its residuals vanish.
        """
        diagonal = np.diag(self.information)
        scale = 1 / np.sqrt(np.maximum(diagonal, _NIL))
        scaled = self.information * np.outer(scale, scale) + _RIDGE * np.eye(len(scale))
        variances = np.diag(np.linalg.inv(scaled)) * scale**2 / len(self.weights)
        return variances > _LARGEST_COEFFICIENT**2

    def expected_information(self, shift: np.ndarray) -> np.ndarray:
        """`row_information` as a smooth function of each row's fitted `shift`.

        It no longer depends on the row's own response, so it can weight the rows without bias.
        """
        own, weights = self.row_information, self.weights
        count = int(np.clip(len(own) // _ROWS_PER_KNOT, 1, _KNOTS))
        edges = np.quantile(shift, np.arange(1, count) / count)
        group = np.unique(np.searchsorted(edges, shift), return_inverse=True)[1]
        knots, means = (
            np.bincount(group, weights * each) / np.bincount(group, weights)
            for each in (shift, own)
        )
        least = _LEAST_INFORMATION * np.average(own, weights=weights)
        return np.maximum(np.interp(shift, knots, means), least + 1e-12)


def scaled_inverse(matrix: np.ndarray) -> np.ndarray:
    """A pseudo-inverse that drops the same directions whatever the units of the coefficients."""
    diagonal = np.abs(np.diag(matrix))
    scale = np.outer(*[1 / np.sqrt(np.where(diagonal > _NIL, diagonal, np.inf))] * 2)
    return linalg.pinv(matrix * scale, rtol=1e-10) * scale
