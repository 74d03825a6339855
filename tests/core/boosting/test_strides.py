"""Many steps for one pass over the rows, against those taken one by one."""

import numpy as np
import pandas as pd
import pytest

from ctmcore import BoostedCTM, load
from ctmcore.boosting import patterns as patterns_module
from ctmcore.boosting.expansion import Expansion
from ctmcore.boosting.grid_risk import GridRisk
from ctmcore.boosting.patterns import FoldedPatterns, PatternDesign

N = 1500
RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.random(N).round(2), "g": RNG.choice(list("abcde"), N)})
X.loc[::50, "x"] = np.nan
NOISE = RNG.normal(size=N) * np.where(X.g == "a", 2, 1)
WEIGHTS = RNG.uniform(1, 3, N)
SETTINGS = {"grid": 20, "cv": 2, "center": False, "marginal": False, "random_state": 0}


def response(signal):
    return (signal * np.sin(6 * X.x.fillna(0)) + NOISE).to_numpy()


@pytest.mark.parametrize("most_products", [0, 10**6])
def test_the_expansion_of_a_folds_squared_error_is_exact(monkeypatch, most_products):
    monkeypatch.setattr(patterns_module, "_MOST_PRODUCTS", most_products)
    plan, fold = BoostedCTM(**SETTINGS).plan(X, NOISE), np.arange(N) % 3
    everyone = PatternDesign.collapse(plan.structure.terms, plan.sample.values, WEIGHTS)
    others = FoldedPatterns(everyone, fold).without(1).within(fold != 1)
    assert others.keeps_products == bool(most_products)
    basis = np.hstack([everyone.design.matrix(j).toarray() for j in range(3)])[everyone.of_row]
    shares = WEIGHTS * (fold != 1) / WEIGHTS[fold != 1].sum()
    gradient = basis.T @ (shares * NOISE)[:, None]
    expansion, residuals = Expansion(shares @ NOISE**2 / 2, gradient, others, np.eye(1)), NOISE
    for term in (1, 2, 0):
        step, own = np.zeros(expansion.shape), everyone.design.columns(term)
        step[own] = np.random.default_rng(term).normal(size=step[own].shape)
        expansion.add(term, step)
        residuals = residuals - basis @ step[:, 0]
    assert expansion.risk(gradient) == pytest.approx(shares @ residuals**2 / 2)
    np.testing.assert_allclose(gradient[:, 0], basis.T @ (shares * residuals), atol=1e-12)


@pytest.mark.filterwarnings("ignore:The cross-validated risk")
@pytest.mark.parametrize("signal", [1, 6])
@pytest.mark.parametrize(
    ("loss", "link"), [("binomial", "normal"), ("brier", "min_extreme"), ("likelihood", "logistic")]
)
def test_strides_lead_where_exact_steps_do(loss, link, signal):
    y, model = response(signal), BoostedCTM(loss=loss, link=link, max_iter=100, **SETTINGS)
    strides = model.fit(X, y, WEIGHTS).model_
    cdf = model.predict_distribution(X).cdf([-2, 0, 2])
    exact = model.set_params(n_iter=strides.n_iter).fit(X, y, WEIGHTS).model_
    assert strides.n_iter > 10
    assert (np.diff(strides.risk) < 1e-9).all()
    assert np.ptp(strides.risk) == pytest.approx(np.ptp(exact.risk), rel=0.02)
    assert np.abs(cdf - model.predict_distribution(X).cdf([-2, 0, 2])).mean() < 0.005


def test_strides_save_most_passes_and_a_refit_repeats_them(monkeypatch, tmp_path):
    y, passes, risk = response(2), [], GridRisk.risk
    model = BoostedCTM(**SETTINGS | {"df": 5}).fit(X, y)
    model.save(tmp_path / "model.ctm")
    monkeypatch.setattr(GridRisk, "risk", lambda *given: passes.append(1) or risk(*given))
    again = load(tmp_path / "model.ctm").refit(X, y)
    assert len(passes) < model.n_iter_ / 5
    np.testing.assert_array_equal(again.predict(X), model.predict(X))


def test_the_steps_that_an_earlier_run_chose_are_taken_as_it_took_them():
    y, estimator = response(2), BoostedCTM(**SETTINGS)
    plan = estimator.plan(X, y)
    risks = [plan.fold_risk(fold) for fold in plan.folds]
    first = plan.fit(risks)
    again = plan.fit([np.sort(risk) for risk in risks], vars(first.settings))
    np.testing.assert_array_equal(again.coefficients, first.coefficients)
    rerun = plan.fit(risks, {"n_iter": 30})
    given = estimator.set_params(n_iter=30).fit(X, y).model_
    np.testing.assert_array_equal(rerun.coefficients, given.coefficients)
