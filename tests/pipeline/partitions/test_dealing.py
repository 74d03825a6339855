"""A large table is checked, sampled and dealt without being held."""

import gzip

import numpy as np
import pandas as pd
import pytest

from ctm_pipeline import prepare
from ctm_pipeline.partitions.row_ranges import SharedTable, can_read
from ctm_pipeline.partitions.sampling import ROW, Grouping, Reservoir, joined, taken
from ctm_pipeline.partitions.stored import StoredPartition
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.path import StorePath
from ctm_pipeline.tables import delimited, open_table, parquet
from ctmcore import InputError
from tests.pipeline.runs import run_until

DESIGN = {"strata": "stratum", "psu": "psu"}


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(parquet, "_BLOCK_ROWS", 450)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2**17)


def dealt(analysis, out, client):
    """Each partition's columns, with its rows' numbers."""
    run_until("plan", job := prepare(analysis, out), client)
    (index,) = out.glob("work/fit-*/partitions-*/index")
    whole, block = job.dataset.whole, Block(StorePath(str(index)))
    partitions = (StoredPartition(whole, block, n).read() for n in range(whole.count))
    frames = (p.frame(whole.columns.known).assign(**{ROW: p.numbers}) for p in partitions)
    return [{name: column.to_numpy() for name, column in frame.items()} for frame in frames]


def test_the_summary_is_that_of_the_whole_table(settings):
    data = DESIGN | {"subpopulation": {"sex": "f"}}
    sample, whole = (prepare(settings(rows, data=data)).dataset for rows in (500, 10_000))
    assert (sample.summary.partitions, whole.summary.partitions) == (3, 0)
    assert len(sample) < 600
    for name in ("rows_read", "rows_used", "left_out", "columns", "level_counts", "strata", "psus"):
        assert getattr(sample.summary, name) == getattr(whole.summary, name), name
    assert sample.summary.effective_rows == pytest.approx(whole.summary.effective_rows)
    for name, (low, _, high) in whole.summary.ranges.items():
        assert sample.summary.ranges[name][::2] == (low, high)
    assert sample.weights.sum() == pytest.approx(whole.weights.sum(), rel=0.1)


def test_workers_check_a_table_as_the_driver_would(settings, survey, client, tmp_path):
    cubes = {"ranges": {"kind": "domain", "over": {"x": {"breaks": [0, 1, 9, 10]}}}}
    analysis = settings(200, data=DESIGN, cubes=cubes)
    alone, shared = (prepare(analysis, None, each).dataset for each in (None, lambda: client))
    assert (shared.summary, shared.fingerprint) == (alone.summary, alone.fingerprint)

    # A compressed file is read in one range, and must give the same samples.
    (tmp_path / "t.parquet.gz").write_bytes(gzip.compress(survey.to_parquet()))
    packed = settings(200, data=DESIGN, cubes=cubes, path=tmp_path / "t.parquet.gz")
    streamed = prepare(packed, None, lambda: pytest.fail("no worker can read this")).dataset
    for name in ("the fit", "ranges"):
        first, second = shared.for_cube(name), streamed.for_cube(name)
        np.testing.assert_array_equal(first.rows, second.rows)
        np.testing.assert_array_equal(first.weights, second.weights)


def test_a_process_that_finds_another_file_does_not_read_it(survey, tmp_path):
    survey.to_parquet(path := tmp_path / "t.parquet")
    with open_table(path) as table:
        row_ranges = SharedTable(table, 1_000, None).row_ranges().tables
    assert can_read(row_ranges)
    survey.assign(x=survey["x"] + 1).to_parquet(path)
    assert not can_read(row_ranges)


def test_a_sample_is_unbiased_and_does_not_depend_on_the_blocks():
    def sample(first, size):
        rows = {ROW: np.arange(first, first + 4_000), "group": (np.arange(4_000) >= 10) * 1}
        groupings = [Grouping(lambda a: 0 * a["group"], 100), Grouping(lambda a: a["group"], 8)]
        reservoir = Reservoir(groupings, lambda a: np.empty(0, int))
        for start in range(0, 4_000, size):
            reservoir.add(taken(rows, slice(start, start + size)))
        return reservoir.sample()

    (rows, chances), (again, same) = sample(1, 4_000), sample(1, 170)
    np.testing.assert_array_equal(rows[ROW], again[ROW])
    np.testing.assert_array_equal(chances, same)
    draws = [sample(4_000 * n, 4_000) for n in range(100)]
    sizes = np.mean([np.bincount(rows["group"], 1 / chances) for rows, chances in draws], axis=0)
    np.testing.assert_allclose(sizes, [10, 3_990], rtol=0.12)


def test_each_row_is_dealt_once_and_at_random_from_any_format(settings, survey, client, tmp_path):
    parts = dealt(settings(), tmp_path / "parquet", client)
    assert len(parts) == 3
    rows = joined(parts)
    order, analyzed = np.argsort(rows[ROW]), survey.dropna()
    np.testing.assert_array_equal(rows[ROW][order], analyzed.index + 1)
    np.testing.assert_array_equal(rows["y"][order], analyzed["y"])
    assert all(abs(part["x"].mean() - 5) < 0.4 for part in parts)
    # Two floats of 8 bytes, three covariates of one, and one for the row's number.
    files = tmp_path.glob("parquet/work/fit-*/partitions-*/rows-?????")
    assert sum(file.stat().st_size for file in files) == 20 * len(analyzed)
    np.testing.assert_allclose(rows["x"][order], analyzed["x"], atol=0.1)

    survey.to_csv(tmp_path / "survey.csv", index=False)
    streamed = joined(dealt(settings(path=tmp_path / "survey.csv"), tmp_path / "text", client))
    np.testing.assert_array_equal(np.sort(streamed["y"]), np.sort(rows["y"]))


def test_a_folder_of_files_is_dealt_as_one_file_is(settings, survey, client, tmp_path):
    (tmp_path / "table").mkdir()
    for number, start in enumerate(range(0, len(survey), 1_300)):
        survey[start : start + 1_300].to_parquet(tmp_path / "table" / f"{number}.parquet")
    one, many = (
        joined(dealt(analysis, tmp_path / name, client))
        for name, analysis in {"one": settings(), "many": settings(path=tmp_path / "table")}.items()
    )
    for name in one:
        np.testing.assert_array_equal(one[name], many[name])


def test_held_out_clusters_stay_together(settings, client, tmp_path):
    parts = dealt(settings(data=DESIGN | {"hold_out": "psu"}), tmp_path, client)
    clusters = [set(zip(part["stratum"], part["psu"], strict=True)) for part in parts]
    assert sum(map(len, clusters)) == len(set.union(*clusters)) == 48


@pytest.mark.parametrize(
    ("column", "value", "more", "message"),
    [
        ("w", -1, {}, "column 'w', row 2779: the weight is negative"),
        ("x", np.inf, {}, "column 'x', row 2779: the value is infinite"),
        ("y", -1, {"model": {"log": True}}, "row 2779: log=True needs positive"),
        ("x", np.nan, {"model": {"kind": "linear"}}, "row 2779: Column 'x' is a shift term"),
        ("units", 77, {"data": {"strata": "stratum", "fpc": "units"}}, "2779: the finite pop"),
    ],
)
def test_bad_input_names_the_files_row(
    settings, survey, client, tmp_path, column, value, more, message
):
    bad = survey.fillna({"y": 30})
    bad.loc[2_778, column] = value
    bad.to_parquet(tmp_path / "bad.parquet")
    with pytest.raises(InputError, match=message):
        prepare(settings(200, path=tmp_path / "bad.parquet", **more), None, lambda: client)


def test_a_total_row_is_found_at_the_end_of_a_large_file(settings, survey, tmp_path):
    total = survey[-1:].assign(y=survey["y"].sum())
    pd.concat([survey, total]).to_csv(tmp_path / "total.csv", index=False)
    with pytest.raises(InputError, match="row 3,002: this is the total"):
        prepare(settings(path=tmp_path / "total.csv"))


def test_a_table_that_changes_before_it_is_dealt_is_refused(settings, survey, client, tmp_path):
    survey.to_parquet(tmp_path / "t.parquet")
    job = prepare(settings(path=tmp_path / "t.parquet"), tmp_path / "run")
    survey.assign(x=survey["x"].shift(fill_value=0)).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match="changed after it was checked"):
        job.run(client)
