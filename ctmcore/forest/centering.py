"""The conditional mean m(x), cross-fitted, for a forest on y − m(x)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from ctmcore.base.persistence import stored
from ctmcore.base.randomness import Purpose, bounded_rows, generator
from ctmcore.data.response import Response
from ctmcore.distributions.family import working_points
from ctmcore.distributions.scale import ResponseScale
from ctmcore.forest.boosted_mean import BoostedMean, Booster, TreeShape
from ctmcore.trees.binned import BinnedSample

_SHAPE = TreeShape(depth=5, leaf=4)
_FOLDS = 5
# With few rows, leaving out a fifth would make the residuals, and so the intervals, too wide.
_FEW_ROWS, _FOLDS_OF_FEW = 2_000, 10
CENTERING_ROWS = 100_000
_MOST_ROUNDS = 600
_PATIENCE = 20
_LEAST_GAIN = 5e-4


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
        cls,
        sample: BinnedSample,
        log: bool,
        seed: int,
        rounds: int | None = None,
        scale: ResponseScale | None = None,
    ) -> "Centering":
        """Boost for so many `rounds`, or until the held-out error stops falling."""

        def target_of(rows: np.ndarray) -> np.ndarray:
            return mean_targets(sample.response[rows], log, scale)

        return cls.of_target(sample, target_of, seed, rounds, _SHAPE)

    @classmethod
    def of_target(
        cls,
        sample: BinnedSample,
        target_of: Callable[[np.ndarray], np.ndarray],
        seed: int,
        rounds: int | None,
        shape: TreeShape,
    ) -> "Centering":
        """The same for any number in place of the response. `target_of(rows)` gives its values."""
        rng = generator(seed, Purpose.CENTERING)
        n_folds = min(_FOLDS if len(sample) >= _FEW_ROWS else _FOLDS_OF_FEW, sample.n_groups)
        folds = sample.by_row(rng.permutation(sample.n_groups) % n_folds).astype(np.uint8)
        rows = bounded_rows(len(sample), CENTERING_ROWS, rng)
        target = target_of(rows)
        streams = (generator(seed, Purpose.CENTERING, k) for k in range(n_folds))
        boosters = [
            Booster(sample, rows, target, folds[rows] == k, stream, shape)
            for k, stream in enumerate(streams)
        ]
        rounds = _advance(boosters, rounds)
        models = tuple(booster.model(rounds) for booster in boosters)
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


def _advance(boosters: list[Booster], rounds: int | None) -> int:
    """Boost, and return `rounds` or else the round of least held-out error.

    The folds advance in step and stop together, so that none is tuned to its own rows.
    """
    errors: list[float] = []
    best = 1
    while len(errors) < (rounds or min(best + max(_PATIENCE, best // 3), _MOST_ROUNDS)):
        errors.append(sum(booster.step() for booster in boosters))
        if errors[-1] < errors[best - 1] * (1 - _LEAST_GAIN):
            best = len(errors)
    return rounds or best


def _held_out(models: tuple[BoostedMean, ...], codes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    location = np.empty(len(codes))
    for fold, model in enumerate(models):
        location[folds == fold] = model.predict(codes[folds == fold])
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
