"""Small simulated data that several test modules use."""

import numpy as np
import pandas as pd

from ctmcore import Response, TransformationForest, TransformationModel, TransformationTree


def plain_forest(n_estimators=30, **settings):
    plain = {"center": False, "log": False, "min_samples_leaf": 25, "random_state": 0}
    return TransformationForest(n_estimators, **(plain | settings))


MODELS = {
    "linear": TransformationModel,
    "tree": TransformationTree,
    "forest": plain_forest,
    "centered": lambda **settings: plain_forest(center=True, **settings),
}


def people(n=600, seed=0):
    """Covariates of each kind, a positive response that depends on them, and weights."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.uniform(20, 80, n),
            "region": rng.choice(list("abcdefg"), n),
            "smoker": rng.random(n) < 0.4,
            "school": pd.Categorical.from_codes(
                rng.integers(3, size=n), ["low", "mid", "high"], True
            ),
        }
    )
    mean = 0.01 * X.age + 0.3 * X.region.isin(["b", "e"]) + 0.1 * X.school.cat.codes
    y = np.exp(2 + mean + rng.normal(size=n) * (0.2 + 0.15 * X.smoker)).to_numpy()
    return X, y, rng.uniform(0.5, 2, n)


def weibull_survival(X, times):
    return np.exp(-((times / (1 + 2 * X[:, [0]])) ** (1 + 2 * (X[:, [1]] > 0.5))))


def weibull_times(n, seed):
    """Exact, right-, left- and interval-censored times, of which half enter late."""
    rng = np.random.default_rng(seed)
    X = rng.random((2 * n, 5))
    time = (1 + 2 * X[:, 0]) * rng.exponential(size=2 * n) ** (1 / (1 + 2 * (X[:, 1] > 0.5)))
    entry = rng.uniform(0, 1, 2 * n) * (rng.random(2 * n) < 0.5)
    seen = np.flatnonzero(time > entry)[:n]
    X, time, entry = X[seen], time[seen], entry[seen]
    visit, kind = entry + rng.exponential(2, n), rng.integers(4, size=n)
    period = entry + np.floor((time - entry) / 0.5) * 0.5
    later, earlier = (kind == 1) & (time > visit), (kind == 2) & (time <= visit)
    lower = np.select([later, earlier, kind == 3], [visit, np.nan, period], time)
    upper = np.select([later, earlier, kind == 3], [np.nan, visit, period + 0.5], time)
    return X, Response.interval(lower, upper).truncated(lower=entry)
