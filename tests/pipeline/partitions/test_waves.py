"""Large waves are checked as small ones are. test_imputations.py compares their figures."""

import pandas as pd
import pytest

from ctm_pipeline import parse_analysis, prepare
from ctmcore import InputError

CUBE = {"kind": "domain", "estimator": "direct", "over": {"wave": "levels", "region": "levels"}}
DESIGN = {"response": "y", "weights": "w", "strata": "stratum", "psu": "psu"}


def analysis(rows, **data):
    cubes = {"c": CUBE | {"margins": True, "quantiles": [0.5], "figures": ["total"]}}
    return parse_analysis({"data": DESIGN | data | {"partition_rows": rows}, "cubes": cubes})


@pytest.fixture
def files(survey, tmp_path):
    """The later wave has another format, and other spellings of a name and of the levels."""
    survey[::2].to_parquet(tmp_path / "old.parquet")
    later = survey[1::2].assign(region=survey["region"].str.title()).rename(columns={"y": "pay"})
    later[["pay", "region", "w", "stratum", "psu"]].to_csv(tmp_path / "new.csv", index=False)
    paths = {"2021": str(tmp_path / "old.parquet"), "2023": str(tmp_path / "new.csv")}
    return {"path": paths, "waves": {"2023": {"names": {"y": "pay"}}}}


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
