"""A forest's average effects on partitions: sums over every row, with the design's errors."""

import numpy as np
import pandas as pd

from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs, Outputs
from ctm_pipeline.dataset.resampling import coefficient_design
from ctm_pipeline.models.forest_stages import effect_tables
from ctm_pipeline.partitions.designs import WholeDesign, added, design_of_coefficients
from ctm_pipeline.partitions.inputs import stored_partitions, whole_of
from ctm_pipeline.partitions.stored import StoredPartition
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.stored_model import plan_in
from ctmcore.effects.summary import EffectSummary, with_heterogeneity
from ctmcore.fitting.linear import wald_table
from ctmcore.partitions.effects import RowEffects
from ctmcore.partitions.forest import PartitionedPlan
from ctmcore.survey.designs import Design


def effects(inputs: Inputs, executor: RunExecutor) -> Outputs:
    """The tests of whether effects vary use the sample, on which the adjustments were fitted.

    A test on many more rows would find the errors of those adjustments.
    """
    plan, given = inputs.model.block, coefficient_design(inputs.analysis, inputs.dataset)
    design = design_of_coefficients(inputs, executor)
    degrees = max(design.df(whole_of(inputs)), 1) if given else np.inf
    model, tests = executor.workers.call(_of_sample, plan, given)
    shared = plan, executor.share(model), design
    totals, *moments = added(executor.map(_sums, stored_partitions(inputs, executor), *shared))

    count = len(model.of_sample)
    change, unlikely = totals[:count] / totals[count], totals[count + 1 :] / totals[count]
    to_errors = np.vstack([np.eye(count), -change]) / totals[count]
    se = np.sqrt(np.diag(to_errors.T @ design.covariance(*moments) @ to_errors))
    coef, terms = model.of_sample + change, tests.index.unique("term")
    averages = wald_table(terms, coef, np.where(np.isnan(coef), np.nan, se), degrees, 0.95)
    averages = with_heterogeneity(averages.assign(poor_overlap=unlikely), tests)
    return effect_tables(inputs, averages, tests)


def _of_sample(plan: Block, design: Design | None) -> tuple[RowEffects, pd.DataFrame]:
    summary = EffectSummary.of(plan_in(plan), design)
    return RowEffects.of(summary.plan), summary.tests()


def _sums(stored: StoredPartition, plan: Block, model: RowEffects, design: WholeDesign) -> tuple:
    """The totals of the effects less the sample's, of 1 and of poor overlap; and their moments."""
    partition = stored.read()
    rows = stored.position, partition.training(in_bins=True), partition.numbers
    by_row, is_unlikely = model.of_partition(PartitionedPlan.encoded(plan_in(plan), *rows))
    values = np.column_stack([np.nan_to_num(by_row - model.of_sample), np.ones(len(by_row))])
    totals = (np.hstack([values, is_unlikely]) * partition.weights[:, None]).sum(axis=0)
    return totals, *design.moments(partition, values)
