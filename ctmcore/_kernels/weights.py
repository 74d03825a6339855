"""Forest weights, summed straight onto whatever each training row stands for."""

from typing import NamedTuple

import numpy as np

from ctmcore._kernels.jit import inlined, kernel
from ctmcore._kernels.lanes import add_scaled, clear, opaque
from ctmcore._kernels.newton import Neighborhoods
from ctmcore._kernels.nodes import START, STOP


class Targets(NamedTuple):
    """Training row i adds shares[i, k] to the column columns[i, k]."""

    columns: np.ndarray
    shares: np.ndarray


class Leaves(NamedTuple):
    """`found` is trees × queries, and −1 where a tree is not to be used."""

    found: np.ndarray
    nodes: np.ndarray
    rows: np.ndarray
    by_leaf_size: bool


class Dense(NamedTuple):
    """Room for a block of queries × columns, all zero. The last row of `sums` is for one leaf.

    The queries in a leaf are chained: `latest` goes by node, `earlier` by query, and 0 is the end.
    """

    sums: np.ndarray
    latest: np.ndarray
    earlier: np.ndarray


@kernel
def accumulate(leaves: Leaves, targets: Targets, sums: np.ndarray, out: Neighborhoods) -> None:
    """Fill the CSR matrix `out`, query × column. `sums` holds one zero for each column."""
    (found, nodes, rows, by_leaf_size), count = leaves, 0
    for query in range(found.shape[1]):
        first = count
        for node in found[:, query]:
            if node < 0:
                continue
            mates = rows[nodes[node, START] : nodes[node, STOP]]
            weight = 1 / len(mates) if by_leaf_size else 1.0
            for row in mates:
                for k in range(targets.columns.shape[1]):
                    column = np.uint32(targets.columns[np.uint32(row), k])
                    share = weight * targets.shares[np.uint32(row), k]
                    out.atoms[count] = column
                    count += (sums[column] == 0) & (share > 0)
                    sums[column] += share
        for entry in range(first, count):
            out.weights[entry] = sums[out.atoms[entry]]
            sums[out.atoms[entry]] = 0
        out.indptr[query + 1] = count


@kernel
def accumulate_dense(leaves: Leaves, targets: Targets, work: Dense, out: Neighborhoods) -> None:
    """As `accumulate`, for few columns. A leaf is summed once for all the queries that reach it."""
    (by_tree, nodes, rows, by_leaf_size), (sums, latest, earlier) = leaves, work
    own, count = len(sums) - 1, 0
    for first in range(0, by_tree.shape[1], own):
        for tree in range(len(by_tree)):
            found = by_tree[tree, first : first + own]
            for query in range(len(found)):
                if found[query] >= 0:
                    node = np.uint32(found[query])
                    earlier[query], latest[node] = latest[node], query + 1
            for query in range(len(found)):
                if found[query] < 0 or earlier[query]:
                    continue
                node = np.uint32(found[query])
                mates = rows[nodes[node, START] : nodes[node, STOP]]
                weight = 1 / len(mates) if by_leaf_size else 1.0
                _add_rows(mates, targets, sums[own])
                while latest[node]:
                    reaching = latest[node] - 1
                    add_scaled(sums, reaching, weight, sums, own)
                    latest[node] = earlier[np.uintp(reaching)]
                clear(sums, own)
        for query in range(min(own, by_tree.shape[1] - first)):
            for column in range(sums.shape[1]):
                at = np.uintp(count)
                out.atoms[at], out.weights[at] = column, sums[query, column]
                count += sums[query, column] > 0
            clear(sums, query)
            out.indptr[first + query + 1] = count


@inlined
def _add_rows(mates: np.ndarray, targets: Targets, sums: np.ndarray) -> None:
    for i in range(len(mates)):
        columns, shares = targets.columns[np.uint32(mates[i])], targets.shares[np.uint32(mates[i])]
        k = 0
        while k < len(columns):
            sums[np.uint32(columns[np.uintp(k)])] += shares[np.uintp(k)]
            k = opaque(k + 1)


@kernel
def leaf_means(leaves: Leaves, values: np.ndarray, column: np.ndarray, out: np.ndarray) -> None:
    """For each query, the mean over its leaves of its own `column` of the rows' `values`."""
    found, nodes, rows, _ = leaves
    for query in range(len(out)):
        own, total, count = values[:, column[query]], 0.0, 0
        for node in found[:, query]:
            if node < 0:
                continue
            mates, in_leaf = rows[nodes[node, START] : nodes[node, STOP]], 0.0
            for row in mates:
                in_leaf += own[np.uint32(row)]
            total, count = total + in_leaf / len(mates), count + 1
        out[query] = total / max(count, 1)


@kernel
def concentration(
    local: Neighborhoods, side: np.ndarray, heaviest: int, mass: np.ndarray, top: np.ndarray
) -> None:
    """Each query's total weight, and the share of it that says one and the same thing.

    That is the `heaviest` one or two atoms, or all those open on one side. `side` is 0 for closed
    atoms, 1 or 2 for the open ones, and −1 for truncation, which does not count.
    """
    for query in range(len(mass)):
        total = above = below = largest = second = 0.0
        for entry in range(local.indptr[query], local.indptr[query + 1]):
            kind, weight = side[local.atoms[entry]], local.weights[entry]
            if kind >= 0:
                total += weight
                above += weight * (kind == 1)
                below += weight * (kind == 2)
                second = max(second, min(largest, weight * (kind == 0)))
                largest = max(largest, weight * (kind == 0))
        mass[query] = total
        top[query] = max(max(above, below), largest + second * (heaviest > 1)) / total
