"""A tree on partitions: its trunk sends each row to a branch, and one task grows each branch."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs, Outputs, Stage
from ctm_pipeline.dataset.stored import StoredRows
from ctm_pipeline.models.cost import Cost, Work
from ctm_pipeline.models.model import fit_once, settled, store_rows
from ctm_pipeline.models.tree import TreeKind, knowing_psus
from ctm_pipeline.partitions.dealt import DealtFile
from ctm_pipeline.partitions.inputs import partitions_to_fit, whole_of
from ctm_pipeline.partitions.sampling import ROW, Arrays, joined, taken
from ctm_pipeline.partitions.stored import Partition, StoredPartition
from ctm_pipeline.partitions.whole import Sampled
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.cache import load_once
from ctm_pipeline.store.path import StorePath
from ctm_pipeline.tables.reading import as_list
from ctmcore.data.rows import Training
from ctmcore.estimators.held_out import FOLDS, folds_needed, folds_of
from ctmcore.estimators.tree import TransformationTree
from ctmcore.partitions.tree import Branch, TreePlan, Trunk

_SECONDS_FOR_A_ROW = 2.5e-6
_BYTES_FOR_A_ROW = 2


class TreeOnPartitions(TreeKind):
    def stages(self) -> dict[str, Stage]:
        return {"plan": _plan, "branches": _branches, "fit": self._fit}

    def unbinned(self, analysis: Analysis) -> Collection[str]:
        return as_list(analysis.model.arguments.get("shift") or ())

    def cost_of_table(self, dataset: Sampled, settings: dict[str, Any]) -> Cost:
        of_sample, whole = self.cost(len(dataset), dataset.X.shape[1], settings), dataset.whole
        growing = Work(_SECONDS_FOR_A_ROW * whole.rows, whole.count)
        stages = {"plan": Work(growing.seconds / whole.count), "branches": growing}
        size = of_sample.size + _BYTES_FOR_A_ROW * whole.rows
        return replace(of_sample, stages=stages | of_sample.stages, size=size)

    def rows_to_check(self, inputs: Inputs, executor: RunExecutor) -> np.ndarray:
        groups, n_rows = inputs.dataset.groups, len(inputs.dataset)
        needed = folds_needed(FOLDS, n_rows if groups is None else len(np.unique(groups)))
        return np.flatnonzero(folds_of(groups, n_rows, inputs.seed) < needed)

    def _fit(self, inputs: Inputs, executor: RunExecutor) -> Outputs:
        rows = store_rows(knowing_psus(inputs), executor)
        given = executor.block("plan"), executor.block("trunk"), _branch_blocks(executor), rows
        return self.fit_whole(executor, _grafted, *given)


@dataclass(frozen=True)
class _Sorted:
    """The table's rows by branch. Each partition has made one of the `files`."""

    like: StoredPartition
    folder: StorePath
    files: list[DealtFile]

    def size(self, branch: int) -> int:
        return sum(int(file.ends[branch + 1] - file.ends[branch]) for file in self.files)

    def pieces(self, branch: int) -> Iterator[Arrays]:
        pieces = (file.piece(self.folder, branch) for file in self.files)
        return (piece for piece in pieces if len(piece[ROW]))


def _plan(inputs: Inputs, executor: RunExecutor) -> Outputs:
    plan, rows = executor.block("plan"), store_rows(knowing_psus(inputs), executor)
    most_rows, partitions = inputs.analysis.data.partition_rows, partitions_to_fit(inputs, executor)
    cautions = fit_once(executor, plan, _planned, settled(inputs), rows, most_rows)

    def from_all_partitions() -> tuple:
        """One partition alone would hold only some of the PSUs."""
        parts = [executor.workers.submit(_share, each, len(partitions)) for each in partitions]
        return plan, partitions[0], whole_of(inputs).rows, *parts

    executor.store(_trunk, {executor.block("trunk"): from_all_partitions})
    return Outputs(warnings=cautions)


def _branches(inputs: Inputs, executor: RunExecutor) -> Outputs:
    plan, trunk, blocks = executor.block("plan"), executor.block("trunk"), _branch_blocks(executor)
    scratch, rows = executor.within("sorted"), None
    if not executor.are_sound(blocks):
        partitions, folder = partitions_to_fit(inputs, executor), scratch.work.path
        files = list(executor.map(_sorted, partitions, plan, trunk, folder))
        rows = executor.share(_Sorted(partitions[0], folder, files))
    executor.store(_branch, {block: (n, plan, trunk, rows) for n, block in enumerate(blocks)})
    scratch.discard()
    return Outputs()


def _branch_blocks(executor: RunExecutor) -> list[Block]:
    count = executor.workers.call(_branch_count, executor.block("trunk"))
    return [executor.within("branches").block(f"branch-{number:05}") for number in range(count)]


def _planned(estimator: TransformationTree, rows: StoredRows, most_rows: int) -> TreePlan:
    return TreePlan.of(estimator, estimator.plan(*rows.to_fit()), most_rows)


def _share(stored: StoredPartition, among: int) -> Arrays:
    return _one_in(stored.read().arrays, among)


def _one_in(arrays: Arrays, among: int) -> Arrays:
    """Rows were dealt at random, so no order of the table can fall in step with this."""
    return taken(arrays, np.arange(0, len(arrays[ROW]), among))


def _training(like: StoredPartition, arrays: Arrays) -> Training:
    """The tests hold their level only if they know the PSUs, whatever `hold_out` says."""
    partition = Partition(like.whole, load_once(like.index)[0], arrays)
    groups = partition.units if like.whole.columns.data.psu else None
    return replace(partition.training(in_bins=True), groups=groups)


def _trunk(plan: Block, like: StoredPartition, rows: int, *parts: Arrays) -> Trunk:
    return load_once(plan).trunk(_training(like, joined(parts)), rows)


def _branch_count(trunk: Block) -> int:
    return len(load_once(trunk).ends)


def _sorted(stored: StoredPartition, plan: Block, first: Block, folder: StorePath) -> DealtFile:
    partition, trunk = stored.read(), load_once(first)
    branches = trunk.branches(load_once(plan).binned(partition.training(in_bins=True)))
    block = Block(folder / f"rows-{stored.position:05}")
    return DealtFile.write(block, partition.arrays, branches, len(trunk.ends))


def _branch(number: int, stored: Block, first: Block, rows: _Sorted) -> Branch:
    plan, trunk, size = load_once(stored), load_once(first), rows.size(number)
    among, as_training = math.ceil(size / plan.most_rows), partial(_training, rows.like)
    some = as_training(joined([_one_in(piece, among) for piece in rows.pieces(number)]))
    depth = int(trunk.depths[trunk.ends[number]])
    return plan.branch(depth, some, size, lambda: map(as_training, rows.pieces(number)))


def _grafted(
    stored: Block, trunk: Block, branches: list[Block], rows: StoredRows
) -> TransformationTree:
    plan = load_once(stored)
    model = plan.grafted(load_once(trunk), [block.load() for block in branches])
    return plan.estimator.assemble(plan.estimator.plan(*rows.to_fit()), model)
