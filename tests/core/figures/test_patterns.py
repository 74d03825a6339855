import numpy as np
import pandas as pd
import pytest

from ctmcore.data.columns import members_of
from ctmcore.figures.patterns import Patterns, typical_value


def test_patterns_pool_equal_rows_as_groupby_does():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.choice([1.0, 2.0, np.nan], 300),
            "f": pd.Categorical(rng.choice(["a", "b", None], 300)),
        }
    )
    cell, weights = rng.integers(-1, 2, 300), rng.random(300)
    patterns = Patterns.find(frame, members_of(cell, 2))

    table = frame.assign(cell=cell, w=weights)
    totals = table.groupby(["cell", "x", "f"], dropna=False, observed=True)["w"].transform("sum")
    assert patterns.cell.tolist() == [0] * 9 + [1] * 9
    np.testing.assert_allclose(patterns.pool @ weights, totals[patterns.first])


def test_a_bounded_sample_keeps_each_cells_weight_and_distribution():
    rng = np.random.default_rng(1)
    x = rng.normal(size=20_000)
    cell, weights = (np.arange(20_000) >= 50).astype(int), np.exp(x)
    sample = Patterns.find(pd.DataFrame({"x": x}), members_of(cell, 2)).bounded(200, weights)

    pooled = sample.pool @ weights
    assert np.bincount(sample.cell)[0] == 50
    assert np.bincount(sample.cell)[1] <= 200
    np.testing.assert_allclose(np.bincount(sample.cell, pooled), np.bincount(cell, weights))
    mean = np.average(x[sample.first], weights=pooled)
    assert mean == pytest.approx(np.average(x, weights=weights), abs=0.01)


def test_typical_values_respect_weights_and_skip_missing_ones():
    numbers = pd.Series([1.0, 2.0, np.nan, 4.0, 9.0])
    assert typical_value(numbers, np.ones(5)) == numbers.median()
    assert typical_value(numbers, np.array([1, 1, 99, 1, 9.0])) == 9
    factor = pd.Series(["a", "a", None, "b"], dtype="category")
    assert typical_value(factor, np.array([1, 1, 99, 3.0])) == "b"
