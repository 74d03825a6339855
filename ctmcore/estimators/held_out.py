"""Held-out PITs by cross-validation, which is put off until they are needed."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ctmcore.base.errors import FitWarning, InputError
from ctmcore.base.randomness import Purpose, deal_folds, generator
from ctmcore.data.sample import Sample
from ctmcore.distributions.conformal import ENOUGH_HELD_OUT, HeldOutPits

FOLDS = 5
FIT_FAILURES = (InputError, ArithmeticError, np.linalg.LinAlgError)
"""What a refit to unlucky rows can raise, such as a response that came out constant."""

Refit = Callable[[Sample, int], Any]
"""Fits other rows with the same settings, and returns a model with `predict(values)`."""


class DeferredPits:
    """Most fits, such as those of a search or a bootstrap, are never asked for an interval.

    So the rows wait here, in memory only: pickling or saving computes the PITs and drops the rows.
    """

    def __init__(self, pits: HeldOutPits | None = None) -> None:
        self._pits = pits
        self._waiting: tuple[Refit, Sample] | None = None

    @classmethod
    def of(cls, refit: Refit, sample: Sample) -> "DeferredPits":
        deferred = cls()
        # The responses may be the caller's own array, which can change after the fit.
        deferred._waiting = refit, replace(sample, response=deepcopy(sample.response))
        return deferred

    def result(self) -> HeldOutPits | None:
        if (waiting := self._waiting) is not None:
            self._pits = _cross_validated(*waiting)
            self._waiting = None
        return self._pits

    def __reduce__(self) -> tuple:
        return DeferredPits, (self.result(),)


def folds_of(groups: np.ndarray | None, n_rows: int, seed: int) -> np.ndarray:
    """Each row's fold. The rows of a group stay together."""
    clusters = np.arange(n_rows) if groups is None else pd.factorize(groups)[0]
    return deal_folds(clusters, FOLDS, generator(seed, Purpose.HELD_OUT))


def folds_needed(n_folds: int, n_clusters: int) -> int:
    """A large sample needs only its first folds."""
    return min(math.ceil(n_folds * ENOUGH_HELD_OUT / n_clusters), n_folds)


def _cross_validated(refit: Refit, sample: Sample) -> HeldOutPits | None:
    """A fold whose refit fails is left out."""
    n_clusters = len(sample) if sample.groups is None else len(np.unique(sample.groups))
    if n_clusters < 2:
        return None
    folds = folds_of(sample.groups, len(sample), seed=0)
    pits = np.full((2, len(sample)), np.nan)
    for fold in np.unique(folds)[: folds_needed(FOLDS, n_clusters)]:
        held = folds == fold
        # The fit itself has given the warnings that concern the user.
        with suppress(*FIT_FAILURES), warnings.catch_warnings(action="ignore", category=FitWarning):
            distribution = refit(sample.take(~held), fold).predict(sample.values[held])
            pits[:, held] = distribution.pit_range(sample.response[held])
    return HeldOutPits.of(pits, sample.weights, sample.groups)
