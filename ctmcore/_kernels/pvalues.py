"""Log p-values of the split tests, so that covariates compete on one scale."""

import math

from ctmcore._kernels.jit import helper


@helper
def chi_square(statistic: float, df: float) -> tuple[float, float]:
    """The log upper tail and the log density of the chi-square distribution."""
    if statistic < 1e-12:
        return 0.0, -math.inf
    a, x = df / 2, statistic / 2
    log_kernel = a * math.log(x) - x - math.lgamma(a)
    log_density = log_kernel - math.log(statistic)
    if x < a + 1:  # The series for the lower tail.
        term = total = 1 / a
        while term > 1e-12 * total:
            a += 1
            term *= x / a
            total += term
        return math.log1p(-total * math.exp(log_kernel)), log_density
    b = x + 1 - a  # Lentz's evaluation of the continued fraction for the upper tail.
    c, d = math.inf, 1 / b
    fraction = d
    for i in range(1, 10_000):
        numerator = -i * (i - a)
        b += 2
        c, d = b + numerator / c, 1 / (b + numerator * d)
        fraction *= c * d
        if abs(c * d - 1) < 1e-12:
            break
    return log_kernel + math.log(fraction), log_density


@helper
def maximum_over_cuts(statistic: float, df: float, cuts: int, span: float) -> float:
    """The log p-value of the largest chi-square statistic over `cuts` ordered cuts.

    `span` is the distance between the first and last cut in log odds of the left share. On that
    scale the statistic is a stationary process, whose upcrossings are about Poisson. Siegmund's ν
    corrects their rate for looking at separate points only.
    """
    log_tail, log_density = chi_square(statistic, df)
    if cuts < 2 or span <= 0 or log_tail == 0:
        return log_tail
    # The floor keeps the rate monotone where the statistic is unremarkable.
    excess = max(statistic - df, math.sqrt(2 * df))
    half = 0.5 * excess * math.sqrt(span / (cuts - 1) / statistic)
    below = 0.5 * math.erfc(-half / math.sqrt(2))
    nu = (below - 0.5) / half / (half * below + math.exp(-half * half / 2) / math.sqrt(2 * math.pi))
    crossings = span * nu * excess
    if log_tail < -30:
        return log_tail + math.log1p(crossings * math.exp(log_density - log_tail))
    inside = -math.expm1(log_tail)
    log_none = math.log1p(-math.exp(log_tail)) - crossings * math.exp(log_density) / inside
    return math.log(-math.expm1(log_none))
