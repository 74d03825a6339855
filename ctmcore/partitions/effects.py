"""An effect forest on partitions. Propensities and the prognosis come from the table's sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from ctmcore.base.persistence import stored
from ctmcore.effects.adjustment import Adjustment
from ctmcore.effects.average import SimpleModel, effect_deviations
from ctmcore.effects.plan import AdjustedPlan
from ctmcore.fitting import solver
from ctmcore.forest.boosted_mean import TreeShape
from ctmcore.forest.centering import Centering
from ctmcore.forest.plan import ForestPlan
from ctmcore.partitions.donors import DonorPlan, DonorTrees, needs_donors
from ctmcore.partitions.encoding import folds_like
from ctmcore.partitions.forest import EncodedPartition, PartitionedPlan
from ctmcore.trees.flat_trees import Forest

# A small model of how the effects vary, since every row of the table must pass through it.
_SHAPE, _ROUNDS = TreeShape(depth=3, leaf=20), 30
_ROWS_AT_ONCE = 50_000


def for_partitions(plan: ForestPlan, *table: Any) -> PartitionedPlan:
    """The plan of a table's sample, as the kind of `PartitionedPlan` that its rows need."""
    if isinstance(plan, AdjustedPlan):
        return AdjustedDonorPlan.for_table(plan, *table, adjustment=plan.adjustment)
    return (DonorPlan if needs_donors(plan) else PartitionedPlan).for_table(plan, *table)


def adjusted_like(own: Adjustment, encoded: EncodedPartition) -> AdjustedPlan:
    """A partition's rows, each adjusted by models of the sample that never saw it."""
    propensities = [replace(e, model=_applied(e.model, encoded)) for e in own.propensities]
    adjustment = replace(own, propensities=tuple(propensities), score=_applied(own.score, encoded))
    return AdjustedPlan(**encoded.plan.base_fields(), adjustment=adjustment)


@stored("AdjustedDonorPlan")
@dataclass(frozen=True, eq=False, kw_only=True)
class AdjustedDonorPlan(AdjustedPlan, DonorPlan):
    """Effects shrink toward those of the whole table, which exceed the sample's by `offsets`."""

    offsets: np.ndarray | None = None

    def of_partition(self, encoded: EncodedPartition) -> AdjustedPlan:
        return adjusted_like(self.adjustment, encoded)

    def part_of(self, shard: Forest) -> np.ndarray:
        """The weight of each donor in all leaves."""
        assert isinstance(shard, DonorTrees)
        return np.bincount(shard.columns, shard.sums, len(self)).astype(np.float32)

    def completed(self, parts: Sequence[np.ndarray]) -> Self:
        weights, of_sample = np.sum(parts, axis=0, dtype=float), self.likelihood.overall.coef[0]
        on_atoms = sparse.csr_array((weights / weights.sum() @ self._to_atoms)[None, :])
        of_table = solver.maximize(self.likelihood.design, on_atoms, of_sample).coef[0]
        return replace(self, offsets=(of_table - of_sample)[self.effect_positions])

    def _maximized(self, total: sparse.csr_array) -> solver.Fit:
        fit = super()._maximized(total)
        if self.settings.shrinkage is not None and self.offsets is not None:
            fit.coef[:, self.effect_positions] += np.array(self.settings.shrinkage) * self.offsets
        return fit


@dataclass(frozen=True, eq=False)
class RowEffects:
    """Gives each row of a table the values whose means are the average effects.

    The `simple` model is fitted to the sample, and every row's residual then corrects it. Each term
    has a model of its effect's `deviations` from the mean, unless these are all noise.
    """

    adjustment: Adjustment
    simple: SimpleModel
    deviations: Sequence[Centering | None]
    of_sample: np.ndarray
    """The sample's own averages. They are NaN where the data do not bound an effect."""

    @classmethod
    def of(cls, plan: AdjustedPlan) -> Self:
        bins = plan.sample.bins  # Without the fitted mean of a centered plan.
        sample = replace(
            plan.sample, bins=replace(bins, binnings=bins.binnings[: len(bins.positions)])
        )
        models = [
            Centering.of_target(sample, own.take, plan.settings.seed, _ROUNDS, _SHAPE)
            if own.any()
            else None
            for own in effect_deviations(plan, n_jobs=None).T
        ]
        simple, by_row, _ = SimpleModel.fit(plan, _locations(models, len(plan)))
        return cls(
            plan.adjustment, simple, models, np.average(by_row, axis=0, weights=plan.weights)
        )

    def of_partition(self, encoded: EncodedPartition) -> tuple[np.ndarray, np.ndarray]:
        """Rows × terms: the values, and whether the row hardly could have had a treatment."""
        rows = adjusted_like(self.adjustment, encoded)
        models = [model and _applied(model, encoded) for model in self.deviations]
        return self.simple.of_other_rows(rows, _locations(models, len(rows)), _ROWS_AT_ONCE)


def _applied(model: Centering, encoded: EncodedPartition) -> Centering:
    codes = encoded.plan.sample.codes
    return model.of_rows(codes, folds_like(model, len(codes), encoded.sampled))


def _locations(models: Sequence[Centering | None], n_rows: int) -> np.ndarray:
    return np.column_stack([model.location if model else np.zeros(n_rows) for model in models])
