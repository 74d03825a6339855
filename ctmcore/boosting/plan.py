"""A boosting job in pure blocks: the folds of the cross-validation, then the fit."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ctmcore.base.errors import FitWarning, InputError
from ctmcore.base.persistence import stored
from ctmcore.base.randomness import Purpose, deal_folds, generator
from ctmcore.boosting.bases import DesignMatrix, TermBasis
from ctmcore.boosting.descent import RowRisk, StridingDescent, still_falling
from ctmcore.boosting.grid import ResponseGrid
from ctmcore.boosting.grid_risk import GridRisk
from ctmcore.boosting.layout import thin_levels
from ctmcore.boosting.learners import Learners, PartLearners, smoothings
from ctmcore.boosting.likelihood_risk import LikelihoodRisk
from ctmcore.boosting.losses import LIKELIHOOD
from ctmcore.boosting.model import BoostedModel, Settings, Structure
from ctmcore.boosting.patterns import FoldedPatterns, PatternDesign
from ctmcore.boosting.residuals import Centered, residuals
from ctmcore.data.response import Response
from ctmcore.data.sample import Sample
from ctmcore.distributions.distribution import Distribution
from ctmcore.distributions.family import Family
from ctmcore.forest.centering import mean_targets

# At `max_iter`, a fall by more than this share is worth a warning.
_NOTABLE_FALL = 5e-3


@stored("boosting.Plan")
@dataclass(frozen=True, eq=False)
class BoostingPlan:
    """The training rows, and all that is fixed before the work is split."""

    settings: Settings
    structure: Structure
    sample: Sample
    centered: Centered | None = None

    @classmethod
    def build(
        cls,
        settings: Settings,
        grid: ResponseGrid,
        terms: tuple[TermBasis, ...],
        sample: Sample,
        outer: Family | None = None,
        centered: Centered | None = None,
    ) -> "BoostingPlan":
        """The plan with each term smoothed to its degrees of freedom on these rows."""
        smoothing = smoothings(terms, grid.roughness, sample.values, sample.weights)
        plan = cls(settings, Structure(grid, terms, smoothing, outer), sample, centered)
        if settings.n_iter is None and plan.n_folds < 2:
            raise InputError('n_iter="auto" needs at least two groups to cross-validate')
        return plan

    @classmethod
    def like(cls, settings: Settings, structure: Structure, sample: Sample) -> "BoostingPlan":
        """The plan of an earlier fit, for other responses or weights."""
        terms, family = structure.terms, structure.family
        centered = Centered.fit(terms, sample, family, settings) if settings.center else None
        plan = cls(settings, structure, sample, centered)
        if settings.loss != LIKELIHOOD:
            structure.grid.refuse_undecided(plan.response)
        return plan

    @cached_property
    def response(self) -> Response:
        """The responses as the grid sees them."""
        location = 0.0 if self.centered is None else self.centered.location
        return residuals(self.sample.response, self.structure.outer, location)

    @property
    def n_folds(self) -> int:
        return min(self.settings.cv, int(self._clusters().max()) + 1)

    @property
    def folds(self) -> range:
        """The folds whose risks `fit` needs: none, if the number of iterations is given."""
        return range(self.n_folds if self.settings.n_iter is None else 0)

    def fold_risk(self, fold: int) -> np.ndarray:
        """The fold's risk before each step taken without it, until that has stopped falling.

        It is measured after each stride, and interpolated in between.
        """
        held_out = self._folded.fold == fold
        others, own = self._folded.without(fold).within(~held_out), self._folded.parts[fold]
        plan = self._nearly_unseen(held_out, others)
        training = plan._risk(~held_out, others, self.settings.loss)
        descent = self._descent(training)
        # The absolute loss would reward overconfidence, however far it went.
        judge = "brier" if self.settings.loss == "absolute" else self.settings.loss
        fit = plan._risk(held_out, own, judge, training.start)
        risk = [fit.risk()]
        while len(risk) <= self.settings.max_iter and still_falling(_lowest(risk)):
            fit.add(*descent.stride(self.settings.max_iter))
            risk += np.linspace(risk[-1], fit.risk(), len(descent.risk) - len(risk) + 1)[
                1:
            ].tolist()
        return np.array(risk)

    def fit(
        self, fold_risks: Sequence[np.ndarray] = (), chosen: Mapping[str, Any] | None = None
    ) -> BoostedModel:
        """Boost on all rows, as far as the folds' risks (in the order of `folds`) advise.

        `chosen` holds the settings of an earlier fit. Its `n_iter` overrules the advice, and is
        taken as that fit took it.
        """
        if len(fold_risks) != len(self.folds):
            raise ValueError(f"Expected the risks of {len(self.folds)} folds")
        if self.settings.n_iter is not None:
            return self._boost(self.settings.n_iter, self.settings.strides)
        risk = self._mean_risk(fold_risks)
        if len(risk) > self.settings.max_iter and still_falling(_lowest(risk), _NOTABLE_FALL):
            warnings.warn(
                f"The cross-validated risk was still falling at max_iter={len(risk) - 1}. "
                "A larger max_iter or df may fit better.",
                FitWarning,
                stacklevel=3,
            )
        best: Mapping[str, Any] = {"n_iter": int(np.argmin(risk)), "strides": True}
        taken = chosen if chosen and "n_iter" in chosen else best
        return replace(
            self._boost(taken["n_iter"], taken.get("strides", False)), held_out_risk=risk
        )

    def held_out(self, fold: int, n_iter: int) -> tuple[np.ndarray, Distribution]:
        """The fold's rows in `sample`, and their distributions from a fit to the other rows."""
        held_out = self._fold_of_rows() == fold
        model = self._unseen(held_out)._boost(n_iter, bool(self.folds), ~held_out)
        return np.flatnonzero(held_out), model.predict(self.sample.values[held_out])

    def _unseen(self, held_out: np.ndarray) -> "BoostingPlan":
        """The plan with a mean that knows nothing of the held-out rows.

        A mean of all rows would leave residuals that cancel between the folds, so that every step
        on the other rows would seem to do harm.
        """
        if self.centered is None:
            return self
        terms, family = self.structure.terms, self.structure.family
        others = Centered.fit(terms, self.sample.take(~held_out), family, self.settings)
        location = others.mean.at(DesignMatrix.of(terms, self.sample.values))
        location[~held_out] = others.location
        return replace(self, centered=replace(others, location=location))

    def _nearly_unseen(self, held_out: np.ndarray, others: PatternDesign) -> "BoostingPlan":
        """Like `_unseen`, from one fit of the mean in place of five.

        A training row's own pull on its mean is taken from the fit to all rows. That lets in a
        trace of the held-out responses, which can only make the search stop a little early.
        """
        if self.centered is None:
            return self
        terms, family, mean = self.structure.terms, self.structure.family, self.centered.mean
        target = mean_targets(self.sample.response[~held_out], family.log, family.scale)
        everyone = self._everyone
        whole, own = (
            each.at(everyone.design)[everyone.of_row]
            for each in (mean, mean.refitted(terms, others, target))
        )
        location = own - np.where(held_out, 0.0, whole - self.centered.location)
        return replace(self, centered=replace(self.centered, location=location))

    def _clusters(self) -> np.ndarray:
        return np.arange(len(self.sample)) if self.sample.groups is None else self.sample.groups

    def _fold_of_rows(self) -> np.ndarray:
        rng = generator(self.settings.seed, Purpose.FOLDS)
        return deal_folds(self._clusters(), self.n_folds, rng)

    @cached_property
    def _everyone(self) -> PatternDesign:
        return PatternDesign.collapse(self.structure.terms, self.sample.values, self.sample.weights)

    @cached_property
    def _folded(self) -> FoldedPatterns:
        return FoldedPatterns(self._everyone, self._fold_of_rows())

    def _first(self, rows: np.ndarray, patterns: PatternDesign) -> np.ndarray:
        """Each row's first grid point with Y <= v, after the mean that predictions use."""
        mean = 0.0 if self.centered is None else self.centered.mean.at(patterns.design)
        location = np.broadcast_to(mean, len(patterns))[patterns.of_row]
        response = residuals(self.sample.response[rows], self.structure.outer, location)
        return self.structure.grid.first_at_or_above(response)

    def _risk(
        self, rows: np.ndarray, patterns: PatternDesign, loss: str, start: np.ndarray | None = None
    ) -> RowRisk:
        grid = self.structure.grid
        if loss == LIKELIHOOD:
            return LikelihoodRisk(patterns, grid, self.response[rows], start)
        return GridRisk(patterns, grid, self.response[rows], loss, start)

    def _descent(self, fit: RowRisk) -> StridingDescent:
        structure, rate = self.structure, self.settings.learning_rate
        basis = structure.terms, structure.smoothing, structure.grid.roughness, fit.patterns
        by_parts = self.settings.loss == LIKELIHOOD
        learners = PartLearners(*basis, rate) if by_parts else Learners(*basis)
        return StridingDescent(fit, learners, rate)

    def _mean_risk(self, fold_risks: Sequence[np.ndarray]) -> np.ndarray:
        """The weighted mean, as far as half of the folds went. One that ended stays level."""
        length = sorted(map(len, fold_risks))[len(fold_risks) // 2]
        steps = np.arange(length)
        padded = [risk[np.minimum(steps, len(risk) - 1)] for risk in fold_risks]
        shares = np.bincount(self._fold_of_rows(), self.sample.weights)[: len(fold_risks)]
        return np.average(padded, axis=0, weights=shares)

    def _boost(self, n_iter: int, strides: bool, rows: np.ndarray | None = None) -> BoostedModel:
        patterns = self._everyone if rows is None else self._everyone.within(rows)
        rows = np.ones(len(self.sample), dtype=bool) if rows is None else rows
        fit, terms = self._risk(rows, patterns, self.settings.loss), self.structure.terms
        descent = self._descent(fit)
        advance = partial(descent.stride, n_iter) if strides else descent.step
        while len(descent.chosen) < n_iter:
            advance()
        to_theta = self.structure.grid.to_theta
        theta = np.einsum("ck,kt->ct", descent.coefficients, to_theta)
        columns = fit.patterns.design.columns
        parts = [term.completed(theta[columns(j)]) for j, term in enumerate(terms)]
        below, above = (bool(np.isfinite(end).any()) for end in self.response.window)
        return BoostedModel(
            settings=replace(self.settings, n_iter=n_iter, strides=strides),
            structure=self.structure,
            offset=fit.start @ to_theta,
            coefficients=np.concatenate(parts),
            chosen=np.array(descent.chosen, dtype=np.int32),
            risk=np.array(descent.risk),
            held_out_risk=np.empty(0),
            thin=thin_levels(terms, self.sample.values[rows], self._first(rows, fit.patterns)),
            mean=None if self.centered is None else self.centered.mean,
            truncated=(below, above),
        )


def _lowest(risk: ArrayLike) -> list[float]:
    return np.minimum.accumulate(risk).tolist()
