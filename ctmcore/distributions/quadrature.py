"""Rules for integrals over the probability p, such as the mean as the integral of the quantiles.

Both rules are even in the normal score of p, which suits the tails.
"""

import numpy as np
from scipy import special

_SCORES = np.linspace(-7, 7, 281)
NODES = special.ndtr(_SCORES)
"""The trapezoid rule, for smooth quantile functions."""
NODE_WEIGHTS = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()
BEYOND_NODES = special.ndtr(_SCORES[0] - (_SCORES[1] - _SCORES[0]) / 2)
"""The probability in each tail that the rules leave out."""

_REACH = -special.ndtri(BEYOND_NODES)
_EDGES = np.linspace(-_REACH, _REACH, 29)
_GAUSS_NODES, _GAUSS_WEIGHTS = special.roots_sh_legendre(3)


def piecewise_rule(cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for each row, whose integrand may jump or bend at its own `cuts`.

    `cuts` holds probabilities, rows × any number. Each piece gets Gauss's rule of three points.
    """
    own = special.ndtri(np.nan_to_num(cuts)).clip(-_REACH, _REACH)
    edges = np.sort(np.hstack([np.tile(_EDGES, (len(cuts), 1)), own]))
    scores = edges[:, :-1, None] + np.diff(edges)[:, :, None] * _GAUSS_NODES
    weights = np.exp(-(scores**2) / 2) * _GAUSS_WEIGHTS
    # Each piece gets exactly its probability, so that a spike counts with exactly its mass.
    weights *= (np.diff(special.ndtr(edges)) / weights.sum(axis=2))[:, :, None]
    shape = len(cuts), scores.shape[1] * scores.shape[2]
    weights = weights.reshape(shape)
    return special.ndtr(scores).reshape(shape), weights / weights.sum(axis=1, keepdims=True)
