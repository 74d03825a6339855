"""BoostedCTM as its users meet it."""

import pickle
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from ctmcore import BoostedCTM, Response, load
from ctmcore.base import persistence
from ctmcore.base.errors import FitWarning, InputError
from ctmcore.boosting import Factor, Graph, Linear, Product, Spline
from ctmcore.boosting.losses import LOSSES
from ctmcore.distributions.links import Link
from tests.datasets import table

PERCENTILES = np.arange(1, 100) / 100
FIXTURE = Path(__file__).with_name("boosted-v1.ctm")
EVERY_TERM = [
    Linear("x"),
    Spline("x", transform="sqrt", knots=3, name="curve"),
    Graph("g", [("a", "b"), ("b", "c"), ("c", "d")]),
    Product(Linear("x"), Factor("g"), response_basis="linear"),
]


def simulate(n=400, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.random(n), "g": rng.choice(list("abc"), n)})
    return X, (2 * X.x + rng.normal(size=n) * np.where(X.g == "a", 2, 1)).to_numpy()


def quantiles(model, X):
    return model.predict_distribution(X).quantile([0.1, 0.5, 0.9])


def crps(distribution, y):
    error = np.asarray(y)[:, None] - distribution.quantile(PERCENTILES)
    return 2 * np.mean(error * (PERCENTILES - (error < 0)))


def assert_monotone(distribution, low, high):
    v = np.linspace(low, high, 400)
    assert (np.diff(distribution.cdf(v)) >= 0).all()
    assert (np.diff(distribution.quantile(PERCENTILES)) > 0).all()
    assert (distribution.pdf(v) >= 0).all()


@parametrize_with_checks(
    [BoostedCTM(n_iter=5, grid=12)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": (
            "weights are sampling weights: knots and the grid are placed by rows, not by weight"
        )
    },
)
@pytest.mark.filterwarnings("ignore::ctmcore.base.errors.FitWarning")
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_head_circumference_centiles():
    data = table("dutch_heads.csv")
    train, test = data[data.test == 0], data[data.test == 1]
    model = BoostedCTM([Spline("age", transform="cbrt")], cv=3, random_state=0)
    distribution = model.fit(train[["age"]], train["head"]).predict_distribution(test)
    low, high = distribution.interval(0.9).T
    covered = test["head"].between(low, high)
    assert crps(distribution, test["head"]) <= 0.895
    assert 0.87 <= covered.mean() <= 0.93
    assert covered.groupby(pd.qcut(test.age, 5), observed=True).mean().min() >= 0.84
    assert np.diff(distribution.interval(0.98)).max() < 12
    assert_monotone(distribution, 0, 100)
    assert model.score(test, test["head"]) >= -1.866
    ages = pd.DataFrame({"age": np.linspace(0.3, 2.8, 200) ** 3})
    centiles = model.predict_distribution(ages).quantile([0.001, 0.02, 0.5, 0.98, 0.999])
    assert (np.maximum.accumulate(centiles) - centiles).max() <= 0.05


@pytest.mark.parametrize("basis", ["linear", "spline"])
def test_stunting_by_district(basis):
    data = table("india.csv")
    train, test = data[data.test == 0], data[data.test == 1]
    graph = Graph("district", table("india_neighbors.csv"), response_basis=basis)
    model = BoostedCTM([graph], random_state=0).fit(train[["district"]], train.stunting)
    distribution = model.predict_distribution(test)
    assert crps(distribution, test.stunting) <= 0.940
    assert_monotone(distribution, -15, 15)


def test_mean_and_spread_get_the_importance_among_ten_noise_covariates():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((2000, 12)), columns=["mean", "spread", *"abcdefghij"])
    y = 2 * X["mean"] + (0.5 + 1.5 * X.spread) * rng.normal(size=2000)
    importance = BoostedCTM(random_state=0).fit(X, y).importance()
    assert set(importance.index[:2]) == {"mean", "spread"}
    assert importance.share.iloc[:2].sum() > 0.9


def test_noise_stops_early():
    rng = np.random.default_rng(0)
    model = BoostedCTM(random_state=0).fit(rng.random((500, 5)), rng.normal(size=500))
    path = model.risk_path()
    assert model.n_iter_ == path.held_out.idxmin() == path.training.last_valid_index() < 5


def test_stopping_at_max_iter_warns():
    x = np.linspace(0, 1, 200)
    with pytest.warns(FitWarning, match="still falling at max_iter=5"):
        BoostedCTM(max_iter=5).fit(x[:, None], np.sin(9 * x))


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 10**6),
    link=st.sampled_from([link.label for link in Link]),
    loss=st.sampled_from(LOSSES),
    basis=st.sampled_from(["spline", "linear", "constant"]),
    n_iter=st.sampled_from([0, 1, 30, 300]),
    tail=st.sampled_from([1, 3, 30]),
)
def test_30_rows_never_give_a_falling_cdf_even_far_outside(seed, link, loss, basis, n_iter, tail):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30, 2))
    y = 3 * X[:, 0] + np.exp(X[:, 1]) * rng.standard_t(tail, 30)
    model = BoostedCTM(
        [Linear(0), Spline(1)], link=link, loss=loss, response_basis=basis, n_iter=n_iter
    )
    distribution = model.fit(X, y).predict_distribution(np.r_[X, 20 * X])
    assert_monotone(distribution, y.min() - 10, y.max() + 10)
    assert np.isfinite(distribution.quantile([1e-9, 1 - 1e-9])).all()


def test_the_density_integrates_to_the_cdf_and_the_tails_stay_finite():
    X, y = simulate()
    distribution = BoostedCTM(n_iter=100).fit(X, y).predict_distribution(X[:20])
    v, step = np.linspace(-40, 40, 8001, retstep=True)
    density = distribution.pdf(v)
    integral = (np.cumsum(density, axis=1) - density / 2) * step
    np.testing.assert_allclose(integral, distribution.cdf(v), atol=1e-4)
    np.testing.assert_allclose(integral[:, -1], 1, atol=1e-4)
    assert np.isfinite(distribution.z_score(np.full(20, 100.0))).all()


def test_a_group_with_nine_times_the_weight_has_90_percent():
    rng = np.random.default_rng(0)
    heavy = np.arange(1000) % 2
    X, y = rng.random((1000, 2)), rng.normal(10 * heavy)
    model = BoostedCTM(random_state=0).fit(X, y, sample_weight=1 + 8 * heavy)
    np.testing.assert_allclose(model.predict_distribution(X).sf(5), 0.9, atol=0.04)


def test_one_row_with_most_of_the_weight_fits():
    X, y = simulate(200)
    model = BoostedCTM(random_state=0).fit(X, y, np.r_[1000, np.ones(199)])
    assert_monotone(model.predict_distribution(X), -10, 10)


def test_what_must_not_matter():
    X, y = simulate()
    weights = np.random.default_rng(0).integers(1, 5, len(y))
    model = BoostedCTM(random_state=0, cv=2, grid=20)
    expected = quantiles(clone(model).fit(X, y, weights), X)

    def refitted(X_fit=X, y=y, weights=weights, X_new=X, **changes):
        return quantiles(clone(model).set_params(**changes).fit(X_fit, y, weights), X_new)

    np.testing.assert_array_equal(refitted(n_jobs=2), expected)
    np.testing.assert_allclose(refitted(weights=weights * 1_234_567), expected, atol=1e-8)
    np.testing.assert_allclose(refitted(y=1e6 * y - 7e6) / 1e6 + 7, expected, atol=1e-6)
    np.testing.assert_allclose(refitted(X[["g", "x"]]), expected, atol=1e-8)
    renamed = X.assign(g=X.g.map({"a": "z", "b": "y", "c": "x"}), x=1e-6 * X.x + 1)
    np.testing.assert_allclose(refitted(renamed, X_new=renamed), expected, atol=1e-6)
    padded = pd.concat([X, X.assign(g="absent")]), np.r_[y, y + 50], np.r_[weights, 0 * y]
    np.testing.assert_array_equal(refitted(*padded), expected)
    np.testing.assert_array_equal(refitted(X_new=X[7:8].assign(extra=1)), expected[7:8])


def test_an_unseen_level_is_refused_or_missing():
    X, y = simulate()
    model = BoostedCTM(n_iter=10).fit(X, y)
    with pytest.raises(InputError, match="'g' has the level 'new'"):
        model.predict(X.assign(g="new"))
    model.set_params(unseen="missing")
    np.testing.assert_array_equal(model.predict(X.assign(g="new")), model.predict(X.assign(g=None)))


def test_blocks_run_elsewhere_give_the_same_model():
    X, y = simulate()
    estimator = BoostedCTM(EVERY_TERM, cv=3, grid=20, random_state=1)
    file = BytesIO()
    persistence.write(estimator.plan(X, y), file)
    plan = pickle.loads(pickle.dumps(persistence.read(file)))
    risks = [plan.fold_risk(fold) for fold in reversed(plan.folds)][::-1]
    assembled = estimator.assemble(plan, plan.fit(risks))
    np.testing.assert_array_equal(quantiles(assembled, X), quantiles(estimator.fit(X, y), X))


def test_folds_hold_out_whole_groups_and_never_see_their_responses():
    X, y = simulate()
    groups = np.arange(len(y)) // 100
    estimator = BoostedCTM(grid=np.linspace(-3, 5, 20), random_state=0)
    plan = estimator.plan(X, y, groups=groups)
    parts = [plan.held_out(fold, 20) for fold in plan.folds]
    assert sorted(tuple(set(groups[rows])) for rows, _ in parts) == [(0,), (1,), (2,), (3,)]
    rows, distribution = parts[0]
    y = y + np.isin(np.arange(len(y)), rows)
    again = estimator.plan(X, y, groups=groups).held_out(0, 20)[1]
    np.testing.assert_array_equal(again.theta, distribution.theta)
    with pytest.raises(InputError, match="two groups"):
        estimator.fit(X, y, groups=np.zeros(len(y)))


def test_refit_keeps_the_tuning_and_estimates_the_rest():
    X, y = simulate()
    model = BoostedCTM(cv=2, random_state=0).fit(X, y)
    before = quantiles(model, X)
    np.testing.assert_array_equal(quantiles(model.refit(X, y, replicate=3), X), before)

    moved = model.refit(X, y + 0.5)
    assert moved.n_iter_ == model.n_iter_
    np.testing.assert_array_equal(moved.grid_, model.grid_)
    assert np.mean(quantiles(moved, X) - before) == pytest.approx(0.5, abs=0.05)
    assert np.isfinite(quantiles(model.refit(X, y, sample_weight=X.g != "a"), X)).all()
    np.testing.assert_array_equal(quantiles(model, X), before)


@pytest.mark.parametrize("ordinal", [False, True])
def test_saving_and_loading(tmp_path, ordinal):
    X, y = simulate()
    response = Response.ordinal(np.where(y > 1, "high", "low"), ["low", "high"]) if ordinal else y
    model = BoostedCTM(EVERY_TERM, n_iter=20).fit(X, response)
    model.save(tmp_path / "model.ctm")
    loaded = load(tmp_path / "model.ctm")
    assert loaded.terms == EVERY_TERM
    np.testing.assert_array_equal(quantiles(loaded, X), quantiles(model, X))
    pd.testing.assert_frame_equal(loaded.risk_path(), model.risk_path())
    np.testing.assert_array_equal(quantiles(loaded.refit(X, response), X), quantiles(model, X))


def test_a_model_saved_by_the_first_release_still_predicts_the_same():
    at = pd.DataFrame({"x": [0.2, 0.9, np.nan], "g": ["a", "d", "b"]})
    expected = [
        [-2.345924, 0.04771, 2.075311],
        [0.302822, 1.619483, 3.054758],
        [-0.485304, 0.85318, 2.198617],
    ]
    np.testing.assert_allclose(quantiles(load(FIXTURE), at), expected, atol=1e-6)
