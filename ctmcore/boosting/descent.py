"""Componentwise boosting: the steps that lower a risk, which is the mean loss of some rows."""

import math
from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from ctmcore.boosting.expansion import Expansion
from ctmcore.boosting.learners import Learners
from ctmcore.boosting.patterns import PatternDesign, widened

_MAX_HALVINGS = 40
_RECOVERY = 1.05
# A search ends when the last third of its steps has lowered its risk by less than this share.
_TOLERANCE = 1e-4
_PATIENCE = 50
# A stride adds at most this share to the steps so far, since only its end can be judged.
_LONGEST_STRIDE = 0.5
# Strides are as long as leaves the expansion's gradient wrong by this share of the true one.
_TRUSTED_ERROR = 1 / 3
# With fewer rows, a pass over them costs little more than a step on the expansion.
_FEWEST_ROWS = 1_000
# How far a risk's `curvature` may be corrected by what the last stride met.
_LEAST_BEND, _MOST_BEND = 0.25, 4.0


class Risk(Protocol):
    """The mean loss of some rows, as steps are added to their transformations."""

    @property
    def shape(self) -> tuple[int, ...]:
        """That of a step: columns of the design × response functions."""

    def add(self, term: int, step: np.ndarray) -> None: ...

    def risk(self, gradient: np.ndarray | None = None) -> float:
        """The risk. Its negative gradient is written to the padded `gradient`."""


class RowRisk(Risk, Protocol):
    """A risk that passes over its rows. All have the coefficients `start` before the first step."""

    patterns: PatternDesign
    start: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return int(self.patterns.design.column_bounds[-1]), len(self.start)

    def add(self, term: int | None, step: np.ndarray) -> None:
        """Add a step of one term, or of all."""

    def curvature(self) -> np.ndarray:
        """About the mean of the rows' Hessians in the response basis."""


class Descent:
    """Boosting in progress: the sum of the steps, the term of each, and the risk after each."""

    def __init__(self, fit: Risk, learners: Learners, rate: float) -> None:
        self.coefficients = np.zeros(fit.shape)
        self.chosen: list[int] = []
        self._fit, self._learners, self._gradient = fit, learners, widened(self.coefficients)
        self._rate = self._full_rate = rate
        self.risk = [fit.risk(self._gradient)]

    @property
    def gradient(self) -> np.ndarray:
        """The negative gradient of the risk, until the next step overwrites it."""
        return self._gradient[:, : self.coefficients.shape[1]]

    def step(self) -> tuple[int, np.ndarray]:
        """Add the best base learner, times the learning rate; return the term and its change."""
        term, direction = self._learners.best(self.gradient)
        step = self._rate * direction
        share, risk = self._take(partial(self._fit.add, term), step)
        self._rate = min(self._rate * share * _RECOVERY, self._full_rate)
        self.chosen.append(term)
        self.risk.append(risk)
        return term, step

    def _take(self, add: Callable[[np.ndarray], None], step: np.ndarray) -> tuple[float, float]:
        """Halve `step` in place until it does not raise the risk. Give its share, and the risk.

        The extreme-value links have gradients without bound, so any fixed rate can overshoot.
        """
        add(step)
        share, risk = 1.0, self._fit.risk(self._gradient)
        for _ in range(_MAX_HALVINGS):
            if risk <= self.risk[-1] * (1 + math.copysign(1e-9, risk)):
                break
            step /= 2
            add(-step)
            share, risk = share / 2, self._fit.risk(self._gradient)
        self.coefficients += step
        return share, risk


class StridingDescent(Descent):
    """A descent that can also take a stride: many steps for one pass over the rows.

    A stride's steps are taken on the risk's expansion. The next starts from the true gradient
    again, so that errors do not add up.
    """

    def __init__(self, fit: RowRisk, learners: Learners, rate: float) -> None:
        super().__init__(fit, learners, rate)
        self._rows, self._bend, self._length = fit, 1.0, 2.0

    def stride(self, limit: int) -> tuple[int | None, np.ndarray]:
        """Take one or more steps, to at most `limit` in all. The term of several is None."""
        taken, patterns = len(self.chosen), self._rows.patterns
        count = int(min(self._length, _LONGEST_STRIDE * taken, limit - taken))
        if count < 2 or len(patterns.of_row) < _FEWEST_ROWS or not patterns.keeps_products:
            return self.step()
        before, curvature = self.gradient.copy(), self._bend * self._rows.curvature()
        expansion = Expansion(0.0, before, patterns, curvature)
        trial = Descent(expansion, self._learners, self._full_rate)
        for _ in range(count):
            trial.step()
        share, risk = self._take(partial(self._rows.add, None), trial.coefficients)
        self._adapt(trial, before, share)
        # The steps share the true fall in risk as they shared the expected one.
        to_come = 1 - np.array(trial.risk[1:]) / (trial.risk[-1] or 1.0)
        self.risk += (risk + to_come * (self.risk[-1] - risk)).tolist()
        self.chosen += trial.chosen
        return None, trial.coefficients

    def _adapt(self, trial: Descent, before: np.ndarray, share: float) -> None:
        """Correct the curvature and the length of strides by how well the last was foreseen."""
        change = trial.coefficients
        met, expected = (np.sum(change * (before - each.gradient)) for each in (self, trial))
        if expected > 0:
            self._bend = np.clip(self._bend * met / (share * expected), _LEAST_BEND, _MOST_BEND)
        error, size = map(self._learners.norm, (self.gradient - trial.gradient, self.gradient))
        growth = np.clip(_TRUSTED_ERROR * size / error, 0.5, 2.0) if error else 2.0
        self._length = max(len(trial.chosen) * growth, 2.0)


def still_falling(lowest: list[float], tolerance: float = _TOLERANCE) -> bool:
    """Whether more steps are worth trying. `lowest` is the running minimum of a held-out risk."""
    earlier = 2 * len(lowest) // 3 - _PATIENCE
    if earlier < 0:
        return True
    return lowest[-1] < lowest[earlier] * (1 - math.copysign(tolerance, lowest[earlier]))
