"""Cholesky factors of small matrices that may be singular."""

import math

import numpy as np

from ctmcore._kernels.jit import helper


@helper
def factorize(
    matrix: np.ndarray,
    order: np.ndarray,
    count: int,
    ridge: float,
    tolerance: float,
    factor: np.ndarray,
) -> int:
    """Factor the submatrix of the rows and columns order[:count], and return its rank.

    The diagonal of `factor` holds reciprocals. A column that keeps no more than `tolerance` of its
    diagonal, given the earlier ones, is left out: its reciprocal is 0.
    """
    rank = 0
    for i in range(count):
        for j in range(i):
            rest = matrix[order[i], order[j]]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            factor[i, j] = rest * factor[j, j]
        diagonal = matrix[order[i], order[i]]
        rest = diagonal + ridge * (abs(diagonal) + 1e-3)
        for k in range(i):
            rest -= factor[i, k] * factor[i, k]
        independent = rest > tolerance * abs(diagonal)
        factor[i, i] = 1 / math.sqrt(rest) if independent else 0.0
        rank += independent
    return rank


@helper
def solve_lower(factor: np.ndarray, count: int, vector: np.ndarray) -> None:
    for i in range(count):
        rest = vector[i]
        for k in range(i):
            rest -= factor[i, k] * vector[k]
        vector[i] = rest * factor[i, i]


@helper
def solve_upper(factor: np.ndarray, count: int, vector: np.ndarray) -> None:
    for i in range(count - 1, -1, -1):
        rest = vector[i]
        for k in range(i + 1, count):
            rest -= factor[k, i] * vector[k]
        vector[i] = rest * factor[i, i]
