"""Standard errors and bands from a stream of replicates, in memory that does not grow with it."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from ctmcore.family import Family

Floats = NDArray[np.float64]
Key = TypeVar("Key", bound=Hashable)

_CRITICAL_VALUES_TRIED = 48
_ROUNDING_NOISE = 1e-12


class BandStatus(IntEnum):
    """Why a figure has no band."""

    OK = 0
    NO_ESTIMATE = 1
    ONE_PSU = 2
    TOO_FEW_REPLICATES = 3
    NO_VARIATION = 4

    @property
    def reason(self) -> str:
        return (
            "",
            "there is no estimate",
            "no interval: the rows come from fewer than two of the PSUs that are resampled",
            "no interval: most replicates gave no estimate",
            "no interval where every replicate gave the same value",
        )[self]


@dataclass(frozen=True)
class Scale:
    """Where a figure can lie, and the scale on which its band is symmetric."""

    kind: Literal["linear", "log", "probability", "whole"] = "linear"
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def of_probabilities(cls) -> Self:
        return cls("probability", 0, 1)

    @classmethod
    def of_means(cls, family: Family) -> Self:
        if family.kind == "continuous":
            return cls("log" if family.log else "linear", family.floor)
        if family.kind == "count":
            return cls("linear", 0)
        if any(isinstance(level, str) for level in family.levels):
            return cls("linear", 0, len(family.levels) - 1)
        scores = np.array(family.levels, dtype=float)
        return cls("linear", scores.min(), scores.max())

    @classmethod
    def of_quantiles(cls, family: Family) -> Self:
        if family.kind == "continuous":
            return cls.of_means(family)
        return cls("whole", 0, len(family.levels) - 1 if family.levels else math.inf)

    def forward(self, values: Floats) -> Floats:
        if self.kind == "probability":
            # Unlike the logit, the angle stays finite at 0 and 1.
            return np.arcsin(np.sqrt(np.clip(values, 0, 1)))
        if self.kind == "log":
            return np.log(np.maximum(values, np.finfo(float).tiny))
        return values

    def limits(self, value: Floats, half_width: Floats) -> tuple[Floats, Floats]:
        if self.kind == "whole":
            # Replicates that all agree on a whole number do not rule out its neighbors.
            half_width = np.maximum(np.rint(half_width), 1)
        ends = np.stack([self.forward(value) - half_width, self.forward(value) + half_width])
        if self.kind == "probability":
            ends = np.sin(np.clip(ends, 0, np.pi / 2)) ** 2
        elif self.kind == "log":
            with np.errstate(over="ignore"):
                ends = np.exp(ends)
        lower, upper = np.clip(ends, self.low, self.high)
        return np.minimum(lower, value), np.maximum(upper, value)


@dataclass(frozen=True, eq=False)
class Figure:
    """An array of estimates that is to get bands.

    `axis` asks for bands that hold all along it. `psus` counts the PSUs behind each estimate.
    """

    value: Floats
    scale: Scale = Scale()
    axis: int | None = None
    psus: Floats | float = math.inf


@dataclass(frozen=True, eq=False)
class Replicate:
    """One refit's figures. Its squared deviations count `magnification` times."""

    figures: Mapping
    magnification: float = 1.0


@dataclass(frozen=True, eq=False)
class Bands:
    """Estimates with their standard errors and confidence limits, all of one shape.

    `se` is the root mean square of replicate minus estimate, so it includes bias. Where there is
    no band, `se` and the limits are NaN and `status` holds the `BandStatus` that says why.
    `replicates` counts those that gave figures, and `failed` those that did not.
    """

    value: Floats
    se: Floats
    lower: Floats
    upper: Floats
    simultaneous_lower: Floats | None
    simultaneous_upper: Floats | None
    status: NDArray[np.uint8]
    level: float
    replicates: int
    failed: int


def make_bands(
    figures: Mapping[Key, Figure],
    replicates: Callable[[], Iterable[Replicate | None]],
    level: float,
    degrees_of_freedom: float = math.inf,
    deviations_are_draws: bool = True,
) -> dict[Key, Bands]:
    """Bands for each figure. `replicates()` yields them in order, with None for one that failed.

    It is called a second time if a figure asks for simultaneous bands. Those are calibrated on
    the replicates, unless their deviations are not draws from the sampling distribution (as in a
    jackknife); then they are Bonferroni's.
    """
    spreads = {key: _Spread(figure) for key, figure in figures.items()}
    succeeded = failed = 0
    for replicate in replicates():
        if replicate is None:
            failed += 1
            continue
        succeeded += 1
        for key, spread in spreads.items():
            spread.add(replicate.figures[key], replicate.magnification)

    maxima = {
        key: _Maxima(spreads[key], figure.axis, level)
        for key, figure in figures.items()
        if figure.axis is not None
    }
    if maxima and deviations_are_draws:
        for replicate in filter(None, replicates()):
            for key, counter in maxima.items():
                counter.add(replicate.figures[key], replicate.magnification)

    bands = {}
    for key, spread in spreads.items():
        status = spread.status(succeeded + failed)
        se = np.where(status == BandStatus.OK, spread.standard_error(), np.nan)
        lower, upper = spread.limits((1 - level) / 2, degrees_of_freedom, status)
        wide = (
            spread.limits(maxima[key].tail(), degrees_of_freedom, status) if key in maxima else None
        )
        bands[key] = Bands(
            spread.figure.value,
            se,
            lower,
            upper,
            *(wide or (None, None)),
            status,
            level,
            succeeded,
            failed,
        )
    return bands


class _Spread:
    """Running sums of squared deviations from the estimate, on its own and on the band's scale."""

    def __init__(self, figure: Figure) -> None:
        self.figure = figure
        self.center = figure.scale.forward(figure.value)
        self.count = np.zeros(figure.value.shape)
        self.squares = np.zeros(figure.value.shape)
        self.scaled_squares = np.zeros(figure.value.shape)

    def scaled_deviation(self, values: Floats, magnification: float) -> Floats:
        """Zero where the replicate has no value, as when it drew none of a domain's PSUs."""
        with np.errstate(invalid="ignore"):
            deviation = self.figure.scale.forward(values) - self.center
        return np.where(np.isfinite(deviation), deviation * math.sqrt(magnification), 0)

    def add(self, values: Floats, magnification: float) -> None:
        present = np.isfinite(values) & np.isfinite(self.figure.value)
        self.count += present
        self.squares[present] += magnification * (values[present] - self.figure.value[present]) ** 2
        self.scaled_squares += self.scaled_deviation(values, magnification) ** 2

    def standard_error(self) -> Floats:
        return np.sqrt(self.squares / np.maximum(self.count, 1))

    def scaled_error(self) -> Floats:
        return np.sqrt(self.scaled_squares / np.maximum(self.count, 1))

    def status(self, attempts: int) -> NDArray[np.uint8]:
        figure = self.figure
        constant = self.scaled_error() <= _ROUNDING_NOISE * np.abs(self.center)
        reasons = {
            BandStatus.NO_ESTIMATE: ~np.isfinite(figure.value),
            BandStatus.ONE_PSU: np.broadcast_to(figure.psus, figure.value.shape) < 2,
            BandStatus.TOO_FEW_REPLICATES: self.count < max(2, attempts / 2),
            BandStatus.NO_VARIATION: constant & (figure.scale.kind != "whole"),
        }
        return np.select(list(reasons.values()), list(reasons), BandStatus.OK).astype(np.uint8)

    def limits(
        self, tail: Floats | float, degrees_of_freedom: float, status: NDArray[np.uint8]
    ) -> tuple[Floats, Floats]:
        # The error is known no better than the design, the domain's PSUs or the replicates allow.
        freedom = np.minimum(np.minimum(self.count, self.figure.psus - 1), degrees_of_freedom)
        half_width = -stdtrit(np.maximum(freedom, 1), tail) * self.scaled_error()
        half_width = np.where(status == BandStatus.OK, half_width, np.nan)
        return self.figure.scale.limits(self.figure.value, half_width)


class _Maxima:
    """How often a replicate's largest standardized deviation along an axis stays under each of a
    ladder of critical values, from the pointwise one up to Bonferroni's."""

    def __init__(self, spread: _Spread, axis: int, level: float) -> None:
        self.spread, self.axis, self.level = spread, axis, level
        error = spread.scaled_error()
        self.error = np.where(error > 0, error, np.inf)
        pointwise = (1 - level) / 2
        self.tails = np.geomspace(pointwise, pointwise / error.shape[axis], _CRITICAL_VALUES_TRIED)
        self.critical = -stdtrit(np.inf, self.tails)
        lines = error.sum(axis, keepdims=True).shape
        self.within = np.zeros((*lines, len(self.tails)), dtype=np.uint16)
        self.count = 0

    def add(self, values: Floats, magnification: float) -> None:
        standardized = np.abs(self.spread.scaled_deviation(values, magnification)) / self.error
        self.within += standardized.max(self.axis, keepdims=True)[..., None] <= self.critical
        self.count += 1

    def tail(self) -> Floats:
        """The pointwise tail probability at which each line's band holds as a whole."""
        too_narrow = self.within < self.level * (self.count + 1)
        return self.tails[np.minimum(too_narrow.sum(axis=-1), len(self.tails) - 1)]
