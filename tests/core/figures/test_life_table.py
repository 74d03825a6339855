import numpy as np

from ctmcore import Response
from ctmcore.distributions.family import Family
from ctmcore.distributions.links import Link
from ctmcore.figures.life_table import LifeTable
from ctmcore.figures.response_bins import ResponseBins

FAMILY = Family(Link.NORMAL, 0, np.zeros(2))


def table_of(y, weights, group, rows=slice(None)):
    bins = ResponseBins.of(FAMILY, y, weights, ())
    return LifeTable.of(bins, y[rows], weights[rows], group[rows], group.max() + 1)


def test_parts_add_up_to_each_groups_product_limit_estimate():
    rng = np.random.default_rng(0)
    time, group = rng.integers(1, 9, 400), rng.integers(2, size=400)
    event, entry, weights = rng.random(400) < 0.7, rng.integers(time), rng.uniform(1, 3, 400)
    given = Response.right_censored(time, event, entry), weights, group
    table = table_of(*given, slice(150)) + table_of(*given, slice(150, None))

    days, by_group = np.arange(1, 9)[:, None], weights * (group == [[0], [1]])
    hazards = (
        by_group @ ((time == days) & event).T / (by_group @ ((entry < days) & (days <= time)).T)
    )
    np.testing.assert_allclose(table.cumulative[:, :8], 1 - np.cumprod(1 - hazards, axis=1))


def test_a_group_is_known_as_far_as_it_was_followed():
    time, event = [1, 2, 3, 4, 1, 2, 1, 4], [1, 1, 1, 1, 1, 0, 1, 1]
    y = Response.right_censored(time, event, [0, 0, 0, 0, 0, 0, 0, 2])
    known = table_of(y, np.ones(8), np.array([0, 0, 0, 0, 1, 1, 2, 2])).is_known
    # The last group dies out before its second row enters.
    assert known.sum(axis=1).tolist() == [4, 2, 0]
