"""A forest on partitions: the plan comes from the sample, and each shard grows on one partition."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from dask.sizeof import sizeof
from distributed import Future

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs, Outputs, Stage
from ctm_pipeline.cluster.subtasks import map_from_task
from ctm_pipeline.dataset.stored import StoredRows
from ctm_pipeline.models.cost import Cost, Work
from ctm_pipeline.models.forest import ForestKind
from ctm_pipeline.models.forest_stages import described
from ctm_pipeline.models.model import fit_once, planned, store_rows
from ctm_pipeline.partitions.effects import effects
from ctm_pipeline.partitions.inputs import partitions_to_fit, sample_of
from ctm_pipeline.partitions.stored import StoredPartition
from ctm_pipeline.partitions.whole import Sampled
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.cache import load_once
from ctm_pipeline.store.stored_model import StoredModel, plan_in
from ctm_pipeline.tables.reading import as_list
from ctmcore.base.persistence import OnDemand
from ctmcore.estimators.forest import TransformationForest
from ctmcore.partitions.effects import for_partitions
from ctmcore.partitions.forest import EncodedPartition, PartitionedPlan
from ctmcore.trees.flat_trees import Forest

# An encoded partition also holds about this much for each row: its pooled response and its scores.
_BYTES_BESIDE_CODES = 80


class ForestOnPartitions(ForestKind):
    def stages(self) -> dict[str, Stage]:
        return {"plan": _plan, "trees": _trees}

    def later_stages(self, analysis: Analysis) -> dict[str, Stage]:
        stages = super().later_stages(analysis)
        return stages | {"effects": effects} if "effects" in stages else stages

    def unbinned(self, analysis: Analysis) -> Collection[str]:
        """The covariates whose exact values the fit needs."""
        return as_list(analysis.model.arguments.get("shift") or ())

    def cost_of_table(self, dataset: Sampled, settings: dict[str, Any]) -> Cost:
        whole, columns = dataset.whole, dataset.X.shape[1]
        of_sample = self.cost(len(dataset), columns, settings)
        of_one = self.cost(whole.rows // whole.count, columns, settings)
        used = min(whole.count, settings["n_estimators"])
        per_row = 0.3e-6 + 0.4e-6 * (settings["center"] is not False)
        encoding = per_row * whole.rows
        trees = Work(of_one.stages["trees"].seconds + encoding, used)
        # Leaves hold sums, so a query costs as in the sample, and a little more for each shard.
        query = of_sample.query + 4e-6 * max(used, of_one.stages["trees"].blocks)
        importance = of_sample.stages["importance"]
        importance = replace(importance, seconds=importance.seconds * query / of_sample.query)
        stages = of_sample.stages | {"trees": trees, "importance": importance}
        return Cost(stages, of_sample.refit, query, of_one.size / 2)


def _plan(inputs: Inputs, executor: RunExecutor) -> Outputs:
    sample, rows = sample_of(inputs), store_rows(inputs, executor)
    whole = sample.whole
    given = inputs.estimator, rows, inputs.chosen, sample.numbers, whole.rows, whole.count
    return Outputs(warnings=fit_once(executor, executor.block("sample-plan"), _planned, *given))


def _trees(inputs: Inputs, executor: RunExecutor) -> Outputs:
    model = _grown(executor, executor.block("sample-plan"), partitions_to_fit(inputs, executor))
    return described(executor, model)


def _grown(
    executor: RunExecutor, first: Block, partitions: Sequence[StoredPartition]
) -> StoredModel:
    """Grow the trees of the plan in `first`, and store the plan that can predict from them."""

    # A partition's shards come one after another. They depend on its encoding, so Dask sends them
    # to the worker that holds it, and frees it when the last is done.
    @lru_cache(maxsize=1)
    def encoded(position: int) -> Future:
        return executor.workers.submit(_encoded, first, partitions[position])

    def piece(shard: tuple[int, range, range]) -> tuple:
        position, trees, guests = shard
        # A lone shard does its own encoding, or those of later ones would pile up in memory.
        rows = encoded(position) if shards_on[position] > 1 else partitions[position]
        return rows, trees, [partitions[each] for each in guests]

    planned_shards = executor.workers.call(_shards, first)
    shards_on = Counter(position for position, *_ in planned_shards)
    pieces = OnDemand(piece, planned_shards)
    shards = executor.within("trees").cached_map("shard", _grow, pieces, first).blocks
    encoded.cache_clear()

    def parts() -> tuple:
        return first, list(executor.map(_part_of, shards, first))

    executor.store(_completed, {executor.block("plan"): parts})
    return StoredModel(executor.block("plan"), tuple(shards))


def _planned(
    estimator: TransformationForest,
    sample: StoredRows,
    chosen: Mapping[str, Any],
    numbers: np.ndarray,
    rows: int,
    partitions: int,
) -> tuple[TransformationForest, PartitionedPlan]:
    plan = planned(estimator, sample, chosen, map_from_task)[1]
    is_tuned = estimator.min_samples_leaf == "auto" and not chosen
    return estimator, for_partitions(plan, numbers, rows, partitions, is_tuned)


def _shards(stored: Block) -> list[tuple[int, range, range]]:
    """Each shard's partition, its trees and its guests."""
    plan = plan_in(stored)
    by_partition = enumerate(plan.trees_by_partition)
    return [(at, trees, plan.guests(at)) for at, own in by_partition for trees in own]


def _encoded(plan: Block, stored: StoredPartition) -> EncodedPartition:
    partition = stored.read()
    rows = partition.training(in_bins=True)
    return plan_in(plan).encoded(stored.position, rows, partition.numbers)


@sizeof.register(EncodedPartition)
def _size_of_encoded(encoded: EncodedPartition) -> int:
    return encoded.plan.sample.codes.nbytes + _BYTES_BESIDE_CODES * len(encoded.plan)


def _grow(
    piece: tuple[EncodedPartition | StoredPartition, range, list[StoredPartition]], plan: Block
) -> Forest:
    rows, trees, guests = piece
    encoded = _encoded(plan, rows) if isinstance(rows, StoredPartition) else rows
    return encoded.grow(trees, (_encoded(plan, guest) for guest in guests))


def _part_of(shard: Block, plan: Block) -> np.ndarray:
    return plan_in(plan).part_of(shard.load())


def _completed(
    first: Block, parts: list[np.ndarray]
) -> tuple[TransformationForest, PartitionedPlan]:
    estimator, plan = load_once(first)
    return estimator, plan.completed(parts)
