"""Forest weights, summed straight onto whatever each training row stands for."""

from typing import NamedTuple

import numpy as np

from ctmcore._kernels.jit import inlined, kernel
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


@kernel
def accumulate(leaves: Leaves, targets: Targets, sums: np.ndarray, out: Neighborhoods) -> None:
    """Fill the CSR matrix `out`, query × column. `sums` holds one zero for each column."""
    found, nodes, rows, by_leaf_size = leaves
    # Scanning a few columns afterward is cheaper than noting each one that is touched.
    scan = len(sums) <= 512
    count = 0
    for query in range(found.shape[1]):
        first = count
        for tree in range(found.shape[0]):
            node = found[tree, query]
            if node < 0:
                continue
            start, stop = np.uintp(nodes[node, START]), np.uintp(nodes[node, STOP])
            weight = 1 / (stop - start) if by_leaf_size else 1.0
            mates, width = rows[start:stop], targets.columns.shape[1]
            if scan and width == 2:  # The usual case gets a loop without a loop inside it.
                _add_pairs(mates, weight, targets, sums)
                continue
            for row in mates:
                for k in range(width):
                    column = np.uint32(targets.columns[np.uint32(row), k])
                    share = weight * targets.shares[np.uint32(row), k]
                    if not scan:
                        out.atoms[count] = column
                        count += (sums[column] == 0) & (share > 0)
                    sums[column] += share
        if scan:
            for column in range(len(sums)):
                out.atoms[count] = column
                count += sums[column] > 0
        for entry in range(first, count):
            out.weights[entry] = sums[out.atoms[entry]]
            sums[out.atoms[entry]] = 0
        out.indptr[query + 1] = count


@inlined
def _add_pairs(mates: np.ndarray, weight: float, targets: Targets, sums: np.ndarray) -> None:
    for i in range(len(mates)):
        columns, shares = targets.columns[np.uint32(mates[i])], targets.shares[np.uint32(mates[i])]
        first, second = np.uint32(columns[0]), np.uint32(columns[1])
        on_first, on_second = weight * shares[0], weight * shares[1]
        sums[first] += on_first
        sums[second] += on_second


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
