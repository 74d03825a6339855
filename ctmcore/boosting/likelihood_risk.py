"""Minus the log-likelihood as a risk. It takes any censoring and truncation."""

from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from ctmcore._kernels.boosted_likelihood import risk_and_gradient
from ctmcore._kernels.jit import as_input
from ctmcore._kernels.likelihood import EXACT
from ctmcore.boosting.descent import RowRisk
from ctmcore.boosting.grid import ResponseGrid
from ctmcore.boosting.monotone import bend_for, least_rises
from ctmcore.boosting.patterns import PatternDesign, widened
from ctmcore.data.response import Response
from ctmcore.data.sample import effective_rows
from ctmcore.fitting import solver
from ctmcore.fitting.design import build_design, starting_point
from ctmcore.fitting.likelihood import DEFAULT_PULL
from ctmcore.fitting.pooling import pool_rows

# Where no response says anything about h, this much information keeps the steps there short.
_LEAST_INFORMATION = 0.01


class LikelihoodRisk(RowRisk):
    """A density is taken per step of the grid, so the response's unit has no effect."""

    def __init__(
        self,
        patterns: PatternDesign,
        grid: ResponseGrid,
        response: Response,
        start: np.ndarray | None = None,
    ) -> None:
        atoms = _Atoms(grid, response, patterns.shares)
        self.patterns, self.start = patterns, atoms.fit() if start is None else start
        self._design, self._to_rises = atoms.design, atoms.to_rises
        self._seen = solver.neighborhoods(atoms.by(patterns.of_row))
        self._bend = bend_for(self.start @ grid.to_theta, grid.family)
        self._state = np.tile(self.start @ self._to_rises, (len(patterns), 1))
        self._room = widened(np.zeros((3, len(self.start))))
        spacing = np.ptp(grid.family.working(grid.points)) / len(grid.points) or 1.0
        self._unit = float(np.log(spacing) * atoms.weights[atoms.design.kind == EXACT].sum())

    def add(self, term: int | None, step: np.ndarray) -> None:
        self.patterns.add(self._state, term, np.einsum("ck,kr->cr", step, self._to_rises))

    def risk(self, gradient: np.ndarray | None = None) -> float:
        out, rows = np.empty((0, 0)) if gradient is None else gradient, self.patterns.design.rows
        data = self._design, self._seen, rows
        risk = risk_and_gradient(self._state, self._bend, *data, self._room, out)
        if gradient is not None:
            used = gradient[:, : len(self.start)]
            used[:] = np.einsum("cr,kr->ck", used, self._to_rises)
        return risk - self._unit

    def curvature(self) -> np.ndarray:
        """That of the unconditional fit, for which the grid's basis is `standardized`."""
        return np.eye(len(self.start))


def standardized(grid: ResponseGrid, response: Response, weights: np.ndarray) -> ResponseGrid:
    """The grid with a basis that is orthonormal under the unconditional fit's information.

    The gradient in this basis is about a Newton step. So location, spread and shape are learned
    at the same pace, and one learning rate serves every link and any amount of censoring.
    """
    information = _Atoms(grid, response, weights / weights.sum()).information()
    # Under truncation the likelihood need not be concave.
    values, vectors = linalg.eigh(information)
    information = (vectors * np.maximum(values, _LEAST_INFORMATION)) @ vectors.T
    roughness, vectors = linalg.eigh(np.diag(grid.roughness), information)
    smooth = min(2, len(roughness))
    vectors[:, :smooth], roughness[:smooth] = 0.0, 0.0
    vectors[:smooth, :smooth] = linalg.inv(linalg.cholesky(information[:smooth, :smooth]))
    roughness /= roughness[2] if len(roughness) > 2 else 1.0
    return replace(grid, to_theta=vectors.T @ grid.to_theta, roughness=roughness)


class _Atoms:
    """The distinct terms of the rows' likelihood. The rows' `shares` of the weight sum to 1.

    `to_rises` leads from the grid's basis to the solver's: a first coefficient, and then its rises.
    """

    def __init__(self, grid: ResponseGrid, response: Response, shares: np.ndarray) -> None:
        self._family, no_shift = grid.family, np.empty((len(response), 0))
        self._pool = pool = pool_rows(grid.family, _within_grid(response, grid), no_shift)
        self.design = build_design(grid.family, pool.atoms)
        self.to_rises = np.diff(grid.to_theta, axis=1, prepend=0)
        # The likelihood cannot see probability outside every truncation window, and could move
        # nearly all of it there for the slightest gain. So a row's worth counts as not truncated.
        untruncated = max(DEFAULT_PULL, 1 / max(effective_rows(shares), 2))
        factors = np.where(pool.atoms.sign < 0, 1 - untruncated, 1)
        self._shares = shares[:, None] * pool.shares * factors[pool.members]
        self.weights = np.bincount(pool.members.ravel(), self._shares.ravel(), len(factors))

    def by(self, group: np.ndarray) -> sparse.csr_array:
        """The weight of each atom in each group of rows."""
        members = self._pool.members
        cells = np.repeat(group, members.shape[1]), members.ravel()
        weights = sparse.csr_array((self._shares.ravel(), cells))
        weights.eliminate_zeros()
        return weights

    def fit(self) -> np.ndarray:
        """The most likely h without covariates that is nowhere flat, in the grid's basis."""
        start = starting_point(self._family, self._pool.atoms)
        least = least_rises(self._family, start[1:].sum()) if len(start) > 1 else np.empty(0)
        design = self.design._replace(bound=as_input(np.r_[-np.inf, least]))
        start = np.maximum(start, design.bound)
        rises = solver.maximize(design, sparse.csr_array(self.weights[None, :]), start).coef[0]
        return linalg.solve(self.to_rises.T, rises)

    def information(self) -> np.ndarray:
        """Minus the Hessian at that fit, in the grid's basis."""
        found = solver.derivatives(self.design, self.weights, self.fit() @ self.to_rises)
        return self.to_rises @ found.information @ self.to_rises.T


def _within_grid(response: Response, grid: ResponseGrid) -> Response:
    """Responses beyond the grid, censored at its ends: a wild value then counts as a large one."""
    (lower, upper), (low, high) = response.bounds, response.window
    bottom, top = np.minimum(grid.points[0], high), np.maximum(grid.points[-1], low)
    below, above = upper < bottom, lower > top
    return replace(
        response,
        lower=np.select([below, above], [low, top], lower),
        upper=np.select([below, above], [bottom, high], upper),
    )
