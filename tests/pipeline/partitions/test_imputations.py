"""Figures and models of imputations or plausible values, on partitions and held whole."""

import numpy as np
import pandas as pd
import pytest

from ctm_pipeline import parse_analysis, prepare
from ctmcore import InputError
from tests.pipeline.partitions.conftest import SMALL_FOREST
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


AT = {"kind": "profile", "over": {"x": [5]}, "at": {"region": "east"}, "quantiles": [0.1, 0.9]}


@pytest.fixture(scope="module")
def apart(survey, tmp_path_factory):
    """Two imputations that lie 12 apart, with the copies of each person next to each other."""
    first = survey.dropna().filter(regex="^(?!rw)")
    both = pd.concat([first.assign(imp=1), first.assign(imp=2, y=first["y"] + 12)])
    path = tmp_path_factory.mktemp("apart") / "t.parquet"
    both.sort_index(kind="stable").to_parquet(path, index=False, row_group_size=700)
    return path


@pytest.mark.parametrize(
    "model",
    [SMALL_FOREST, {"kind": "tree"}, {"kind": "boosting", "max_iter": 200}],
    ids=["forest", "tree", "boosting"],
)
def test_a_model_finds_the_mixture_of_the_imputations(settings, apart, client, tmp_path, model):
    given = settings(path=apart, data={"imputation": "imp"}, model=model, cubes={"c": AT})
    results = results_of(given, tmp_path, client)
    assert results.record.data["partitions"] == 3
    # The mixture's quantiles are the 0.2 of the first and the 0.8 of the second.
    truth = 30.9 + np.array([0, 12]) + np.hypot(2, 0.58) * np.array([-0.84, 0.84])
    np.testing.assert_allclose(results.cubes["c"]["value"].squeeze(), truth, atol=2)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_forest_sees_each_person_once(settings, apart, client, tmp_path, is_streamed):
    table = pd.read_parquet(apart)
    table.to_csv(packed := tmp_path / "t.csv.gz", index=False)
    model = SMALL_FOREST | {"n_estimators": 3, "weighting": "counts"}
    given = settings(path=packed if is_streamed else apart, data={"imputation": "imp"}, model=model)
    fitted = results_of(given, tmp_path / "run", client).model.model_
    in_leaves = sum(shard.sums.sum() for shard in fitted.shards)
    assert in_leaves == pytest.approx(table["w"].sum() / 2, rel=1e-5)
    in_bag = np.vstack([np.unpackbits(shard.in_bag, axis=1) for shard in fitted.shards])
    assert (in_bag.sum(axis=0)[: len(fitted.plan)] == 1).all()


def test_a_linear_model_of_plausible_values_equals_the_whole_tables(sample, client, tmp_path):
    frame = sample.assign(pv1=sample["y"], pv2=sample["y"] + sample["noise"] + 1)
    frame.to_parquet(path := tmp_path / "t.parquet")
    data = {"covariates": ["x", "noise"], "psu": "psu"}
    sections = PLAUSIBLE | {"model": {"kind": "linear"}, "bootstrap": {"replicates": 10}}
    sections |= {
        "cubes": {"c": AT | {"over": {"x": [2]}, "at": {"noise": 0}}},
        "importance": {"enabled": False},
    }
    parts, whole = (
        results_of(given, tmp_path / str(rows), client).responses["score"]
        for rows in (700, 9_000)
        for given in [analysis(path, rows, data, **sections)]
    )
    assert parts.record.data["partitions"] == 2
    np.testing.assert_allclose(*(r.tables["coefficients"] for r in (parts, whole)), atol=1e-7)
    np.testing.assert_allclose(*(r.cubes["c"]["value"] for r in (parts, whole)), rtol=1e-7)
    np.testing.assert_allclose(*(r.cubes["c"]["value_se"] for r in (parts, whole)), rtol=0.2)


def test_bands_and_assisted_figures_count_the_imputations(settings, apart, client, tmp_path):
    census = pd.read_parquet(apart, columns=["x", "region", "noise", "sex"])
    census.to_parquet(tmp_path / "census.parquet")
    assisted = {"kind": "domain", "over": {"sex": "levels"}, "estimator": "assisted"}
    cubes = {"c": AT, "a": assisted | {"population": str(tmp_path / "census.parquet")}}
    given = {"data": {"imputation": "imp"}, "cubes": cubes, "bootstrap": {"replicates": 4}}
    found = results_of(settings(path=apart, **given), tmp_path / "run", client).cubes
    by_rubin = np.sqrt((1 + 1 / 2) * np.var([0, 12], ddof=1))
    np.testing.assert_allclose(found["c"]["value_se"], by_rubin, rtol=0.1)
    np.testing.assert_allclose(found["a"]["mean_se"], by_rubin, rtol=0.02)
    np.testing.assert_allclose(found["a"]["mean"], pd.read_parquet(apart)["y"].mean(), atol=0.3)


def test_a_model_refuses_imputations_in_different_orders(settings, apart, tmp_path):
    first, second = (own for _, own in pd.read_parquet(apart).groupby("imp"))
    pd.concat([first, second[::-1]]).to_parquet(path := tmp_path / "t.parquet", index=False)
    with pytest.raises(InputError, match="in different orders, as 'x' shows"):
        prepare(settings(path=path, data={"imputation": "imp"}))
