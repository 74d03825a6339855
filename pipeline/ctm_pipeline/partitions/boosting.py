"""Boosting on partitions: a pilot on the sample, one pass for the table's gradient, then fits."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs, Outputs, Stage
from ctm_pipeline.models.boosting import BoostingKind
from ctm_pipeline.models.cost import Cost, Work
from ctm_pipeline.models.model import fit_once
from ctm_pipeline.models.scores import Scores, scores
from ctm_pipeline.partitions.designs import added
from ctm_pipeline.partitions.inputs import partitions_to_fit, sample_of
from ctm_pipeline.partitions.sampling import joined, taken
from ctm_pipeline.partitions.stored import StoredPartition
from ctm_pipeline.partitions.whole import Sampled
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.cache import load_once, once
from ctm_pipeline.store.stored_model import plan_in
from ctmcore.base.errors import FitWarning
from ctmcore.boosting.model import BoostedModel
from ctmcore.distributions.conformal import HeldOutPits
from ctmcore.estimators.boosted import BoostedCTM
from ctmcore.partitions.boosting import PilotFits, TiltedPlan

_SECONDS_FOR_A_VALUE = 0.25e-6


class BoostingOnPartitions(BoostingKind):
    def stages(self) -> dict[str, Stage]:
        return super().stages() | {"folds": _folds}

    def unbinned(self, analysis: Analysis) -> Collection[str]:
        """A spline can have several knots within the outer bin of a skewed covariate."""
        return analysis.data.covariates

    def cost_of_table(self, dataset: Sampled, settings: dict[str, Any]) -> Cost:
        whole, columns = dataset.whole, dataset.X.shape[1]
        of_sample = self.cost(len(dataset), columns, settings)
        passing = whole.rows * columns * _SECONDS_FOR_A_VALUE
        folds = Work(3 * of_sample.refit + passing, whole.count)
        return replace(of_sample, stages={"folds": folds, "fit": Work(2 * of_sample.refit)})

    def rows_to_check(self, inputs: Inputs, executor: RunExecutor) -> np.ndarray:
        return np.sort(executor.block("held-out").load()["row"])

    def held_out(
        self, inputs: Inputs, executor: RunExecutor, rows: np.ndarray
    ) -> tuple[str, Sequence[Scores]]:
        found = executor.block("held-out").load()
        return "cross-validation", [taken(found, np.isin(found["row"], rows))]

    def _fit(self, inputs: Inputs, executor: RunExecutor) -> Outputs:
        given, (plan, boosted) = _tilt(executor), map(executor.block, ("plan", "boosted"))
        tuning, held = executor.workers.call(_fold_numbers, plan)
        risks = executor.within("folds").cached_map("fold", _fold_risk, tuning, *given).blocks
        cautions = fit_once(executor, boosted, _boost, risks, inputs.chosen, *given)
        found = executor.keep(
            executor.block("held-out"),
            lambda: joined(list(executor.map(_fold_scores, held, boosted, *given))),
        )
        return self.fit_whole(executor, _assembled, plan, boosted, found) | Outputs(
            warnings=cautions
        )


def _tilt(executor: RunExecutor) -> list[Block]:
    return [executor.block(name) for name in ("plan", "pilot", "gradients")]


def _folds(inputs: Inputs, executor: RunExecutor) -> Outputs:
    plan, pilot, gradients = _tilt(executor)
    executor.store(_pilot, {pilot: (plan, sample_of(inputs).numbers)})

    def passed() -> tuple:
        partitions = partitions_to_fit(inputs, executor)
        return added(executor.within("pass").cached_map("sums", _sums, partitions, plan, pilot))

    executor.keep(gradients, passed)
    executor.within("pass").discard()
    return Outputs()


def _pilot(plan: Block, numbers: np.ndarray) -> tuple:
    # The fit to the table gives the warnings that concern the user.
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        return tuple(TiltedPlan.of(plan_in(plan)).piloted(numbers))


def _piloted(plan: Block, pilot: Block) -> TiltedPlan:
    return once((plan, pilot), lambda: TiltedPlan.of(plan_in(plan), PilotFits(*pilot.load())))


def _sums(stored: StoredPartition, plan: Block, pilot: Block) -> tuple[np.ndarray, ...]:
    partition = stored.read()
    return _piloted(plan, pilot).sums(partition.training(), partition.numbers)


def _tilted(fit: int, plan: Block, pilot: Block, gradients: Block) -> TiltedPlan:
    return _piloted(plan, pilot).tilted(fit, gradients.load())


def _fold_numbers(stored: Block) -> tuple[range, range]:
    plan = TiltedPlan.of(plan_in(stored))
    return plan.folds, plan.held_folds


def _fold_risk(fold: int, *tilt: Block) -> np.ndarray:
    return _tilted(fold, *tilt).fold_risk(fold)


def _boost(risks: list[Block], chosen: Mapping[str, Any], *tilt: Block) -> BoostedModel:
    return _tilted(-1, *tilt).fit([block.load() for block in risks], chosen)


def _fold_scores(fold: int, boosted: Block, *tilt: Block) -> Scores:
    plan = _tilted(fold, *tilt)
    rows, distribution = plan.held_out(fold, boosted.load().n_iter)
    return scores((rows, distribution, plan.sample.response[rows]))


def _assembled(stored: Block, boosted: Block, held_out: Block) -> BoostedCTM:
    (estimator, plan), found = load_once(stored), held_out.load()
    rows, sample = found["row"], plan.sample
    groups = None if sample.groups is None else sample.groups[rows]
    ends = np.array([found["pit_lower"], found["pit_upper"]])
    return estimator.assemble(
        plan, boosted.load(), HeldOutPits.of(ends, sample.weights[rows], groups)
    )
