"""Waves on partitions, beside the same waves held whole."""

import numpy as np
import pandas as pd
import pytest

from ctm_pipeline import parse_analysis, prepare
from ctmcore import InputError
from tests.pipeline.runs import results_of

CUBE = {"kind": "domain", "estimator": "direct", "over": {"wave": "levels", "region": "levels"}}
DESIGN = {"response": "y", "weights": "w", "strata": "stratum", "psu": "psu"}


def analysis(rows, **data):
    cubes = {"c": CUBE | {"margins": True, "quantiles": [0.5], "figures": ["total"]}}
    return parse_analysis({"data": DESIGN | data | {"partition_rows": rows}, "cubes": cubes})


def assert_same_figures(client, folder, **data):
    parts, whole = (
        results_of(analysis(n, **data), folder / str(n), client) for n in (1_600, 9_000)
    )
    assert (parts.record.data["partitions"], whole.record.data["partitions"]) == (2, 0)
    for name in ("rows_read", "left_out", "waves", "strata", "psus", "level_counts"):
        assert parts.record.data[name] == whole.record.data[name], name
    for name in ("rows", "value", "mean", "mean_se", "total_se", "degrees_of_freedom"):
        np.testing.assert_allclose(parts.cubes["c"][name], whole.cubes["c"][name], rtol=1e-8)


@pytest.fixture
def files(survey, tmp_path):
    """The later wave has another format, and other spellings of a name and of the levels."""
    survey[::2].to_parquet(tmp_path / "old.parquet")
    later = survey[1::2].assign(region=survey["region"].str.title()).rename(columns={"y": "pay"})
    later[["pay", "region", "w", "stratum", "psu"]].to_csv(tmp_path / "new.csv", index=False)
    paths = {"2021": str(tmp_path / "old.parquet"), "2023": str(tmp_path / "new.csv")}
    return {"path": paths, "waves": {"2023": {"names": {"y": "pay"}}}}


def test_waves_in_several_files(files, client, tmp_path):
    assert_same_figures(client, tmp_path, **files, same_psus=True)


def test_numbered_waves_that_drew_their_own_psus(survey, client, tmp_path):
    survey.assign(wave=2021 + survey.index % 2).to_parquet(path := tmp_path / "t.parquet")
    assert_same_figures(client, tmp_path, path=str(path), same_psus=False, fpc="units")


def test_psus_that_recur_need_a_word_on_whether_they_are_the_same(files):
    with pytest.raises(InputError, match="48 PSUs have the same name in several waves"):
        prepare(analysis(200, **files))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"w": -1}, "Wave '2021': old.csv, column 'w', row 1502: the weight is negative"),
        ({"w": "heavy"}, "Wave '2021': old.csv, column 'w', row 1,502: 'heavy' is not a number"),
        ({}, "Wave '2021': old.csv, column 'y', row 1,502: this is the total"),
    ],
)
def test_bad_input_names_the_wave_and_its_row(files, survey, tmp_path, row, message):
    old = survey[::2][["y", "region", "w", "stratum", "psu"]]
    last = old[-1:].assign(y=old["y"].sum(), **row)
    pd.concat([old, last]).to_csv(tmp_path / "old.csv", index=False)
    files["path"]["2021"] = str(tmp_path / "old.csv")
    with pytest.raises(InputError, match=message):
        prepare(analysis(1_000, **files, same_psus=True))
