"""Direct figures of waves with imputations or plausible values, on partitions and held whole."""

import numpy as np
import pandas as pd
import pytest

from ctm_pipeline import parse_analysis, prepare
from ctmcore import InputError
from tests.pipeline.runs import results_of

OVER = {"wave": "levels", "region": "levels"}
CUBE = {"kind": "domain", "over": OVER, "quantiles": [0.5], "figures": ["total"]}
PLAUSIBLE = {"responses": {"score": {"plausible_values": "pv*"}}}


def analysis(path, rows, data=(), **sections):
    given = {"path": str(path), "weights": "w", "strata": "stratum", "partition_rows": rows}
    given |= {} if sections else {"response": "y"}
    return parse_analysis({"data": given | dict(data), "cubes": {"c": CUBE}, **sections})


@pytest.fixture(scope="module")
def sample(survey):
    return survey[:1_200].dropna().filter(regex="^(?!rw)").assign(wave=lambda f: 2021 + f.index % 2)


@pytest.fixture
def stacked(sample):
    """Only the second imputation has the region "isle"."""
    second = sample.assign(y=sample["y"] + sample["noise"], imp=2)
    second.loc[second.index[:40], "region"] = "isle"
    return pd.concat([sample.assign(imp=1), second], ignore_index=True)


def assert_same_figures(client, path, data=(), **sections):
    parts, whole = (
        next(iter(results_of(each, path.parent / name, client).responses.values()))
        for name, rows in (("parts", 700), ("whole", 9_000))
        for each in [analysis(path, rows, data, **sections)]
    )
    assert (parts.record.data["partitions"], whole.record.data["partitions"]) == (2, 0)
    for name in ("rows_read", "left_out", "imputations", "plausible_values", "waves", "strata"):
        assert parts.record.data[name] == whole.record.data[name], name
    for name in ("rows", "value", "value_upper", "mean", "mean_se", "mean_upper", "total_se"):
        np.testing.assert_allclose(parts.cubes["c"][name], whole.cubes["c"][name], rtol=1e-8)
    for name in ("rows", "lowest", "highest", "cover"):
        np.testing.assert_allclose(*(each.groups["support/c"][name] for each in (parts, whole)))


def test_plausible_values_in_waves_that_drew_their_own_psus(sample, client, tmp_path):
    frame = sample.assign(pv1=sample["y"], pv2=sample["y"] + sample["noise"])
    frame.to_csv(tmp_path / "t.csv.gz", index=False)
    design = {"psu": "psu", "fpc": "units", "same_psus": False}
    assert_same_figures(client, tmp_path / "t.csv.gz", design, **PLAUSIBLE)
    frame.assign(pv2=frame["pv2"].shift(-1)).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match=f"'pv2', row {len(frame) + 1}: this plausible value is"):
        prepare(analysis(tmp_path / "t.csv", 700, **PLAUSIBLE))


def test_stacked_imputations_in_a_file_for_each_wave(stacked, client, tmp_path):
    """The later wave has another format, and other spellings of a name and of the levels."""
    old, new = (own.drop(columns="wave") for _, own in stacked.groupby("wave"))
    old.to_parquet(tmp_path / "old.parquet")
    new = new.assign(region=new["region"].str.title()).rename(columns={"y": "pay"})
    new.to_csv(tmp_path / "new.csv", index=False)
    paths = {"2021": str(tmp_path / "old.parquet"), "2022": str(tmp_path / "new.csv")}
    data = {"path": paths, "waves": {"2022": {"names": {"y": "pay"}}}, "imputation": "imp"}
    assert_same_figures(client, tmp_path / "old.parquet", data | {"psu": "psu", "same_psus": True})


@pytest.mark.parametrize(
    ("rows", "data", "message"),
    [
        (slice(None), {}, "seems to hold 2 imputations"),
        (slice(1, None), {"imputation": "imp"}, "unequal rows"),
    ],
)
def test_a_stack_is_checked_without_being_held(stacked, tmp_path, rows, data, message):
    stacked[rows].to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match=message):
        prepare(analysis(tmp_path / "t.parquet", 700, data))
