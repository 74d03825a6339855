"""The boosted conditional transformation model as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from ctmcore.base.errors import InputError
from ctmcore.base.executor import Threads
from ctmcore.base.persistence import stored
from ctmcore.base.randomness import RandomState, resolve_seed
from ctmcore.boosting.grid import MAX_GRID
from ctmcore.boosting.layout import default_terms, features_for
from ctmcore.boosting.losses import LOSSES
from ctmcore.boosting.model import BoostedModel, Settings
from ctmcore.boosting.plan import BoostingPlan
from ctmcore.boosting.planning import Form, make_plan
from ctmcore.boosting.terms import RESPONSE_BASES, Term
from ctmcore.data.columns import as_numbers
from ctmcore.data.features import Features
from ctmcore.data.sample import Sample, rows_as_given
from ctmcore.distributions.conformal import HeldOutPits
from ctmcore.distributions.family import Family
from ctmcore.distributions.links import Link
from ctmcore.distributions.scaling import plain_bounds
from ctmcore.distributions.spikes import warn_of_spikes
from ctmcore.estimators import arguments
from ctmcore.estimators.arguments import AUTO, NONE, Allowed, number, one_of, whole
from ctmcore.estimators.base import DistributionEstimator, Traits
from ctmcore.estimators.held_out import DeferredPits

MAX_ITERATIONS = 1_000_000
MAX_FOLDS = 100
_CHOSEN = ("loss", "log", "center", "marginal")


@stored("BoostedCTM")
class BoostedCTM(DistributionEstimator):
    """P(Y <= v | x) = F(Σ_j h_j(v | x)), by componentwise boosting.

    Parameters
    ----------
    terms : list of ctmcore.boosting terms, optional
        The default is one per column: a spline for numbers, a line for two values, else a factor.
    link : {"normal", "logistic", "min_extreme", "max_extreme"}
    loss : {"auto", "binomial", "brier", "absolute", "likelihood"}
        The likelihood takes any censoring and truncation. The others are losses of F(h) for the
        event Y <= v, averaged over a grid of v; the absolute one is not a proper scoring rule.
        "auto" is the binomial loss if every row decides that event, and else the likelihood.
    n_iter : int or "auto"
        The number of steps; "auto" takes that of the least cross-validated risk. It saves passes
        over the rows by approximating most steps, so its fit is close to that with `n_iter_` given.
    learning_rate : float or "auto"
        The step size ν; "auto" suits it to the loss and link. A step that would raise the
        training risk is halved.
    response_basis : {"spline", "linear", "constant"}
        For terms that do not name their own: whether a covariate may change the whole shape, the
        mean and variance, or only shift h. If all are linear, so is h, and Y is normal under the
        normal link.
    df : float
        The degrees of freedom of one step, for terms that do not name their own.
    grid : int or sequence of float
        The grid points, or their number. An ordinal response has one between each two levels.
    log : bool or "auto"
        Whether h is a function of log y; "auto" chooses that for a positive, skewed response,
        unless h is linear, and for censored survival times.
    max_iter, cv : int
        The most steps that "auto" tries, and its number of folds.
    unseen : {"error", "missing"}
        What a level is that training did not have.
    random_state : int, optional
        Seeds the folds.
    n_jobs : int, optional
        Threads for the folds; -1 is one per core. The result does not depend on it.
    center : bool or "auto"
        Whether to subtract a boosted mean m(x), and model the residuals. "auto" does so if the
        mean explains at least half of the variance, and the response has no large spike.
    marginal : bool or "auto"
        Whether to work on the response's own normal scores, which keeps its spikes, heaps and
        narrow modes. "auto" does so if it has any, unless h is linear or the grid is given.
    bounds : (low, high), "auto" or None
        Limits that the response cannot pass, as in `TransformationModel`.

    Attributes
    ----------
    n_iter_ : int
    grid_ : ndarray
    settings_ : the resolved choices
    """

    traits = Traits()
    added_arguments = arguments.WITHOUT_SCALE | {"center": False}
    _allowed: ClassVar[dict[str, Allowed]] = {
        **DistributionEstimator._allowed,
        "terms": arguments.instance("a list", list, tuple) | NONE,
        "link": arguments.LINK,
        "loss": one_of(*LOSSES) | AUTO,
        "n_iter": whole(0, MAX_ITERATIONS) | AUTO,
        "learning_rate": number("above 0 and at most 100", lambda rate: 0 < rate <= 100) | AUTO,
        "response_basis": one_of(*RESPONSE_BASES),
        "df": number("above 0", lambda df: 0 < df < np.inf),
        "grid": whole(2, MAX_GRID) | arguments.LIST,
        "log": arguments.BOOLEAN | AUTO,
        "center": arguments.BOOLEAN | AUTO,
        "marginal": arguments.BOOLEAN | AUTO,
        "bounds": arguments.BOUNDS,
        "max_iter": whole(1, MAX_ITERATIONS),
        "cv": whole(2, MAX_FOLDS),
        "random_state": arguments.SEED,
        "n_jobs": arguments.instance("a whole number", Integral) | NONE,
    }
    model_: BoostedModel

    def __init__(
        self,
        terms: Sequence[Term] | None = None,
        *,
        link: str = "normal",
        loss: str = "auto",
        n_iter: int | str = "auto",
        learning_rate: float | str = "auto",
        response_basis: str = "spline",
        df: float = 16.0,
        grid: int | Sequence[float] = 50,
        log: bool | str = "auto",
        max_iter: int = 3000,
        cv: int = 5,
        unseen: str = "error",
        random_state: RandomState = None,
        n_jobs: int | None = None,
        center: bool | str = "auto",
        marginal: bool | str = "auto",
        bounds: Any = "auto",
    ) -> None:
        self.terms = terms
        self.link = link
        self.loss = loss
        self.n_iter = n_iter
        self.learning_rate = learning_rate
        self.response_basis = response_basis
        self.df = df
        self.grid = grid
        self.log = log
        self.max_iter = max_iter
        self.cv = cv
        self.unseen = unseen
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.center = center
        self.marginal = marginal
        self.bounds = bounds

    def importance(self) -> pd.DataFrame:
        """By term: the fall in training risk that its steps made, its share, and their number.

        The fall includes what the term gained in the mean of a centered model.
        """
        check_is_fitted(self)
        return self.model_.importance()

    def risk_path(self) -> pd.DataFrame:
        """By iteration: the `training` and `held_out` risk, and the `term` that was chosen."""
        check_is_fitted(self)
        return self.model_.risk_path()

    def partial_transformation(self, term: str, X: Any, v: Any) -> np.ndarray:
        """h_j(v | x) of the term with this name: rows × len(v).

        With the term "(baseline)", these add up to h as it was before being made monotone. In a
        centered model each term is read at v − m(x), and so depends on all covariates.
        """
        values = self.encode(X)
        numbers = self.model_.structure.family.numbers(v)
        return self.model_.partial_transformation(term, values, numbers)

    def plan(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> BoostingPlan:
        """Check and prepare a fit, for a caller that runs the plan's blocks itself."""
        sample = self._sample(X, y, sample_weight, groups)
        with rows_as_given(sample.kept):
            plan = self._plan(sample)
        warn_of_spikes(sample.response, sample.weights, plan.structure.family.spikes)
        return plan

    def assemble(
        self, plan: BoostingPlan, model: BoostedModel, pits: HeldOutPits | None = None
    ) -> Self:
        """A fitted copy, from a plan and the result of its `fit`, and any known `pits`."""
        fitted = copy(self)._adopt(plan.sample, model)._hold_out(plan.sample)
        if pits is not None:
            fitted._pits = DeferredPits(pits)
        return fitted

    def without_covariates(self) -> Self:
        """With no steps, which leaves the starting distribution."""
        log, marginal = self.settings_.log, self.settings_.marginal
        return clone(self).set_params(n_iter=0, center=False, log=log, marginal=marginal)

    def check_settings(self) -> None:
        super().check_settings()
        if self.terms is not None and not (
            self.terms and all(isinstance(term, Term) for term in self.terms)
        ):
            raise InputError(
                f"terms must list one or more terms of ctmcore.boosting, such as Spline('age'), "
                f"not {self.terms!r}"
            )
        self._grid()

    @property
    def settings_(self) -> Settings:
        return self.model_.settings

    @property
    def family_(self) -> Family:
        return self.model_.structure.family

    @property
    def n_iter_(self) -> int:
        return self.model_.n_iter

    @property
    def grid_(self) -> np.ndarray:
        return self.family_.labeled(self.model_.points)

    def _learn_features(self, X: Any) -> Features:
        return features_for(self.terms or (), X)

    def _importances(self) -> np.ndarray:
        """A term's gain is divided equally among its covariates."""
        by_term, gains = self.importance()["importance"], np.zeros(self.n_features_in_)
        for term in self.model_.structure.terms[1:]:
            for margin in term.margins:
                gains[margin.position] += by_term[term.name] / len(term.margins)
        return gains

    def _check(self, sample: Sample) -> None:
        self._plan(sample)

    def _fit(self, sample: Sample) -> BoostedModel:
        plan = self._plan(sample)
        return plan.fit(list(Threads(self.n_jobs).map(plan.fold_risk, plan.folds)))

    def _refit(self, sample: Sample, replicate: int) -> BoostedModel:
        settings, structure, sample = self.model_.settings, self.model_.structure, sample.stacked
        if structure.family.scale:
            # The scale is an estimate too, and the grid and the smoothing follow from it.
            return make_plan(self._form(sample), settings, sample, free=()).fit()
        return BoostingPlan.like(settings, structure, sample).fit()

    def _plan(self, sample: Sample) -> BoostingPlan:
        free = {name for name in _CHOSEN if AUTO.accepts(getattr(self, name))}
        settings = Settings(
            link=Link.named(self.link).label,
            loss=self.loss,
            log=bool(self.log),
            learning_rate=0.0 if self.learning_rate == "auto" else float(self.learning_rate),
            n_iter=None if self.n_iter == "auto" else int(self.n_iter),
            max_iter=int(self.max_iter),
            cv=int(self.cv),
            seed=resolve_seed(self.random_state),
            center=bool(self.center),
            marginal=bool(self.marginal),
            bounds=plain_bounds(self.bounds),
        )
        return make_plan(self._form(sample.stacked), settings, sample.stacked, free)

    def _form(self, sample: Sample) -> Form:
        terms = self.terms or default_terms(sample)
        return Form(terms, self.response_basis, float(self.df), self._grid())

    def _grid(self) -> int | np.ndarray:
        if isinstance(self.grid, int | np.integer):
            return int(self.grid)
        points = np.unique(as_numbers(self.grid, "grid"))
        if not (2 <= len(points) <= MAX_GRID and np.isfinite(points).all()):
            raise InputError(f"grid must hold 2 to {MAX_GRID:,} distinct, finite values")
        return points
