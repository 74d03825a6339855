"""Componentwise boosting: the steps that lower a risk."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ctmcore._kernels.boosting import Counts, Grid, LossTable, add_rows, risk_and_gradient
from ctmcore._kernels.jit import as_input
from ctmcore._kernels.lanes import aligned_zeros, padded
from ctmcore.boosting.bases import Design, TermBasis
from ctmcore.boosting.grid import ResponseGrid
from ctmcore.boosting.learners import Learners
from ctmcore.boosting.model import Structure
from ctmcore.data.columns import distinct_rows

_MAX_HALVINGS = 40
_RECOVERY = 1.05


class Risk(Protocol):
    """The mean loss of some rows, as steps are added to their transformations."""

    patterns: "Patterns"
    start: np.ndarray

    def add(self, term: int, step: np.ndarray) -> None: ...

    def risk(self, gradient: np.ndarray | None = None) -> float:
        """The risk. Its negative gradient is written to the padded `gradient`."""


@dataclass(frozen=True, eq=False)
class Patterns:
    """Rows collapsed into distinct covariate patterns, with weights that sum to 1."""

    design: Design
    counts: Counts
    weights: np.ndarray

    @classmethod
    def collapse(
        cls, terms: Sequence[TermBasis], values: np.ndarray, first: np.ndarray, weights: np.ndarray
    ) -> "Patterns":
        """`first` holds each row's first grid point with Y <= v."""
        used = sorted({margin.position for term in terms for margin in term.margins})
        # No value is infinite, so that can stand for a missing one.
        columns = [np.nan_to_num(values[:, position], nan=np.inf) for position in used]
        examples, pattern = distinct_rows(columns or [np.zeros(len(values))])
        span, weights = first.max() + 1, weights / weights.sum()
        entries, entry = np.unique(pattern * span + first, return_inverse=True)
        counts = Counts(
            as_input(np.searchsorted(entries, np.arange(len(examples) + 1) * span), np.int64),
            as_input(entries % span, np.int64),
            as_input(np.bincount(entry, weights)),
        )
        return cls(Design.of(terms, values[examples]), counts, np.bincount(pattern, weights))


class GridRisk:
    """The `Risk` of the events Y <= v, averaged over the grid's points v."""

    def __init__(self, patterns: Patterns, basis: np.ndarray, loss: LossTable, start: np.ndarray):
        self.patterns, self.start, self._loss = patterns, start, loss
        self._state = np.tile(start, (len(patterns.weights), 1))
        room = (_widened(np.zeros((1, width))) for width in basis.shape)
        self._grid = Grid(_widened(basis), _widened(basis.T), *room)

    def add(self, term: int, step: np.ndarray) -> None:
        design = self.patterns.design
        add_rows(self._state, design.rows, *design.slots(term), as_input(step))

    def risk(self, gradient: np.ndarray | None = None) -> float:
        out = np.empty((0, 0)) if gradient is None else gradient
        counts, rows = self.patterns.counts, self.patterns.design.rows
        return risk_and_gradient(self._state, self._grid, counts, self._loss, rows, out)


class Descent:
    """Boosting in progress, from the unconditional distribution `start`."""

    def __init__(self, structure: Structure, rate: float, fit: Risk) -> None:
        design, weights, self.start = fit.patterns.design, fit.patterns.weights, fit.start
        self.coefficients = np.zeros((design.column_bounds[-1], len(self.start)))
        self.chosen: list[int] = []
        self._learners = Learners(structure, design, weights)
        self._fit, self._gradient = fit, _widened(self.coefficients)
        self._rate = self._full_rate = rate
        self.risk = [self._fit.risk(self._gradient)]

    def step(self) -> tuple[int, np.ndarray]:
        """Add the best base learner, times the learning rate; return the term and its change."""
        term, direction = self._learners.best(self._gradient[:, : len(self.start)])
        step = self._rate * direction
        self._fit.add(term, step)
        risk = self._fit.risk(self._gradient)
        # The extreme-value links have gradients without bound, so any fixed rate can overshoot.
        for _ in range(_MAX_HALVINGS):
            if risk <= self.risk[-1] * (1 + 1e-9):
                break
            step, self._rate = step / 2, self._rate / 2
            self._fit.add(term, -step)
            risk = self._fit.risk(self._gradient)
        self._rate = min(self._rate * _RECOVERY, self._full_rate)
        self.coefficients += step
        self.chosen.append(term)
        self.risk.append(risk)
        return term, step


def unconditional(grid: ResponseGrid, patterns: Patterns) -> np.ndarray:
    """The h, in the response basis, that best matches the empirical CDF."""
    link, basis, counts = grid.family.link, grid.basis, patterns.counts
    cdf = np.cumsum(np.bincount(counts.first, counts.weight, len(basis) + 1))[:-1]
    # Where the empirical CDF is 0 or 1, h gets half of the smallest share that is seen.
    tails = np.minimum(cdf, 1 - cdf)
    margin = tails[tails > 1e-9].min(initial=0.01) / 2
    cdf = np.clip(cdf, margin, 1 - margin)
    h = link.quantile(cdf)
    information = np.exp(2 * link.log_pdf(h)) / (cdf * (1 - cdf)) / len(basis)
    normal = basis.T @ (information[:, None] * basis) + np.diag(1e-5 * grid.roughness)
    return np.linalg.solve(normal, basis.T @ (information * h))


def _widened(matrix: np.ndarray) -> np.ndarray:
    """A copy with the columns of zeros that vector arithmetic needs."""
    wide = aligned_zeros(len(matrix), padded(matrix.shape[1]))
    wide[:, : matrix.shape[1]] = matrix
    return wide
