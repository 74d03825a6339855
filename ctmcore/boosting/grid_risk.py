"""The risk of the events Y <= v, averaged over the points v of the grid."""

from functools import partial

import numpy as np

from ctmcore._kernels.boosting import Counts, Grid, risk_and_gradient
from ctmcore._kernels.jit import as_input
from ctmcore.boosting.descent import RowRisk
from ctmcore.boosting.grid import ResponseGrid
from ctmcore.boosting.losses import expected_curvature, loss_table
from ctmcore.boosting.patterns import PatternDesign, widened
from ctmcore.data.response import Response

_ROWS_FOR_CURVATURE = 200


class GridRisk(RowRisk):
    """For responses of which the grid decides, at each point v, whether Y <= v."""

    def __init__(
        self,
        patterns: PatternDesign,
        grid: ResponseGrid,
        response: Response,
        loss: str,
        start: np.ndarray | None = None,
    ) -> None:
        self.patterns, self._loss = patterns, loss_table(loss, grid.family.link)
        self._counts = _counts(patterns, grid.first_at_or_above(response))
        self.start = _unconditional(grid, self._counts) if start is None else start
        self._state = np.tile(self.start, (len(patterns), 1))
        self._basis = basis = grid.basis
        self._bends = partial(expected_curvature, loss, grid.family.link)
        room = (widened(np.zeros((1, width))) for width in basis.shape)
        self._grid = Grid(widened(basis), widened(basis.T), *room)

    def add(self, term: int | None, step: np.ndarray) -> None:
        self.patterns.add(self._state, term, step)

    def risk(self, gradient: np.ndarray | None = None) -> float:
        out, rows = np.empty((0, 0)) if gradient is None else gradient, self.patterns.design.rows
        return risk_and_gradient(self._state, self._grid, self._counts, self._loss, rows, out)

    def curvature(self) -> np.ndarray:
        """From a regular sample of the rows."""
        some = slice(None, None, -(-len(self.patterns.of_row) // _ROWS_FOR_CURVATURE))
        h = np.einsum("pk,vk->pv", self._state[self.patterns.of_row[some]], self._basis)
        bends = np.average(self._bends(h), axis=0, weights=self.patterns.shares[some])
        return np.einsum("v,vk,vl->kl", bends / len(bends), self._basis, self._basis)


def _counts(patterns: PatternDesign, first: np.ndarray) -> Counts:
    """Pool each pattern's rows by `first`, their first grid point with Y <= v."""
    span = first.max() + 1
    entries, entry = np.unique(patterns.of_row * span + first, return_inverse=True)
    return Counts(
        as_input(np.searchsorted(entries, np.arange(len(patterns) + 1) * span), np.int64),
        as_input(entries % span, np.int64),
        as_input(np.bincount(entry, patterns.shares)),
    )


def _unconditional(grid: ResponseGrid, counts: Counts) -> np.ndarray:
    """The h, in the response basis, that best matches the empirical CDF."""
    link, basis = grid.family.link, grid.basis
    cdf = np.cumsum(np.bincount(counts.first, counts.weight, len(basis) + 1))[:-1]
    # Where the empirical CDF is 0 or 1, h gets half of the smallest share that is seen.
    tails = np.minimum(cdf, 1 - cdf)
    margin = tails[tails > 1e-9].min(initial=0.01) / 2
    cdf = np.clip(cdf, margin, 1 - margin)
    h = link.quantile(cdf)
    information = np.exp(2 * link.log_pdf(h)) / (cdf * (1 - cdf)) / len(basis)
    normal = basis.T @ (information[:, None] * basis) + np.diag(1e-5 * grid.roughness)
    return np.linalg.solve(normal, basis.T @ (information * h))
