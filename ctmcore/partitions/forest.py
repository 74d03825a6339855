"""A forest on a table that no process holds. Each shard of trees grows on one partition.

The plan comes from a sample of the table. After its trees are grown, a shard adds up each leaf's
rows by atom (see `pooling`), so that no prediction needs the partition again.

Every row of the table also belongs to one tree, whose leaves count it even if the tree did not grow
on it. So the forest sees all rows, and its size does not grow with the partitions.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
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
from ctmcore.trees.binned import BinnedSample
from ctmcore.trees.flat_trees import Forest

_POINTS_BEYOND = 12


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

    def grow(self, trees: range, guests: Iterable["EncodedPartition"] = ()) -> PooledTrees:
        """`guests` are partitions on which no tree grows. All their rows join these trees."""
        plan, forest = self.plan, self.plan.grow(trees)
        is_drawn = np.unpackbits(forest.in_bag, axis=1, count=len(plan)).astype(bool)
        pool = plan.likelihood.pool
        given = pool.members, self._shares, len(pool.atoms.sign)
        weights = forest.weights(forest.own_leaves, *given, by_leaf_size=False)
        sums = _LeafSums(_atom_table(plan.likelihood), weights, forest.sizes, self._in(is_drawn))
        owners = plan.sample.by_row(np.arange(plan.sample.n_groups)) % len(self.trees)
        is_own = np.array(trees)[:, None] == self.trees.start + owners
        sums = sums.joined(self._routed(forest, is_own & ~is_drawn))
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

    def _in(self, is_used: np.ndarray) -> np.ndarray:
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
        return _LeafSums(atoms, by_node @ by_row, np.diff(by_node.indptr), self._in(is_used))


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
    def of(
        cls, plan: ForestPlan, numbers: np.ndarray, rows: int, partitions: int, is_tuned: bool
    ) -> Self:
        """For a table of so many `rows`. A leaf size that `is_tuned` grows with a tree's rows."""
        own, each = plan.base_fields(), rows // partitions
        if is_tuned:
            leaf = plan.settings.min_samples_leaf * max(each / len(plan), 1) ** LEAF_GROWTH
            own["settings"] = replace(plan.settings, min_samples_leaf=round(leaf))
        own["grid"] = _reaching_out(own["grid"])
        return cls(
            **own,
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
        binned, own = self._binned(rows), self.trees_by_partition[partition : partition + 1]
        sampled = np.minimum(np.searchsorted(numbers, self.numbers), len(numbers) - 1)
        is_here = numbers[sampled] == self.numbers
        plan = replace(ForestPlan(**self.base_fields()), sample=binned)
        if self.centering is not None:
            # As on a whole table, each row is centered by one fold's model, which never saw it.
            folds = (np.arange(len(binned)) % len(self.centering.models)).astype(np.uint8)
            folds[sampled[is_here]] = self.centering.folds[is_here]
            plan = replace(plan, centering=replace(self.centering, folds=folds))
            location = plan.center(binned.codes, np.arange(len(binned)))
            assert location is not None
            plan = replace(plan, centering=Centering(self.centering.models, folds, location))
        mean_weight = 1.0 if rows.weights is None else float(rows.weights.mean())
        trees = range(own[0][0].start, own[0][-1].stop) if own else range(0)
        return EncodedPartition(plan, trees, np.where(is_here, sampled, -1), mean_weight)

    def with_atoms(self, of_shards: Sequence[np.ndarray]) -> Self:
        """The plan that can predict, given the `atoms` of all grown shards."""
        known = _atom_table(self.likelihood)
        every = np.concatenate([known, *of_shards])
        first = distinct_rows(every[:, :3].T)[0]
        return replace(self, more_atoms=every[first[first >= len(known)]])

    @cached_property
    def likelihood(self) -> Likelihood:
        """That of the sample, where the atoms that only the partitions have get no weight."""
        own = super().likelihood
        lower, upper, sign, spikes = np.concatenate([_atom_table(own), self.more_atoms]).T
        atoms = Atoms(lower, upper, sign, np.empty((len(sign), 0)), np.zeros(len(sign), np.int32))
        return replace(own, pool=own.pool._replace(atoms=atoms, spikes=spikes))

    def shard_weights(
        self, forest: Forest, queries: Queries, by_row: bool = False
    ) -> sparse.csr_array:
        if by_row:
            raise InputError(
                "A forest that was grown on partitions keeps no weights of single rows. Raise "
                "`partition_rows` in [data] above the number of rows."
            )
        assert isinstance(forest, PooledTrees)
        leaves = forest.leaves(queries.codes, queries.leave_out)
        sums = forest.sums.astype(np.float64), forest.columns, forest.starts
        by_node = sparse.csr_array(sums, (len(forest.nodes), len(forest.atoms)))
        weights = forest.reached(leaves) @ by_node

        known = _atom_table(self.likelihood)
        first, atom = distinct_rows(np.concatenate([known, forest.atoms])[:, :3].T)
        columns = first[atom[len(known) :]].astype(np.int32)[weights.indices]
        return sparse.csr_array(
            (weights.data, columns, weights.indptr), (leaves.shape[1], len(known))
        )

    def _binned(self, rows: Training) -> BinnedSample:
        sample, bins, n_rows = self.sample, self.sample.bins, len(rows.response)
        codes = np.zeros((sample.codes.shape[1], n_rows), np.uint16)
        for own, position, binning in zip(codes, bins.positions, bins.binnings, strict=False):
            column = self.features.columns[position]
            values = rows.X[column.name].array
            levels = column.encode(pd.Series(values.categories), "missing")
            own[:] = binning.codes(np.append(levels, np.nan)).astype(np.uint16)[values.codes]
        weights = np.ones(n_rows) if rows.weights is None else rows.weights / rows.weights.mean()
        return replace(
            sample,
            codes=np.ascontiguousarray(codes.T),
            shift_matrix=np.empty((n_rows, 0)),
            response=rows.response,
            weights=weights,
            groups=None if rows.groups is None else pd.factorize(rows.groups)[0].astype(np.int32),
            kept=np.ones(n_rows, bool),
        )


def _reaching_out(grid: np.ndarray) -> np.ndarray:
    """The sample's grid, continued in growing steps. A row beyond it would need its own atom."""
    if not len(grid):
        return grid
    steps = np.ptp(grid) / len(grid) * 2.0 ** np.arange(_POINTS_BEYOND)
    return np.concatenate([grid[0] - steps[::-1], grid, grid[-1] + steps])


def _atom_table(likelihood: Likelihood) -> np.ndarray:
    return np.column_stack([*likelihood.pool.atoms[:3], likelihood.pool.spikes])
