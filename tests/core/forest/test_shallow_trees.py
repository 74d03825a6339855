"""The kernel of the centering's trees."""

import numpy as np

from ctmcore._kernels import shallow


def test_a_cut_that_parts_only_the_missing_rows_ignores_the_memory_behind_the_slots():
    missing, present = (100 << shallow.COUNT_BITS) + 5, 5
    for behind in ([1], [0, 0, 0, 1]):
        sums = np.array([missing, 0, present, 0, *behind])[:4]
        # Twice the middle of the slots 2 and 3.
        assert shallow._best_cut(sums, 10.0, 10, 1)[1] == 5
