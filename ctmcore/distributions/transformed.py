"""The numerics of P(Y ≤ y) = F(h(t − location)): h, its inverse, densities and integrals."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ctmcore._kernels import spline as kernels
from ctmcore._kernels.jit import as_input
from ctmcore.distributions.family import Family
from ctmcore.distributions.links import Link
from ctmcore.distributions.quadrature import BEYOND_NODES, NODE_WEIGHTS, NODES, piecewise_rule

_COUNTS_SUMMED = 1_000


class Transformed:
    """The base of `Distribution`, which supplies these three fields."""

    family: Family
    theta: np.ndarray
    location: np.ndarray | None

    def cdf(self, v: Any) -> np.ndarray:
        """P(Y ≤ v): rows × len(v)."""
        return self.family.link.cdf(self._cdf_scores(self.family.numbers(v)[None, :]))

    def cdf_at(self, v: Any) -> np.ndarray:
        """P(Y ≤ v) with one value for each row."""
        return self.family.link.cdf(self._cdf_scores(self.family.numbers(v)[:, None]))[:, 0]

    def sf(self, v: Any) -> np.ndarray:
        """P(Y > v): rows × len(v)."""
        return np.exp(-self.cumulative_hazard(v))

    def cumulative_hazard(self, v: Any) -> np.ndarray:
        """−log P(Y > v): rows × len(v)."""
        return -self.family.link.log_sf(self._cdf_scores(self.family.numbers(v)[None, :]))

    def pdf(self, v: Any) -> np.ndarray:
        """The density or, at a count, a level or a spike, the probability: rows × len(v)."""
        return np.exp(self._log_pdf_and_at_risk(v)[0])

    def _transform(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        t = t if self.location is None else t - self.location[:, None]
        t = as_input(np.broadcast_to(t, (len(self.theta), t.shape[1])))
        h, slope = np.empty(t.shape), np.empty(t.shape)
        kernels.transform(self.family.spline, as_input(self.theta), t, h, slope)
        return h, slope

    def _cdf_scores(self, numbers: np.ndarray) -> np.ndarray:
        return self._transform(self.family.cdf_points(numbers))[0]

    def _ends(self, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._transform(np.column_stack(self.family.working_ends(lower, upper)))

    def _log_density(self, y: np.ndarray, h: np.ndarray, slope: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.family.link.log_pdf(h) + np.log(slope) + self.family.log_slope(y)

    def _log_pdf_and_at_risk(self, v: Any) -> tuple[np.ndarray, np.ndarray]:
        family = self.family
        y = family.numbers(v)[None, :]
        h, slope = self._transform(family.cdf_points(y))
        if family.discrete:
            before = self._cdf_scores(np.ceil(y) - 1)
            return family.link.log_probability(before, h), family.link.log_sf(before)
        log_pdf, log_at_risk = self._log_density(y, h, slope), family.link.log_sf(h)
        if len(spikes := np.flatnonzero(np.isin(y[0], family.spikes))):
            before = self._cdf_scores(np.nextafter(y[:, spikes], -np.inf))
            log_pdf[:, spikes] = family.link.log_probability(before, h[:, spikes])
            log_at_risk[:, spikes] = family.link.log_sf(before)
        return log_pdf, log_at_risk

    def working_quantiles(self, p: np.ndarray) -> np.ndarray:
        """Quantiles on the working scale. `p` has one row for all distributions, or one each."""
        z = as_input(np.broadcast_to(self.family.link.quantile(p), (len(self.theta), p.shape[1])))
        t = np.empty(z.shape)
        kernels.invert(self.family.spline, as_input(self.theta), z, t, *kernels.room_to_invert())
        return t if self.location is None else t + self.location[:, None]

    def _quantiles(self, p: np.ndarray) -> np.ndarray:
        if not self.family.levels:
            return self.family.natural(self.working_quantiles(p))
        z = self.family.link.quantile(p)
        thresholds = self._cdf_scores(self._steps()[None, :-1])
        codes = sum((threshold[:, None] < z for threshold in thresholds.T), start=0.0)
        return np.where(np.isnan(self.theta[:, :1]), np.nan, codes)

    def _steps(self) -> np.ndarray:
        """The counts or codes over which integrals are exact sums; quadrature takes the rest."""
        family = self.family
        if family.kind == "count":
            return np.arange(min(4 * family.natural(family.knots[-1:])[0] + 10, _COUNTS_SUMMED))
        return np.arange(len(family.levels), dtype=float)

    def _rule(self, cut: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Nodes and weights in p, broken at the knots of the scale and at each row's `cut`."""
        scale = self.family.scale
        knots = scale.scores if scale else np.empty(0)
        h = self._transform(knots[None, :])[0]
        h = h if cut is None else np.hstack([h, self._cdf_scores(cut)])
        return piecewise_rule(self.family.link.cdf(h))

    def _quick_rule(self, cut: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The same nodes for all rows, unless the scale gives the quantiles jumps and corners."""
        scale = self.family.scale
        is_smooth = not scale or not (scale.marginal or len(scale.spikes))
        return (NODES[None, :], NODE_WEIGHTS) if is_smooth else self._rule(cut)

    def _expect(
        self, function: Callable[[np.ndarray], np.ndarray], corner: float = np.inf
    ) -> np.ndarray:
        """The mean of a function of Y that is smooth, except at `corner`."""
        family, steps = self.family, self._steps()
        if family.levels:
            return (self.pdf(family.levels) * function(family.level_scores)).sum(axis=1)
        nodes, weights = self._rule(np.array([[corner, *steps[-1:]]]))
        quantiles = self._quantiles(nodes)
        if not family.discrete:
            return _integral(function(quantiles), weights)
        beyond = _integral(function(quantiles), weights * (quantiles >= len(steps)))
        return (self.pdf(steps) * function(steps)).sum(axis=1) + beyond

    def _far_tail(self, power: int) -> np.ndarray | float:
        """The part of the mean of Y to this `power` that lies beyond the last node."""
        family = self.family
        is_heavy = family.log and family.link in (Link.LOGISTIC, Link.MAX_EXTREME)
        if not is_heavy or family.bounds[1] < np.inf:
            return 0.0
        # The upper tail falls like y to the power of minus the last slope.
        rise = family.degree * (self.theta[:, -1] - self.theta[:, -2])
        slope = rise / (family.knots[-1] - family.knots[-2])
        slope *= family.scale.tail_slopes[1] if family.scale else 1
        start = self._quantiles(np.array([[1 - BEYOND_NODES]]))[:, 0]
        with np.errstate(divide="ignore", over="ignore"):
            return BEYOND_NODES * start**power * slope / np.maximum(slope - power, 0)

    def _mean(self) -> np.ndarray:
        (nodes, weights), steps = self._quick_rule(), self._steps()
        quantiles = self._quantiles(nodes)
        if not self.family.discrete:
            return _integral(quantiles, weights)
        beyond = np.maximum(quantiles - len(steps), 0)
        return self.sf(steps).sum(axis=1) + _integral(beyond, weights)

    def _crps(self, y: np.ndarray) -> np.ndarray:
        (nodes, weights), steps = self._quick_rule(y), self._steps()
        quantiles = self._quantiles(nodes)
        cdf = self.family.link.cdf(self._cdf_scores(steps[None, :]))
        summed = ((cdf - (y <= steps)) ** 2).sum(axis=1)
        if self.family.discrete:
            quantiles, y = np.maximum(quantiles, len(steps)), np.maximum(y, len(steps))
        pinball = (quantiles - y) * ((y <= quantiles) - nodes)
        return summed + 2 * _integral(pinball, weights)


def _integral(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A node without weight adds nothing, even where a heavy tail has overflowed."""
    return (np.where(weights == 0, 0, values) * weights).sum(axis=1)
