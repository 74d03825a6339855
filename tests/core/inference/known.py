"""Distributions with a known form, built without fitting anything."""

import numpy as np

from ctmcore.distributions.distribution import Distribution
from ctmcore.distributions.family import Family
from ctmcore.distributions.links import Link


def normal(mean, sd=1.0, **family):
    """N(mean, sd²) for each row, on the working scale of the family."""
    mean = np.asarray(mean, dtype=float)
    theta = np.column_stack([-mean / sd, (1 - mean) / sd])
    family = Family(Link.NORMAL, 1, np.array([0.0, 1.0]), **family)
    return Distribution(family, theta, np.zeros(len(mean), dtype=np.uint8))


def ordinal(shift, levels):
    """Probit levels with thresholds at −0.5, 0.5, …, each row moved by its shift."""
    thresholds = np.arange(len(levels) - 1) - 0.5
    family = Family(Link.NORMAL, 0, np.arange(len(levels)) - 0.5, kind="ordinal", levels=levels)
    return Distribution(family, thresholds - shift[:, None], np.zeros(len(shift), dtype=np.uint8))
