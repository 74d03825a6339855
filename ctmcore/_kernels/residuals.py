"""The steps of least-squares boosting around the growing of a tree."""

import numpy as np

from ctmcore._kernels.jit import kernel
from ctmcore._kernels.lanes import opaque


@kernel
def fit_leaves(
    leaves: np.ndarray,
    in_bag: np.ndarray,
    weights: np.ndarray,
    rate: float,
    residuals: np.ndarray,
    scores: np.ndarray,
    values: np.ndarray,
    masses: np.ndarray,
) -> None:
    """Give each leaf `rate` times its mean residual in bag, and take that from all its rows.

    `scores` is kept at weights × residuals. `values` and `masses` go by node and start at zero.
    """
    for i in range(len(in_bag)):
        row = np.uintp(in_bag[i])
        leaf = np.uint32(leaves[row])
        values[leaf] += scores[row]
        masses[leaf] += weights[row]
    for node in range(len(values)):
        # One average row's weight at zero steadies the small leaves.
        values[node] = rate * values[node] / (masses[node] + 1)
    for j in range(len(leaves)):
        residuals[j] -= values[np.uint32(leaves[j])]
        scores[j] = weights[j] * residuals[j]


@kernel
def add_values(leaves: np.ndarray, values: np.ndarray, total: np.ndarray) -> None:
    """Add the values of trees × queries, tree by tree, so that no sum depends on its batch."""
    for tree in range(len(leaves)):
        for query in range(len(total)):
            total[query] += values[np.uint32(leaves[tree, query])]


@kernel
def sum_by_bin(
    codes: np.ndarray, weights: np.ndarray, values: np.ndarray, sums: np.ndarray
) -> None:
    """Add weights × values (rows × folds) to `sums` (bins × folds)."""
    for i in range(len(codes)):
        fold = 0
        while fold < sums.shape[1]:
            k = np.uintp(fold)
            sums[codes[i], k] += weights[i, k] * values[i, k]
            fold = opaque(fold + 1)


@kernel
def subtract_by_bin(codes: np.ndarray, steps: np.ndarray, values: np.ndarray) -> None:
    """Take `steps` (bins × folds) from `values` (rows × folds)."""
    for i in range(len(codes)):
        fold = 0
        while fold < steps.shape[1]:
            values[i, np.uintp(fold)] -= steps[codes[i], np.uintp(fold)]
            fold = opaque(fold + 1)
