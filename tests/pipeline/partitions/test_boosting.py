"""Boosting on partitions."""

import numpy as np
import pytest

from tests.pipeline.partitions.conftest import BY_X, true_quantiles
from tests.pipeline.runs import results_of


def test_boosting_finds_the_truth_and_holds_out_whole_psus(settings, client, tmp_path):
    model = {"kind": "boosting", "cv": 2, "grid": 20, "random_state": 1}
    analysis = settings(model=model, data={"strata": "stratum", "psu": "psu"}, cubes=BY_X)
    results = results_of(analysis, tmp_path, client)
    assert results.record.data["partitions"] == 3
    np.testing.assert_allclose(results.cubes["c"]["value"], true_quantiles([2, 5, 8]), atol=0.5)
    assert results.importance["importance"].idxmax() == "x"
    assert results.diagnostics.attrs["held_out"] == "clusters"
    assert results.diagnostics["coverage"].sel(level=0.9) == pytest.approx(0.9, abs=0.04)
    assert results.model.held_out_pits().probabilities(0.8) == pytest.approx([0.1, 0.9], abs=0.04)
