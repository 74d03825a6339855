"""Grown trees as flat arrays, and the forest weights that they give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from ctmcore._kernels import nodes as layout
from ctmcore._kernels import weights as kernels
from ctmcore._kernels.jit import as_input
from ctmcore._kernels.lanes import aligned_zeros, padded
from ctmcore._kernels.newton import Neighborhoods
from ctmcore._kernels.nodes import CUT, LEFT, LEVEL_SET, RULE, START, STOP
from ctmcore.base.persistence import stored

_ROUTED_AT_ONCE = 16_384
_DENSE_COLUMNS, _DENSE_CELLS = 512, 2**17
_ALWAYS_AFFORDABLE = 2**20


@stored("Forest")
@dataclass(frozen=True, eq=False)
class Forest:
    """Any number of trees; a tree is a forest of one. `_kernels.nodes` describes the layout.

    `rows` lists the in-bag training rows, leaf by leaf. `in_bag` has a bit for each tree and row.
    """

    nodes: np.ndarray
    level_sets: np.ndarray
    roots: np.ndarray
    rows: np.ndarray
    in_bag: np.ndarray

    @classmethod
    def concatenate(cls, parts: Sequence["Forest"]) -> "Forest":
        if len(parts) == 1:
            return parts[0]
        nodes = np.concatenate([part.nodes for part in parts])
        sizes = np.array([(len(p.nodes), len(p.level_sets), len(p.rows)) for p in parts])
        offsets = (sizes.cumsum(axis=0) - sizes).astype(np.int32)
        node_offset, set_offset, row_offset = np.repeat(offsets, sizes[:, 0], axis=0).T
        nodes[:, LEFT] += node_offset
        nodes[:, CUT] += set_offset * (nodes[:, RULE] == LEVEL_SET)
        nodes[:, START] += row_offset
        nodes[:, STOP] += row_offset
        return cls(
            nodes,
            np.concatenate([part.level_sets for part in parts]),
            np.concatenate([p.roots + at for p, at in zip(parts, offsets[:, 0], strict=True)]),
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.in_bag for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.roots)

    @property
    def is_leaf(self) -> np.ndarray:
        return self.nodes[:, LEFT] == np.arange(len(self.nodes))

    @property
    def own_leaves(self) -> np.ndarray:
        """The `leaves` of one query for each node, with which `weights` sums up each leaf."""
        return np.where(self.is_leaf, np.arange(len(self.nodes)), -1)[None, :]

    @property
    def sizes(self) -> np.ndarray:
        """The number of in-bag rows in each node."""
        return self.nodes[:, STOP] - self.nodes[:, START]

    @property
    def splits(self) -> layout.Trees:
        return layout.Trees(
            as_input(self.nodes, np.int32),
            as_input(self.level_sets, np.uint8),
            as_input(self.roots, np.int32),
        )

    def without_rows(self) -> "Forest":
        """The splits alone, for a model that keeps its own values in the leaves."""
        return Forest(self.nodes, self.level_sets, self.roots, self.rows[:0], self.in_bag[:, :0])

    def first(self, count: int) -> "Forest":
        """The first so many trees."""
        if count >= len(self):
            return self
        end = self.roots[count]
        own = self.roots[:count], self.rows[: self.nodes[end, START]], self.in_bag[:count]
        return Forest(self.nodes[:end], self.level_sets, *own)

    def pruned(self, leaf: int) -> "Forest":
        """Much like the trees that would have grown with leaves of at least `leaf` rows.

        A node too small to split becomes a leaf. One too small even for that borrows the rows of
        its parent.
        """
        nodes, sizes = self.nodes.copy(), self.sizes
        parents = np.flatnonzero(~self.is_leaf & (sizes >= 2 * leaf))
        children = nodes[parents, LEFT, None] + np.arange(2)
        reached = np.append(self.roots, children)
        nodes[:, LEFT] = -1
        nodes[reached, LEFT] = reached
        nodes[parents, LEFT] = children[:, 0]
        lenders, side = np.nonzero(sizes[children] < leaf)
        nodes[children[lenders, side], START : STOP + 1] = nodes[parents[lenders], START : STOP + 1]
        return replace(self, nodes=nodes)

    def leaves(self, codes: np.ndarray, leave_out: np.ndarray | None = None) -> np.ndarray:
        """Trees × queries. Given each query's training row, trees that grew on it give −1."""
        found = np.empty((len(self), len(codes)), np.int32)
        block = min(len(codes) + 1, _ROUTED_AT_ONCE)
        work = np.empty((2, block), np.uint32), np.empty((block + 1, 4), np.intp)
        layout.route(self.splits, as_input(codes, np.uint16), found, *work)
        if leave_out is not None:
            bits = (128 >> (leave_out & 7)).astype(np.uint8)
            found |= -(self.in_bag.take(leave_out >> 3, axis=1) & bits > 0).view(np.int8)
        return found

    def weights(
        self,
        leaves: np.ndarray,
        columns: np.ndarray,
        shares: np.ndarray,
        n_columns: int,
        by_leaf_size: bool = True,
    ) -> sparse.csr_array:
        """The forest weights: queries × columns, summed over the trees.

        Each in-bag row i in a query's leaf adds shares[i] to the columns[i], such as its atoms.
        With `by_leaf_size`, that is divided by the number of rows in the leaf.
        """
        n_queries = leaves.shape[1]
        most = n_queries * n_columns + 1
        if most > _ALWAYS_AFFORDABLE:
            sizes = (self.nodes[leaves, STOP] - self.nodes[leaves, START]) * (leaves >= 0)
            most = int(np.minimum(sizes.sum(axis=0) * columns.shape[1], n_columns).sum()) + 1
        out = Neighborhoods(
            np.zeros(n_queries + 1, np.int64), np.empty(most, np.int32), np.empty(most)
        )
        found = self._found(leaves, by_leaf_size)
        targets = kernels.Targets(as_input(columns, np.int32), as_input(shares))
        if n_columns <= _DENSE_COLUMNS:
            block = min(n_queries + 1, _DENSE_CELLS // padded(n_columns))
            chains = np.zeros(len(self.nodes), np.int32), np.zeros(block, np.int32)
            work = kernels.Dense(aligned_zeros(block + 1, padded(n_columns)), *chains)
            kernels.accumulate_dense(found, targets, work, out)
        else:
            kernels.accumulate(found, targets, np.zeros(n_columns), out)
        used = out.indptr[-1]
        # SciPy would widen the indices to match a 64-bit indptr.
        indptr = out.indptr.astype(np.int32) if used < 2**31 else out.indptr
        return sparse.csr_array(
            (out.weights[:used], out.atoms[:used], indptr), shape=(n_queries, n_columns)
        )

    def weights_by_leaf(
        self,
        leaves: np.ndarray,
        columns: np.ndarray,
        shares: np.ndarray,
        n_columns: int,
        by_leaf_size: bool = True,
    ) -> sparse.csr_array:
        """As `weights`, for leaves with more rows than there are columns: each is summed once."""
        made_from, by_node = _LEAF_SUMS.get(self, (None, None))
        if made_from is not shares:
            by_node = self.weights(self.own_leaves, columns, shares, n_columns, by_leaf_size)
            _LEAF_SUMS[self] = shares, by_node
        return self.reached(leaves) @ by_node

    def leaf_means(self, leaves: np.ndarray, values: np.ndarray, column: np.ndarray) -> np.ndarray:
        """For each query, the mean over its leaves of its own `column` of the rows' `values`."""
        means = np.empty(len(column))
        kernels.leaf_means(self._found(leaves), as_input(values), as_input(column, np.intp), means)
        return means

    def _found(self, leaves: np.ndarray, by_leaf_size: bool = True) -> kernels.Leaves:
        arrays = (as_input(array, np.int32) for array in (leaves, self.nodes, self.rows))
        return kernels.Leaves._make((*arrays, bool(by_leaf_size)))

    def reached(self, leaves: np.ndarray) -> sparse.csr_array:
        """Queries × nodes, with a 1 for each leaf that a query falls into."""
        used = leaves.T >= 0
        indptr = np.append(0, used.sum(axis=1).cumsum()).astype(np.int32)
        reached = (np.ones(indptr[-1]), leaves.T[used], indptr)
        return sparse.csr_array(reached, shape=(len(used), len(self.nodes)))


# Kept beside the forests, so that they are neither stored nor sent to other processes.
_LEAF_SUMS = WeakKeyDictionary[Forest, tuple[np.ndarray, sparse.csr_array]]()
