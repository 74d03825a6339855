"""ctmflow and its peers behind one face: fit, then quantiles and, if there is one, a density."""

import warnings
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from typing import Any

import lightgbm
import numpy as np
from catboost import CatBoostRegressor
from ngboost import NGBRegressor, distns
from quantile_forest import RandomForestQuantileRegressor
from scipy import stats
from scipy.interpolate import interp1d
from sklearn.model_selection import train_test_split

import ctmcore
from benchmarks.measuring import measured
from benchmarks.tasks import Task

PROBABILITIES = np.arange(1, 100) / 100
SAME_WORK = {"min_samples_leaf": 25, "max_features": 1 / 3}
PLAIN = {"center": False, "log": False, **SAME_WORK}
# The boosted peers stop after this many rounds without a gain on a tenth of the rows.
_PATIENCE = 20
_LIGHTGBM_LEVELS = np.array([0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99])


@dataclass(frozen=True)
class Ctmflow:
    settings: dict[str, Any] = field(default_factory=dict)

    def covariates(self, task: Task) -> Any:
        return task.X

    def predict(self, X: Any, y: np.ndarray, X_test: Any) -> tuple[np.ndarray, Any]:
        forest = ctmcore.TransformationForest(random_state=0, unseen="missing", **self.settings)
        distribution = forest.fit(X, y).predict_distribution(X_test)
        # A spike has a mass, which cannot be compared with the density that a peer gives it.
        log_density = None if len(forest.family_.spikes) else distribution.log_likelihood
        return distribution.quantile(PROBABILITIES), log_density


@dataclass(frozen=True)
class QuantileForest:
    settings: dict[str, Any] = field(default_factory=dict)

    def covariates(self, task: Task) -> Any:
        return task.one_hot()

    def predict(self, X: Any, y: np.ndarray, X_test: Any) -> tuple[np.ndarray, Any]:
        forest = RandomForestQuantileRegressor(random_state=0, **self.settings).fit(X, y)
        return forest.predict(X_test, quantiles=list(PROBABILITIES)), None


@dataclass(frozen=True)
class NGBoost:
    family: str

    def covariates(self, task: Task) -> Any:
        return task.one_hot()

    def predict(self, X: Any, y: np.ndarray, X_test: Any) -> tuple[np.ndarray, Any]:
        model = NGBRegressor(
            Dist=getattr(distns, self.family),
            n_estimators=1_000,
            learning_rate=0.03,
            early_stopping_rounds=_PATIENCE,
            verbose=False,
            random_state=0,
        )
        with redirect_stdout(None):  # It announces its validation set, even when not verbose.
            model.fit(X, y)
        distribution = model.pred_dist(X_test, max_iter=model.best_val_loss_itr + 1)
        return np.column_stack([distribution.ppf(p) for p in PROBABILITIES]), distribution.logpdf


@dataclass(frozen=True)
class CatBoost:
    """A normal distribution, whose mean and variance are both boosted."""

    def covariates(self, task: Task) -> Any:
        return task.one_hot()

    def predict(self, X: Any, y: np.ndarray, X_test: Any) -> tuple[np.ndarray, Any]:
        X, X_held, y, y_held = train_test_split(X, y, test_size=0.1, random_state=0)
        model = CatBoostRegressor(
            loss_function="RMSEWithUncertainty",
            early_stopping_rounds=_PATIENCE,
            thread_count=1,
            verbose=False,
            allow_writing_files=False,
        )
        model.fit(X, y, eval_set=(X_held, y_held))
        mean, variance = model.predict(X_test, thread_count=1).T
        normal = stats.norm(mean, np.sqrt(variance))
        return normal.ppf(PROBABILITIES[:, None]).T, normal.logpdf


@dataclass(frozen=True)
class LightGBM:
    """A model for each of nine quantiles. They are sorted, and joined by lines in normal scores."""

    def covariates(self, task: Task) -> Any:
        return task.one_hot()

    def predict(self, X: Any, y: np.ndarray, X_test: Any) -> tuple[np.ndarray, Any]:
        X, X_held, y, y_held = train_test_split(X, y, test_size=0.1, random_state=0)
        settings = {"objective": "quantile", "num_threads": 1, "verbose": -1}
        training = lightgbm.Dataset(X, y, params=settings)
        held = training.create_valid(X_held, y_held)
        quantiles = []
        for level in _LIGHTGBM_LEVELS:
            own = {**settings, "alpha": level, "early_stopping_round": _PATIENCE}
            model = lightgbm.train(own, training, 1_000, valid_sets=[held])
            quantiles.append(model.predict(X_test, num_threads=1))
        joined = interp1d(stats.norm.ppf(_LIGHTGBM_LEVELS), np.sort(quantiles, axis=0).T)
        return joined(stats.norm.ppf(PROBABILITIES)), None


Method = Ctmflow | QuantileForest | NGBoost | CatBoost | LightGBM


def crps(quantiles: np.ndarray, y: np.ndarray) -> float:
    """Twice the mean pinball loss over the percentiles."""
    error = quantiles - y[:, None]
    return 2 * np.mean(error * ((error > 0) - PROBABILITIES))


def evaluate(method: Method, task: Task) -> dict[str, float]:
    """Scores on the test rows, and the cost of fitting plus 99 quantiles of each."""
    X, y = method.covariates(task), task.y
    training, X_test, y_test = (X[~task.test], y[~task.test]), X[task.test], y[task.test]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        method.predict(X[:60], y[:60], X[:5])  # Loading code is not part of the work.
    result: dict[str, float] = {}
    with measured(result):
        quantiles, log_density = method.predict(*training, X_test)
    error = quantiles - y_test[:, None]
    return {
        "crps": crps(quantiles, y_test),
        "log_score": -np.mean(log_density(y_test)) if log_density else np.nan,
        "coverage": np.mean((error[:, 4] <= 0) & (error[:, 94] >= 0)),
        **result,
    }
