import tracemalloc
from collections import Counter

import numpy as np
import pytest
from scipy.stats import norm, t

from ctmcore.figures.scales import Scale
from ctmcore.resampling.bands import BandStatus
from ctmcore.resampling.spread import Figure, Maxima, Spread, make_bands


def spread_of(center, draws, scale=None, factor=1):
    spread = Spread(np.array(center, dtype=float), scale or Scale())
    for draw in draws:
        spread.add(np.array(draw, dtype=float), factor)
    return spread


def bands_of(value, draws, level=0.9, factor=1, **figure):
    figure = Figure(np.array(value, dtype=float), **figure)
    spread, maxima = spread_of(value, draws, figure.scale, factor), None
    if figure.axis is not None:
        maxima = Maxima(spread, figure.axis, level)
        for draw in draws:
            maxima.add(np.array(draw, dtype=float), factor)
    df = spread.count - 1
    return make_bands(figure, spread, spread.variance, df, level, Counter(), len(draws), maxima)


def test_limits_are_those_of_the_t_distribution():
    draws = np.random.default_rng(0).normal(11, 2, (50, 3))
    bands = bands_of([10, 10, 10], draws, degrees_of_freedom=7, factor=4)
    se = 2 * draws.std(axis=0, ddof=1)
    np.testing.assert_allclose(bands.se, se)
    np.testing.assert_allclose(bands.upper, 10 + t.ppf(0.95, 7) * se)
    np.testing.assert_allclose(bands.lower, 10 - t.ppf(0.95, 7) * se)


def test_variance_and_squared_bias_add_up_to_the_mean_square():
    draws = np.random.default_rng(0).normal(13, 2, (9, 3))
    spread, expected = spread_of([10, 10, 10], draws), np.mean((draws - 10) ** 2, axis=0)
    np.testing.assert_allclose((spread.variance + spread.squared_bias)[0], expected)
    np.testing.assert_allclose(spread.mean_square[0], expected)


def test_replicates_that_run_off_use_up_the_tail_on_their_side():
    draws = np.random.default_rng(0).normal(10, 1, (200, 3))
    draws[:4, 1], draws[:11, 2] = 1e10, np.inf
    bands = bands_of([10, 10, 10], draws, scale=Scale(span=50))
    se = [draws[first:, j].std(ddof=1) for j, first in enumerate([0, 4, 11])]
    df = [199, 195, 188]
    np.testing.assert_allclose(bands.lower, 10 - t.ppf(0.95, df) * se)
    np.testing.assert_allclose(bands.upper, 10 + t.ppf([0.95, 0.97, 1], df) * se)
    np.testing.assert_allclose(bands.se, [*se[:2], np.inf])
    assert list(bands.status) == [BandStatus.OK, BandStatus.OK, BandStatus.OPEN]


@pytest.mark.parametrize("correlation", [0, 0.8, 1])
def test_simultaneous_bands_hold_the_whole_curve(correlation):
    def curves(count, rng):
        shared, own = rng.normal(size=(count, 1, 8)), rng.normal(size=(count, 15, 8))
        return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own

    rng = np.random.default_rng(1)
    bands = bands_of(np.zeros((15, 8)), curves(400, rng), axis=0)
    fresh = curves(2000, rng)
    inside = (bands.simultaneous_lower < fresh) & (fresh < bands.simultaneous_upper)
    assert inside.all(axis=1).mean() == pytest.approx(0.9, abs=0.02)
    assert np.all(bands.simultaneous_upper >= bands.upper)


def test_too_few_replicates_to_calibrate_give_bonferroni():
    bands = bands_of(np.zeros(4), [[1] * 4, [-1] * 4, [0] * 4], axis=0)
    np.testing.assert_allclose(bands.simultaneous_upper, t.ppf(1 - 0.05 / 4, 2))


def test_probabilities_stay_between_zero_and_one():
    draws = np.random.default_rng(2).beta([0.3, 50, 30], [30, 50, 0.3], (200, 3))
    bands = bands_of([0, 0.5, 0.999], draws, scale=Scale.of_probabilities(), axis=0)
    assert np.all((bands.simultaneous_lower >= 0) & (bands.simultaneous_upper <= 1))
    assert np.all(bands.lower < bands.upper)
    assert bands.upper[1] == pytest.approx(0.5 + norm.ppf(0.95) * bands.se[1], abs=0.002)


def test_whole_numbers_get_whole_limits_and_never_a_zero_width():
    bands = bands_of([0, 2, 4], [[0, 2, 4]] * 20, scale=Scale("whole", 0, 4))
    assert bands.lower.tolist() == [0, 1, 3]
    assert bands.upper.tolist() == [1, 3, 4]


def test_positive_figures_get_positive_limits():
    bands = bands_of([1], [[0.2], [5]] * 10, scale=Scale("log"))
    assert bands.lower[0] == pytest.approx(1 / bands.upper[0])


def test_each_missing_band_has_its_reason():
    draws = [[0, b, b if b < 3 else np.nan, 1, b if b < 8 else np.nan] for b in range(10)]
    bands = bands_of([np.nan, 1, 1, 1, 1], draws, psus=np.array([0, 1, 9, 9, 9]))
    assert [BandStatus(code).name for code in bands.status] == [
        "NO_ESTIMATE", "ONE_PSU", "TOO_FEW_REPLICATES", "NO_VARIATION", "OK"
    ]  # fmt: skip
    assert np.isnan([bands.se[:4], bands.lower[:4], bands.upper[:4]]).all()
    assert bands.se[4] == pytest.approx(np.arange(8).std(ddof=1))


def test_memory_does_not_grow_with_the_replicates():
    shape = (20, 2_000)  # Large beside what other threads allocate, which is traced too.

    def peak(count):
        rng = np.random.default_rng(0)
        tracemalloc.start()
        spread_of(np.zeros(shape), (rng.normal(size=shape) for _ in range(count)))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(100) < 1.1 * peak(10)
