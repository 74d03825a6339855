"""Responses of one column are protected against each other on partitions too."""

from ctm_pipeline import parse_analysis
from ctm_pipeline.cubes.shared_fragments import SHARED_FRAGMENTS
from tests.pipeline.runs import results_of


def test_shared_fragments_are_those_of_the_whole_table(parquet, client, tmp_path):
    responses = {
        "all": {"value": "y"},
        "some": {"value": "y", "subpopulation": {"x": {"min": 4}, "sex": "f"}},
    }
    cube = {"kind": "domain", "estimator": "direct", "over": {"region": "levels", "sex": "levels"}}

    def shared(rows):
        """Fragments are numbered in other ways, so each is known here by its rows and its sum."""
        data = {"path": str(parquet), "weights": "w", "partition_rows": rows}
        analysis = parse_analysis({"data": data, "responses": responses, "cubes": {"c": cube}})
        results, found = results_of(analysis, tmp_path / str(rows), client).responses, []
        for own in results.values():
            assert bool(own.record.data["partitions"]) == (rows < 3_000)
            amounts = [*own.groups["atoms"]["amount"].values.round(4), 0]
            group = own.groups[SHARED_FRAGMENTS]
            found.append([amounts[each] for each in group["own"].values])
        return sorted(zip(group["rows"].values, *found, strict=True))

    whole = shared(9_000)
    assert len(whole) > 9
    assert shared(700) == whole
