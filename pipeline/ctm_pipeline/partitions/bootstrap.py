"""The bootstrap of a table in partitions."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs
from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.cubes.resolve import survey_in
from ctm_pipeline.partitions.designs import WholeDesign, added, design_of
from ctm_pipeline.partitions.inputs import partitions_to_fit, stored_partitions, whole_of
from ctm_pipeline.partitions.stored import StoredPartition
from ctmcore.data.rows import Training
from ctmcore.partitions.bands import ROUGH_FITS, PartitionedBootstrap
from ctmcore.resampling.bootstrap import Bootstrap


def on_partitions(
    inputs: Inputs, executor: RunExecutor, plan: Bootstrap, cubes: Sequence[Cube]
) -> PartitionedBootstrap:
    """The variance of one share tells how precise the table is, beside its sample and its rows."""
    dataset, whole = inputs.dataset, whole_of(inputs)
    ends, weights = dataset.response.known_ends, dataset.row_weights
    cut = float(np.median(ends[ends < ends.max()]))  # Some rows lie on each side, even of a 0/1.
    below = float(np.average(ends <= cut, weights=weights))
    residuals = weights * ((ends <= cut) - below)
    of_sample = plan.design.covariance_of_total(residuals[:, None]).item()
    of_rows = below * (1 - below) * weights.sum() ** 2 / dataset.summary.effective_rows
    of_table = of_rows
    if inputs.analysis.data.has_design:
        design, partitions = design_of(inputs, executor), stored_partitions(inputs, executor)
        moments = executor.cached_map("share", _moments, partitions, design, cut, below)
        of_table = design.covariance(*added(moments)).item()
    return PartitionedBootstrap(
        plan.design,
        False,
        plan.replicates,
        plan.seed,
        share=of_table / of_sample if of_table < of_sample else 1.0,
        effective_rows=whole.rows * of_rows / of_table if of_table else np.inf,
        partitions=[
            partial(_rows, each) for each in partitions_to_fit(inputs, executor)[:ROUGH_FITS]
        ],
        partition_rows=whole.rows // whole.count,
        sources=[(c.shell, survey_in(dataset.for_cube(c.name), inputs.analysis)) for c in cubes],
    )


def _rows(stored: StoredPartition) -> Training:
    return stored.read().training()


def _moments(stored: StoredPartition, design: WholeDesign, cut: float, below: float) -> tuple:
    partition = stored.read()
    return design.moments(partition, (partition.response().known_ends[:, None] <= cut) - below)
