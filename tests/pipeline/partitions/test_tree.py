"""A single tree on partitions."""

import numpy as np
import pytest

from tests.pipeline.runs import results_of


@pytest.mark.parametrize(
    ("model", "data"),
    [({}, {"strata": "stratum", "psu": "psu"}), ({"max_depth": 1, "shift": "noise"}, {})],
    ids=["deep", "leaves larger than partitions"],
)
def test_each_leaf_is_fitted_to_all_of_its_rows(settings, survey, client, tmp_path, model, data):
    analysis = settings(model={"kind": "tree", "degree": 1, **model}, data=data)
    results, rows = results_of(analysis, tmp_path, client), survey.dropna()
    assert results.record.data["partitions"] == 3
    assert not list(tmp_path.glob("work/*/sorted*/*"))
    leaves, by_leaf = results.tables["leaves"], rows.groupby(results.model.apply(rows))
    assert len(leaves) == 2 if model else len(leaves) > 10
    assert leaves["rows"].min() >= 25
    assert results.tables["nodes"]["rows"].iloc[0] == len(rows)
    np.testing.assert_array_equal(leaves["rows"], by_leaf.size())
    np.testing.assert_allclose(leaves["weight_share"], by_leaf["w"].sum() / rows["w"].sum())
    means = by_leaf[["y", "w"]].apply(lambda leaf: np.average(leaf.y, weights=leaf.w))
    np.testing.assert_allclose(leaves["median"], means, atol=0.05 if model else 1e-6)
