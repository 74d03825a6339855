"""Responses of one column are protected against each other on partitions too."""

import numpy as np

from ctm_pipeline import parse_analysis
from ctm_pipeline.cubes.shared_fragments import SHARED_FRAGMENTS
from tests.pipeline.runs import results_of


def test_shared_fragments_are_those_of_the_whole_table(survey, parquet, client, tmp_path):
    responses = {
        "all": {"value": "y"},
        "some": {"value": "y", "subpopulation": {"x": {"min": 4}, "sex": "f"}},
    }
    cube = {"kind": "domain", "estimator": "direct", "over": {"region": "levels", "sex": "levels"}}

    data = {"path": str(parquet), "weights": "w", "partition_rows": 1_100}
    analysis = parse_analysis({"data": data, "responses": responses, "cubes": {"c": cube}})
    found = []
    for own in results_of(analysis, tmp_path, client).responses.values():
        assert own.record.data["partitions"]
        group = own.groups[SHARED_FRAGMENTS]
        # A response's own fragment is known here by its weighted total.
        found.append(np.append(own.groups["atoms"]["amount"], 0)[group["own"]])

    rows = survey.dropna().eval("amount = w * y").eval("inside = x >= 4 and sex == 'f'")
    shared = rows.groupby(["region", "sex", "inside"])["amount"].agg(["size", "sum"])
    of_all = shared.groupby(["region", "sex"])["sum"].transform("sum")
    of_some = shared["sum"] * shared.index.get_level_values("inside")
    np.testing.assert_allclose(
        sorted(zip(group["rows"].values, *found, strict=True)),
        sorted(zip(shared["size"], of_all, of_some, strict=True)),
    )
