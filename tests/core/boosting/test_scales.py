"""Centering, the marginal scale and bounds in a boosted model."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone

from ctmcore import BoostedCTM, FitWarning, InputError, Response, load
from ctmcore.boosting import Linear

N = 1500
RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.random(N).round(2)})
x, NOISE, CHANCE = X.x.to_numpy(), RNG.normal(size=N), RNG.random(N)
AT = pd.DataFrame({"x": [0.1, 0.5, 0.9]})
GROWTH = 30 * np.sqrt(x + 0.05) + (0.5 + x) * NOISE
HOURS = np.where(0.1 + 0.4 * x > CHANCE, 40, np.clip(15 + 20 * x + 20 * NOISE, 0, 70))


def fitted(y, weights=None, **settings):
    return BoostedCTM(**{"random_state": 0, "cv": 3} | settings).fit(X, y, weights)


@pytest.mark.parametrize(
    "y", [GROWTH, Response.rounded(GROWTH.round(), 1)], ids=["exact", "rounded"]
)
def test_a_strong_mean_is_taken_out_and_the_spread_is_still_learned(y):
    model, p = fitted(y), np.array([0.05, 0.5, 0.95])
    at = AT.to_numpy()
    truth = 30 * np.sqrt(at + 0.05) + (0.5 + at) * stats.norm.ppf(p)
    assert model.settings_.center
    np.testing.assert_allclose(model.predict_distribution(AT).quantile(p), truth, atol=0.35)


def test_a_centered_model_explains_itself_and_survives_saving_and_refitting(tmp_path):
    frame = X.assign(noise=CHANCE)
    model = BoostedCTM(random_state=0, n_iter=10).fit(frame, GROWTH)
    assert model.importance().share["x"] > 0.95
    row, v = frame[:1], model.predict(frame[:1]) + np.array([-1, 0, 1])
    h = sum(model.partial_transformation(name, row, v) for name in ("(baseline)", "x", "noise"))
    np.testing.assert_allclose(stats.norm.cdf(h), model.predict_distribution(row).cdf(v), atol=1e-9)
    model.save(tmp_path / "model.ctm")
    again = load(tmp_path / "model.ctm").refit(frame, GROWTH)
    np.testing.assert_array_equal(again.predict(frame), model.predict(frame))
    moved = model.refit(frame, GROWTH + 5 * x).predict(frame) - model.predict(frame)
    np.testing.assert_allclose(moved, 5 * x, atol=0.15)


def test_a_folds_mean_never_sees_the_folds_responses():
    plan = BoostedCTM(random_state=0).plan(X, GROWTH)
    rows, distribution = plan.held_out(0, 5)
    y = GROWTH + 3 * np.isin(np.arange(N), rows)
    sample = BoostedCTM(random_state=0).plan(X, y).sample
    again = plan.like(plan.settings, plan.structure, sample).held_out(0, 5)[1]
    np.testing.assert_array_equal(again.quantile([0.1, 0.9]), distribution.quantile([0.1, 0.9]))


@pytest.mark.filterwarnings("ignore:The cross-validated risk")
def test_a_fold_that_leaves_one_row_to_train_on_still_has_a_mean():
    groups = np.arange(200) == 0
    model = BoostedCTM(center=True, max_iter=60, random_state=0)
    model.fit(X[:200], GROWTH[:200], groups=groups)
    np.testing.assert_allclose(model.predict(AT), 30 * np.sqrt(AT.x + 0.05), atol=4)


def test_the_effect_of_a_group_that_is_a_covariate_too_counts_once():
    site, effects = np.arange(N) % 8, np.linspace(-2, 2, 8)
    frame = X.assign(site=pd.Categorical(site))
    model = BoostedCTM(n_iter=100, random_state=0).fit(frame, GROWTH + effects[site], groups=site)
    medians = model.predict(frame[:8].assign(x=0.5))
    assert model.settings_.center
    np.testing.assert_allclose(medians - medians.mean(), effects, atol=0.3)


@pytest.mark.parametrize("y", [GROWTH, HOURS, x + NOISE], ids=["centered", "marginal", "plain"])
def test_the_recorded_choices_give_the_same_fit(y):
    model = fitted(y, n_iter=10)
    names = ("loss", "log", "center", "marginal", "bounds", "learning_rate")
    fixed = clone(model).set_params(**{name: getattr(model.settings_, name) for name in names})
    np.testing.assert_array_equal(fixed.fit(X, y).predict(X), model.predict(X))
    assert (model.settings_.center, model.settings_.marginal) == (y is GROWTH, y is HOURS)


@pytest.mark.parametrize(
    ("y", "settings", "reason"),
    [
        (Response.right_censored(GROWTH, CHANCE < 0.7), {}, "censored"),
        (HOURS, {}, "lie on a bound"),
        (GROWTH, {"grid": [10, 20, 30]}, "values in grid"),
        (Response.rounded(GROWTH.round(), 1), {"loss": "brier"}, "intervals would overlap"),
    ],
)
def test_what_cannot_be_centered_is_refused_if_asked_and_else_left_as_it_is(y, settings, reason):
    with pytest.raises(InputError, match=f"cannot be centered.*{reason}"):
        fitted(y, center=True, **settings)
    assert not fitted(y, n_iter=1, **settings).settings_.center


@pytest.mark.parametrize("loss", ["binomial", "likelihood"])
def test_a_floor_a_heap_and_a_ceiling_keep_their_weighted_shares(loss):
    weights = np.where(HOURS == 40, 2, 1)
    model = fitted(HOURS, weights, loss=loss)
    distribution, spikes = model.predict_distribution(X), np.array([0, 40, 70])
    shares = np.average(HOURS[:, None] == spikes, axis=0, weights=weights)
    masses = np.average(distribution.pdf(spikes), axis=0, weights=weights)
    np.testing.assert_allclose(masses, shares, atol=0.015)
    np.testing.assert_array_equal(distribution[:1].quantile([0, 1]), [[0, 70]])
    at_40 = model.predict_distribution(AT).pdf([40])[:, 0]
    assert at_40[2] - at_40[0] > 0.2
    unweighted = model.refit(X, HOURS).predict_distribution(X).pdf([40]).mean()
    assert unweighted == pytest.approx(np.mean(HOURS == 40), abs=0.015)


@pytest.mark.parametrize("cuts", [[0.5], [-0.5, 0.5, 1.5]])
def test_a_few_plain_numbers_are_all_spikes(cuts):
    y = np.searchsorted(cuts, 4 * x - 1.5 + NOISE)
    cdf = fitted(y, terms=[Linear("x")]).predict_distribution(AT).cdf(np.arange(len(cuts)) + 0.5)
    np.testing.assert_allclose(cdf, stats.norm.cdf(cuts - 4 * AT.to_numpy() + 1.5), atol=0.07)


def test_many_ordered_levels_share_a_few_coefficients():
    codes = np.searchsorted(np.linspace(-2, 3, 39), 4 * x - 1.5 + NOISE)
    model = fitted(Response.ordinal(codes, range(40)), terms=[Linear("x")])
    assert model.family_.size < 39
    assert set(model.grid_) <= set(range(39))
    truth = stats.norm.cdf(2 - 4 * AT.to_numpy())
    np.testing.assert_allclose(model.predict_distribution(AT).cdf([19]), truth, atol=0.05)


def test_a_narrow_mode_is_found():
    y = np.where(CHANCE < 0.3, 1 + 0.01 * NOISE, x + NOISE)
    below, above = fitted(y).predict_distribution(X).cdf([0.97, 1.03]).mean(axis=0)
    assert above - below == pytest.approx(np.mean(abs(y - 1) < 0.03), abs=0.02)


def test_declared_bounds_hold_in_a_centered_model():
    y = 100 * stats.norm.cdf(4 * x - 2 + 0.4 * NOISE)
    model = fitted(y, bounds=(0, 100))
    quantiles = model.predict_distribution(X).quantile([1e-9, 1 - 1e-9])
    assert model.settings_.center
    assert quantiles.min() >= 0
    assert quantiles.max() <= 100
    with pytest.raises(InputError, match="above its upper bound"):
        fitted(y, bounds=(0, 90))


def test_a_model_that_must_stay_smooth_warns_of_a_spike():
    with pytest.warns(FitWarning, match="exactly 40"):
        BoostedCTM(marginal=False).plan(X, HOURS)
