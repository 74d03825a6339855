import re

import pytest

from ctm_pipeline import rerun
from ctm_pipeline.jobs.repeat import compare, prepare_rerun
from ctmcore.base.errors import InputError
from tests.pipeline.runs import BY_AGE, FOREST, analysis, people, results_of


@pytest.fixture
def first(client, tmp_path):
    people().to_csv(tmp_path / "t.csv")
    cubes = {"c": BY_AGE | {"store_weights": True}}
    results_of(analysis(tmp_path / "t.csv", model=FOREST, cubes=cubes), tmp_path / "first", client)
    return tmp_path / "first"


def test_a_run_with_a_drawn_seed_repeats_exactly_from_moved_data(first, client, tmp_path):
    moved = (tmp_path / "t.csv").rename(tmp_path / "moved.csv")
    comparison = rerun(first, tmp_path / "second", client, data=moved)
    assert comparison.identical
    assert comparison.environment == []


def test_changed_data_and_the_same_directory_are_refused(first, tmp_path):
    with pytest.raises(InputError, match="another directory"):
        prepare_rerun(first, first / ".." / "first")
    people(seed=1).to_csv(tmp_path / "t.csv")
    with pytest.raises(InputError, match=r"data have changed.*t\.csv has the SHA-256"):
        prepare_rerun(first, tmp_path / "second")
    assert not (tmp_path / "second").exists()


def test_differences_are_named_with_their_size(first, client, tmp_path, monkeypatch):
    monkeypatch.setattr("ctm_pipeline.base.provenance.platform_name", lambda: "another")
    results_of(analysis(tmp_path / "t.csv", cubes={"c": BY_AGE}), tmp_path / "other", client)
    comparison = compare(first, tmp_path / "other")
    told = "\n".join(comparison.differences)
    assert not comparison.identical
    assert re.search(r"cubes/c/value: 18 of 18 values differ, by up to \d", told)
    assert "weights/c/data is only in the original run" in told
    assert [text.split()[0] for text in comparison.environment] == ["platform"]
    with pytest.raises(InputError, match="another analysis"):
        prepare_rerun(first, tmp_path / "other")
