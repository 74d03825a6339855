"""A few weighted rows that stand for all the rows of a leaf.

They are evenly spaced in the leaf's weight, along an order that keeps like rows together. The error
of k such rows falls nearly like 1 / k, where that of a random sample falls like 1 / √k. The first
lies at random, so every row counts for its own weight on average.
"""

import numpy as np

from ctmcore.data.columns import members_of


def like_rows_together(
    lower: np.ndarray, upper: np.ndarray, shift: np.ndarray, expected: np.ndarray | float = 0.0
) -> np.ndarray:
    """An order of rows: by the signs of the shift terms, by censoring, and then by the response.

    The response lies between `lower` and `upper`, and counts less what is `expected` of it.
    """
    point = np.where(np.isfinite(lower), lower, upper) - expected
    order = np.argsort(point, kind="stable")
    for kind in (np.isinf(lower), np.isinf(upper), *(shift > 0).T):
        order = order[np.argsort(kind[order], kind="stable")]
    return order


def representatives(
    leaves: np.ndarray, weights: np.ndarray, most: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """At most so many rows of each leaf, leaf by leaf, and the weight that each stands for.

    The rows are given with like ones together. A row whose leaf is −1 is left out.
    """
    members = members_of(leaves, leaves.max(initial=0) + 1)
    rows, sizes = members.indices, np.diff(members.indptr)
    steps = np.repeat(np.where(sizes > most, members @ weights / most, np.inf), sizes)
    passed = np.floor(np.cumsum(weights[rows] / steps) + rng.random())
    hits, is_small = np.diff(passed, prepend=0), np.isinf(steps)
    kept = np.flatnonzero(is_small | (hits > 0))
    rows, is_small = rows[kept], is_small[kept]
    return rows, np.where(is_small, weights[rows], np.maximum(hits[kept], 1) * steps[kept])
