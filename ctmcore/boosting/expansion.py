"""A risk's Taylor expansion of the second order, on which a step needs no pass over the rows."""

import numpy as np

from ctmcore.boosting.patterns import PatternDesign


class Expansion:
    """A `Risk` that is quadratic in the coefficients. For a squared error it is exact.

    It starts from a `risk` and its negative `gradient`. Its Hessian is B'WB ⊗ `curvature`, as if
    every row's loss bent alike along the response.
    """

    def __init__(
        self, risk: float, gradient: np.ndarray, patterns: PatternDesign, curvature: np.ndarray
    ) -> None:
        self._risk, self._gradient, self._curvature = risk, gradient.copy(), curvature
        self._patterns, self._bounds = patterns, patterns.design.column_bounds.tolist()
        self.shape = gradient.shape

    def add(self, term: int, step: np.ndarray) -> None:
        own = slice(*self._bounds[term : term + 2])
        part, before = step[own], self._gradient[own].copy()
        bent = np.einsum("ck,kl->cl", part, self._curvature)
        self._gradient -= self._patterns.cross_times(term, bent)
        self._risk -= float(np.einsum("ck,ck", part, before + self._gradient[own])) / 2

    def risk(self, gradient: np.ndarray | None = None) -> float:
        if gradient is not None:
            gradient[:, : self.shape[1]] = self._gradient
        return self._risk
