"""Every kind of response of which the grid decides Y <= v."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ctmcore.base.errors import InputError
from ctmcore.data.response import Response
from ctmcore.distributions.distribution import Status
from ctmcore.estimators.boosted import BoostedCTM

N = 4000
X = pd.DataFrame({"g": np.repeat(["a", "b"], N // 2)})
AT = pd.DataFrame({"g": ["a", "b"]})
SHIFT = (X.g == "b").to_numpy(float)
Y = SHIFT + np.random.default_rng(0).normal(size=N)


def predicted(y, **settings):
    return BoostedCTM(n_iter=60, **settings).fit(X, y).predict_distribution(AT)


def true_cdf(v):
    return stats.norm.cdf(np.array(v) - np.array([[0], [1]]))


@pytest.mark.parametrize(
    "response",
    [
        Response.rounded(Y.round(1), 0.1),
        Response.rounded(Y.round(), 1),
        Response.interval(np.ceil(2 * Y) / 2 - 0.5, np.ceil(2 * Y) / 2),
        Response.interval(*np.where(np.arange(N) % 2, [Y, Y], [Y.round() - 0.5, Y.round() + 0.5])),
        Response.right_censored(np.minimum(Y, 1.6), Y < 1.6),
        Response.left_censored(Y, -0.5),
        Response.left_censored(Y, np.where(np.arange(N) % 2, -1.0, -0.8)),
    ],
    ids=["fine", "coarse", "classes", "half exact", "top-coded", "limit", "two limits"],
)
def test_intervals_that_leave_room_for_a_grid(response):
    at = [-0.5, 0.5, 1.5]
    np.testing.assert_allclose(predicted(response).cdf(at), true_cdf(at), atol=0.03)


@pytest.mark.parametrize("means", [(0.2, 0.6), (2, 5), (200, 220)])
def test_counts(means):
    counts = np.random.default_rng(0).poisson(np.repeat(means, N // 2))
    distribution = predicted(Response.count(counts))
    at = np.arange(counts.max() + 1)
    truth = stats.poisson.cdf(at, np.array(means)[:, None])
    np.testing.assert_allclose(distribution.cdf(at), truth, atol=0.03)
    np.testing.assert_allclose(distribution.mean(), means, rtol=0.12)


@pytest.mark.parametrize("cuts", [[0.5], [0, 1], [-1, 0, 1, 2, 9]])
def test_ordered_levels(cuts):
    levels = list("uvwxyz")[: len(cuts) + 1]
    distribution = predicted(pd.cut(Y, [-np.inf, *cuts, np.inf], labels=levels))
    np.testing.assert_allclose(distribution.cdf(levels[:-1]), true_cdf(cuts), atol=0.03)
    assert set(distribution.quantile([0.1, 0.9]).ravel()) <= set(levels)


def test_zeros_at_a_limit_are_a_point_mass():
    rain = np.maximum(Y - SHIFT - stats.norm.ppf(0.4), 0)
    distribution = predicted(Response.left_censored(rain, 0))
    np.testing.assert_allclose(distribution.cdf(0), 0.4, atol=0.03)
    assert (distribution.quantile(0.2) == 0).all()
    with pytest.raises(InputError, match=r"log=True needs positive.*rows \d"):
        predicted(rain, log=True)


@pytest.mark.parametrize(
    "response",
    [
        Response.right_censored(Y, np.arange(N) % 3 > 0),
        Response.interval(Y - 0.3, Y + 0.3),
        Response.exact(Y).truncated(lower=-10),
    ],
    ids=["censored at any time", "overlapping", "truncated"],
)
def test_a_loss_on_the_grid_sends_other_responses_to_the_likelihood(response):
    with pytest.raises(InputError, match='loss="likelihood"'):
        predicted(response, loss="binomial")


@pytest.mark.parametrize(
    ("y", "settings", "message"),
    [
        (np.ones(N), {}, "constant"),
        (
            Response.rounded(Y.round(), 1),
            {"grid": [-0.5, 0.2, 1.5], "loss": "binomial"},
            "undecided",
        ),
        (Y, {"grid": [100, 200]}, "No grid point"),
        (Y, {"grid": [1, np.nan]}, "grid must hold"),
        (np.exp(Y), {"grid": [0, 1, 2], "log": True}, "positive"),
        (Response.count(np.abs(Y).round()), {"grid": [0.5, 1]}, "whole numbers"),
    ],
)
def test_unusable_grids_are_refused(y, settings, message):
    with pytest.raises(InputError, match=message):
        predicted(y, **settings)


def test_wild_values_do_not_stretch_the_grid():
    y = np.r_[Y[:-8], np.full(8, 1e9)]
    np.testing.assert_allclose(predicted(y).cdf([0, 1]), true_cdf([0, 1]), atol=0.03)


def test_the_log_scale_is_chosen_for_skewed_responses_unless_h_is_linear():
    def chosen(y, **settings):
        return BoostedCTM(**settings).plan(X, y).settings.log

    assert chosen(np.exp(Y))
    assert not chosen(Y + 10)
    assert not chosen(np.exp(Y), response_basis="linear")


@pytest.mark.parametrize(
    "y",
    [
        np.where(SHIFT, 0.3, Y),
        Response.left_censored(np.where(SHIFT, -5, Y), -1),
        Response.ordinal(np.where(SHIFT, 1, np.sign(Y.round())), [-1, 0, 1]),
    ],
    ids=["constant", "all censored", "one level"],
)
def test_a_subgroup_without_spread_is_narrow_finite_and_flagged(y):
    distribution = predicted(y)
    assert list(distribution.status) == [0, Status.TOO_LITTLE_DATA]
    assert np.isfinite(distribution.quantile([0.001, 0.999])).all()
    ordinary, narrow = np.diff(distribution.quantile([0.25, 0.75]))[:, 0]
    assert narrow < 0.3 * ordinary
