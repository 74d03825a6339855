"""A smooth additive model of the mean, from which boosting starts.

Trees need many rows to learn a slope or a curve. Here each covariate gets one, by backfitting on
its bins, for all folds at once. Blockwise James–Stein shrinkage decides how much of it to keep.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctmcore._kernels.lanes import aligned_zeros, padded
from ctmcore._kernels.residuals import step_and_sum
from ctmcore.trees.bins import Binning

_SWEEPS = 10
# Partial steps let covariates that say the same share their effect.
_SWEEP_RATE = 0.3
# The straight line is one block of coefficients. Waves follow in blocks that double.
_BLOCKS = np.array([0, 1, 3, 7, 15])
_INDEPENDENT = 1e-6
# Trees can still find a wave that was dropped, so waves must show twice what chance would give.
_CAUTION = np.array([1, 2, 2, 2])


@dataclass(frozen=True, eq=False)
class _Curve:
    """An ordered covariate. `basis` (functions × bins) is orthonormal under the bins' `mass`."""

    mass: np.ndarray
    basis: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray
    hurdles: np.ndarray

    @classmethod
    def of(cls, binning: Binning, mass: np.ndarray) -> Self:
        """A line in the values, then cosines in the ranks. Missing values stay at the mean."""
        present = mass[1:]
        count = min(np.count_nonzero(present) - 1, _BLOCKS[-1])
        ranks = (present.cumsum() - present / 2) / present.sum()
        line = (binning.values - binning.values[0]) / np.ptp(binning.values)
        basis = np.cos(np.pi * np.arange(-1, count)[:, None] * ranks)
        basis[0], basis[1] = 1, line
        for k, function in enumerate(basis):
            norm = np.sqrt(np.einsum("b,b,b", function, function, present))
            function *= 1 / norm if norm > _INDEPENDENT * np.sqrt(present.sum()) else 0
            basis[k + 1 :] -= (
                np.einsum("kb,b->k", basis[k + 1 :], function * present)[:, None] * function
            )
        starts = _BLOCKS[count > _BLOCKS]
        sizes = np.diff(starts, append=count)
        basis, hurdles = (
            np.hstack([np.zeros((count, 1)), basis[1:]]),
            sizes * _CAUTION[: len(sizes)],
        )
        return cls(mass[:, None], basis, starts, sizes, hurdles[:, None])

    def fit(self, sums: np.ndarray, noise: np.ndarray) -> np.ndarray:
        coef = np.einsum("kb,bf->kf", self.basis, sums)
        kept = _kept(np.add.reduceat(coef**2, self.starts), self.hurdles * noise)
        return np.einsum("kb,kf->bf", self.basis, coef * kept.repeat(self.sizes, axis=0))


@dataclass(frozen=True, eq=False)
class _Levels:
    """A factor, whose levels are shrunk as random effects are: the rarer, the more."""

    mass: np.ndarray

    def fit(self, sums: np.ndarray, noise: np.ndarray) -> np.ndarray:
        count = np.count_nonzero(self.mass)
        between = np.einsum("bf,bf->f", sums, sums / (self.mass + (self.mass == 0)))
        kept = _kept(between, (count - 1) * noise)
        return kept * sums / (kept * self.mass + (1 - kept) * self.mass.sum() / count + 1e-300)


def _kept(squares: np.ndarray, by_chance: np.ndarray) -> np.ndarray:
    """The share of a sum of squares that is more than chance would give."""
    return np.maximum(squares - by_chance, 0) / (squares + 1e-300)


def additive_fits(
    binnings: Sequence[Binning],
    columns: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    held_out: np.ndarray,
) -> list[tuple[float, tuple[np.ndarray, ...], np.ndarray]]:
    """For each fold: the intercept, each covariate's effects by bin, and all rows' residuals.

    `columns` is covariates × rows, and `held_out` folds × rows.
    """
    n_folds, width = len(held_out), padded(len(held_out))
    training, residuals = aligned_zeros(len(target), width), aligned_zeros(len(target), width)
    training[:, :n_folds] = (weights * ~held_out).T
    totals = training.sum(axis=0) + 1e-300
    intercepts = np.einsum("if,i->f", training, target) / totals
    residuals[:, :n_folds] = target[:, None] - intercepts[:n_folds]
    terms = [_term(b, column, weights) for b, column in zip(binnings, columns, strict=True)]
    effects = [np.zeros((len(term.mass), width)) for term in terms]
    stepping, step = columns[0], np.zeros_like(effects[0])
    for _ in range(_SWEEPS):
        scores = training * residuals
        noise = np.einsum("if,if->f", scores, scores) / totals
        for column, term, effect in zip(columns, terms, effects, strict=True):
            sums = np.zeros_like(effect)
            step_and_sum(stepping, step, column, training, residuals, sums)
            stepping = column
            step = _SWEEP_RATE * (term.fit(sums + term.mass * effect, noise) - effect)
            effect += step
    residuals -= step[stepping]
    return [
        (float(intercepts[k]), tuple(e[:, k].copy() for e in effects), residuals[:, k].copy())
        for k in range(n_folds)
    ]


def _term(binning: Binning, column: np.ndarray, weights: np.ndarray) -> _Curve | _Levels:
    mass = np.bincount(column, weights, len(binning.values) + 1)
    if binning.ranks is not None or np.count_nonzero(mass[1:]) < 2:
        return _Levels(mass[:, None])
    return _Curve.of(binning, mass)
