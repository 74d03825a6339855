"""Losses of the probability F(h) for the event Y <= v, tabulated for the kernel.

A table lookup is several times as fast as a normal CDF, and lets one kernel serve every loss
and link. The cubics reproduce the derivatives to about 1e-8.
"""

from functools import cache

import numpy as np

from ctmcore._kernels.boosting import LossTable
from ctmcore.distributions.links import Link

GRID_LOSSES = ("binomial", "brier", "absolute")
LIKELIHOOD = "likelihood"
LOSSES = (*GRID_LOSSES, LIKELIHOOD)

_SHARE_OF_NEWTON_STEP = 0.3
_REACH = 16
_RESOLUTION = 128


@cache
def loss_table(loss: str, link: Link) -> LossTable:
    """Hermite interpolation of the loss for |h| <= 16, continued by its tangents."""
    h = np.arange(-_REACH * _RESOLUTION, _REACH * _RESOLUTION + 1) / _RESOLUTION
    value, derivative = _loss_and_derivative(loss, link, h)
    slope = derivative / _RESOLUTION
    rise, left, right = np.diff(value, axis=0), slope[:-1], slope[1:]
    cubics = np.zeros((len(h) + 1, 2, 4))
    cubics[1:, :, 0], cubics[1:, :, 1] = value, slope
    cubics[1:-1, :, 2] = 3 * rise - 2 * left - right
    cubics[1:-1, :, 3] = left + right - 2 * rise
    cubics[0, :, 0], cubics[0, :, 1] = value[0] - slope[0], slope[0]
    return LossTable(cubics.reshape(-1, 8), _REACH * _RESOLUTION + 1.0, float(_RESOLUTION))


def natural_rate(loss: str, link: Link) -> float:
    """A learning rate that makes steps of like size for every loss and link.

    It is the inverse of the largest expected curvature of the loss in h: a full Newton step
    where the risk bends most, and a shorter one everywhere else.
    """
    if loss == LIKELIHOOD:
        return _SHARE_OF_NEWTON_STEP
    rate = float(1 / np.max(expected_curvature(loss, link, np.linspace(-3, 3, 601))))
    # The absolute loss has no minimum, and narrows the distributions for as long as it runs.
    return rate / 20 if loss == "absolute" else rate


def expected_curvature(loss: str, link: Link, h: np.ndarray) -> np.ndarray:
    """The loss's second derivative where F(h) is right. The absolute loss gets Brier's."""
    squared = np.exp(link.log_pdf(h)) ** 2
    if loss != "binomial":
        return squared
    return squared / np.maximum(link.cdf(h) * link.sf(h), np.finfo(float).tiny)


def _loss_and_derivative(loss: str, link: Link, h: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both are [len(h), 2]: if Y <= v, and if Y > v."""
    direction = np.array([-1.0, 1.0])
    log_density = link.log_pdf(h)[:, None]
    if loss == "binomial":
        log_hit = np.column_stack([link.log_cdf(h), link.log_sf(h)])
        return -log_hit, direction * np.exp(log_density - log_hit)
    miss = np.column_stack([link.sf(h), link.cdf(h)])
    if loss == "brier":
        return miss**2 / 2, direction * miss * np.exp(log_density)
    return miss, direction * np.exp(log_density)
