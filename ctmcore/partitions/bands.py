"""Bands for a model of a table in partitions, which is too large to be refitted.

With so many rows, a fit errs mostly by what it smooths away or cannot express, and by the noise of
a plan that rests on a sample. Both show beside *rough fits*: forests that smooth half as much, each
with a plan and trees of its own from another part of the table. A figure's error is its gap to
their mean, and the variance that it shares with them.

A model that does not smooth, and is clearly better than a forest, has only a variance. That comes
from refits to the table's sample, scaled to the table.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctmcore.base.executor import Executor
from ctmcore.base.randomness import Purpose, derived_seed
from ctmcore.data.rows import Training
from ctmcore.estimators.base import DistributionEstimator
from ctmcore.estimators.forest import TransformationForest
from ctmcore.estimators.held_out import FIT_FAILURES
from ctmcore.estimators.shared_fit import SharedFit
from ctmcore.figures.scales import Floats
from ctmcore.forest.tuning import LEAF_GROWTH
from ctmcore.resampling.bootstrap import (
    DRAWS_FOR_BIAS,
    Bootstrap,
    ModeledTable,
    Replicate,
    Replicates,
    figures_of,
    refitted_figures,
)
from ctmcore.resampling.spread import Spread
from ctmcore.resampling.world import forest_to_judge_by
from ctmcore.survey.strata import SurveyDesign
from ctmcore.tabulation.queries import queries_of
from ctmcore.tabulation.shell import Shell
from ctmcore.tabulation.survey import Survey

ROUGH_FITS = DRAWS_FOR_BIAS
_MOST_ROWS = 500_000
"""Of a rough fit. With fewer it is quicker, but its noise widens the bands."""


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedBootstrap(Bootstrap):
    """Its `design` is that of the sample, and the table's variance is this `share` of the sample's.

    The table is as precise as `effective_rows` independent ones of its own. `partitions` read some
    of those, which have `partition_rows` each. `sources` hold, for each table of figures, the
    shell and the rows from which its queries were drawn.
    """

    share: float
    effective_rows: float
    partitions: Sequence[Callable[[], Training]]
    partition_rows: int
    sources: Sequence[tuple[Shell, Survey]]

    @property
    def kind(self) -> str:
        return "partitions"

    def replicated(
        self,
        fit: SharedFit,
        tables: Sequence[ModeledTable],
        executor: Executor,
        determinants: Sequence[str],
    ) -> Replicates:
        model, rows = fit.to_refit(), fit.training()
        executor = executor.within("bootstrap", self.seed)
        forests = executor.cached_map("forest", _forest, [self.seed], model, rows)
        executor = executor.within("figures", *determinants)
        shared = executor.share(tables), executor.share(self)
        if forests[0] is None:
            numbers = range(self.replicates)
            return Replicates(
                executor.cached_map("weights", _reweighted, numbers, model, rows, *shared)
            )
        (forest,) = executor.share_each(forests)
        rough = executor.cached_map("rough", _rough, range(ROUGH_FITS), forest, *shared)
        return Replicates(rough, error=self._beside_rough)

    def _beside_rough(self, spread: Spread) -> tuple[Floats, Floats]:
        """The gap shows all but the table's own variance, which the fit and the rough fits share.

        So it holds the noise of their mean already. That is only its floor, lest it vanish.
        """
        count, rows = np.maximum(spread.count, 1), self.partition_rows / self.cuts
        shared = spread.variance * (rows / self.effective_rows)
        square = np.maximum(spread.mean**2 + shared, spread.variance / count)
        # The gap is known, so by Satterthwaite's rule it adds to the degrees of freedom.
        gain = np.divide(square[1], shared[1], out=np.ones(count.shape), where=shared[1] > 0)
        return square, (count - 1) * gain**2

    @property
    def cuts(self) -> int:
        """Into how many parts a partition is cut for the rough fits."""
        return math.ceil(max(ROUGH_FITS / len(self.partitions), self.partition_rows / _MOST_ROWS))

    def resampled(
        self, tables: Sequence[ModeledTable], number: int
    ) -> tuple[list[ModeledTable], list[Floats | None]]:
        """The tables and the weights of their rows in one replicate.

        A cell that averages over a few of its rows errs by their choice, so they are drawn anew.
        """
        drawn: list[tuple[ModeledTable, Floats | None]] = []
        for table, (shell, survey) in zip(tables, self.sources, strict=True):
            weights = self.weights(table.design, number)[0]
            if shell.averages.is_sampled and shell.projection is None:
                own = replace(survey, design=SurveyDesign.of(weights))
                queries = queries_of(own, shell, survey.X[list(shell.averages.base)])
                drawn.append((replace(table, population=queries), None))
            else:
                drawn.append((table, weights))
        return [table for table, _ in drawn], [weights for _, weights in drawn]


def _forest(
    seed: int, model: DistributionEstimator, sample: Training
) -> TransformationForest | None:
    forest = forest_to_judge_by(model, sample, seed)
    return None if forest is None else forest.assemble(forest.model_.plan, ())


def _rough(
    number: int,
    forest: TransformationForest,
    tables: Sequence[ModeledTable],
    bootstrap: PartitionedBootstrap,
) -> Replicate:
    part, position = divmod(number, len(bootstrap.partitions))
    rows, cuts, plan = bootstrap.partitions[position](), bootstrap.cuts, forest.model_.plan
    rows = rows.take(np.arange(part, len(rows.response), cuts))
    # A leaf holds the share of the rows that it would in a tree of a whole partition.
    growth = (bootstrap.partition_rows / plan.rows_to_draw_from) ** LEAF_GROWTH
    leaf = max(round(plan.settings.min_samples_leaf * growth / cuts), 1)
    forest = forest.assemble(plan.with_settings(min_samples_leaf=leaf), ())
    seed = derived_seed(bootstrap.seed, Purpose.WORLD, 2, number)
    # Together, the rough fits are as large as a default forest.
    trees = TransformationForest().n_estimators // ROUGH_FITS
    try:
        fitted = forest.grown_rougher(rows.X, rows.response, rows.weights, rows.groups, seed, trees)
    except FIT_FAILURES as error:
        return str(error)
    return figures_of(fitted, *bootstrap.resampled(tables, number)), 1.0


def _reweighted(
    number: int,
    model: DistributionEstimator,
    sample: Training,
    tables: Sequence[ModeledTable],
    bootstrap: PartitionedBootstrap,
) -> Replicate:
    full, (own, factor) = bootstrap.design.weights, bootstrap.weights(bootstrap.design, number)
    weights = (full > 0) * (full + math.sqrt(bootstrap.share) * (own - full))
    rows = replace(sample, weights=weights)
    return refitted_figures(model, rows, number, *bootstrap.resampled(tables, number), factor)
