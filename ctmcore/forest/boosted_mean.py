"""Least-squares gradient boosting from an additive start. It saves as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ctmcore._kernels import residuals as kernels
from ctmcore._kernels import shallow
from ctmcore._kernels.jit import as_input
from ctmcore._kernels.nodes import NODE_FIELDS, Trees
from ctmcore.base.persistence import stored
from ctmcore.forest.additive import additive_fits
from ctmcore.trees.binned import BinnedSample
from ctmcore.trees.flat_trees import Forest

_LEARNING_RATE = 0.1
_FEATURE_SHARE = 0.4
_ROW_SHARE = 0.75
_MOST_ROWS_PER_TREE = 20_000
# The largest weighted residual counts so many steps. The sums of a tree's rows then fit 64 bits.
_STEPS = 2**24


@dataclass(frozen=True)
class TreeShape:
    """The greatest depth of a boosted tree, and the fewest rows in its leaves."""

    depth: int
    leaf: int


@stored("BoostedMean")
@dataclass(frozen=True, eq=False)
class BoostedMean:
    """An additive model plus regression trees.

    `effects` has a number for each bin of each covariate, and `values` one for each node.
    """

    intercept: float
    effects: tuple[np.ndarray, ...]
    trees: Forest
    values: np.ndarray

    def predict(self, codes: np.ndarray) -> np.ndarray:
        n_bins = np.array([len(effect) for effect in self.effects])
        block = np.empty((len(n_bins), kernels.BLOCK_ROWS), np.uint16)
        model = float(self.intercept), np.concatenate(self.effects), self.trees.splits
        work = shallow.Columns(block, n_bins, np.empty(0, bool)), np.empty_like(block[0])
        total = np.zeros(len(codes))
        kernels.predict(as_input(codes, np.uint16), *model, as_input(self.values), total, *work)
        return total

    def blended(self, other: Self, share: float) -> "BoostedMean":
        """The model whose predictions have this `share` of the other's."""
        pairs = zip(self.effects, other.effects, strict=True)
        return BoostedMean(
            (1 - share) * self.intercept + share * other.intercept,
            tuple((1 - share) * own + share * others for own, others in pairs),
            Forest.concatenate([self.trees, other.trees]),
            np.append((1 - share) * self.values, share * other.values),
        )


@dataclass(frozen=True, eq=False)
class Booster:
    """Least-squares boosting on the training rows of a `fold`, as far as it has got.

    `errors` has, for each tree, the held-out rows' weighted sum of squares after it was added.
    `seed` and the `order` of the covariates are where the random draws have got to.
    """

    columns: shallow.Columns
    fold: kernels.Fold
    shape: TreeShape
    seed: int
    order: np.ndarray
    residuals: np.ndarray
    fitted: BoostedMean
    errors: np.ndarray

    @classmethod
    def for_folds(
        cls,
        sample: BinnedSample,
        rows: np.ndarray,
        target: np.ndarray,
        held_out: np.ndarray,
        shape: TreeShape,
        seeds: Sequence[int],
    ) -> tuple[Self, ...]:
        """One for each row of `held_out` (folds × `rows`), with its additive model fitted."""
        binnings, weights = sample.bins.binnings, sample.weights[rows]
        columns = shallow.Columns(
            as_input(sample.codes[rows, : len(binnings)].T, np.uint16),
            np.array([len(binning.values) + 1 for binning in binnings]),
            np.array([binning.ranks is not None for binning in binnings]),
        )
        resolution = _STEPS / float(weights.max() * (np.ptp(target) or 1))
        starts = additive_fits(binnings, columns.codes, target, weights, held_out)
        boosters = []
        for own, seed, (mean, effects, residuals) in zip(held_out, seeds, starts, strict=True):
            training, scored = (np.flatnonzero(part).astype(np.uint32) for part in (~own, own))
            fold = kernels.Fold(training, scored, weights, _LEARNING_RATE, resolution)
            fitted = BoostedMean(mean, effects, _NO_TREES, np.empty(0))
            draws = seed, np.arange(len(binnings))
            boosters.append(cls(columns, fold, shape, *draws, residuals, fitted, np.empty(0)))
        return tuple(boosters)

    def restarted(self, target: np.ndarray) -> Self:
        """Without any trees or additive effects, and so from the mean of its `target`."""
        mean, effects = self.fitted.intercept, tuple(map(np.zeros_like, self.fitted.effects))
        fitted = BoostedMean(mean, effects, _NO_TREES, np.empty(0))
        return replace(self, residuals=target - mean, fitted=fitted, errors=np.empty(0))

    def advanced(self, rounds: int) -> Self:
        """A copy with so many more trees."""
        # Arrays that crossed to another process may have lost their flag.
        columns = shallow.Columns(*(as_input(array, array.dtype) for array in self.columns))
        training, held_out, weights = (as_input(array, array.dtype) for array in self.fold[:3])
        fold = self.fold._replace(training=training, held_out=held_out, weights=weights)
        n_bins, before, residuals = columns.n_bins, self.fitted, self.residuals.copy()
        candidates = int(np.ceil(_FEATURE_SHARE * len(n_bins)))
        shape = shallow.Shape(self.shape.depth, self.shape.leaf, candidates)
        size = min(int(np.ceil(_ROW_SHARE * len(fold.training))), _MOST_ROWS_PER_TREE)
        work = shallow.Workspace(
            np.empty((2, size), np.uint32),
            np.empty((2, size), np.int64),
            np.zeros((shallow.COPIES, n_bins.max() + 1), np.int64),
            np.empty(n_bins.max() + 1, np.int64),
            self.order.copy(),
            np.array([self.seed], np.uint64),
        )
        room = _room_for(rounds, shape.depth, n_bins[columns.unordered].max(initial=0))
        out = kernels.Rounds(room, np.empty(len(room.nodes)), np.empty(rounds))
        at = np.empty(kernels.BLOCK_ROWS, np.uint16)
        n_nodes, sets_used = kernels.boost(columns, shape, fold, residuals, out, work, at)
        grown = Trees(room.nodes[:n_nodes], room.level_sets[:sets_used], room.roots)
        trees = Forest.concatenate([before.trees, _without_rows(grown)])
        fitted = replace(before, trees=trees, values=np.append(before.values, out.values[:n_nodes]))
        drawn = replace(self, seed=int(work.random[0]), order=work.features)
        errors = np.append(self.errors, out.errors)
        return replace(drawn, residuals=residuals, fitted=fitted, errors=errors)

    def model(self, rounds: int) -> BoostedMean:
        """That of the first so many trees."""
        trees = self.fitted.trees.first(rounds)
        return replace(self.fitted, trees=trees, values=self.fitted.values[: len(trees.nodes)])


def _room_for(rounds: int, depth: int, most_levels: int) -> Trees:
    return Trees(
        np.empty((rounds * 2 ** (depth + 1), NODE_FIELDS), np.int32),
        np.empty(rounds * 2**depth * ((most_levels + 7) // 8), np.uint8),
        np.empty(rounds, np.int32),
    )


def _without_rows(trees: Trees) -> Forest:
    return Forest(*trees, np.empty(0, np.int32), np.empty((len(trees.roots), 0), np.uint8))


_NO_TREES = _without_rows(_room_for(0, 0, 0))
