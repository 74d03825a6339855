"""Comparing candidates on few rows first, and on more only while the choice is in doubt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from ctmcore.distributions.distribution import Status
from ctmcore.forest.fitted_forest import FittedForest

Trial = TypeVar("Trial")

_PROBABILITIES = np.arange(0.05, 1, 0.1)
_FIRST_ROWS = 500
_ROWS_GROWTH = 3
_STANDARD_ERRORS = 2
# A standard error knows nothing of rare rows that have not come up yet. One such row may well
# change the total loss by this much.
_UNSEEN_LOSS = 2


def row_scores(forest: FittedForest, rows: np.ndarray) -> np.ndarray:
    """Rows × 2, out of bag: the log score, plus 1 if the fit failed; and the mean pinball loss.

    Censored and truncated responses have no pinball loss, and all get the same number for it.
    """
    distribution, response = forest.out_of_bag(rows), forest.plan.response[rows]
    log_score = (distribution.status & Status.NOT_CONVERGED > 0) - distribution.log_likelihood(
        response
    )
    if not forest.plan.response.is_complete:
        return np.column_stack([log_score, np.ones(len(rows))])
    error = distribution.quantile(_PROBABILITIES, codes=True) - response.values[:, None]
    return np.column_stack([log_score, (error * ((error > 0) - _PROBABILITIES)).mean(axis=1)])


@dataclass(frozen=True, eq=False)
class Losses:
    """The mean log score plus the logarithm of the CRPS, and each row's part in its error."""

    total: float
    errors: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, weights: np.ndarray) -> Self:
        """From `row_scores`. Rows that were never out of bag are the same in every trial."""
        scored = ~np.isnan(scores).any(axis=1)
        shares = weights * scored / weights[scored].sum()
        log_scores, pinball = np.where(scored, scores.T, 0)
        log_score, crps = np.sum(shares * log_scores), np.sum(shares * pinball) + 1e-300
        with np.errstate(invalid="ignore"):
            errors = shares * (log_scores - log_score + pinball / crps - 1)
        # On the log scale CRPS has no units, and moves about as the log score does.
        return cls(float(log_score + np.log(crps)), errors)

    def plus(self, penalty: float) -> Self:
        return replace(self, total=self.total + penalty)

    def standard_error(self, other: Self) -> float:
        """That of the difference between two totals. An infinite total leaves no doubt."""
        return float(np.nan_to_num(np.sqrt(np.sum((self.errors - other.errors) ** 2))))

    def doubt(self, other: Self) -> float:
        """How far chance may have moved the difference between two totals."""
        return _STANDARD_ERRORS * self.standard_error(other) + _UNSEEN_LOSS / len(self.errors)


def race(
    trials: Sequence[Trial],
    losses: Callable[[Sequence[Trial], int], list[Losses]],
    most_rows: int,
) -> Trial:
    """The trial of least loss, given the `losses` of some trials on the first so many rows."""
    n_rows = _FIRST_ROWS
    while len(trials) > 1:
        n_rows = n_rows if 2 * n_rows <= most_rows else most_rows
        found = losses(trials, n_rows)
        leader = int(np.argmin([each.total for each in found]))
        if n_rows == most_rows:
            return trials[leader]
        trials = [
            trial
            for trial, own in zip(trials, found, strict=True)
            if not own.total > found[leader].total + own.doubt(found[leader])
        ]
        n_rows *= _ROWS_GROWTH
    return trials[0]
