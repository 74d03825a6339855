import numpy as np
import pandas as pd
import pytest

from ctmcore.base.errors import FitWarning, InputError
from ctmcore.boosting import Factor, Graph, Linear, Product, Spline
from ctmcore.distributions.distribution import Status
from ctmcore.estimators.boosted import BoostedCTM


def frame(**columns):
    return pd.DataFrame(columns)


def spreads(model, X):
    return np.diff(model.predict_distribution(X).interval(0.8))[:, 0]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("spell", [int, str])
def test_a_district_without_rows_borrows_from_its_neighbors(rng, spell):
    district = rng.choice([0, 1, 2, 3, 4, 5, 6, 8, 9], 2000)
    y = 0.5 * district + rng.normal(size=2000)
    edges = [(spell(k), spell(k + 1)) for k in range(9)]
    X = frame(district=[spell(k) for k in district])
    model = BoostedCTM([Graph("district", edges)], n_iter=200).fit(X, y)

    distribution = model.predict_distribution(frame(district=[spell(7)]))
    assert distribution.quantile(0.5)[0, 0] == pytest.approx(3.5, abs=0.25)
    assert not distribution.status.any()
    with pytest.raises(InputError, match="'district' has the level"):
        model.predict(frame(district=[spell(10)]))


def test_direction_and_repeats_of_edges_do_not_matter(rng):
    X, y = frame(g=rng.choice(list("abc"), 200)), rng.normal(size=200)
    table = frame(one=list("bacbb"), other=list("abbcb"))
    fits = [
        BoostedCTM([Graph("g", edges)], n_iter=10).fit(X, y).predict(X)
        for edges in ([("a", "b"), ("b", "c")], table, table.to_numpy())
    ]
    np.testing.assert_array_equal(fits[0], fits[1])
    np.testing.assert_array_equal(fits[0], fits[2])


def test_edges_spelled_unlike_the_column_are_pointed_out(rng):
    X, y = frame(g=rng.choice(list("abcd"), 50)), rng.normal(size=50)
    with pytest.raises(InputError, match="no level of column 'g'"):
        BoostedCTM([Graph("g", [("A", "B")])]).fit(X, y)
    with pytest.warns(FitWarning, match="2 of the 4 levels"):
        BoostedCTM([Graph("g", [("a", "b"), ("C", "D")])], n_iter=1).fit(X, y)


def test_a_product_gives_each_level_its_own_curve(rng):
    X = frame(age=rng.random(2000).round(2), sex=rng.choice(["f", "m"], 2000))
    truth = np.where(X.sex == "f", np.sin(6 * X.age), -X.age)
    model = BoostedCTM([Product(Spline("age"), Factor("sex"))], n_iter=300)
    model.fit(X, truth + rng.normal(0, 0.5, 2000))
    assert np.abs(model.predict(X) - truth).mean() < 0.07
    assert list(model.importance().index) == ["age:sex"]


def test_a_constant_basis_only_shifts_the_transformation(rng):
    x = rng.random((300, 1))
    model = BoostedCTM([Linear(0, response_basis="constant")], n_iter=50)
    model.fit(x, 2 * x[:, 0] + rng.normal(size=300))
    h = model.partial_transformation("x0", [[0.0], [0.5], [1.0]], [-1, 0, 3])
    np.testing.assert_allclose(np.ptp(h, axis=1), 0, atol=1e-9)
    np.testing.assert_allclose(np.diff(h[:, 0]), (h[2, 0] - h[0, 0]) / 2)
    assert h[2, 0] - h[0, 0] == pytest.approx(-2, abs=0.5)


def test_a_transform_equals_transforming_the_column(rng):
    x = 20 * rng.random((300, 1))
    y = np.cbrt(x[:, 0]) + rng.normal(size=300)
    inside = BoostedCTM([Spline(0, transform="cbrt")], n_iter=20).fit(x, y)
    outside = BoostedCTM([Spline(0)], n_iter=20).fit(np.cbrt(x), y)
    np.testing.assert_allclose(inside.predict(x), outside.predict(np.cbrt(x)))
    with pytest.raises(InputError, match=r"'x0' has values too low .*'log'.*row 1\b"):
        BoostedCTM([Linear(0, transform="log")], n_iter=1).fit(x, y).predict([[1], [0]])


def test_412_districts_are_told_apart_and_412_levels_of_noise_are_not_favored(rng):
    X = frame(district=rng.integers(412, size=12_000), noise=rng.integers(412, size=12_000))
    y = rng.normal(size=12_000) * (1 + X.district % 2)
    model = BoostedCTM([Factor("district"), Factor("noise")], grid=20, random_state=0)
    model.fit(X, y)
    spread = spreads(model, frame(district=np.arange(412), noise=0))
    # The order is right, though cross-validation shrinks the differences of so many small groups.
    assert np.mean(spread[1::2, None] > spread[None, ::2]) > 0.97
    assert model.importance().loc["district", "share"] > 0.75


@pytest.mark.parametrize("term", [Spline("x"), Linear("x"), Factor("x")], ids=repr)
def test_missing_values_are_used_or_else_get_the_average(rng, term):
    x = rng.integers(5, size=1000).astype(float)
    y = 0.3 * x + rng.normal(size=1000)
    complete = BoostedCTM([term], n_iter=100).fit(frame(x=x), y)
    np.testing.assert_allclose(
        complete.partial_transformation("x", frame(x=[np.nan]), [0, 1])[0],
        complete.partial_transformation("x", frame(x=x), [0, 1]).mean(axis=0),
    )
    x[:200], y[:200] = np.nan, rng.normal(4, 1, 200)
    model = BoostedCTM([term], n_iter=200).fit(frame(x=x), y)
    np.testing.assert_allclose(model.predict(frame(x=[np.nan, 2])), [4, 0.6], atol=0.25)


def test_columns_that_say_nothing_do_no_harm(rng):
    x = rng.random(300)
    X = frame(x=x, constant=1.0, empty=np.nan, level="a", flag=x > 2)
    model = BoostedCTM(n_iter=50).fit(X, 3 * x + rng.normal(size=300))
    assert model.importance().loc["x", "share"] > 0.9


def test_a_spline_stays_level_outside_the_data_and_is_flagged(rng):
    x = np.linspace(0, 1, 200)[:, None]
    model = BoostedCTM(n_iter=30).fit(x, x[:, 0] + rng.normal(size=200))
    distribution = model.predict_distribution([[1.0], [50.0]])
    np.testing.assert_allclose(*distribution.quantile([0.1, 0.9]))
    assert list(distribution.status) == [0, Status.EXTRAPOLATED]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [Spline("x", transform="cube")], "transform must be one of"),
        (lambda: [Spline("x", knots=10**6)], "knots must be"),
        (lambda: [Linear("x", df=0)], "df must be a positive"),
        (lambda: [Factor("g", response_basis="normal")], "response_basis must be"),
        (lambda: [Graph("g", [("a", "b", "c")])], "two columns"),
        (lambda: [Graph("g", "neighbors.csv")], "two columns"),
        (lambda: [Graph("g", [("a", "b"), ("a", None)])], "lack a level in row 1"),
        (lambda: [Product(Spline("x"))], "two or more"),
        (lambda: [Product(Spline("x", df=3), Factor("g"))], "to the product"),
        (lambda: [Product(Spline("x"), Spline("x"), Spline("x"))], "more than two splines"),
        (lambda: [Product(Factor("x"), Factor("x"))], "the limit is 50,000"),
        (lambda: [Spline("g")], "Use Factor"),
        (lambda: [Spline("xx")], "Did you mean 'x'"),
        (lambda: ["x"], "such as Spline"),
        (list, "one or more terms"),
    ],
)
def test_bad_terms_are_refused(rng, make, message):
    X = frame(x=rng.random(300), g=rng.choice(["a", "b"], 300))
    with pytest.raises(InputError, match=message):
        BoostedCTM(make(), n_iter=1).fit(X, rng.normal(size=300))
