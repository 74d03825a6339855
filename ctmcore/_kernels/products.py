"""Sums of outer products, from which come gradients, information matrices and covariances."""

from typing import NamedTuple

import numpy as np

from ctmcore._kernels.jit import helper
from ctmcore._kernels.lanes import LANES, aligned_zeros, fused, load, padded, store

BATCH = 64
_ROWS_AT_ONCE = 4
_WIDE = 16


class Products(NamedTuple):
    """A batch of the outer products of factors[k] and vectors[k], and their running `total`."""

    factors: np.ndarray
    vectors: np.ndarray
    picks: np.ndarray
    total: np.ndarray


def products(size: int) -> Products:
    """For a square matrix of this size, with one more row below it."""
    return Products(
        aligned_zeros(BATCH, padded(size + 1)),
        aligned_zeros(BATCH, padded(size)),
        np.arange(BATCH, dtype=np.uint32),
        aligned_zeros(padded(size + 1, _ROWS_AT_ONCE), padded(size)),
    )


@helper
def add_products(batch: Products, count: int) -> None:
    """Add the first `count` products in their order. Four rows of the total stay in registers."""
    factors, vectors, picks, total = batch
    for j in range(0, len(total), _ROWS_AT_ONCE):
        row, picked = np.uintp(j), count
        if vectors.shape[1] > _WIDE:  # Wide designs are mostly zeros.
            picked = 0
            for k in range(count):
                picks[np.uintp(picked)] = k
                x = factors[k, row:]
                picked += abs(x[0]) + abs(x[1]) + abs(x[2]) + abs(x[3]) != 0
        for column in range(0, vectors.shape[1], LANES):
            a, b = load(total, j, column), load(total, j + 1, column)
            c, d = load(total, j + 2, column), load(total, j + 3, column)
            for pick in range(picked):
                x, vector = factors[picks[pick], row:], load(vectors, picks[pick], column)
                a, b = fused(x[0], vector, a), fused(x[1], vector, b)
                c, d = fused(x[2], vector, c), fused(x[3], vector, d)
            store(total, j, column, a)
            store(total, j + 1, column, b)
            store(total, j + 2, column, c)
            store(total, j + 3, column, d)
