"""A boosting job in pure blocks: the folds of the cross-validation, then the fit."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctmcore.base.errors import FitWarning, InputError
from ctmcore.base.persistence import stored
from ctmcore.base.randomness import Purpose, generator
from ctmcore.boosting.bases import TermBasis
from ctmcore.boosting.descent import Descent, GridRisk, Patterns, Risk, unconditional
from ctmcore.boosting.grid import ResponseGrid
from ctmcore.boosting.layout import thin_levels
from ctmcore.boosting.learners import smoothing_for
from ctmcore.boosting.losses import loss_table
from ctmcore.boosting.model import BoostedModel, Settings, Structure
from ctmcore.data.sample import Sample
from ctmcore.distributions.distribution import Distribution

# A fold ends when the last third of its steps has lowered its risk by less than this share.
_TOLERANCE = 1e-4
_PATIENCE = 50
# At `max_iter`, a fall by more than this share is worth a warning.
_NOTABLE_FALL = 5e-3


@stored("boosting.Plan")
@dataclass(frozen=True, eq=False)
class BoostingPlan:
    """The training rows, and all that is fixed before the work is split."""

    settings: Settings
    structure: Structure
    sample: Sample

    @classmethod
    def build(
        cls, settings: Settings, grid: ResponseGrid, terms: tuple[TermBasis, ...], sample: Sample
    ) -> "BoostingPlan":
        first = grid.first_at_or_above(sample.response)
        if first.min() == first.max():
            raise InputError("No grid point lies among the responses")
        smoothing = []
        for term in terms:
            patterns = Patterns.collapse([term], sample.values, first, sample.weights)
            basis = patterns.design.matrix(0)
            smoothing.append(smoothing_for(term, grid.roughness, basis, patterns.weights))
        plan = cls(settings, Structure(grid, terms, np.array(smoothing)), sample)
        if settings.n_iter is None and plan.n_folds < 2:
            raise InputError('n_iter="auto" needs at least two groups to cross-validate')
        return plan

    @property
    def n_folds(self) -> int:
        return min(self.settings.cv, int(self._units().max()) + 1)

    @property
    def folds(self) -> range:
        """The folds whose risks `fit` needs: none, if the number of iterations is given."""
        return range(self.n_folds if self.settings.n_iter is None else 0)

    def fold_risk(self, fold: int) -> np.ndarray:
        """The fold's risk before each step taken without it, until that has stopped falling."""
        held_out = self._fold_of_rows() == fold
        training = self._risk(~held_out, self.settings.loss)
        descent = Descent(self.structure, self.settings.learning_rate, training)
        # The absolute loss would reward overconfidence, however far it went.
        judge = "brier" if self.settings.loss == "absolute" else self.settings.loss
        fit = self._risk(held_out, judge, descent.start)
        risk = [fit.risk()]
        lowest = risk.copy()
        while len(risk) <= self.settings.max_iter and _still_falling(lowest, _TOLERANCE):
            fit.add(*descent.step())
            risk.append(fit.risk())
            lowest.append(min(lowest[-1], risk[-1]))
        return np.array(risk)

    def fit(self, fold_risks: Sequence[np.ndarray] = (), chosen: int | None = None) -> BoostedModel:
        """Boost on all rows, as far as the folds' risks (in the order of `folds`) advise.

        `chosen` is the number of steps that an earlier fit took. It overrules the advice.
        """
        if len(fold_risks) != len(self.folds):
            raise ValueError(f"Expected the risks of {len(self.folds)} folds")
        if self.settings.n_iter is not None:
            return self._boost(np.ones(len(self.sample), dtype=bool), self.settings.n_iter)
        risk = self._pooled(fold_risks)
        lowest = np.minimum.accumulate(risk).tolist()
        if len(risk) > self.settings.max_iter and _still_falling(lowest, _NOTABLE_FALL):
            warnings.warn(
                f"The cross-validated risk was still falling at max_iter={len(risk) - 1}. "
                "A larger max_iter or df may fit better.",
                FitWarning,
                stacklevel=3,
            )
        n_iter = int(np.argmin(risk)) if chosen is None else chosen
        model = self._boost(np.ones(len(self.sample), dtype=bool), n_iter)
        return replace(model, held_out_risk=risk)

    def held_out(self, fold: int, n_iter: int) -> tuple[np.ndarray, Distribution]:
        """The fold's rows in `sample`, and their distributions from a fit to the other rows."""
        held_out = self._fold_of_rows() == fold
        model = self._boost(~held_out, n_iter)
        return np.flatnonzero(held_out), model.predict(self.sample.values[held_out])

    def _units(self) -> np.ndarray:
        return np.arange(len(self.sample)) if self.sample.groups is None else self.sample.groups

    def _fold_of_rows(self) -> np.ndarray:
        units = self._units()
        order = generator(self.settings.seed, Purpose.FOLDS).permutation(units.max() + 1)
        return order[units] % self.n_folds

    def _first(self, rows: np.ndarray) -> np.ndarray:
        return self.structure.grid.first_at_or_above(self.sample.response)[rows]

    def _risk(self, rows: np.ndarray, loss: str, start: np.ndarray | None = None) -> Risk:
        grid, values = self.structure.grid, self.sample.values[rows]
        first, weights = self._first(rows), self.sample.weights[rows]
        patterns = Patterns.collapse(self.structure.terms, values, first, weights)
        start = unconditional(grid, patterns) if start is None else start
        return GridRisk(patterns, grid.basis, loss_table(loss, grid.family.link), start)

    def _pooled(self, fold_risks: Sequence[np.ndarray]) -> np.ndarray:
        """The weighted mean, as far as half of the folds went. One that ended stays level."""
        length = sorted(map(len, fold_risks))[len(fold_risks) // 2]
        steps = np.arange(length)
        padded = [risk[np.minimum(steps, len(risk) - 1)] for risk in fold_risks]
        shares = np.bincount(self._fold_of_rows(), self.sample.weights)
        return np.average(padded, axis=0, weights=shares)

    def _boost(self, rows: np.ndarray, n_iter: int) -> BoostedModel:
        fit, terms = self._risk(rows, self.settings.loss), self.structure.terms
        descent = Descent(self.structure, self.settings.learning_rate, fit)
        for _ in range(n_iter):
            descent.step()
        to_theta = self.structure.grid.to_theta
        theta = np.einsum("ck,kt->ct", descent.coefficients, to_theta)
        columns = fit.patterns.design.columns
        parts = [term.completed(theta[columns(j)]) for j, term in enumerate(terms)]
        return BoostedModel(
            settings=replace(self.settings, n_iter=n_iter),
            structure=self.structure,
            offset=descent.start @ to_theta,
            coefficients=np.concatenate(parts),
            chosen=np.array(descent.chosen, dtype=np.int32),
            risk=np.array(descent.risk),
            held_out_risk=np.empty(0),
            thin=thin_levels(terms, self.sample.values[rows], self._first(rows)),
        )


def _still_falling(lowest: list[float], tolerance: float) -> bool:
    """`lowest` is the running minimum of a risk."""
    earlier = 2 * len(lowest) // 3 - _PATIENCE
    return earlier < 0 or lowest[-1] < lowest[earlier] * (1 - tolerance)
