"""Least-squares gradient boosting with the project's own grower, so that it saves as arrays."""

from dataclasses import dataclass

import numpy as np

from ctmcore._kernels.jit import as_input
from ctmcore._kernels.residuals import add_values, fit_leaves
from ctmcore.base.persistence import stored
from ctmcore.base.randomness import subsample
from ctmcore.trees.binned import BinnedSample
from ctmcore.trees.bins import Binning, Bins
from ctmcore.trees.flat_trees import Forest
from ctmcore.trees.growing import Grower, SplitRules

_LEARNING_RATE = 0.1
_FEATURE_SHARE = 0.5
_ROW_SHARE = 0.75
_MOST_ROWS_PER_TREE = 20_000
_SWEEPS = 15
_SWEEP_RATE = 0.3
_RIDGE_ROWS = 10
_BLOCK_ROWS = 4_096


@dataclass(frozen=True)
class TreeShape:
    """The greatest depth of a boosted tree, and the fewest rows in its leaves."""

    depth: int
    leaf: int


@stored("BoostedMean")
@dataclass(frozen=True, eq=False)
class BoostedMean:
    """A linear model plus regression trees.

    `effects` has a number for each bin of each covariate, and `values` one for each node.
    """

    intercept: float
    effects: tuple[np.ndarray, ...]
    trees: Forest
    values: np.ndarray

    def predict(self, codes: np.ndarray) -> np.ndarray:
        total = self.intercept + _additive(self.effects, codes)
        for start in range(0, len(codes), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            add_values(self.trees.leaves(codes[block]), as_input(self.values), total[block])
        return total


class Booster:
    """Least-squares boosting on all rows but the held-out ones."""

    def __init__(
        self,
        sample: BinnedSample,
        rows: np.ndarray,
        target: np.ndarray,
        held_out: np.ndarray,
        rng: np.random.Generator,
        shape: TreeShape,
    ) -> None:
        self._rng = rng
        self._codes, self._weights = sample.codes[rows], sample.weights[rows]
        self._training, self._held_out = np.flatnonzero(~held_out), np.flatnonzero(held_out)
        weights = self._weights * ~held_out
        self._intercept = float(np.average(target, weights=weights))
        centered = target - self._intercept
        self._effects = _linear_effects(sample.bins, self._codes, centered, weights)
        self._residuals = centered - _additive(self._effects, self._codes)
        candidates = int(np.ceil(_FEATURE_SHARE * len(sample.bins.positions)))
        self._scores = self._weights * self._residuals
        rules = SplitRules(shape.leaf, candidates, max_depth=shape.depth)
        self._grower = Grower.for_residuals(
            sample.bins.covariates(self._codes), self._scores, rules
        )
        self._trees: list[Forest] = []
        self._values: list[np.ndarray] = []

    def step(self) -> float:
        """Add a tree, and return the held-out rows' weighted sum of squares."""
        training = self._training
        size = min(int(np.ceil(_ROW_SHARE * len(training))), _MOST_ROWS_PER_TREE)
        rows = training[subsample(len(training), size, self._rng)]
        tree = self._grower.grow_splits(rows, int(self._rng.integers(2**63)))
        leaves, (values, masses) = tree.leaves(self._codes)[0], np.zeros((2, len(tree.nodes)))
        state = self._residuals, self._scores
        fit_leaves(leaves, rows, self._weights, _LEARNING_RATE, *state, values, masses)
        self._trees.append(tree)
        self._values.append(values)
        return float((self._scores[self._held_out] * self._residuals[self._held_out]).sum())

    def model(self, rounds: int) -> BoostedMean:
        trees = Forest.concatenate(self._trees[:rounds])
        values = np.concatenate(self._values[:rounds])
        return BoostedMean(self._intercept, self._effects, trees, values)


def _linear_effects(
    bins: Bins, codes: np.ndarray, residuals: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, ...]:
    """A damped ridge regression, covariate by covariate: trees need many rows to learn a slope."""
    columns = np.ascontiguousarray(codes.T[: len(bins.positions)], dtype=np.intp)
    effects = tuple(np.zeros(len(binning.values) + 1) for binning in bins.binnings)
    masses = [np.bincount(c, weights, len(e)) for c, e in zip(columns, effects, strict=True)]
    trends = [_trend(b, mass) for b, mass in zip(bins.binnings, masses, strict=True)]
    for _ in range(_SWEEPS):
        for column, effect, mass, trend in zip(columns, effects, masses, trends, strict=True):
            sums = np.bincount(column, weights * residuals, len(effect))
            if trend is None:
                step = (sums - _RIDGE_ROWS * effect) / (mass + _RIDGE_ROWS)
            else:
                step = trend * np.sum(trend * (sums - _RIDGE_ROWS * mass / mass.sum() * effect))
            effect += _SWEEP_RATE * step
            residuals = residuals - _SWEEP_RATE * step[column]
    return effects


def _trend(binning: Binning, mass: np.ndarray) -> np.ndarray | None:
    """A numeric covariate's bins, centered and scaled to unit norm; missing ones at the mean."""
    if binning.ranks is not None or np.count_nonzero(mass[1:]) < 2:
        return None
    trend = np.append(0, binning.values - np.average(binning.values, weights=mass[1:]))
    return trend / np.sqrt(np.sum(mass * trend**2))


def _additive(effects: tuple[np.ndarray, ...], codes: np.ndarray) -> np.ndarray:
    return sum((effect[codes[:, j]] for j, effect in enumerate(effects)), np.zeros(len(codes)))
