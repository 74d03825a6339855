"""The model of the mean: its additive start, its trees, and what it does to out-of-bag scores."""

import numpy as np
import pandas as pd
import pytest

from ctmcore import TransformationForest
from ctmcore._kernels.draws import subsample
from ctmcore.data.sample import Sample
from ctmcore.forest.centering import Centering, CrossFit
from ctmcore.trees.binned import BinnedSample
from ctmcore.trees.bins import FOREST_BINS


def binned(X, y, weights=None):
    return BinnedSample.learn(Sample.build(X, y, weights, None), (), FOREST_BINS)


def mixed_table(n=2_500):
    """Numbers with gaps, and factors of few and of many levels, all of which interact."""
    rng = np.random.default_rng(0)
    x, few, many = rng.random(n), rng.integers(5, size=n), rng.integers(40, size=n)
    x[rng.random(n) < 0.2] = np.nan
    X = pd.DataFrame({"x": x, "few": few.astype(str), "many": many.astype(str)})
    mean = 3 * (np.isnan(x) | (x > 0.7)) * (few % 2) + 3 * (many % 3 == 0) * (few < 2)
    return X, mean, rng.normal(mean, 0.5)


def test_predictions_equal_the_effects_plus_the_values_of_the_leaves():
    X, mean, y = mixed_table()
    sample = binned(X, y)
    centering = Centering.fit(sample, log=False, seed=0)
    assert centering.blended_trees > 0
    for fold, model in enumerate(centering.models):
        expected = model.intercept + model.values[model.trees.leaves(sample.codes)].sum(axis=0)
        expected += sum(effect[sample.codes[:, j]] for j, effect in enumerate(model.effects))
        np.testing.assert_allclose(model.predict(sample.codes), expected, atol=1e-12)
        own = centering.folds == fold
        np.testing.assert_allclose(centering.location[own], expected[own], atol=1e-12)
    assert np.var(centering.location - mean) < 0.05 * np.var(mean)


def test_rounds_in_two_goes_give_the_same_trees_and_their_held_out_errors():
    X, _, y = mixed_table(600)
    sample = binned(X, y, np.random.default_rng(1).lognormal(size=600))
    start = CrossFit.of_response(sample, False, 0, None).boosters[0]
    once, twice = start.advanced(12), start.advanced(5).advanced(7)
    np.testing.assert_array_equal(
        once.fitted.predict(sample.codes), twice.fitted.predict(sample.codes)
    )
    rows = start.fold.held_out
    errors = (y - twice.model(9).predict(sample.codes))[rows]
    np.testing.assert_allclose(twice.errors[8], np.sum(sample.weights[rows] * errors**2))


def test_the_additive_start_finds_a_curve_and_gives_noise_next_to_nothing():
    rng = np.random.default_rng(0)
    X = rng.random((2_000, 6))
    curve = np.sin(8 * X[:, 0]) + X[:, 1]
    sample = binned(X, rng.normal(curve))
    model = CrossFit.of_response(sample, False, 0, None).boosters[0].fitted
    assert np.std(model.predict(sample.codes) - curve) < 0.13
    assert max(effect.std() for effect in model.effects[2:]) < 0.06


def test_influences_show_how_far_a_row_has_raised_the_mean_of_its_twin():
    rng = np.random.default_rng(0)
    X, y = rng.random((750, 3)).repeat(2, axis=0), rng.normal(size=1_500)
    sample, twins = binned(X, y), np.arange(1_500) ^ 1
    centering = Centering.fit(sample, False, 0, rounds=40)
    influences = centering.influences(sample.codes, y - centering.location)
    # Responses are independent, so all that a location shares with the twin's is its influence.
    raised = np.mean(centering.location[twins] * y)
    assert raised > 0.1
    assert np.mean(influences[twins, centering.folds] * y) == pytest.approx(raised, rel=0.3)


def test_leaf_means_take_each_query_s_own_column():
    rng = np.random.default_rng(0)
    X, values, column = rng.random((200, 2)), rng.normal(size=(200, 3)), np.arange(200) % 3
    given = {"center": False, "log": False, "min_samples_leaf": 5, "random_state": 0}
    forest = TransformationForest(4, **given).fit(X, rng.normal(X[:, 0]))
    (trees,), codes = forest.model_.shards, forest.model_.plan.sample.codes
    expected = (forest.weights(X) @ values)[np.arange(200), column]
    np.testing.assert_allclose(trees.leaf_means(trees.leaves(codes), values, column), expected)


def test_a_subsample_has_its_size_and_favors_no_row_or_pair():
    seeds = np.random.default_rng(0).integers(2**63, size=4_000).tolist()
    drawn = np.array([np.isin(np.arange(10), subsample(10, 4, seed)) for seed in seeds], float)
    assert (drawn.sum(axis=1) == 4).all()
    expected = np.where(np.eye(10), 4 / 10, 4 / 10 * 3 / 9)
    np.testing.assert_allclose(drawn.T @ drawn / len(seeds), expected, atol=0.03)
