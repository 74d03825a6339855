"""Least-squares gradient boosting with the project's own grower, so that it saves as arrays."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ctmcore._kernels.jit import as_input
from ctmcore._kernels.residuals import add_values, fit_leaves, subtract_by_bin, sum_by_bin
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


@dataclass(frozen=True, eq=False)
class Booster:
    """Least-squares boosting on all rows but the `held_out` ones, as far as it has got.

    `errors` has, for each tree, the held-out rows' weighted sum of squares after it was added.
    """

    bins: Bins
    codes: np.ndarray
    weights: np.ndarray
    held_out: np.ndarray
    shape: TreeShape
    rng: np.random.Generator
    intercept: float
    effects: tuple[np.ndarray, ...]
    residuals: np.ndarray
    trees: tuple[Forest, ...] = ()
    values: tuple[np.ndarray, ...] = ()
    errors: tuple[float, ...] = ()

    @classmethod
    def for_folds(
        cls,
        sample: BinnedSample,
        rows: np.ndarray,
        target: np.ndarray,
        held_out: np.ndarray,
        shape: TreeShape,
        streams: Sequence[np.random.Generator],
    ) -> tuple[Self, ...]:
        """One for each row of `held_out` (folds × `rows`), with its linear model fitted."""
        bins, codes, weights = sample.bins, sample.codes[rows], sample.weights[rows]
        in_training = weights * ~held_out
        intercepts = np.array([np.average(target, weights=own) for own in in_training])
        centered = target - intercepts[:, None]
        by_fold = zip(*_linear_effects(bins, codes, centered, in_training), strict=True)
        boosters = []
        for k, effects in enumerate(by_fold):
            linear = float(intercepts[k]), effects, centered[k] - _additive(effects, codes)
            boosters.append(cls(bins, codes, weights, held_out[k], shape, streams[k], *linear))
        return tuple(boosters)

    def advanced(self, rounds: int) -> Self:
        """A copy with so many more trees."""
        rng, residuals = deepcopy(self.rng), self.residuals.copy()
        weights, scores = as_input(self.weights), self.weights * residuals
        candidates = int(np.ceil(_FEATURE_SHARE * len(self.bins.positions)))
        rules = SplitRules(self.shape.leaf, candidates, max_depth=self.shape.depth)
        grower = Grower.for_residuals(self.bins.covariates(self.codes), scores, rules)
        training, held_out = np.flatnonzero(~self.held_out), np.flatnonzero(self.held_out)
        size = min(int(np.ceil(_ROW_SHARE * len(training))), _MOST_ROWS_PER_TREE)
        trees, values, errors = list(self.trees), list(self.values), list(self.errors)
        for _ in range(rounds):
            rows = training.compress(subsample(len(training), size, rng))
            tree = grower.grow_splits(rows, int(rng.integers(2**63)))
            leaves, (own, masses) = tree.leaves(self.codes)[0], np.zeros((2, len(tree.nodes)))
            fit_leaves(leaves, rows, weights, _LEARNING_RATE, residuals, scores, own, masses)
            trees.append(tree)
            values.append(own)
            errors.append(float((scores[held_out] * residuals[held_out]).sum()))
        grown: dict[str, Any] = {"trees": tuple(trees), "values": tuple(values)}
        return replace(self, rng=rng, residuals=residuals, errors=tuple(errors), **grown)

    def model(self, rounds: int) -> BoostedMean:
        trees = Forest.concatenate(self.trees[:rounds])
        return BoostedMean(
            self.intercept, self.effects, trees, np.concatenate(self.values[:rounds])
        )


def _linear_effects(
    bins: Bins, codes: np.ndarray, residuals: np.ndarray, weights: np.ndarray
) -> list[np.ndarray]:
    """A damped ridge regression, covariate by covariate: trees need many rows to learn a slope.

    `residuals` and `weights` are folds × rows, and each covariate's effects are folds × bins.
    """
    columns = as_input(codes.T[: len(bins.positions)], np.uint16)
    residuals, weights = residuals.T.copy(), as_input(weights.T)
    effects, masses, trends = [], [], []
    for column, binning in zip(columns, bins.binnings, strict=True):
        mass = _by_bin(column, weights, np.ones_like(residuals), len(binning.values) + 1)
        found = [_trend(binning, own) for own in mass]
        effects.append(np.zeros_like(mass))
        masses.append(mass)
        # A fold without a trend has zeros here, and gives each bin an effect of its own.
        trends.append(np.array([0 * mass[0] if trend is None else trend for trend in found]))
    ridges = [_RIDGE_ROWS * mass / mass.sum(axis=1, keepdims=True) for mass in masses]
    has_trend = [trend.any(axis=1, keepdims=True) for trend in trends]
    for _ in range(_SWEEPS):
        for j, (column, effect) in enumerate(zip(columns, effects, strict=True)):
            sums = _by_bin(column, weights, residuals, effect.shape[1])
            slope = np.sum(trends[j] * (sums - ridges[j] * effect), axis=1, keepdims=True)
            own = (sums - _RIDGE_ROWS * effect) / (masses[j] + _RIDGE_ROWS)
            step = _SWEEP_RATE * np.where(has_trend[j], trends[j] * slope, own)
            effect += step
            subtract_by_bin(column, as_input(step.T), residuals)
    return effects


def _by_bin(column: np.ndarray, weights: np.ndarray, values: np.ndarray, n_bins: int) -> np.ndarray:
    sums = np.zeros((n_bins, weights.shape[1]))
    sum_by_bin(column, weights, values, sums)
    return sums.T.copy()


def _trend(binning: Binning, mass: np.ndarray) -> np.ndarray | None:
    """A numeric covariate's bins, centered and scaled to unit norm; missing ones at the mean."""
    if binning.ranks is not None or np.count_nonzero(mass[1:]) < 2:
        return None
    trend = np.append(0, binning.values - np.average(binning.values, weights=mass[1:]))
    return trend / np.sqrt(np.sum(mass * trend**2))


def _additive(effects: tuple[np.ndarray, ...], codes: np.ndarray) -> np.ndarray:
    return sum((effect[codes[:, j]] for j, effect in enumerate(effects)), np.zeros(len(codes)))
