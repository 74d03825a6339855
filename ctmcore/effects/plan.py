"""The plan of a forest whose local fits are adjusted, and whose local effects are shrunk."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ctmcore.base.persistence import stored
from ctmcore.distributions.distribution import Status
from ctmcore.effects.adjustment import Adjustment, adjusted_terms
from ctmcore.effects.row_scores import RowScores
from ctmcore.fitting.solver import Fit
from ctmcore.forest.plan import ForestPlan, Queries

_LEAST_VARIANCE_LEFT = 0.02


@stored("AdjustedPlan")
@dataclass(frozen=True, eq=False, kw_only=True)
class AdjustedPlan(ForestPlan):
    """Each local effect moves toward the overall one, by the share `settings.shrinkage`."""

    adjustment: Adjustment

    @classmethod
    def of(cls, plan: ForestPlan) -> Self:
        """Any plan with shift terms, adjusted. Its effects are not shrunk."""
        own = plan.base_fields()
        own["settings"] = replace(plan.settings, shrinkage=None)
        return cls(**own, adjustment=Adjustment.fit(plan))

    @cached_property
    def terms(self) -> np.ndarray:
        return adjusted_terms(self.sample.shift_matrix, self.adjustment.of_training)

    @property
    def treatments(self) -> np.ndarray:
        """Each training row's shift terms, less their propensities."""
        return self.terms[:, :-1]

    @property
    def prognosis(self) -> np.ndarray:
        return self.terms[:, -1]

    @property
    def effect_positions(self) -> slice:
        """Where the effects stand among the solver's coefficients."""
        return slice(self.family.size, self.family.size + len(self.sample.shift.names))

    def row_scores(self) -> RowScores:
        """Those of the fit in which each effect is the same for all rows."""
        return RowScores.of(self.likelihood)

    @cached_property
    def _is_determined(self) -> bool:
        """Whether the other covariates leave some shift term next to no variation of its own."""
        left, whole = self.treatments.var(axis=0), self.sample.shift_matrix.var(axis=0)
        return bool(np.any(left < _LEAST_VARIANCE_LEFT * whole))

    def out_of_bag_queries(self, rows: np.ndarray, permute: str | None = None) -> Queries:
        queries, adjustment = super().out_of_bag_queries(rows, permute), self.adjustment
        if permute is None:
            return replace(queries, shift=self.terms[rows])
        known = adjustment.predict(queries.codes, np.asarray(rows))
        return replace(queries, shift=adjusted_terms(queries.shift, known))

    def _distinct_queries(
        self, codes: np.ndarray, shift: np.ndarray, outside: np.ndarray
    ) -> Queries:
        queries = super()._distinct_queries(codes, shift, outside)
        known = self.adjustment.predict(queries.codes)[queries.inverse]
        return replace(queries, shift=adjusted_terms(shift, known))

    def _maximized(self, total: sparse.csr_array) -> Fit:
        fit = super()._maximized(total)
        if self._is_determined:
            fit.status[fit.status != Status.NO_ESTIMATE] |= np.uint8(Status.EFFECT_UNIDENTIFIED)
        if self.settings.shrinkage is not None:
            # The other coefficients can stay: a centered treatment has next to no bearing on them.
            effects, overall = (
                each.coef[:, self.effect_positions] for each in (fit, self.likelihood.overall)
            )
            effects[:] = overall + (1 - np.array(self.settings.shrinkage)) * (effects - overall)
        return fit
