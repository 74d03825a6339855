"""From replicates of some figures to their bands, in memory that does not grow with their number.

Moments come in pairs: on a figure's own scale, for its standard error, and on the scale on which
its band is symmetric.
"""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from ctmcore.figures.scales import Floats, Scale
from ctmcore.resampling.bands import Bands, BandStatus

_CRITICAL_VALUES_TRIED = 48
_ROUNDING_NOISE = 1e-12


@dataclass(frozen=True, eq=False)
class Figure:
    """An array of estimates that is to get bands.

    `axis` asks for bands that hold all along it. `psus` counts the PSUs behind each estimate.
    `direct` holds estimates of the same things from each cell's own rows.
    """

    value: Floats
    scale: Scale = field(default_factory=Scale)
    axis: int | None = None
    psus: np.ndarray | float = math.inf
    degrees_of_freedom: np.ndarray | float = math.inf
    direct: Bands | None = None


class Spread:
    """The running mean and variance of replicates' deviations from a `center`.

    A replicate strays if it is farther from the center than the whole range of the responses.
    Such replicates are counted on each side, and stay out of the moments.
    """

    def __init__(self, center: Floats, scale: Scale) -> None:
        self.center, self.scale = center, scale
        self.count, self._mass = np.zeros((2, *center.shape))
        self.mean, self._squares, self.strays = np.zeros((3, 2, *center.shape))

    def deviations(self, values: Floats) -> Floats:
        """On both scales. NaN where the replicate strays or has no value."""
        forward = self.scale.forward
        with np.errstate(invalid="ignore"):
            both = np.stack([values - self.center, forward(values) - forward(self.center)])
        counts = np.isfinite(both).all(axis=0) & (np.abs(both[0]) <= self.scale.span)
        return np.where(counts, both, np.nan)

    def add(self, values: Floats, factor: float = 1.0) -> None:
        """The replicate's squared deviation counts `factor` times. This is Welford's update."""
        with np.errstate(invalid="ignore"):
            self.strays += np.stack([self.center - values, values - self.center]) > self.scale.span
        change = self.deviations(values) - self.mean
        counts, change = ~np.isnan(change[0]), np.nan_to_num(change)
        self.count += counts
        self._mass += factor * counts
        share = factor / np.maximum(self._mass, factor)
        self.mean += share * change
        self._squares += factor * (1 - share) * change**2

    @property
    def variance(self) -> Floats:
        return self._squares / np.maximum(self.count - 1, 1)

    @property
    def squared_bias(self) -> Floats:
        """The squared mean, less what chance adds to it with so few replicates."""
        return np.maximum(self.mean**2 - self.variance / np.maximum(self.count, 1), 0)

    @property
    def mean_square(self) -> Floats:
        return self.mean**2 + self._squares / np.maximum(self.count, 1)


def bias_against_direct(figure: Figure, variance: Floats) -> Floats:
    """The squared gap to the direct estimate, less what chance adds to it.

    A world cannot show how a domain differs in ways that no covariate tells. Its own rows can.
    The gap's variance is that of the direct estimate minus that of the more efficient model.
    """
    if (direct := figure.direct) is None:
        return np.zeros_like(variance)
    squares = Spread(figure.value, figure.scale).deviations(direct.value) ** 2
    with np.errstate(divide="ignore", invalid="ignore"):
        real = 1 - np.maximum(direct.se**2 - variance[0], 0) / squares[0]
        return np.nan_to_num(squares * np.maximum(real, 0))


def make_bands(
    figure: Figure,
    spread: Spread,
    mean_square: Floats,
    df: Floats,
    level: float,
    failures: Counter[str],
    replicates: int,
    maxima: "Maxima | None" = None,
) -> Bands:
    """`mean_square` is the squared error that the bands allow for, known with these `df`."""
    error, scaled_error = np.sqrt(mean_square)
    is_constant = scaled_error <= _ROUNDING_NOISE * np.abs(figure.scale.forward(figure.value))
    reasons = {
        BandStatus.NO_ESTIMATE: ~np.isfinite(figure.value),
        BandStatus.ONE_PSU: np.broadcast_to(figure.psus, figure.value.shape) < 2,
        BandStatus.TOO_FEW_REPLICATES: spread.count < max(2, (replicates + failures.total()) / 2),
        BandStatus.NO_VARIATION: is_constant & (figure.scale.kind != "whole"),
    }
    status = np.select(list(reasons.values()), list(reasons), BandStatus.OK).astype(np.uint8)
    has_band = status == BandStatus.OK
    # The error is known no better than the replicates or the cell's PSUs allow.
    df = np.minimum(np.minimum(df, figure.psus - 1), figure.degrees_of_freedom)
    strays = spread.strays / np.maximum(spread.count + spread.strays.sum(axis=0), 1)

    def limits(tail: Floats | float) -> tuple[Floats, Floats]:
        """Strays use up the tail probability on their side. Without any left, it is open."""
        left = tail - strays
        margins = -stdtrit(np.maximum(df, 1), np.where(left > 0, left, 0.5)) * scaled_error
        margins = np.where(has_band, np.where(left > 0, margins, np.inf), np.nan)
        return figure.scale.limits(figure.value, margins)

    is_open = has_band & (strays >= (1 - level) / 2).any(axis=0)
    se = np.select([is_open, has_band], [np.inf, error], np.nan)
    lower, upper = limits((1 - level) / 2)
    whole = (None, None) if maxima is None else limits(maxima.tail())
    status = np.where(is_open, np.uint8(BandStatus.OPEN), status)
    facts = level, replicates, failures, np.maximum(df, 0)
    return Bands(figure.value, se, lower, upper, whole[0], whole[1], status, *facts)


class Maxima:
    """Finds how wide a band must be to hold a whole line of figures along an axis at once.

    It tries a list of critical values, from the pointwise one up to Bonferroni's. For each, it
    counts the replicates whose largest standardized deviation along the line stays below it.
    """

    def __init__(self, spread: Spread, axis: int, level: float) -> None:
        self.spread, self.axis, self.level = spread, axis, level
        error = np.sqrt(spread.variance[1])
        self.error = np.where(error > 0, error, np.inf)
        pointwise = (1 - level) / 2
        self.tails = np.geomspace(pointwise, pointwise / error.shape[axis], _CRITICAL_VALUES_TRIED)
        self.critical = -stdtrit(np.inf, self.tails)
        lines = error.sum(axis, keepdims=True).shape
        self.within: NDArray[np.uint16] = np.zeros((*lines, len(self.tails)), dtype=np.uint16)
        self.count = 0

    def add(self, values: Floats, factor: float = 1.0) -> None:
        deviations = np.nan_to_num(self.spread.deviations(values)[1] - self.spread.mean[1])
        standardized = np.abs(deviations) * math.sqrt(factor) / self.error
        self.within += standardized.max(self.axis, keepdims=True)[..., None] <= self.critical
        self.count += 1

    def tail(self) -> Floats:
        """The pointwise tail probability at which each line's band holds as a whole."""
        too_narrow = self.within < self.level * (self.count + 1)
        return self.tails[np.minimum(too_narrow.sum(axis=-1), len(self.tails) - 1)]
