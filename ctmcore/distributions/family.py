"""The parametric family: a link, and a basis for the transformation h."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import BSpline

from ctmcore._kernels.spline import Spline, clamped_spline
from ctmcore.base.errors import FitWarning, InputError, refuse_rows
from ctmcore.base.limits import MAX_DEGREE
from ctmcore.base.persistence import stored
from ctmcore.data.columns import Level
from ctmcore.data.response import Kind, Response, as_response, ordinal_codes
from ctmcore.distributions.links import Link
from ctmcore.distributions.scale import ResponseScale, from_working, to_working

# The share of the responses beyond each end of the default support, where h is a straight line.
TAIL_SHARE = 0.025


@stored("Family")
@dataclass(frozen=True, eq=False)
class Family:
    """h is a clamped B-spline in the working scale, continued as a straight line.

    The working scale is y or, with `log`, log y (for counts, log(1 + y)). With a `scale`, it is
    that scale's score instead. Two knots give the Bernstein basis. An ordinal response has degree
    0 and a piece for each threshold, unless it has a scale.
    `floor` is the limit of a left-censored response.
    """

    link: Link
    degree: int
    knots: np.ndarray
    log: bool = False
    kind: Kind = "continuous"
    levels: tuple[Level, ...] = ()
    floor: float = -np.inf
    scale: ResponseScale | None = None

    @classmethod
    def for_response(
        cls,
        response: Response,
        link: str | Link = "normal",
        degree: int = 5,
        support: Any = None,
        log: bool = False,
        location: np.ndarray | None = None,
        scale: ResponseScale | None = None,
    ) -> "Family":
        """The Bernstein family for these responses, which it checks, less any `location`."""
        link = Link.named(link)
        if not isinstance(degree, int | np.integer) or not 1 <= degree <= MAX_DEGREE:
            raise InputError(f"degree must be a whole number in 1–{MAX_DEGREE}, not {degree!r}")
        check_response(response, log)
        if response.kind == "ordinal" and (scale is None or len(response.levels) <= degree + 2):
            knots = np.arange(len(response.levels)) - 0.5
            return cls(link, 0, knots, kind="ordinal", levels=response.levels)
        log = bool(log) and not response.levels
        if support is None or response.levels:
            knots = _learned_support(response, log, scale, location)
        else:
            knots = _given_support(support, log, response.kind, scale)
        if response.is_exact.all() and len(np.unique(response.upper[:10_000])) <= degree:
            _advise_ordinal(response, degree)
        kind, levels = response.kind, response.levels
        return cls(link, int(degree), knots, log, kind, levels, response.floor, scale)

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return len(self.knots) - 1 + self.degree

    @property
    def discrete(self) -> bool:
        return self.kind != "continuous"

    @property
    def spikes(self) -> np.ndarray:
        """The values of a continuous response that have a probability of their own, in order."""
        floor = [self.floor] if self.floor > -np.inf else []
        return np.union1d(floor, self.scale.spikes if self.scale else [])

    @property
    def bounds(self) -> tuple[float, float]:
        """The limits of the response, infinite where it has none. Logs add the limit 0 to these."""
        low, high = self.scale.bounds if self.scale else (-np.inf, np.inf)
        return max(low, self.floor), high

    @property
    def is_open_below(self) -> bool:
        """Whether there is a left tail, and not a lowest value with a probability of its own."""
        return not self.discrete and self.bounds[0] not in self.spikes

    @property
    def is_open_above(self) -> bool:
        """Whether there is a right tail, and not a highest value with a probability of its own."""
        high = self.bounds[1]
        return high == np.inf if self.discrete else high not in self.spikes

    @property
    def level_scores(self) -> np.ndarray:
        """What ordinal levels count as in a mean: themselves if numbers, else 0, 1, 2, ..."""
        numeric = not any(isinstance(level, str) for level in self.levels)
        return np.array(self.levels if numeric else range(len(self.levels)), dtype=float)

    @property
    def spline(self) -> Spline:
        return clamped_spline(self.knots, int(self.degree))

    def basis(self, t: ArrayLike, derivative: bool = False) -> np.ndarray:
        """The basis, or its derivative, at finite points of the working scale: points × size."""
        t = np.asarray(t, dtype=float)
        functions = BSpline.construct_fast(self.spline.knots.copy(), np.eye(self.size), self.degree)
        inside = np.clip(t, self.knots[0], self.knots[-1])
        slopes = functions(inside, nu=1)
        return slopes if derivative else functions(inside) + slopes * (t - inside)[:, None]

    def working(self, y: ArrayLike) -> np.ndarray:
        """Responses (ordinal: level codes) on the working scale."""
        return _working(np.asarray(y, dtype=float), self.log, self.kind, self.scale)

    def working_ends(self, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Intervals on the working scale. An exact value on a spike becomes an interval too."""
        return _working_ends(lower, upper, self.log, self.kind, self.scale)

    def on_spike(self, response: Response) -> np.ndarray:
        """Which rows are exact values that the scale gives a probability of their own."""
        return response.is_exact & np.isin(response.upper, self.scale.spikes if self.scale else [])

    def log_slope(self, y: np.ndarray) -> np.ndarray | float:
        """The logarithm of the working scale's derivative, which a density of y must include."""
        with np.errstate(divide="ignore"):
            of_scale = np.log(self.scale.slope(y)) if self.scale else 0.0
        return of_scale - np.log(np.where(y > 0, y, 1)) if self.log else of_scale

    def cdf_points(self, y: np.ndarray) -> np.ndarray:
        """Where on the working scale P(Y <= y) is read, given the steps of the distribution."""
        if self.discrete:
            top = len(self.levels) - 1 if self.levels else np.inf
            return self.working(np.where(y < 0, -np.inf, np.where(y >= top, np.inf, np.floor(y))))
        return self.working(np.where(y < self.floor, -np.inf, y))

    def natural(self, t: np.ndarray) -> np.ndarray:
        """Quantiles of the working scale as responses: whole counts, none below the floor."""
        y = self.scale.value(t) if self.scale else from_working(t, self.log, self.kind)
        return np.ceil(np.maximum(y, 0)) if self.kind == "count" else np.maximum(y, self.floor)

    def numbers(self, values: Any) -> np.ndarray:
        """Values that a user names, as a vector; ordinal levels become their codes."""
        if np.ndim(values) > 1:
            raise InputError(f"Expected a value or a list of values, not shape {np.shape(values)}")
        values = [values] if np.ndim(values) == 0 else values
        if self.levels:
            return ordinal_codes(values, self.levels)
        return np.asarray(values, dtype=float)

    def labeled(self, numbers: np.ndarray) -> np.ndarray:
        """The inverse of `numbers`."""
        if not self.levels:
            return numbers
        absent = np.isnan(numbers)
        text = any(isinstance(level, str) for level in self.levels)
        choices = [*self.levels, None if text else np.nan] if absent.any() else self.levels
        return np.array(choices, dtype=object if text else None)[
            np.where(absent, -1, numbers).astype(int)
        ]

    def response(self, y: Any) -> Response:
        """Read `y` as this family's kind: plain numbers may be counts, levels or at the floor."""
        if self.levels and not isinstance(y, Response):
            return Response.ordinal(y, self.levels)
        response = as_response(y)
        if response.kind == "continuous" and response.is_exact.all() and not response.is_truncated:
            if self.levels:
                return Response.ordinal(response.upper, self.levels)
            if self.kind == "count":
                return Response.count(response.upper)
            if self.floor > -np.inf:
                return Response.left_censored(response.upper, self.floor)
        if (response.kind, response.levels) != (self.kind, self.levels):
            raise InputError(f"y is {response.kind}, but unlike the model's {self.kind} response")
        return response


def working_points(response: Response, log: bool, scale: ResponseScale | None = None) -> np.ndarray:
    """One finite point of the working scale for each row that says anything."""
    lower, upper = _working_ends(response.lower, response.upper, log, response.kind, scale)
    if response.kind == "continuous":
        with np.errstate(invalid="ignore"):
            middle = (lower + upper) / 2
        upper = np.where(np.isfinite(middle), middle, upper)
    points = np.where(np.isfinite(upper), upper, lower)
    return points[np.isfinite(points)]


def check_response(response: Response, log: bool) -> None:
    """Refuse responses that no family can be fitted to."""
    if np.ptp(response.values) == 0 or (
        np.all(response.lower == response.lower[0]) and np.all(response.upper == response.upper[0])
    ):
        raise InputError("The response is constant, so it has no distribution to estimate")
    if np.isinf(response.upper).all() or np.isinf(response.lower).all():
        raise InputError("Every response is censored on the same side, so there is nothing to fit")
    if log and response.kind == "continuous":
        refuse_rows(
            response.upper <= 0,
            "log=True needs positive responses. Turn log off, and declare zeros that stand "
            "for a limit as a left_censored response",
        )


def _working(y: np.ndarray, log: bool, kind: Kind, scale: ResponseScale | None) -> np.ndarray:
    return scale.score(y) if scale else to_working(y, log, kind)


def _working_ends(
    lower: np.ndarray, upper: np.ndarray, log: bool, kind: Kind, scale: ResponseScale | None
) -> tuple[np.ndarray, np.ndarray]:
    low = _working(lower, log, kind, scale)
    high = low.copy() if np.array_equal(lower, upper) else _working(upper, log, kind, scale)
    if scale is not None:
        rows = (lower == upper) & np.isin(upper, [*scale.spikes, *scale.bounds])
        if rows.any():
            low[rows], high[rows] = scale.interval(upper[rows])
    return low, high


def _learned_support(
    response: Response, log: bool, scale: ResponseScale | None, location: np.ndarray | None
) -> np.ndarray:
    """The middle of the responses, less any `location`.

    Only rows that lie wholly beyond an end of the support keep h from going flat there. A spike's
    interval may reach far out without saying anything about the tail, so its inner end counts.
    """
    offset = 0.0 if location is None else location
    if scale is not None and len(scale.spikes) and (scale.marginal or location is not None):
        ends = _working_ends(response.lower, response.upper, log, response.kind, scale)
        low, high = np.array(ends) - offset
        if (closed := np.isfinite(low) & np.isfinite(high)).any():
            inner = np.quantile(high[closed], TAIL_SHARE), np.quantile(low[closed], 1 - TAIL_SHARE)
            if inner[0] < inner[1]:
                return np.array(inner)
    points = working_points(response, log, scale) - offset
    return _default_support(scale.scores if scale and np.ptp(points) == 0 else points)


def _default_support(points: np.ndarray) -> np.ndarray:
    support = np.quantile(points, [TAIL_SHARE, 1 - TAIL_SHARE])
    if support[0] == support[1]:
        support = np.array([points.min(), points.max()])
    if support[0] == support[1]:
        raise InputError("The response is constant, apart from its censoring")
    return support


def _given_support(support: Any, log: bool, kind: Kind, scale: ResponseScale | None) -> np.ndarray:
    given = np.asarray(support, dtype=float)
    knots = to_working(given, log, kind)
    if knots.shape != (2,) or not (np.isfinite(knots).all() and knots[0] < knots[1]):
        positive = ", both positive under log=True" if log else ""
        raise InputError(f"support must be (low, high) with low < high{positive}, not {support!r}")
    if scale is None:
        return knots
    # A support that reaches a bound ends at the scale's outer knot, since the bound has no score.
    ends = np.array([scale.score(given[0]), scale.score_below(given[1])])
    ends = np.where(np.isfinite(ends), ends, scale.scores[[0, -1]])
    if not ends[0] < ends[1]:
        raise InputError(f"support must lie within the bounds {scale.bounds}, not {support!r}")
    return ends


def _advise_ordinal(response: Response, degree: int) -> None:
    distinct = len(np.unique(response.upper))
    if distinct <= degree:
        warnings.warn(
            f"The response has only {distinct} distinct values for {degree + 1} coefficients. "
            "Response.ordinal or Response.count would describe it better than a density.",
            FitWarning,
            stacklevel=3,
        )
