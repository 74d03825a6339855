"""The fast algorithm against the method's formulas, written out densely."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from ctmcore.boosting import Factor, Graph, Linear, Product, Spline
from ctmcore.boosting.bases import RIDGE
from ctmcore.boosting.losses import GRID_LOSSES
from ctmcore.estimators.boosted import BoostedCTM

LINKS = {
    "normal": stats.norm,
    "logistic": stats.logistic,
    "min_extreme": stats.gumbel_l,
    "max_extreme": stats.gumbel_r,
}
GRID = np.linspace(-2, 3, 12)
TERMS = [
    Linear("z", response_basis="linear", df=3),
    Spline("x", knots=3),
    Factor("g"),
    Graph("g", [("a", "b"), ("b", "c"), ("c", "d")], name="map"),
    Product(Spline("x", knots=2), Factor("g")),
]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    # Rounded, so that some rows collapse into one pattern.
    X = pd.DataFrame(
        {
            "x": rng.random(150).round(1),
            "z": rng.integers(3, size=150).astype(float),
            "g": rng.choice(list("abc"), 150),
        }
    )
    y = np.sin(6 * X.x) + 0.3 * X.z + rng.normal(size=150) * np.where(X.g == "a", 1.2, 0.5)
    return X, y.to_numpy(), rng.uniform(0.2, 3, 150)


def rho(loss, event, F):
    if loss == "binomial":
        return -np.where(event, np.log(F), np.log1p(-F))
    return (event - F) ** 2 / 2 if loss == "brier" else np.abs(event - F)


def dense_basis(term, values):
    rows = term.rows(values)
    basis = np.zeros((len(values), term.size))
    np.add.at(basis, (np.arange(len(values))[:, None], rows.columns), rows.values)
    return basis


def dense_learners(plan, weights):
    """Each term's design (rows · grid × coefficients), and its ridge solution operator."""
    grid = plan.structure.grid
    W = np.repeat(weights, len(GRID))
    for term in plan.structure.terms:
        design = np.kron(dense_basis(term, plan.sample.values), grid.basis[:, : term.rank])
        penalty = np.kron(term.penalty().toarray(), np.eye(term.rank)) + np.kron(
            np.eye(term.size), np.diag(grid.roughness[: term.rank])
        )
        gram = design.T @ (W[:, None] * design)
        df = min(term.df, 0.99 * np.linalg.matrix_rank(gram))

        def excess(log_lambda, gram=gram, penalty=penalty, df=df):
            return np.trace(np.linalg.solve(gram + np.exp(log_lambda) * penalty, gram)) - df

        smoothing = np.exp(optimize.brentq(excess, -10, 20))
        yield design, np.linalg.solve(gram + smoothing * penalty, design.T * W)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("loss", GRID_LOSSES)
def test_steps_equal_the_dense_formulas(data, loss, link):
    X, y, weights = data
    rate, steps = 0.3, 4
    settings = {"link": link, "loss": loss, "learning_rate": rate, "grid": GRID, "df": 5}
    plan = BoostedCTM(TERMS, **settings).plan(X, y, weights)
    learners = list(dense_learners(plan, weights))
    event, F, W = (y[:, None] <= GRID).ravel(), LINKS[link].cdf, np.repeat(weights, len(GRID))
    start = BoostedCTM(TERMS, n_iter=0, **settings).fit(X, y, weights)
    h = start.partial_transformation("(baseline)", X, GRID).ravel()

    for n_iter in range(1, steps + 1):
        U = -(rho(loss, event, F(h + 1e-5)) - rho(loss, event, F(h - 1e-5))) / 2e-5
        fits = [design @ (solve @ U) for design, solve in learners]
        best = np.argmin([W @ (U - fit) ** 2 for fit in fits])
        h = h + rate * fits[best]

        if n_iter in (1, steps):
            model = BoostedCTM(TERMS, n_iter=n_iter, **settings).fit(X, y, weights)
            names = ["(baseline)", "z", "x", "g", "map", "x:g"]
            ours = sum(model.partial_transformation(name, X, GRID) for name in names)
            last = model.risk_path().iloc[-1]
            assert last["term"] == names[best]
            np.testing.assert_allclose(ours.ravel(), h, atol=1e-6)
            assert last["training"] == pytest.approx(np.average(rho(loss, event, F(h)), weights=W))


def test_penalties_are_differences_between_neighbors(data):
    X, y, _ = data
    structure = BoostedCTM(TERMS, grid=np.linspace(-2, 3, 37)).plan(X, y).structure
    spline, graph = (structure.terms[j].penalty().toarray()[:-1, :-1] for j in (2, 4))
    rng = np.random.default_rng(0)

    def roughness(penalty, beta):
        return np.sum(beta * ((penalty - RIDGE * np.eye(len(penalty))) @ beta), axis=0)

    for penalty, order in [(spline, 2), (graph, 1)]:
        beta = rng.normal(size=(len(penalty), 5))
        ratio = roughness(penalty, beta) / np.sum(np.diff(beta, order, axis=0) ** 2, axis=0)
        np.testing.assert_allclose(ratio, ratio[0])

    grid = structure.grid
    np.testing.assert_allclose(grid.basis.T @ grid.basis / 37, np.eye(12), atol=1e-9)
    np.testing.assert_allclose(np.diff(grid.basis[:, :2], 2, axis=0), 0, atol=1e-12)
    assert list(grid.roughness[:3]) == [0, 0, 1]


@pytest.mark.parametrize("link", LINKS)
def test_no_steps_give_the_weighted_empirical_distribution(data, link):
    X, y, weights = data
    model = BoostedCTM(link=link, n_iter=0).fit(X, y, weights)
    empirical = weights @ (y[:, None] <= GRID) / weights.sum()
    np.testing.assert_allclose(model.predict_distribution(X[:1]).cdf(GRID)[0], empirical, atol=0.03)


@pytest.mark.parametrize("link", LINKS)
def test_too_large_a_rate_never_raises_the_risk(data, link):
    X, y, _ = data
    risk = BoostedCTM(link=link, learning_rate=100, n_iter=60).fit(X, y).risk_path()["training"]
    assert (np.diff(risk) < 1e-9).all()
    assert risk.iloc[-1] < 0.8 * risk.iloc[0]


def test_linear_basis_converges_to_each_groups_normal_distribution():
    rng = np.random.default_rng(2)
    X = pd.DataFrame({"g": np.repeat(["a", "b"], 5000)})
    y = np.r_[rng.normal(10, 1, 5000), rng.normal(11, 2, 5000)]
    model = BoostedCTM(response_basis="linear", n_iter=300).fit(X, y)
    p = np.array([1e-6, 0.1, 0.5, 0.9])
    quantiles = model.predict_distribution(pd.DataFrame({"g": ["a", "b"]})).quantile(p)
    for found, mean, sd in zip(quantiles, (10, 11), (1, 2), strict=True):
        slope, intercept = np.polyfit(stats.norm.ppf(p), found, 1)
        np.testing.assert_allclose(found, intercept + slope * stats.norm.ppf(p))
        np.testing.assert_allclose([intercept, slope], [mean, sd], atol=0.06)
