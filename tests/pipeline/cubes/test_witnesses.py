import numpy as np
import pandas as pd
import pytest

from ctm_pipeline.analysis.publish import PublishSpec
from ctm_pipeline.cubes.witnesses import Witnesses


@pytest.mark.parametrize("order", ["drawn", "sorted"])
def test_the_few_rows_hold_each_fragments_extremes_and_its_sums(order):
    rng = np.random.default_rng(0)
    fragment, y = rng.geometric(0.4, 20_000), rng.normal(size=20_000).round(2)
    y, weights = np.sort(y) if order == "sorted" else y, rng.integers(1, 500, 20_000) * 1.0
    every = Witnesses.of([fragment], y, weights, np.arange(20_000))
    few = Witnesses.among([fragment], y, weights, every.units, PublishSpec(), np.array([0.0]))
    assert len(few.responses) < 600

    def facts(rows):
        by_fragment = pd.DataFrame({"y": rows.responses, "amount": rows.amounts, "w": rows.weights})
        groups = by_fragment.groupby(rows.positions[0])
        ends = (
            groups.y.nsmallest(6),
            groups.y.nlargest(6),
            groups.amount.nlargest(2),
            groups.w.max(),
        )
        return np.concatenate([*ends, np.bincount(rows.positions[0], rows.sums[:, 2])])

    np.testing.assert_allclose(facts(few), facts(every))
