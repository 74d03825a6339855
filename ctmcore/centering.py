"""The conditional mean m(x), by cross-fitted gradient boosting, for a forest on y − m(x)."""

from dataclasses import dataclass

import numpy as np

from ctmcore.binned import BinnedSample
from ctmcore.family import working_points
from ctmcore.growing import Grower, SplitRules
from ctmcore.persistence import stored
from ctmcore.randomness import Purpose, bounded_rows, generator, subsample
from ctmcore.response import Response
from ctmcore.trees import Forest

FOLDS = 5
_LEARNING_RATE = 0.1
_DEPTH = 5
_LEAF = 8
_FEATURE_SHARE = 0.5
_ROW_SHARE = 0.7
_MOST_ROUNDS = 400
_PATIENCE = 15
_LEAST_GAIN = 5e-4
_MOST_ROWS = 100_000
_MOST_ROWS_PER_TREE = 20_000
_BLOCK_ROWS = 4_096


@stored("BoostedMean")
@dataclass(frozen=True, eq=False)
class BoostedMean:
    """A sum of regression trees. `values` has one number for each node."""

    intercept: float
    trees: Forest
    values: np.ndarray

    def predict(self, codes: np.ndarray) -> np.ndarray:
        total = np.full(len(codes), self.intercept)
        for start in range(0, len(codes), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            # Tree by tree, so that the order of the sum does not depend on the batch.
            for leaves in self.trees.leaves(codes[block]):
                total[block] += self.values[leaves]
        return total


@stored("Centering")
@dataclass(frozen=True, eq=False)
class Centering:
    """One model for each fold, fitted without it. `location` is m(x) of each training row, from
    the model that never saw it."""

    models: tuple[BoostedMean, ...]
    folds: np.ndarray
    location: np.ndarray

    @classmethod
    def fit(
        cls, sample: BinnedSample, log: bool, seed: int, rounds: int | None = None
    ) -> "Centering":
        """Boost for so many `rounds`, or until the held-out error stops falling."""
        rng = generator(seed, Purpose.CENTERING)
        n_folds = min(FOLDS, sample.n_groups)
        folds = sample.by_row(rng.permutation(sample.n_groups) % n_folds).astype(np.uint8)
        rows = bounded_rows(len(sample), _MOST_ROWS, rng)
        target = _tamed(working_points(sample.response[rows], log))
        boosters = [
            _Booster(sample, rows, target, folds[rows] == k, generator(seed, Purpose.CENTERING, k))
            for k in range(n_folds)
        ]
        # The folds advance in step and stop together, so none is tuned to its own rows.
        least, best = np.inf, 0
        for done in range(1, (rounds or _MOST_ROUNDS) + 1):
            error = sum(booster.step() for booster in boosters)
            if error < least * (1 - _LEAST_GAIN):
                least, best = error, done
            elif not rounds and done - best >= _PATIENCE:
                break
        models = tuple(booster.model(rounds or best) for booster in boosters)
        return cls(models, folds, _held_out(models, sample.codes, folds))

    @property
    def rounds(self) -> int:
        return len(self.models[0].trees)

    def predict(self, codes: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """The mean of the folds' models or, for training `rows`, the one that never saw each."""
        if rows is not None:
            return _held_out(self.models, codes, self.folds[rows])
        return np.asarray(sum(model.predict(codes) for model in self.models)) / len(self.models)


def why_not_centered(response: Response, log: bool) -> str:
    """The reason that this response has no residuals, or nothing if it has."""
    if response.kind != "continuous":
        return f"it is {'a count' if response.kind == 'count' else 'ordinal'}"
    if response.is_truncated:
        return "it is truncated"
    open_below = response.lower <= (0 if log else -np.inf)
    if response.floor > -np.inf or open_below.any() or np.isinf(response.upper).any():
        return "it is censored"
    return ""


class _Booster:
    """Least-squares boosting on all rows but the held-out ones."""

    def __init__(
        self,
        sample: BinnedSample,
        rows: np.ndarray,
        target: np.ndarray,
        held_out: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._codes, self._weights, self._rng = sample.codes[rows], sample.weights[rows], rng
        self._training, self._held_out = np.flatnonzero(~held_out), np.flatnonzero(held_out)
        self._intercept = float(np.average(target, weights=self._weights * ~held_out))
        self._residuals = target - self._intercept
        candidates = int(np.ceil(_FEATURE_SHARE * len(sample.bins.positions)))
        self._grower = Grower.for_residuals(
            sample.bins.covariates(self._codes),
            self._residuals,
            self._weights,
            SplitRules(_LEAF, candidates, max_depth=_DEPTH),
        )
        self._trees: list[Forest] = []
        self._values: list[np.ndarray] = []

    def step(self) -> float:
        """Add a tree, and return the held-out rows' weighted sum of squares."""
        training = self._training
        size = min(int(np.ceil(_ROW_SHARE * len(training))), _MOST_ROWS_PER_TREE)
        rows = training[subsample(len(training), size, self._rng)]
        tree = self._grower.grow(rows, int(self._rng.integers(2**63))).without_rows()
        leaves = tree.leaves(self._codes)[0]
        in_bag, weights = leaves[rows], self._weights[rows]
        sums = np.bincount(in_bag, weights * self._residuals[rows], len(tree.nodes))
        # One average row's weight at zero steadies the small leaves.
        values = _LEARNING_RATE * sums / (np.bincount(in_bag, weights, len(tree.nodes)) + 1)
        self._residuals -= values[leaves]
        self._trees.append(tree)
        self._values.append(values)
        held_out = self._held_out
        return float(np.sum(self._weights[held_out] * self._residuals[held_out] ** 2))

    def model(self, rounds: int) -> BoostedMean:
        trees = Forest.concatenate(self._trees[:rounds])
        return BoostedMean(self._intercept, trees, np.concatenate(self._values[:rounds]))


def _held_out(models: tuple[BoostedMean, ...], codes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    location = np.empty(len(codes))
    for fold, model in enumerate(models):
        location[folds == fold] = model.predict(codes[folds == fold])
    return location


def _tamed(target: np.ndarray) -> np.ndarray:
    """Wild values would steer least squares. The forest still sees them in the residuals."""
    low, high = np.quantile(target, [0.01, 0.99])
    reach = (high - low) / 2
    return np.clip(target, low - reach, high + reach) if reach else target
