"""The kernel of the centering's trees."""

import numba
import numpy as np

from ctmcore._kernels.shallow import COUNT_BITS, _best_cut


@numba.njit
def twice_the_cut(sums, mean):
    """Only compiled code can call an inlined function."""
    return _best_cut(sums, mean, 7, 1)[1]


def test_a_cut_that_parts_only_the_missing_rows_ignores_the_memory_behind_the_slots():
    """Rounding decides whether they go left at 0, or right of the middle of the slots 2 and 3."""
    for behind in ([1], [0, 0, 0, 1]):
        cuts = {
            twice_the_cut(np.array([(total << COUNT_BITS) + 3, 0, 4, 0, *behind])[:4], total / 7)
            for total in range(1, 100)
        }
        assert cuts == {0, 2 + 3}
