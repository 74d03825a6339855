"""A forest on a table that no process holds. Each shard of trees grows on one partition.

The plan comes from a sample of the table. After its trees are grown, a shard adds up each leaf's
rows by atom (see `pooling`), so that no prediction needs the partition again.

Every row of the table also belongs to one tree, whose leaves count it even if the tree did not grow
on it. So the forest sees all rows, and its size does not grow with the partitions.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from ctmcore.base.errors import InputError
from ctmcore.base.persistence import stored
from ctmcore.data.columns import distinct_rows, members_of
from ctmcore.data.rows import Training
from ctmcore.fitting.design import Atoms
from ctmcore.fitting.likelihood import Likelihood
from ctmcore.forest.centering import Centering
from ctmcore.forest.plan import WEIGHTS_PER_BLOCK, ForestPlan, Queries, trees_per_shard
from ctmcore.forest.tuning import LEAF_GROWTH
from ctmcore.partitions.encoding import binned_like, folds_like, positions_in
from ctmcore.trees.flat_trees import Forest

_POINTS_BEYOND = 12
_CELLS_TO_A_SUM = 8


@stored("PooledTrees")
@dataclass(frozen=True, eq=False)
class PooledTrees(Forest):
    """Trees whose leaves hold weights on atoms instead of rows.

    `sums`, `columns` and `starts` are a CSR matrix of nodes × `atoms`. Each row of `atoms` holds an
    atom's lower end, upper end, sign and spike. `in_bag` covers the rows of the plan's sample.
    """

    atoms: np.ndarray
    sums: np.ndarray
    columns: np.ndarray
    starts: np.ndarray


class _LeafSums(NamedTuple):
    """What some rows add to a shard's nodes. `in_bag` marks them among the plan's sample."""

    atoms: np.ndarray
    weights: sparse.csr_array
    sizes: np.ndarray
    in_bag: np.ndarray

    def joined(self, other: "_LeafSums") -> "_LeafSums":
        atoms = np.concatenate([self.atoms, other.atoms])
        first, atom = distinct_rows(atoms[:, :3].T)
        both = sparse.hstack([self.weights, other.weights], format="csr")
        weights = both @ members_of(atom, len(first)).T
        return _LeafSums(
            atoms[first], weights, self.sizes + other.sizes, self.in_bag | other.in_bag
        )


@dataclass(frozen=True, eq=False)
class EncodedPartition:
    """One partition, ready for the `trees` that grow on it, if any.

    `sampled` gives, for each row of the plan's sample, its position in this partition or -1.
    """

    plan: ForestPlan
    trees: range
    sampled: np.ndarray
    mean_weight: float

    def grow(self, trees: range, guests: Iterable[Self] = ()) -> Forest:
        """`guests` are partitions on which no tree grows. All their rows join these trees."""
        plan, forest = self.plan, self.plan.grow(trees)
        is_drawn, is_added = self.members(forest, trees)
        pool = plan.likelihood.pool
        given = pool.members, self._shares, len(pool.atoms.sign)
        weights = forest.weights(forest.own_leaves, *given, by_leaf_size=False)
        sums = _LeafSums(
            _atom_table(plan.likelihood), weights, forest.sizes, self.of_sample(is_drawn)
        )
        sums = sums.joined(self._routed(forest, is_added))
        for guest in guests:
            sums = sums.joined(guest._routed(forest, np.ones((len(trees), len(guest.plan)), bool)))
            del guest  # Or it would stay in memory while the next is read.

        weights = sums.weights
        if plan.settings.weighting == "leaf_size":
            weights = sparse.diags_array(1 / np.maximum(sums.sizes, 1), format="csr") @ weights
        splits = forest.nodes, forest.level_sets, forest.roots, forest.rows[:0].copy()
        # Single precision halves the model, and errs far less than sampling does.
        matrix = weights.data.astype(np.float32), weights.indices.astype(np.int32), weights.indptr
        return PooledTrees(*splits, np.packbits(sums.in_bag, axis=1), sums.atoms, *matrix)

    @property
    def _shares(self) -> np.ndarray:
        """Each partition's weights have a mean of 1, and must go back to the scale of them all."""
        return self.plan.likelihood.shares * self.mean_weight

    def members(self, forest: Forest, trees: range) -> tuple[np.ndarray, np.ndarray]:
        """Trees × rows: those that each tree drew, and the others that belong to it."""
        sample = self.plan.sample
        is_drawn = np.unpackbits(forest.in_bag, axis=1, count=len(sample)).astype(bool)
        owners = sample.by_row(np.arange(sample.n_groups)) % len(self.trees)
        return is_drawn, (np.array(trees)[:, None] == self.trees.start + owners) & ~is_drawn

    def of_sample(self, is_used: np.ndarray) -> np.ndarray:
        """Marks on this partition's rows, as marks on the rows of the plan's sample."""
        return is_used[:, self.sampled] & (self.sampled >= 0)

    def _routed(self, forest: Forest, is_used: np.ndarray) -> _LeafSums:
        """The sums of the rows that `is_used` marks for each tree. No row is marked twice."""
        codes, likelihood = self.plan.sample.codes, self.plan.likelihood
        leaves = np.full(len(codes), -1)
        for number, rows in enumerate(map(np.flatnonzero, is_used)):
            tree = replace(forest, roots=forest.roots[number : number + 1])
            leaves[rows] = tree.leaves(codes.take(rows, axis=0))[0]
        atoms, members, shares = _atom_table(likelihood), likelihood.pool.members, self._shares
        starts = np.arange(0, members.size + 1, members.shape[1])
        by_row = sparse.csr_array(
            (shares.ravel(), members.ravel(), starts), (len(codes), len(atoms))
        )
        by_node = members_of(leaves, len(forest.nodes))
        return _LeafSums(atoms, by_node @ by_row, np.diff(by_node.indptr), self.of_sample(is_used))


@stored("PartitionedPlan")
@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedPlan(ForestPlan):
    """The plan of the sample, whose rows are the only ones that can be predicted out of bag.

    `numbers` are the numbers of the sample's rows in the table, in order. `more_atoms` are those
    that only the partitions have, laid out as in `PooledTrees`.
    """

    partitions: int
    partition_rows: int
    numbers: np.ndarray
    more_atoms: np.ndarray

    @classmethod
    def for_table(
        cls,
        plan: ForestPlan,
        numbers: np.ndarray,
        rows: int,
        partitions: int,
        is_tuned: bool,
        **more: Any,
    ) -> Self:
        """For a table of so many `rows`. A leaf size that `is_tuned` grows with a tree's rows."""
        own, each = plan.base_fields(), rows // partitions
        if is_tuned:
            leaf = plan.settings.min_samples_leaf * max(each / len(plan), 1) ** LEAF_GROWTH
            own["settings"] = replace(plan.settings, min_samples_leaf=round(leaf))
        own["grid"] = _reaching_out(own["grid"])
        return cls(
            **own,
            **more,
            partitions=partitions,
            partition_rows=each,
            numbers=numbers[plan.sample.kept],
            more_atoms=np.empty((0, 4)),
        )

    @property
    def trees_by_partition(self) -> list[list[range]]:
        """The shards that grow on each partition. With too few trees, the last ones have none."""
        total, size = self.settings.n_estimators, trees_per_shard(self.partition_rows)
        shares = np.array_split(np.arange(total), min(self.partitions, total))
        ranges = [range(share[0], share[-1] + 1) for share in shares]
        return [[own[start : start + size] for start in range(0, len(own), size)] for own in ranges]

    def guests(self, partition: int) -> range:
        """The partitions without a tree whose rows join the one tree of this partition."""
        trees = self.settings.n_estimators
        return range(partition + trees, self.partitions, trees)

    @property
    def shards(self) -> list[range]:
        return [shard for own in self.trees_by_partition for shard in own]

    @property
    def rows_to_draw_from(self) -> int:
        return self.partition_rows

    @property
    def block_rows(self) -> int:
        """Large, because a saved forest reads all of its shards again for every block."""
        return max(WEIGHTS_PER_BLOCK // len(self.likelihood.pool.atoms.sign), 64)

    def held(self, shards: Sequence[Forest]) -> Sequence[Forest]:
        """As they are given, so that a saved forest has only one in memory at a time."""
        return shards

    def encoded(self, partition: int, rows: Training, numbers: np.ndarray) -> EncodedPartition:
        """`numbers` are those of the rows in the table, in order.

        Each covariate to split on is categorical, so that only its categories need to be binned.
        """
        binned, sampled = binned_like(self.sample, rows), positions_in(numbers, self.numbers)
        own = self.trees_by_partition[partition : partition + 1]
        plan = replace(ForestPlan(**self.base_fields()), sample=binned)
        if self.centering is not None:
            # As on a whole table, each row is centered by one fold's model, which never saw it.
            folds = folds_like(self.centering, len(binned), sampled)
            plan = replace(plan, centering=replace(self.centering, folds=folds))
            location = plan.center(binned.codes, np.arange(len(binned)))
            assert location is not None
            plan = replace(plan, centering=Centering(self.centering.models, folds, location))
        mean_weight = 1.0 if rows.weights is None else float(rows.weights.mean())
        trees = range(own[0][0].start, own[0][-1].stop) if own else range(0)
        return EncodedPartition(plan, trees, sampled, mean_weight)

    def part_of(self, shard: Forest) -> np.ndarray:
        """What the plan must know of a grown shard: here, its atoms."""
        assert isinstance(shard, PooledTrees)
        return shard.atoms

    def completed(self, parts: Sequence[np.ndarray]) -> Self:
        """The plan that can predict, given the parts of all shards."""
        known = _atom_table(self.likelihood)
        every = np.concatenate([known, *parts])
        first = distinct_rows(every[:, :3].T)[0]
        return replace(self, more_atoms=every[first[first >= len(known)]])

    @cached_property
    def likelihood(self) -> Likelihood:
        """That of the sample, where the atoms that only the partitions have get no weight."""
        own = super().likelihood
        if not len(self.more_atoms):
            return own
        lower, upper, sign, spikes = np.concatenate([_atom_table(own), self.more_atoms]).T
        atoms = Atoms(lower, upper, sign, np.empty((len(sign), 0)), np.zeros(len(sign), np.int32))
        return replace(own, pool=own.pool._replace(atoms=atoms, spikes=spikes))

    def shard_weights(
        self, forest: Forest, queries: Queries, by_row: bool = False
    ) -> sparse.csr_array:
        refuse_row_weights(by_row)
        assert isinstance(forest, PooledTrees)
        known = _atom_table(self.likelihood)
        first, atom = distinct_rows(np.concatenate([known, forest.atoms])[:, :3].T)
        columns = first[atom[len(known) :]].astype(np.int32)[forest.columns]
        sums = forest.sums.astype(np.float64), columns, forest.starts
        by_node = sparse.csr_array(sums, (len(forest.nodes), len(known)))
        reached = forest.reached(forest.leaves(queries.codes, queries.leave_out))
        # Large leaves hold most atoms, and a dense product is then several times as quick.
        is_dense = len(forest.nodes) * len(known) <= _CELLS_TO_A_SUM * by_node.nnz
        return sparse.csr_array(reached @ (by_node.toarray() if is_dense else by_node))


def refuse_row_weights(are_wanted: bool) -> None:
    if are_wanted:
        raise InputError(
            "A forest that was grown on partitions keeps no weights of single rows. Raise "
            "`partition_rows` in [data] above the number of rows."
        )


def _reaching_out(grid: np.ndarray) -> np.ndarray:
    """The sample's grid, continued in growing steps. A row beyond it would need its own atom."""
    if not len(grid):
        return grid
    steps = np.ptp(grid) / len(grid) * 2.0 ** np.arange(_POINTS_BEYOND)
    return np.concatenate([grid[0] - steps[::-1], grid, grid[-1] + steps])


def _atom_table(likelihood: Likelihood) -> np.ndarray:
    return np.column_stack([*likelihood.pool.atoms[:3], likelihood.pool.spikes])
