"""What survival analysis asks of predicted distributions: curves, a score, and a caution."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ctmcore.base.errors import InputError, refuse_rows
from ctmcore.data.columns import as_numbers
from ctmcore.data.response import Response
from ctmcore.distributions.distribution import Distribution
from ctmcore.distributions.kaplan_meier import KaplanMeier

_CURVE_POINTS = 101
_SCORED_TIMES = 50
# Few events come before the first decile of the observed times, and few rows outlast the last.
_SCORED_SPAN = (0.1, 0.9)


@dataclass(frozen=True, eq=False)
class Curve:
    """One row's curve as scikit-survival takes it: a function of time, with points `x` and `y`.

    It is smooth, and may be called at any time. The points only serve to draw it.
    """

    row: Distribution
    method: Literal["sf", "cumulative_hazard"]
    until: float

    def __call__(self, times: Any) -> Any:
        values = getattr(self.row, self.method)(np.atleast_1d(times))[0]
        return values if np.ndim(times) else float(values[0])

    @property
    def x(self) -> np.ndarray:
        """Even steps up to the end of the follow-up, or else over nearly all the probability."""
        first, last = self.row.quantile([0.001, 0.999], codes=True)[0]
        last = self.until if np.isfinite(self.until) else last
        return np.linspace(min(first, 0), last, _CURVE_POINTS)

    @property
    def y(self) -> np.ndarray:
        return self(self.x)


def curves(
    distribution: Distribution, method: Literal["sf", "cumulative_hazard"], until: float
) -> np.ndarray:
    rows = (Curve(distribution[row], method, until) for row in range(len(distribution)))
    return np.fromiter(rows, object, len(distribution))


def beyond_follow_up(count: int, rows: int, what: str, follow_up: float) -> str:
    """The caution for predictions that lie past the last time at which anyone was seen."""
    return (
        f"In {count:,} of {rows:,} rows, {what} lies beyond the follow-up, which ends at "
        f"{follow_up:.6g}. The data do not say how far beyond, so those values mean nothing. "
        "Survival probabilities and restricted means within the follow-up are sound."
    )


def integrated_brier_score(
    distribution: Distribution, response: Response, weights: np.ndarray, times: Any = None
) -> float:
    """The squared error of P(Y > t), averaged over the rows and then over `times`.

    A row that was censored by the time t drops out. The others stand in for it: each is weighted
    by the inverse of its chance to have stayed uncensored (Graf and others, 1999).
    """
    if response.levels or response.is_truncated:
        raise InputError(
            "The Brier score takes no ordinal or truncated response, such as one with delayed "
            "entry. Use neg_log_score."
        )
    had_event = ~np.isnan(response.values)
    refuse_rows(
        ~had_event & np.isfinite(response.upper) & (weights > 0),
        "The Brier score needs responses that are exact or right-censored. Use neg_log_score",
    )
    rows = np.flatnonzero(weights)
    observed, had_event = response.known_ends[rows], had_event[rows]
    weights, distribution = weights[rows] / weights.sum(), distribution[rows]
    times = _scored_times(observed, had_event, weights, times)
    steps, uncensored = _chance_uncensored(observed, had_event, weights)
    of_event = weights * had_event / uncensored[np.searchsorted(steps, observed, "left")]

    def at(time: float) -> float:
        survival, is_alive = distribution.sf([time])[:, 0], observed > time
        of_survivor = weights[is_alive] / uncensored[np.searchsorted(steps, time, "right")]
        missed_events = np.sum((of_event * survival**2)[~is_alive])
        return float(missed_events + np.sum(of_survivor * (1 - survival[is_alive]) ** 2))

    scores = np.array([at(time) for time in times])
    if len(times) == 1:
        return float(scores[0])
    return float(np.sum(np.diff(times) * (scores[1:] + scores[:-1]) / 2) / np.ptp(times))


def _scored_times(
    observed: np.ndarray, had_event: np.ndarray, weights: np.ndarray, given: Any
) -> np.ndarray:
    # Once the last row is censored, nobody is left to stand in for the survivors.
    end = np.inf if had_event[observed == observed.max()].all() else observed.max()
    if given is None:
        order = np.argsort(observed, kind="stable")
        shares = weights[order].cumsum() - weights[order] / 2
        first, last = np.interp(_SCORED_SPAN, shares, observed[order])
        times = np.linspace(first, last, _SCORED_TIMES)
        return np.unique(np.minimum(times, np.nextafter(end, -np.inf)))
    times = np.unique(as_numbers(np.atleast_1d(given), "times"))
    if not len(times) or not np.isfinite(times).all():
        raise InputError("times must hold finite numbers, and at least one")
    if times[-1] >= end:
        raise InputError(f"times must lie before {end:.6g}, where the follow-up of these rows ends")
    return times


def _chance_uncensored(
    observed: np.ndarray, had_event: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The times of censoring, and the chance to be uncensored before the first and after each."""
    # An event comes before a censoring at the same time, so its row is no longer at risk of that.
    at_risk_until = np.where(had_event, np.nextafter(observed, -np.inf), observed)
    curve = KaplanMeier.of(Response(at_risk_until, np.where(had_event, np.inf, observed)), weights)
    return curve.values[: len(curve.hazards)], np.cumprod(np.append(1, 1 - curve.hazards))
