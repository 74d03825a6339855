"""Random draws inside kernels, from Knuth's 64-bit linear congruential generator."""

import numpy as np

from ctmcore._kernels.jit import helper, inlined, kernel


@inlined
def _advanced(state: np.uint64) -> np.uint64:
    return state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)


@inlined
def _below(state: np.uint64, limit: int) -> np.intp:
    """Only the high bits are used, as the low ones repeat."""
    return np.intp(state >> np.uint64(33)) * limit >> 31


@inlined
def random_below(state: np.ndarray, limit: int) -> np.intp:
    state[0] = _advanced(state[0])
    return _below(state[0], limit)


@helper
def select(state: np.ndarray, n: int, out: np.ndarray) -> None:
    """Fill `out` with distinct random numbers below `n`, in order, by selection sampling."""
    now, number, count = state[0], 0, 0
    while count < len(out):
        now = _advanced(now)
        out[np.uintp(count)] = number
        count += _below(now, n - number) < len(out) - count
        number += 1
    state[0] = now


@kernel
def _subsample(state: np.ndarray, n: int, out: np.ndarray) -> None:
    select(state, n, out)


def subsample(n: int, size: int, seed: int) -> np.ndarray:
    """`size` distinct random numbers below `n`, in order. The seed must itself be random."""
    drawn = np.empty(min(size, n), np.int32)
    _subsample(np.array([seed], np.uint64), int(n), drawn)
    return drawn
