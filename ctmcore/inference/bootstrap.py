"""Bootstrap bands in one process."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.parallel import Parallel, delayed

from ctmcore.base.errors import FitWarning, InputError, check_level
from ctmcore.base.limits import DEFAULT_REPLICATES, check_replicates
from ctmcore.base.randomness import RandomState, resolve_seed
from ctmcore.data.columns import as_series
from ctmcore.data.designs import Design, psus_by_domain
from ctmcore.data.response import Response
from ctmcore.data.rows import Training
from ctmcore.distributions.direct import DirectEstimates
from ctmcore.distributions.family import Family
from ctmcore.inference.bands import Bands, Figure, Replicate, Scale, make_bands
from ctmcore.inference.refits import (
    design_for,
    design_replicate,
    family_of,
    parametric_replicate,
    parametric_source,
)

_KEY = "figure"


def parametric_bootstrap(
    model: Any,
    X: Any,
    y: Any,
    at: Any = None,
    quantiles: ArrayLike | None = None,
    replicates: int = DEFAULT_REPLICATES,
    level: float = 0.95,
    random_state: RandomState = 0,
    *,
    thresholds: ArrayLike | None = None,
    by: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    simultaneous: bool = False,
    n_jobs: int | None = None,
) -> Bands:
    """Confidence bands from refits to responses drawn from the model. Rows count as independent.

    Parameters
    ----------
    model, X, y, sample_weight, groups
        A fitted estimator, and what it was fitted to.
    at, by
        One of the two: covariates to predict at, or a label for each row of `X`. Labels make
        subpopulations, which come in sorted order (a Categorical's own order).
    quantiles, thresholds
        One of the two: probabilities, or values for P(Y > threshold). The default is the median.
    simultaneous
        Also give bands that hold for all rows of the result at once.
    n_jobs
        Threads, each working on its own replicates. They do not change the result.

    Returns
    -------
    `Bands`, whose arrays are rows of `at` (or subpopulations) × quantiles (or thresholds).
    """
    count, seed = check_replicates(replicates), resolve_seed(random_state)
    training = Training.of(model, X, y, sample_weight, groups)
    target = _Target.of(training, at, by, quantiles, thresholds)
    rows = training.present()
    family = family_of(model, rows)
    figure = target.figure(model, family, training.response, simultaneous)
    source = parametric_source(model, rows)
    run = partial(parametric_replicate, model, rows, source, target.evaluate, seed)
    return _bands(figure, family, map_replicates(run, count, n_jobs), level)


def survey_bootstrap(
    model: Any,
    X: Any,
    y: Any,
    design: Design,
    at: Any = None,
    quantiles: ArrayLike | None = None,
    replicates: int | None = None,
    level: float = 0.95,
    random_state: RandomState = 0,
    *,
    thresholds: ArrayLike | None = None,
    by: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    simultaneous: bool = False,
    n_jobs: int | None = None,
) -> Bands:
    """Confidence bands from refits under a survey's replicate weights.

    `design` is a `SurveyDesign` or `ReplicateWeights` with the weights that `model` was fitted
    with. `replicates` defaults to 200, or to all that were supplied. The other arguments and the
    result are those of `parametric_bootstrap`.
    """
    if len(design.weights) != len(y):
        raise InputError(
            f"The design has {len(design.weights):,} rows, but y has {len(y):,}. "
            "For a subpopulation, use design.subset(rows)."
        )
    design = design_for(model, design)
    count, seed = design.count(replicates), resolve_seed(random_state)
    training = Training.of(model, X, y, design.weights, groups)
    target = _Target.of(training, at, by, quantiles, thresholds)
    family = family_of(model, training)
    figure = target.figure(model, family, training.response, simultaneous)
    if target.domains is not None:
        domains = target.domains.codes, len(figure.value)
        figure = replace(figure, psus=psus_by_domain(design, *domains)[:, None])
        if direct := DirectEstimates.of(family, training.response, design.weights, *domains):
            figure = replace(figure, direct=target.read(direct))
    run = partial(design_replicate, model, training, design, target.evaluate, seed)
    return _bands(figure, family, map_replicates(run, count, n_jobs), level, design)


def map_replicates(run: Callable[[int], Any], count: int, n_jobs: int | None) -> Iterator[Any]:
    """Results in order. A warning that the fit gave is not repeated for each of its refits."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)
        threads = Parallel(n_jobs, backend="threading", return_as="generator")
        yield from threads(delayed(run)(number) for number in range(count))


@dataclass(frozen=True, eq=False)
class _Target:
    """What gets bands: figures of the rows `at`, or of their averages within `domains`."""

    at: Any
    domains: pd.Categorical | None
    quantiles: Any
    thresholds: Any
    weights: np.ndarray

    @classmethod
    def of(
        cls, training: Training, at: Any, by: ArrayLike | None, quantiles: Any, thresholds: Any
    ) -> "_Target":
        if (at is None) == (by is None):
            raise InputError("Give either at (covariates to predict at) or by (subpopulations)")
        if quantiles is not None and thresholds is not None:
            raise InputError("Give either quantiles or thresholds, and call again for the other")
        rows = len(training.response)
        weights = np.ones(rows) if training.weights is None else training.weights
        domains = None if by is None else pd.Categorical(as_series(by))
        if domains is not None and len(domains) != rows:
            raise InputError(f"by has {len(domains):,} labels, but there are {rows:,} rows")
        quantiles = 0.5 if quantiles is None else quantiles
        return cls(training.X if at is None else at, domains, quantiles, thresholds, weights)

    def evaluate(self, model: Any, weights: np.ndarray | None) -> dict[str, np.ndarray]:
        if self.domains is None:
            result = model.predict_distribution(self.at)
        else:
            weights = self.weights if weights is None else weights
            rows = np.flatnonzero((weights > 0) & (self.domains.codes >= 0))
            shares = sparse.csr_array(
                (weights[rows], (self.domains.codes[rows], np.arange(len(rows)))),
                shape=(len(self.domains.categories), len(rows)),
            )
            result = model.predict_distribution(self.at.take(rows, axis=0)).average(shares)
        return {_KEY: self.read(result)}

    def read(self, distributions: Any) -> np.ndarray:
        if self.thresholds is None:
            return distributions.quantile(self.quantiles, codes=True)
        return distributions.sf(self.thresholds)

    def figure(self, model: Any, family: Family, response: Response, simultaneous: bool) -> Figure:
        is_quantile = self.thresholds is None
        scale = Scale.of_quantiles(family, response) if is_quantile else Scale.of_probabilities()
        return Figure(self.evaluate(model, None)[_KEY], scale, 0 if simultaneous else None)


def _bands(
    figure: Figure,
    family: Family,
    replicates: Iterator[Replicate | str],
    level: float,
    design: Design | None = None,
) -> Bands:
    check_level(level)
    with TemporaryFile() as file:
        again = _replayable(replicates, file) if figure.axis is not None else lambda: replicates
        bands = make_bands({_KEY: figure}, again, level, design)[_KEY]
    if bands.failed:
        warnings.warn(bands.describe_failures(), FitWarning, stacklevel=3)
    if figure.scale.kind != "whole":
        return bands
    figures = ("value", "lower", "upper", "simultaneous_lower", "simultaneous_upper")
    codes = {name: getattr(bands, name) for name in figures}
    labels: dict[str, Any] = {n: family.labeled(c) for n, c in codes.items() if c is not None}
    return replace(bands, **labels)


def _replayable(
    replicates: Iterator[Replicate | str], file: IO[bytes]
) -> Callable[[], Iterator[Replicate | str]]:
    """Keep replicates on disk as they pass, for the second look that simultaneous bands need."""
    magnifications: list[float] = []

    def replay() -> Iterator[Replicate | str]:
        file.seek(0)
        for magnification in magnifications:
            yield Replicate({_KEY: np.load(file)}, magnification)
        for replicate in replicates:
            if isinstance(replicate, Replicate):
                np.save(file, replicate.figures[_KEY])
                magnifications.append(replicate.magnification)
            yield replicate

    return replay
