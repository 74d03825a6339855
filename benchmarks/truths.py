"""Regression problems with known conditional quantiles, from a weak signal to a strong one."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ctmcore.simulate import SurveySimulator

QUANTILES = [0.1, 0.5, 0.9]
Law = tuple[np.ndarray, np.ndarray | float]
"""The mean and standard deviation of a normal response."""


class Draw(NamedTuple):
    """Independent rows, and each one's true `QUANTILES`."""

    X: pd.DataFrame
    y: np.ndarray
    quantiles: np.ndarray


def bmi(rows: int, seed: int) -> Draw:
    """The simulator's population: a skewed response, of which covariates explain a tenth."""
    survey = SurveySimulator(
        rows, strata=1, covariates=6, cluster_correlation=0, informativeness=0, random_state=seed
    )
    data = survey.sample()
    X = data[survey.covariate_names]
    return Draw(X, data["bmi"].to_numpy(), survey.true_quantiles(X, QUANTILES))


def step(x: np.ndarray) -> Law:
    """The mean rises gently with one covariate, the spread steps with another, and one is noise."""
    return x[0], np.where(x[1] > 0.5, 2.0, 1.0)


def smooth(x: np.ndarray) -> Law:
    """The mean is linear in two covariates, and two are noise."""
    return 2 * x[0] + x[1], 1


def steps(x: np.ndarray) -> Law:
    """The mean steps with two covariates, the spread with a third, and one is noise."""
    return 2.0 * (x[0] > 0.5) + (x[1] > 0.3), np.where(x[2] > 0.5, 1.5, 1.0)


def wave(x: np.ndarray) -> Law:
    """One covariate moves the mean along a sine, one widens the spread, and three are noise."""
    return np.sin(2 * np.pi * x[0]), 0.7 + x[1]


def growth(x: np.ndarray) -> Law:
    """Like a growth chart: the mean rises steeply at first, and the spread slowly. One is noise."""
    return 20 * np.cbrt(x[0] + 0.01), 1 + x[0] / 2


def friedman(x: np.ndarray) -> Law:
    """Friedman's first function, with five covariates that explain 96% of the variance."""
    return 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4], 1


def _normal(columns: int, law: Callable[[np.ndarray], Law], rows: int, seed: int) -> Draw:
    rng = np.random.default_rng(seed)
    x = rng.random((columns, rows))
    mean, sd = np.broadcast_arrays(*law(x))
    X = pd.DataFrame(x.T).add_prefix("x")
    return Draw(X, rng.normal(mean, sd), stats.norm.ppf(QUANTILES, mean[:, None], sd[:, None]))


_COLUMNS = {step: 3, smooth: 4, steps: 4, wave: 5, growth: 2, friedman: 6}
NORMAL_LAWS = {law.__name__: (columns, law) for law, columns in _COLUMNS.items()}
TRUTHS = {name: partial(_normal, *each) for name, each in NORMAL_LAWS.items()} | {"bmi": bmi}
