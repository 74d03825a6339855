"""Standard errors and bands from a stream of replicates, in memory that does not grow with it."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from ctmcore.family import Family
from ctmcore.inference.designs import Design, ReplicateWeights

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
        return cls("linear", family.level_scores.min(), family.level_scores.max())

    @classmethod
    def of_quantiles(cls, family: Family) -> Self:
        if family.kind == "continuous":
            return cls.of_means(family)
        return cls("whole", 0, len(family.levels) - 1 if family.levels else math.inf)

    def of_differences(self) -> "Scale":
        """The scale of the difference between two such figures."""
        span = self.high - self.low
        return Scale("whole" if self.kind == "whole" else "linear", -span, span)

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
    `direct` holds estimates without the model's bias, which the bands then surround as well.
    """

    value: Floats
    scale: Scale = Scale()
    axis: int | None = None
    psus: np.ndarray | float = math.inf
    direct: Floats | None = None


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
    `replicates` counts those that gave figures, `failed` the others, and `failures` their reasons.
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
    failures: Counter[str]

    @property
    def failed(self) -> int:
        return self.failures.total()

    def describe_failures(self) -> str:
        return (
            f"{self.failed:,} of {self.failed + self.replicates:,} bootstrap replicates failed and "
            "were left out, which can make bands too narrow. The commonest reason: "
            + self.failures.most_common(1)[0][0]
        )


def make_bands(
    figures: Mapping[Key, Figure],
    replicates: Callable[[], Iterable[Replicate | str]],
    level: float,
    design: Design | None = None,
) -> dict[Key, Bands]:
    """Bands for each figure. `replicates()` yields them in order; one that failed is its reason.

    It is called a second time if a figure asks for simultaneous bands.
    """
    freedom = math.inf if design is None else design.degrees_of_freedom
    spreads = {key: _Spread(figure, freedom) for key, figure in figures.items()}
    succeeded, failures = 0, Counter[str]()
    for replicate in replicates():
        if isinstance(replicate, str):
            failures[replicate] += 1
            continue
        succeeded += 1
        for key, spread in spreads.items():
            spread.add(replicate.figures[key], replicate.magnification)

    maxima = {
        key: _Maxima(spreads[key], figure.axis, level)
        for key, figure in figures.items()
        if figure.axis is not None
    }
    # A jackknife's deviations are not draws of the estimate's error, so it gets Bonferroni's bands.
    if maxima and not (isinstance(design, ReplicateWeights) and design.method == "jackknife"):
        for replicate in replicates():
            if isinstance(replicate, Replicate):
                for key, counter in maxima.items():
                    counter.add(replicate.figures[key], replicate.magnification)

    def bands(key: Key) -> Bands:
        spread = spreads[key]
        status = spread.status(succeeded + failures.total())
        se = np.where(status == BandStatus.OK, spread.standard_error(), np.nan)
        lower, upper = spread.limits((1 - level) / 2, status)
        whole = spread.limits(maxima[key].tail(), status) if key in maxima else (None, None)
        limits = lower, upper, whole[0], whole[1]
        return Bands(figures[key].value, se, *limits, status, level, succeeded, failures)

    return {key: bands(key) for key in figures}


class _Spread:
    """Running sums of squared deviations from the estimate, on its own and on the band's scale."""

    def __init__(self, figure: Figure, degrees_of_freedom: float) -> None:
        self.figure, self.degrees_of_freedom = figure, degrees_of_freedom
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

    def limits(self, tail: Floats | float, status: NDArray[np.uint8]) -> tuple[Floats, Floats]:
        # The error is known no better than the design, the domain's PSUs or the replicates allow.
        freedom = np.minimum(np.minimum(self.count, self.figure.psus - 1), self.degrees_of_freedom)
        half_width = -stdtrit(np.maximum(freedom, 1), tail) * self.scaled_error()
        half_width = np.where(status == BandStatus.OK, half_width, np.nan)
        lower, upper = self.figure.scale.limits(self.figure.value, half_width)
        if self.figure.direct is None:
            return lower, upper
        direct_lower, direct_upper = self.figure.scale.limits(self.figure.direct, half_width)
        return np.minimum(lower, direct_lower), np.maximum(upper, direct_upper)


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
