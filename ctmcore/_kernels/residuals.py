"""Least-squares boosting: the sweeps of its additive start, its rounds, and its predictions."""

from typing import NamedTuple

import numpy as np

from ctmcore._kernels import shallow
from ctmcore._kernels.draws import select
from ctmcore._kernels.jit import kernel
from ctmcore._kernels.lanes import LANES, fused, load, plus, product, store
from ctmcore._kernels.nodes import LEFT, START, STOP, Trees

# So many rows stay in the fastest cache while a tree's splits go over them.
BLOCK_ROWS = 1_024


class Fold(NamedTuple):
    """The rows to grow on and to score, and all rows' weights.

    A weighted residual times `resolution` is rounded to a whole number for the histograms.
    """

    training: np.ndarray
    held_out: np.ndarray
    weights: np.ndarray
    rate: float
    resolution: float


class Rounds(NamedTuple):
    """The output. `values` go by node. `errors` are the held-out sums of squares, by tree."""

    trees: Trees
    values: np.ndarray
    errors: np.ndarray


@kernel
def boost(
    columns: shallow.Columns,
    shape: shallow.Shape,
    fold: Fold,
    residuals: np.ndarray,
    out: Rounds,
    work: shallow.Workspace,
    at: np.ndarray,
) -> tuple[int, int]:
    """Grow trees and take them from `residuals`. Returns the nodes and the set bytes used."""
    trees, weights, ids, packed = out.trees, fold.weights, work.ids[0], work.packed[0]
    n_nodes = sets_used = np.intp(0)
    for tree in range(len(trees.roots)):
        select(work.random, len(fold.training), ids)
        for i in range(len(ids)):
            row = ids[i] = fold.training[ids[i]]
            score = np.int64(np.rint(weights[row] * residuals[row] * fold.resolution))
            packed[i] = (score << shallow.COUNT_BITS) + 1
        root = trees.roots[tree] = n_nodes
        n_nodes, sets_used = shallow.grow(columns, shape, trees, root, sets_used, work)
        for number in range(root, n_nodes):
            node = trees.nodes[number]
            total, mass = 0.0, 1.0  # One average row's weight at zero steadies the small leaves.
            if node[LEFT] == number:
                for row in ids[node[START] : node[STOP]]:
                    total, mass = total + weights[row] * residuals[row], mass + weights[row]
            out.values[number] = fold.rate * total / mass
        for first in range(0, len(residuals), BLOCK_ROWS):
            block = residuals[first : first + BLOCK_ROWS]
            shallow.add_tree(columns, first, trees, root, out.values, -1.0, at, block)
        error = 0.0
        for row in fold.held_out:
            error += weights[row] * residuals[row] ** 2
        out.errors[tree] = error
    return n_nodes, sets_used


@kernel
def predict(
    codes: np.ndarray,
    intercept: float,
    effects: np.ndarray,
    trees: Trees,
    values: np.ndarray,
    total: np.ndarray,
    columns: shallow.Columns,
    at: np.ndarray,
) -> None:
    """Fill `total`, which starts at zero. `effects` has all bins of one covariate after another.

    `columns` has room for a block of the `codes` (rows × covariates).
    """
    for first in range(0, len(codes), BLOCK_ROWS):
        rows, block = codes[first : first + BLOCK_ROWS], total[first : first + BLOCK_ROWS]
        own = effects
        for j in range(len(columns.n_bins)):
            for i in range(len(block)):
                code = columns.codes[j, i] = rows[i, j]
                block[i] += own[code]
            own = own[columns.n_bins[j] :]
        for i in range(len(block)):
            block[i] += intercept
        for root in trees.roots:
            shallow.add_tree(columns, np.intp(0), trees, np.intp(root), values, 1.0, at, block)


@kernel
def step_and_sum(
    stepping: np.ndarray,
    steps: np.ndarray,
    summing: np.ndarray,
    weights: np.ndarray,
    residuals: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Take `steps` from `residuals` by one covariate's bins, and add them up by another's.

    Each matrix has a column for each fold. The sums are weighted.
    """
    for column in range(0, residuals.shape[1], LANES):
        for i in range(len(residuals)):
            left = fused(-1.0, load(steps, stepping[i], column), load(residuals, i, column))
            store(residuals, i, column, left)
            score = product(left, load(weights, i, column))
            store(sums, summing[i], column, plus(score, load(sums, summing[i], column)))
