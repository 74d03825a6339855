"""The kernel of the centering's trees."""

import numba
import numpy as np

from ctmcore._kernels.shallow import COUNT_BITS, _best_cut


@numba.njit
def twice_the_cut(sums):
    """Only compiled code can call an inlined function."""
    return _best_cut(sums, 10.0, 10, 1)[1]


def test_a_cut_that_parts_only_the_missing_rows_ignores_the_memory_behind_the_slots():
    missing, present = (100 << COUNT_BITS) + 5, 5
    for behind in ([1], [0, 0, 0, 1]):
        sums = np.array([missing, 0, present, 0, *behind])[:4]
        assert twice_the_cut(sums) == 2 + 3
