"""The four error distributions, with derivatives that stay accurate far into the tails."""

import math

import numpy as np

from ctmcore._kernels.jit import helper, inlined, kernel

NORMAL, LOGISTIC, MIN_EXTREME, MAX_EXTREME = range(4)

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_SQRT_HALF = math.sqrt(0.5)
# The square of exp(300) is still finite.
_LARGEST_EXPONENT = 300.0


@inlined
def mirrored(link: int) -> int:
    """The link of −Z."""
    return link if link < MIN_EXTREME else MIN_EXTREME + MAX_EXTREME - link


@inlined
def factored_density(link: int, z: float) -> tuple[float, float, float, float]:
    """The a and b of f(z) = exp(a) b, and the first two derivatives of log f(z).

    A fit seldom needs the value itself, and so saves the logarithm of b.
    """
    if link == NORMAL:
        return -0.5 * z * z - _LOG_SQRT_2PI, 1.0, -z, -1.0
    if link == LOGISTIC:
        odds = math.exp(-abs(z))
        larger = 1 / (1 + odds)
        first = math.copysign((1 - odds) * larger, -z)
        return -abs(z), larger * larger, first, -2 * odds * larger * larger
    sign = 1.0 if link == MIN_EXTREME else -1.0
    hazard = math.exp(min(sign * z, _LARGEST_EXPONENT))
    return sign * z - hazard, 1.0, sign * (1 - hazard), -hazard


@inlined
def log_density(link: int, z: float) -> float:
    exponent, factor, _, _ = factored_density(link, z)
    return exponent if factor == 1 else exponent + math.log(factor)


@helper
def upper_tail(link: int, z: float) -> tuple[float, float, float]:
    """log S(z), the hazard f/S, and the hazard's derivative."""
    if z == -np.inf:
        return 0.0, 0.0, 0.0
    if z == np.inf:
        return -np.inf, 0.0, 0.0
    if link == NORMAL:
        return _normal_tail(z)
    if link == LOGISTIC:
        odds = math.exp(-abs(z))
        larger = 1 / (1 + odds)
        hazard = larger if z > 0 else odds * larger
        return -max(z, 0.0) - math.log1p(odds), hazard, odds * larger * larger
    if link == MIN_EXTREME:
        hazard = math.exp(min(z, _LARGEST_EXPONENT))
        return -hazard, hazard, hazard
    if z > 36:
        return -z, 1.0, 0.0
    t = math.exp(min(-z, _LARGEST_EXPONENT))
    hazard = t / math.expm1(t)
    return log1mexp(-t), hazard, hazard * (hazard + t - 1)


@helper
def _normal_tail(z: float) -> tuple[float, float, float]:
    log_f = -0.5 * z * z - _LOG_SQRT_2PI
    if z > 25:
        # erfc is about to underflow; Mills' ratio is (1 − deficit) / z.
        r = 1 / (z * z)
        deficit = r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r * (1 - 9 * r * (1 - 11 * r)))))
        hazard = z / (1 - deficit)
        return log_f - math.log(hazard), hazard, hazard * hazard * deficit
    smaller = 0.5 * math.erfc(abs(z) * _SQRT_HALF)
    log_s = math.log(smaller) if z > 0 else math.log1p(-smaller)
    hazard = math.exp(log_f - log_s)
    return log_s, hazard, hazard * (hazard - z)


@inlined
def log1mexp(x: float) -> float:
    """log(1 − exp(x)) for x ≤ 0."""
    return math.log(-math.expm1(x)) if x > -0.7 else math.log1p(-math.exp(x))


@helper
def log_interval(
    link: int, lower: float, upper: float
) -> tuple[float, float, float, float, float, float]:
    """log P(lower < Z ≤ upper), then its derivatives by l, u, ll, uu and lu."""
    flip = lower + upper < 0  # Work in the tail that the interval lies in.
    if flip:
        link, lower, upper = mirrored(link), -upper, -lower
    log_near, near, near_slope = upper_tail(link, lower)
    log_far, far, far_slope = upper_tail(link, upper)
    value, odds = log_near, 0.0
    if upper != np.inf:
        # Rounding must not give an interval no probability at all.
        gap = min(log_far - log_near, -1e-100)
        value += log1mexp(gap)
        odds = 1 / math.expm1(-gap)
    spread = odds * (1 + odds)
    d_near, d_far = -near * (1 + odds), far * odds
    dd_near = -near_slope * (1 + odds) - near * near * spread
    dd_far = far_slope * odds - far * far * spread
    if flip:
        return value, -d_far, -d_near, dd_far, dd_near, near * far * spread
    return value, d_near, d_far, dd_near, dd_far, near * far * spread


@kernel
def log_probabilities(link: int, lower: np.ndarray, upper: np.ndarray, out: np.ndarray) -> None:
    """log P(lower < Z ≤ upper) for each pair."""
    for i in range(len(out)):
        if lower[i] == upper[i]:
            out[i] = -np.inf
        elif math.isnan(lower[i]) or math.isnan(upper[i]):
            out[i] = np.nan
        else:
            out[i] = log_interval(link, lower[i], upper[i])[0]


@kernel
def log_densities(link: int, z: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = -np.inf if math.isinf(z[i]) else log_density(link, z[i])
