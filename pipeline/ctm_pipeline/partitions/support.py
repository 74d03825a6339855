"""The rows that the rules of a publication need, found in one pass over the partitions."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ctm_pipeline.analysis.publish import PublishSpec
from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs
from ctm_pipeline.cubes.support import MAX_FRAGMENTS, cuts_of
from ctm_pipeline.cubes.witnesses import Witnesses
from ctm_pipeline.partitions.designs import WholeDesign, clusters, design_of
from ctm_pipeline.partitions.inputs import stored_partitions
from ctm_pipeline.partitions.merging import merged
from ctm_pipeline.partitions.stored import StoredPartition
from ctmcore.survey.designs import Design
from ctmcore.tabulation.axes import Axis


def of_partitions(
    inputs: Inputs, executor: RunExecutor, axes: list[Axis], design: Design | None
) -> Witnesses:
    rules, whole = inputs.analysis.publish, design_of(inputs, executor) if design else None
    cuts = cuts_of(inputs.cubes.values(), inputs.dataset)
    of_partition = partial(_of_partition, axes, whole, rules, cuts)
    partitions = stored_partitions(inputs, executor)
    return merged(executor, partial(_joined, rules, cuts), of_partition, partitions)


def _joined(rules: PublishSpec, cuts: np.ndarray, parts: Sequence[Witnesses]) -> Witnesses:
    if len(parts[0].fragments[0]) > MAX_FRAGMENTS:  # More would not be stored, so memory is spared.
        return parts[0]
    return Witnesses.joined(parts).fewest(rules, cuts)


def _of_partition(
    axes: list[Axis],
    design: WholeDesign | None,
    rules: PublishSpec,
    cuts: np.ndarray,
    stored: StoredPartition,
) -> Witnesses:
    partition = stored.read(with_coded=False)
    frame = partition.frame([axis.column for axis in axes])
    positions = [axis.locate(frame).astype(np.int32) for axis in axes]
    y, units = partition.response().known_ends, clusters(partition, design)
    return Witnesses.among(positions, y, partition.weights, units, rules, cuts)
