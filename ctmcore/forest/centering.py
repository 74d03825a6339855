"""The conditional mean m(x), cross-fitted, for a forest on y − m(x)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import special

from ctmcore.base.executor import SERIAL, Executor
from ctmcore.base.persistence import stored
from ctmcore.base.randomness import Purpose, bounded_rows, deal_folds, generator
from ctmcore.data.response import Response
from ctmcore.distributions.family import working_points
from ctmcore.distributions.scale import ResponseScale
from ctmcore.forest.boosted_mean import BoostedMean, Booster, TreeShape
from ctmcore.trees.binned import BinnedSample

_SHAPE = TreeShape(depth=6, leaf=3)
_FOLDS = 5
# With few rows, leaving out a fifth would make the residuals, and so the intervals, too wide.
_FEW_ROWS, _FOLDS_OF_FEW = 2_000, 10
CENTERING_ROWS = 100_000
_MOST_ROUNDS = 600
_PATIENCE = 20
_LEAST_GAIN = 5e-4
# Where trees lower the additive model's error by this share, it may have been a misleading start.
_NOT_ADDITIVE = 0.05
_MOST_LEVERAGE = 0.75


@stored("Centering")
@dataclass(frozen=True, eq=False)
class Centering:
    """One model for each fold, fitted without it. `location` is m(x) of each training row, from
    the model that never saw it. A model's last `blended_trees` come from a second start."""

    models: tuple[BoostedMean, ...]
    folds: np.ndarray
    location: np.ndarray
    blended_trees: int = 0

    @classmethod
    def fit(
        cls,
        sample: BinnedSample,
        log: bool,
        seed: int,
        rounds: int | None = None,
        scale: ResponseScale | None = None,
        executor: Executor = SERIAL,
    ) -> "Centering":
        """Boost for so many `rounds`, or until the held-out error stops falling."""
        fit = CrossFit.of_response(sample, log, seed, scale)
        return fit.finished(rounds, executor).blended(rounds, executor)

    @classmethod
    def of_target(
        cls,
        sample: BinnedSample,
        target_of: Callable[[np.ndarray], np.ndarray],
        seed: int,
        rounds: int | None,
        shape: TreeShape,
    ) -> "Centering":
        """From one start, and for any number in place of the response: `target_of(rows)`."""
        fit = CrossFit.of_target(sample, target_of, seed, shape)
        return fit.finished(rounds, SERIAL).centering(rounds)

    @property
    def rounds(self) -> int:
        return len(self.models[0].trees) - self.blended_trees

    def of_rows(self, codes: np.ndarray, folds: np.ndarray) -> "Centering":
        """The same models for other training rows, each of which its fold's model never saw."""
        return replace(self, folds=folds, location=_held_out(self.models, codes, folds))

    def predict(self, codes: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """The mean of the folds' models or, for training `rows`, the one that never saw each."""
        if rows is not None:
            return _held_out(self.models, codes, self.folds[rows])
        return np.asarray(sum(model.predict(codes) for model in self.models)) / len(self.models)

    def influences(self, codes: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Training rows × folds: about how far each fold's rows have raised the row's `location`.

        That shows among the models that saw the row, in how the one without the fold differs. They
        cling to the row's own response, and so show only the share 1 − leverage of it.
        """
        by_model = np.column_stack([model.predict(codes) for model in self.models])
        count, saw = len(self.models), self.folds[:, None] != np.arange(len(self.models))
        in_sample = np.sum(by_model * saw, axis=1) / (count - 1)
        taken = np.sum((in_sample - self.location) * residuals) / (np.sum(residuals**2) + 1e-300)
        shown = (1 - np.clip(taken, 0, _MOST_LEVERAGE)) * max(count - 2, 1) / (count - 1)
        return saw * (in_sample[:, None] - by_model) / shown


@dataclass(frozen=True, eq=False)
class CrossFit:
    """A centering on its way. The folds stop together, so that none is tuned to its own rows."""

    codes: np.ndarray
    folds: np.ndarray
    target: np.ndarray
    boosters: tuple[Booster, ...]

    @classmethod
    def of_response(
        cls, sample: BinnedSample, log: bool, seed: int, scale: ResponseScale | None
    ) -> Self:
        def target_of(rows: np.ndarray) -> np.ndarray:
            return mean_targets(sample.response[rows], log, scale)

        return cls.of_target(sample, target_of, seed, _SHAPE)

    @classmethod
    def of_target(
        cls,
        sample: BinnedSample,
        target_of: Callable[[np.ndarray], np.ndarray],
        seed: int,
        shape: TreeShape,
    ) -> Self:
        rng = generator(seed, Purpose.CENTERING)
        n_folds = min(_FOLDS if len(sample) >= _FEW_ROWS else _FOLDS_OF_FEW, sample.n_groups)
        folds = deal_folds(sample.by_row(np.arange(sample.n_groups)), n_folds, rng).astype(np.uint8)
        rows = bounded_rows(len(sample), CENTERING_ROWS, rng)
        held_out = folds[rows] == np.arange(n_folds)[:, None]
        seeds = rng.integers(2**63, size=n_folds).tolist()
        target = target_of(rows)
        boosters = Booster.for_folds(sample, rows, target, held_out, shape, seeds)
        return cls(sample.codes, folds, target, boosters)

    @cached_property
    def best(self) -> int:
        """The last round that clearly lowered the held-out error."""
        errors, best = self._errors.tolist(), 1
        for rounds, error in enumerate(errors, 1):
            if error < errors[best - 1] * (1 - _LEAST_GAIN):
                best = rounds
        return best

    @cached_property
    def best_centering(self) -> Centering:
        return self.centering()

    @property
    def has_stopped(self) -> bool:
        return self._done >= self._needed

    def stopped_early(self, executor: Executor, most_rounds: int = _MOST_ROUNDS) -> Self:
        """Boosted until the held-out error stops falling, or for `most_rounds`."""
        fit = self
        while (more := min(fit._needed, most_rounds) - fit._done) > 0:
            fit = fit._advanced(more, executor)
        return fit

    def finished(self, rounds: int | None, executor: Executor) -> Self:
        return self._advanced(rounds, executor) if rounds else self.stopped_early(executor)

    def blended(self, rounds: int | None, executor: Executor) -> Centering:
        """The `centering`, with a share of trees that start from a constant if that helps.

        Either start suits some truths, and their errors differ. The held-out rows give the share.
        A large table has the rows to make up for its start, and many to predict. In a small one,
        a blend helps even where the truth is additive, but it would undo too many given `rounds`.
        """
        first = self.centering(rounds) if rounds else self.best_centering
        is_additive = self._errors[self.best - 1] >= (1 - _NOT_ADDITIVE) * self._errors[0]
        always = len(self.codes) < _FEW_ROWS and not rounds
        if (is_additive and not always) or len(self.codes) > CENTERING_ROWS:
            return first
        restarted = tuple(booster.restarted(self.target) for booster in self.boosters)
        second = replace(self, boosters=restarted).stopped_early(executor).centering()
        gap, weights = second.location - first.location, self.boosters[0].fold.weights
        along = np.sum(weights * gap * (self.target - first.location))
        if along <= 0:
            return first
        share = min(float(along / np.sum(weights * gap**2)), 1)
        pairs = zip(first.models, second.models, strict=True)
        models = tuple(own.blended(other, share) for own, other in pairs)
        return Centering(models, self.folds, first.location + share * gap, second.rounds)

    def centering(self, rounds: int | None = None) -> Centering:
        """The models of so many `rounds`, or of the best round so far."""
        models = tuple(booster.model(rounds or self.best) for booster in self.boosters)
        return Centering(models, self.folds, _held_out(models, self.codes, self.folds))

    @cached_property
    def _errors(self) -> np.ndarray:
        return np.sum([booster.errors for booster in self.boosters], axis=0)

    @property
    def _done(self) -> int:
        return len(self.boosters[0].errors)

    @property
    def _needed(self) -> int:
        """The rounds that it takes to see that none beats the best so far."""
        return min(self.best + max(_PATIENCE, self.best // 3), _MOST_ROUNDS)

    def _advanced(self, rounds: int, executor: Executor) -> Self:
        advance = partial(Booster.advanced, rounds=rounds)
        return replace(self, boosters=tuple(executor.map(advance, self.boosters)))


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


def _held_out(models: tuple[BoostedMean, ...], codes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    location = np.empty(len(codes))
    for fold, model in enumerate(models):
        rows = np.flatnonzero(folds == fold)
        location[rows] = model.predict(codes.take(rows, axis=0))
    return location


def mean_targets(response: Response, log: bool, scale: ResponseScale | None) -> np.ndarray:
    """Each row's point on the working scale. For a spike, that is its median normal score."""
    points = working_points(response, log, scale)
    if scale is not None and scale.marginal:
        rows = response.is_exact & np.isin(response.upper, scale.spikes)
        points[rows] = special.ndtri(
            special.ndtr(scale.interval(response.upper[rows])).mean(axis=0)
        )
    return _tamed(points)


def _tamed(target: np.ndarray) -> np.ndarray:
    """Wild values would steer least squares. The forest still sees them in the residuals."""
    low, high = np.quantile(target, [0.01, 0.99])
    reach = (high - low) / 2
    return np.clip(target, low - reach, high + reach) if reach else target
