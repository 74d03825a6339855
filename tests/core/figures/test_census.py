"""Tallying a census, and distributions in bins, against pandas and plain NumPy."""

import numpy as np
import pandas as pd
import pytest

from ctmcore import Response
from ctmcore.data.features import Features
from ctmcore.distributions.family import Family
from ctmcore.distributions.links import Link
from ctmcore.figures import census as module
from ctmcore.figures.census import Census, CensusBlock
from ctmcore.figures.covariates import Covariates
from ctmcore.figures.response_bins import Binned, BinnedCells, ResponseBins, made_proper
from tests.areas import census
from tests.surveys import quantile

POPULATION = census(areas=5, units=2_000).sample(frac=1, random_state=0)


def tally(names, **options):
    X = POPULATION[names]
    covariates = Covariates.of(Features.learn(X).columns, X, np.ones(len(X)), ())
    parts = [POPULATION.iloc[at : at + 900] for at in range(0, len(X), 900)]
    blocks = [CensusBlock(part[names], part[["area"]], np.full(len(part), 2.0)) for part in parts]
    return Census.tally(lambda: blocks, covariates, **options)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(module, "_ROWS_AT_ONCE", 1_500)


def test_equal_rows_are_held_once_however_the_blocks_fall():
    found = tally(["x", "place"])
    rows = found.covariates.frame(found.values).astype({"place": str})
    assert not rows.duplicated().any()
    counts = pd.DataFrame(found.counts.T.toarray(), pd.MultiIndex.from_frame(rows))
    expected = pd.crosstab([POPULATION.x, POPULATION.place], POPULATION.area)
    np.testing.assert_array_equal(counts.sort_index(), 2 * expected[found.groups.keys["area"]])


def test_too_many_distinct_rows_are_sampled_evenly_in_each_group():
    found = tally(["y"], most=2_000)
    assert len(found.values) <= 2_000
    assert "An even sample" in next(found.cautions())
    np.testing.assert_allclose(found.counts.sum(axis=1), 4_000)
    means = POPULATION.groupby("area").y.mean()[found.groups.keys["area"]]
    np.testing.assert_allclose(found.counts @ found.values[:, 0] / 4_000, means, atol=0.25)


def test_bins_give_back_the_sample_that_they_came_from():
    rng = np.random.default_rng(0)
    y, w = np.maximum(rng.lognormal(size=900), 0.5), rng.uniform(1, 3, 900)
    family = Family(Link.NORMAL, 0, np.zeros(2))
    bins = ResponseBins.of(family, Response.exact(y), w, [2.0])
    cells, share = BinnedCells(Binned(bins, bins.cumulative[None])), w / w.sum()
    assert len(bins) < 100
    np.testing.assert_array_equal(cells.quantile([0.1, 0.77])[0], quantile(y, w, [0.1, 0.77]))
    assert cells.cdf(1.234) == pytest.approx(share @ (y <= 1.234))
    assert cells.shortfall(1.7) == pytest.approx(share @ np.maximum(1.7 - y, 0))
    assert cells.mean_difference() == pytest.approx(share @ abs(y[:, None] - y) @ share)


def test_a_curve_is_made_proper_and_a_proper_one_is_kept():
    found = made_proper(np.array([[-0.1, 0.5, 0.3, 1.2, 1], [0.1, 0.2, 0.2, 0.9, 1]]))
    np.testing.assert_allclose(found, [[0, 0.4, 0.4, 1, 1], [0.1, 0.2, 0.2, 0.9, 1]])
