"""Binary search without branches, several times as quick as NumPy's on values in random order."""

import numpy as np

from ctmcore._kernels.jit import as_input, kernel


@kernel
def _search(edges: np.ndarray, x: np.ndarray, below: np.ndarray) -> None:
    # All values take each halving together, so that their memory reads overlap.
    for start in range(0, len(x), 256):
        half = (len(edges) + 1) // 2
        while half:
            for i in range(np.uintp(start), np.uintp(min(start + 256, len(x)))):
                below[i] += half * (edges[np.uint32(below[i] + half - 1)] < x[i])
            half //= 2


def count_below(edges: np.ndarray, x: np.ndarray) -> np.ndarray:
    """How many of the sorted `edges` lie below each x; none for NaN."""
    padded = np.full(2 ** len(edges).bit_length() - 1, np.inf)
    padded[: len(edges)] = edges
    below = np.zeros(len(x), np.int32)
    _search(as_input(padded), as_input(x), below)
    return below
