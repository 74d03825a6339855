"""Random streams that depend on what they are for, never on who draws them."""

from enum import IntEnum

import numpy as np
from sklearn.utils import check_random_state

RandomState = int | np.random.RandomState | np.random.Generator | None


class Purpose(IntEnum):
    """Published figures rest on these numbers: add to them, never change one."""

    TREE = 1
    FOLDS = 2
    CENTERING = 3
    PILOT = 4
    IMPORTANCE = 5
    REFIT = 6
    PARAMETRIC = 7
    SURVEY = 8
    LIKELIHOOD_RATIO = 9
    WORLD = 10
    DIAGNOSTICS = 11
    SIMULATION = 12
    SCREENING = 14
    PARTITION = 20
    EFFECTS = 31
    HETEROGENEITY = 32
    HELD_OUT = 41
    AREAS = 42
    EXPLANATION = 51


def generator(seed: int, purpose: Purpose, *index: int) -> np.random.Generator:
    """The stream for one purpose and, say, one tree."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(purpose), *index)))


def derived_seed(seed: int, purpose: Purpose, *index: int) -> int:
    """A seed for a whole fit that is part of a larger job."""
    return int(generator(seed, purpose, *index).integers(2**63))


def resolve_seed(random_state: RandomState) -> int:
    """The integer behind scikit-learn's `random_state`, drawn if it is not one."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int(check_random_state(random_state).randint(2**31 - 1))


def bounded_rows(n_rows: int, most: int, rng: np.random.Generator) -> np.ndarray:
    """All rows, or a sorted random `most` of them."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(rng.choice(n_rows, most, replace=False))


def deal_folds(clusters: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's fold, given its cluster's number from 0. The rows of a cluster stay together."""
    return rng.permutation(clusters.max() + 1)[clusters] % count
