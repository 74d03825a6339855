"""Boosting on a table that no process holds, with one pass over its rows.

The pass adds up the table's gradient at a *pilot*, which is a fit to the table's sample. Boosting
then starts again on the sample, whose risk is *tilted* by a linear term so that it has the table's
gradient at the pilot. Near there the two risks differ only in their curvature, so the steps are
nearly those of the whole table (Jordan, Lee and Yang, 2019).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ctmcore.base.executor import blocks
from ctmcore.boosting.bases import DesignMatrix
from ctmcore.boosting.descent import RowRisk
from ctmcore.boosting.patterns import PatternDesign, widened
from ctmcore.boosting.plan import BoostingPlan
from ctmcore.boosting.residuals import Centered
from ctmcore.data.rows import Training
from ctmcore.data.sample import Sample
from ctmcore.estimators.held_out import folds_needed
from ctmcore.partitions.encoding import positions_in

_ROWS_AT_ONCE = 20_000


class PilotFits(NamedTuple):
    """A fit to the sample, as a `start` and the sum of the `steps` from there.

    There is a fit without each of the first folds, and last one to all rows. Each has its own
    `centered`. `numbers` are those of the sample's rows in the table.
    """

    start: np.ndarray
    steps: np.ndarray
    centered: Sequence[Centered | None]
    numbers: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class TiltedPlan(BoostingPlan):
    """The plan of one of the `pilot`'s fits.

    `table` holds the risk and the negative gradient of that fit's rows of the table, at the pilot.
    """

    pilot: PilotFits | None = None
    table: tuple[float, np.ndarray] | None = None

    @classmethod
    def of(cls, plan: BoostingPlan, pilot: PilotFits | None = None) -> Self:
        return cls(plan.settings, plan.structure, plan.sample, plan.centered, pilot=pilot)

    @property
    def held_folds(self) -> range:
        return range(folds_needed(self.n_folds, int(self._clusters().max()) + 1))

    @property
    def folds(self) -> range:
        return self.held_folds[: len(super().folds)]

    def piloted(self, numbers: np.ndarray) -> PilotFits:
        """One fold tells how far the sample alone should be boosted."""
        risks = [self.fold_risk(0)] * len(self.folds) if self.folds else []
        model, to_steps = self.fit(risks), np.linalg.pinv(self.structure.grid.to_theta)
        unseen = [self._unseen(self._fold_of_rows() == fold) for fold in self.held_folds]
        centered = [each.centered for each in (*unseen, self)]
        steps = np.einsum("ct,tk->ck", model.coefficients, to_steps)
        return PilotFits(np.einsum("t,tk", model.offset, to_steps), steps, centered, numbers)

    def sums(self, rows: Training, numbers: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each fit, a partition's weight, and its weighted risk and gradient at the pilot."""
        assert self.pilot is not None
        assert rows.weights is not None
        fits, is_held = self.pilot.centered, self._held(rows, numbers)
        weights, risks = np.zeros((2, len(fits)))
        gradients = np.zeros((len(fits), *self.pilot.steps.shape))
        values, features = self.sample.features.encode(rows.X, "missing"), self.sample.features
        for run in blocks(len(values), _ROWS_AT_ONCE):
            design = DesignMatrix.of(self.structure.terms, values[run])
            for fit, centered in enumerate(fits):
                own = rows.weights[run] * ~is_held[fit, run]
                if not (weight := own.sum()):
                    continue
                sample = Sample(features, values[run], rows.response[run], own, None, own > 0)
                moved = centered and replace(centered, location=centered.mean.at(design))
                plan = TiltedPlan(self.settings, self.structure, sample, moved)
                patterns = PatternDesign(design, np.arange(len(own)), own / weight)
                everyone, loss = np.ones(len(own), bool), self.settings.loss
                risk, gradient = _at(
                    plan._risk(everyone, patterns, loss, self.pilot.start), self.pilot
                )
                weights[fit] += weight
                risks[fit] += weight * risk
                gradients[fit] += weight * gradient
        return weights, risks, gradients

    def tilted(self, fit: int, sums: Sequence[np.ndarray]) -> Self:
        """The plan without the fold `fit`, or of all rows for −1, from all partitions' `sums`."""
        assert self.pilot is not None
        weight, risk, gradient = (each[fit] for each in sums)
        table = risk / weight, gradient / weight
        return replace(self, centered=self.pilot.centered[fit], table=table)

    def _held(self, rows: Training, numbers: np.ndarray) -> np.ndarray:
        """Fits × rows: the sample's rows in the fit's fold, and all others of their clusters."""
        assert self.pilot is not None
        positions = positions_in(numbers, self.pilot.numbers)
        is_held = np.zeros((len(self.pilot.centered), len(numbers)), bool)
        for fold in self.held_folds:
            own = positions[(positions >= 0) & (self._fold_of_rows() == fold)]
            is_held[
                fold, own if rows.groups is None else np.isin(rows.groups, rows.groups[own])
            ] = True
        return is_held

    def _unseen(self, held_out: np.ndarray) -> BoostingPlan:
        return self if self.table else super()._unseen(held_out)

    def _nearly_unseen(self, held_out: np.ndarray, others: PatternDesign) -> BoostingPlan:
        return self if self.table else super()._nearly_unseen(held_out, others)

    def _risk(
        self, rows: np.ndarray, patterns: PatternDesign, loss: str, start: np.ndarray | None = None
    ) -> RowRisk:
        """Only a training risk comes without a start. Held-out rows judge as they are."""
        if start is not None or self.pilot is None or self.table is None:
            return super()._risk(rows, patterns, loss, start)
        return _Tilted(
            super()._risk(rows, patterns, loss, self.pilot.start), self.pilot, *self.table
        )


class _Tilted(RowRisk):
    """The risk of some `rows`, tilted to have this value and gradient at the pilot."""

    def __init__(self, rows: RowRisk, pilot: PilotFits, risk: float, gradient: np.ndarray) -> None:
        self.patterns, self.start, self._rows = rows.patterns, rows.start, rows
        own_risk, own_gradient = _at(rows, pilot)
        rows.add(None, -pilot.steps)
        self._tilt = gradient - own_gradient
        self._added = risk - own_risk + float(np.sum(self._tilt * pilot.steps))

    def add(self, term: int | None, step: np.ndarray) -> None:
        self._rows.add(term, step)
        self._added -= float(np.sum(self._tilt * step))

    def risk(self, gradient: np.ndarray | None = None) -> float:
        risk = self._rows.risk(gradient)
        if gradient is not None:
            gradient[:, : len(self.start)] += self._tilt
        return risk + self._added

    def curvature(self) -> np.ndarray:
        return self._rows.curvature()


def _at(rows: RowRisk, pilot: PilotFits) -> tuple[float, np.ndarray]:
    """Move a risk from its start to the pilot. Give its value and its negative gradient there."""
    gradient = widened(pilot.steps)
    rows.add(None, pilot.steps)
    return rows.risk(gradient), gradient[:, : len(pilot.start)]
