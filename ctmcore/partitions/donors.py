"""A forest on partitions whose rows no grid can pool: those with shift terms, or with intervals.

A leaf keeps a few representatives of its rows instead. Each hands its weight to a *donor*: the row
of the table's sample that is most like it in its response and its terms. So local fits use the
likelihood of the sample, under weights that come from the whole table.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from ctmcore.base.persistence import stored
from ctmcore.base.randomness import Purpose, generator
from ctmcore.data.columns import distinct_rows, members_of
from ctmcore.data.rows import Training
from ctmcore.fitting.likelihood import Likelihood
from ctmcore.fitting.pooling import Pool, pool_rows
from ctmcore.forest.plan import WEIGHTS_PER_BLOCK, ForestPlan, Queries
from ctmcore.partitions.forest import EncodedPartition, PartitionedPlan, refuse_row_weights
from ctmcore.partitions.representatives import like_rows_together, representatives
from ctmcore.trees.bins import Binning
from ctmcore.trees.flat_trees import Forest

# The representatives that all trees together give a query, and the fewest in one leaf.
_IN_A_NEIGHBORHOOD, _FEWEST_IN_A_LEAF = 2_000, 16
# While trees grow, rows are alike if they share these bins: of the residual, of all shift terms
# together, and of anything else.
_RESIDUAL_BINS, _TERM_BINS, _OTHER_BINS = 32, 6, 3
_ROWS_FOR_BINS = 20_000
# In standard deviations: how far apart rows of different kinds are, and how much a level counts.
_APART, _OF_A_LEVEL = 1_000.0, 10.0


def needs_donors(plan: ForestPlan) -> bool:
    lower, upper = plan.response.bounds
    is_closed = (lower < upper) & np.isfinite(lower) & np.isfinite(upper)
    return bool(plan.settings.shift) or (not plan.family.discrete and bool(is_closed.any()))


@stored("DonorTrees")
@dataclass(frozen=True, eq=False)
class DonorTrees(Forest):
    """`sums`, `columns` and `starts` are a CSR matrix of weights: nodes × the sample's rows.

    `counts` are the rows that each node stands for. `in_bag` covers the rows of the sample.
    """

    counts: np.ndarray
    sums: np.ndarray
    columns: np.ndarray
    starts: np.ndarray


@dataclass(frozen=True, eq=False)
class _Points:
    """A plan's rows on the working scale, less any mean. Their terms give an `expected` value."""

    plan: ForestPlan
    lower: np.ndarray
    upper: np.ndarray
    expected: np.ndarray
    is_truncated: bool

    @classmethod
    def of(cls, plan: ForestPlan, slopes: np.ndarray, like: ForestPlan) -> Self:
        """They get the coordinates of the rows of `like`, even if none of them is truncated."""
        location = 0.0 if plan.centering is None else plan.centering.location
        lower, upper = (end - location for end in plan.family.working_ends(*plan.response.bounds))
        return cls(
            plan, lower, upper, (plan.terms * slopes).sum(axis=1), like.response.is_truncated
        )

    @cached_property
    def order(self) -> np.ndarray:
        return like_rows_together(self.lower, self.upper, self._shift, self.expected)

    def coordinates(self, rows: np.ndarray | slice) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The marks of each row's kind; and its residual, its terms, and its other numbers."""
        family, response = self.plan.family, self.plan.response[rows]
        ends = [self.lower[rows], self.upper[rows]]
        if self.is_truncated:
            ends += family.working_ends(*response.window)
        point = _finite_end(*ends[:2])
        lengths = [np.where(np.isfinite(end), end - point, 0.0) for end in ends[1:]]
        level = [point * _OF_A_LEVEL] if family.discrete else []
        kinds = [*map(np.isinf, ends), family.on_spike(response), *(self._shift[rows] > 0).T]
        return kinds, [point - self.expected[rows], *self.plan.terms[rows].T, *lengths, *level]

    def coarse_pool(self) -> Pool:
        """One row's atoms serve all rows that are like it, so that a node's fit has few terms."""
        kinds, numbers = self.coordinates(slice(None))
        n_shifts = self._shift.shape[1]
        most = [_RESIDUAL_BINS, *[_TERM_BINS // max(n_shifts, 1)] * n_shifts]
        most += [_OTHER_BINS] * (len(numbers) - len(most))
        some = self.order[:: math.ceil(len(self.order) / _ROWS_FOR_BINS)]
        bins = [
            Binning.numeric(x[some], max(n, 1)).codes(x) for x, n in zip(numbers, most, strict=True)
        ]
        first, cell = distinct_rows([*kinds, *bins])
        members = members_of(cell[self.order], len(first))
        middle = self.order[members.indices[(members.indptr[:-1] + members.indptr[1:]) // 2]]
        plan, centering = self.plan, self.plan.centering
        location = None if centering is None else centering.location[middle]
        pool = pool_rows(plan.family, plan.response[middle], plan.terms[middle], location=location)
        return pool._replace(members=pool.members[cell], shares=pool.shares[cell])

    @property
    def _shift(self) -> np.ndarray:
        """Without a term that only adjusts the fit."""
        return self.plan.terms[:, : self.plan.sample.shift_matrix.shape[1]]


@dataclass(frozen=True, eq=False)
class _Donors:
    """The sample's rows, like ones together, as points in whose `units` all coordinates count."""

    rows: np.ndarray
    units: np.ndarray
    search: KDTree

    @classmethod
    def of(cls, points: _Points) -> Self:
        kinds, numbers = points.coordinates(points.order)
        units = np.full(len(numbers), numbers[0].std())
        units[1 : 1 + points.plan.terms.shape[1]] = points.plan.terms.std(axis=0)
        units = np.append(np.full(len(kinds), 1 / _APART), np.where(units > 0, units, 1))
        return cls(points.order, units, KDTree(np.column_stack([*kinds, *numbers]) / units))

    def nearest(self, points: _Points, rows: np.ndarray) -> np.ndarray:
        """The position in `rows` of the donor for each of some other rows."""
        kinds, numbers = points.coordinates(rows)
        return self.search.query(np.column_stack([*kinds, *numbers]) / self.units)[1]


@dataclass(frozen=True, eq=False, kw_only=True)
class _CoarsePlan(ForestPlan):
    pool: Pool

    @cached_property
    def likelihood(self) -> Likelihood:
        return Likelihood(self.family, self.sample.shift, self.pool, self.weights)


@dataclass(frozen=True, eq=False)
class _EncodedForDonors(EncodedPartition):
    points: _Points
    donors: _Donors

    def grow(self, trees: range, guests: Iterable[Self] = ()) -> Forest:
        forest = self._coarse.grow(trees)
        is_used = np.logical_or(*self.members(forest, trees))
        rng = generator(self.plan.settings.seed, Purpose.PARTITION, trees.start)
        (sums, counts), in_bag = self._sums(forest, is_used, rng), self.of_sample(is_used)
        for guest in guests:
            everyone = np.ones((len(trees), len(guest.plan)), bool)
            more, counted = guest._sums(forest, everyone, rng)
            sums, counts, in_bag = sums + more, counts + counted, in_bag | guest.of_sample(everyone)
            del guest  # Or it would stay in memory while the next is read.
        found = sparse.coo_array(sums.sorted_indices())
        kept, weights = representatives(found.row, found.data, self._most, rng)
        starts = np.searchsorted(found.row[kept], np.arange(len(counts) + 1))
        matrix = weights.astype(np.float32), self.donors.rows[found.col[kept]].astype(np.int32)
        splits = forest.nodes, forest.level_sets, forest.roots, forest.rows[:0].copy()
        return DonorTrees(*splits, np.packbits(in_bag, axis=1), counts, *matrix, starts)

    @cached_property
    def _coarse(self) -> ForestPlan:
        return _CoarsePlan(**self.plan.base_fields(), pool=self.points.coarse_pool())

    @property
    def _most(self) -> int:
        return _per_leaf(self.plan)

    def _sums(
        self, forest: Forest, is_used: np.ndarray, rng: np.random.Generator
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """Nodes × donors, and the rows in each node, of the rows that each tree uses."""
        order, n_nodes = self.points.order, len(forest.nodes)
        weights, counts = self.plan.weights[order] * self.mean_weight, np.zeros(n_nodes, np.intp)
        sums = sparse.csr_array((n_nodes, len(self.donors.rows)))
        for number, used in enumerate(is_used):
            tree = replace(forest, roots=forest.roots[number : number + 1])
            leaves = np.where(used, tree.leaves(self.plan.sample.codes)[0], -1)[order]
            chosen, own = representatives(leaves, weights, self._most, rng)
            cells = leaves[chosen], self.donors.nearest(self.points, order[chosen])
            sums += sparse.csr_array((own, cells), sums.shape)
            counts += np.bincount(leaves + 1, minlength=n_nodes + 1)[1:]
        return sums, counts


@stored("DonorPlan")
@dataclass(frozen=True, eq=False, kw_only=True)
class DonorPlan(PartitionedPlan):
    """It has no `more_atoms`."""

    @property
    def block_rows(self) -> int:
        return max(WEIGHTS_PER_BLOCK // (self.settings.n_estimators * _per_leaf(self)), 64)

    def encoded(self, partition: int, rows: Training, numbers: np.ndarray) -> EncodedPartition:
        own = super().encoded(partition, rows, numbers)
        points = _Points.of(self.of_partition(own), self._slopes, self)
        return _EncodedForDonors(**vars(own), points=points, donors=self._donors)

    def of_partition(self, encoded: EncodedPartition) -> ForestPlan:
        """The partition's rows with the terms that local fits would give them."""
        return encoded.plan

    def part_of(self, shard: Forest) -> np.ndarray:
        return np.empty(0)

    def completed(self, parts: Sequence[np.ndarray]) -> Self:
        return self

    def shard_weights(
        self, forest: Forest, queries: Queries, by_row: bool = False
    ) -> sparse.csr_array:
        refuse_row_weights(by_row)
        assert isinstance(forest, DonorTrees)
        reached = forest.reached(forest.leaves(queries.codes, queries.leave_out))
        if self.settings.weighting == "leaf_size":
            reached.data /= np.maximum(forest.counts[reached.indices], 1)
        matrix = forest.sums.astype(np.float64), forest.columns, forest.starts
        by_node = sparse.csr_array(matrix, (len(forest.nodes), len(self)))
        return reached @ by_node @ self._to_atoms

    @cached_property
    def _to_atoms(self) -> sparse.csr_array:
        return self.likelihood.rows_to_atoms()

    @cached_property
    def _slopes(self) -> np.ndarray:
        """Those of a plain regression on the terms. It only has to tell like rows from others."""
        own = _Points.of(self, np.zeros(self.terms.shape[1]), self)
        x, y = self.terms - self.terms.mean(axis=0), _finite_end(own.lower, own.upper)
        return np.linalg.pinv(np.einsum("ri,rj->ij", x, x)) @ np.einsum("ri,r->i", x, y)

    @cached_property
    def _donors(self) -> _Donors:
        return _Donors.of(_Points.of(self, self._slopes, self))


def _per_leaf(plan: ForestPlan) -> int:
    return max(math.ceil(_IN_A_NEIGHBORHOOD / plan.settings.n_estimators), _FEWEST_IN_A_LEAF)


def _finite_end(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(lower), lower, np.where(np.isfinite(upper), upper, 0.0))
