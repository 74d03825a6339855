"""Cubes that need more than plain direct figures, beside those of the whole table."""

import numpy as np
import pandas as pd
import pytest

from ctm_pipeline import parse_analysis, prepare
from ctmcore import InputError
from ctmcore.figures import census
from ctmcore.partitions import classes
from tests.pipeline.runs import results_of

ROWS = 4_000
LINEAR = {"model": {"kind": "linear"}, "bootstrap": {"replicates": 0}}
BY_SEX = {"kind": "domain", "over": {"sex": "levels"}, "margins": True, "quantiles": [0.3]}


def people(rows, seed):
    rng = np.random.default_rng(seed)
    x, male, area = rng.uniform(0, 10, rows), rng.random(rows) < 0.5, rng.integers(12, size=rows)
    x += male
    y = 20 + x + male + np.sin(area) + rng.normal(size=rows)
    sex, areas = np.where(male, "m", "f"), np.array(list("abcdefghijkl"))[area]
    return pd.DataFrame({"y": y, "x": x, "sex": sex, "area": areas})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("cells"), np.random.default_rng(0)
    people(10 * ROWS, 1).to_parquet(folder / "census.parquet")
    table = people(10 * ROWS, 1)[:ROWS].assign(w=rng.uniform(5, 15, ROWS))
    table["psu"], end = rng.integers(40, size=ROWS), rng.uniform(20, 40, ROWS)
    table["time"], table["event"] = np.minimum(table["y"], end), table["y"] <= end
    table["entry"] = np.minimum(rng.uniform(10, 25, ROWS), table["time"] - 1)
    table["day"], table["first"] = table["time"].round(), np.floor(table["entry"])
    table["upper"] = table["y"] + (np.arange(ROWS) == 1_000)
    table.to_parquet(folder / "table.parquet")
    return folder


@pytest.fixture
def analysis(folder):
    def make(rows, data, **sections):
        given = {"path": str(folder / "table.parquet"), "response": "y", "weights": "w"}
        quick = {"importance": {"enabled": False}, "diagnostics": {"rows": 100}}
        sections = quick | sections if "model" in sections else sections
        return parse_analysis({"data": given | data | {"partition_rows": rows}, **sections})

    return make


@pytest.fixture
def both(analysis, client, tmp_path):
    def run(data, **sections):
        parts, whole = (
            results_of(analysis(rows, data, **sections), tmp_path / str(rows), client)
            for rows in (ROWS // 2, ROWS)
        )
        assert (parts.record.data["partitions"], whole.record.data["partitions"]) == (2, 0)
        return parts, whole

    return run


def assert_near(parts, whole, name, distance, ratio):
    """Within so many of the whole table's standard errors, which agree within a ratio."""
    assert np.isfinite(whole[name]).all()
    assert (abs(parts[name] - whole[name]) <= distance * whole[f"{name}_se"]).all(), name
    np.testing.assert_allclose(parts[f"{name}_se"], whole[f"{name}_se"], rtol=ratio, err_msg=name)


@pytest.mark.parametrize(
    "data",
    [
        {"response": {"kind": "right_censored", "time": "day", "event": "event", "entry": "first"}},
        {"response": {"kind": "rounded", "value": "day", "step": 1}, "psu": "psu"},
    ],
    ids=["days", "rounded"],
)
def test_few_distinct_times_and_a_standard_give_the_whole_tables_figures(both, data):
    standard = {"x": {"breaks": [0, 5, 11], "shares": [1, 3]}}
    cube = BY_SEX | {"thresholds": [26], "standard": standard}
    parts, whole = (run.cubes["c"] for run in both(data, cubes={"c": cube}))
    for name in ("rows", "value", "value_upper", "exceedance", "exceedance_se", "effective_rows"):
        np.testing.assert_allclose(parts[name], whole[name], rtol=1e-8, err_msg=name)


def test_times_on_a_coarse_grid_err_far_less_than_sampling(both):
    response = {"kind": "right_censored", "time": "time", "event": "event", "entry": "entry"}
    runs = both({"response": response}, cubes={"c": BY_SEX | {"thresholds": [24, 28]}})
    assert_near(*(run.cubes["c"] for run in runs), "exceedance", 0.1, 0.01)


def test_a_rare_interval_that_the_sample_lacks_is_refused(analysis, client, tmp_path):
    data = {"response": {"kind": "interval", "lower": "y", "upper": "upper"}}
    job = prepare(analysis(400, data, cubes={"c": BY_SEX | {"estimator": "direct"}}), tmp_path)
    with pytest.raises(InputError, match=r"\[cubes.c\]: A direct estimate needs"):
        job.run(client)


def test_estimators_that_lean_on_a_model_find_the_census_more_precisely(
    analysis, folder, client, tmp_path, monkeypatch
):
    for name in ("_LEVEL_ROUNDS", "_SPREAD_ROUNDS"):
        monkeypatch.setattr(classes, name, 3)
    monkeypatch.setattr(census, "_MOST_NUMBERS", 40_000)  # So that the census is read again.
    population = {"population": {"path": str(folder / "census.parquet")}}
    cubes = {
        "assisted": BY_SEX | population,
        "areas": BY_SEX | population | {"estimator": "small_area", "over": {"area": "levels"}},
        "gap": BY_SEX | {"contrasts": {"sex": {"sex": ["m", "f"], "decompose": True}}},
    }
    given = analysis(ROWS // 2, {"covariates": ["x", "sex"]}, cubes=cubes, **LINEAR)
    parts = results_of(given, tmp_path, client)
    truth, table = (pd.read_parquet(folder / f"{name}.parquet") for name in ("census", "table"))
    for name, column in (("assisted", "sex"), ("areas", "area")):
        own = parts.cubes[name]
        errors = own["mean"] - [*truth.groupby(column)["y"].mean(), truth["y"].mean()]
        assert (abs(errors) < 3 * own["mean_se"]).all()
        assert (own["mean_se"] < 0.6 * own["mean_direct_se"]).all()
        np.testing.assert_array_equal(own["rows"], [*table.groupby(column).size(), ROWS])

    gap, composition, structure = (
        parts.contrasts["gap"][f"sex{part}"] for part in ("", "_composition", "_structure")
    )
    women, men = (np.average(own["y"], weights=own["w"]) for _, own in table.groupby("sex"))
    assert gap["mean"] == pytest.approx(men - women, rel=1e-8)
    assert composition["mean"] + structure["mean"] == pytest.approx(gap["mean"].item())
    assert abs(structure["mean"] - 1) < 3 * structure["mean_se"] < 0.3
    assert any("rest on a sample of 2,0" in warning for warning in parts.warnings)


def test_stored_weights_and_the_test_use_the_sample_and_say_so(analysis, client, tmp_path):
    forest = {"n_estimators": 20, "min_samples_leaf": 20, "center": False, "log": False}
    cubes = {"c": {"kind": "profile", "over": {"x": [2, 8]}, "store_weights": True}}
    sections = {"model": forest, "cubes": cubes, "likelihood_ratio": {"replicates": 2}}
    given = analysis(500, {"covariates": ["x"]}, **LINEAR | sections)
    results = results_of(given, tmp_path, client)
    weights = results.weights("c")
    x = pd.read_parquet(given.data.path)["x"].to_numpy()[weights["file_row"] - 1]
    dense = weights.data.todense()
    np.testing.assert_allclose(dense @ x / dense.sum(axis=1), [2, 8], atol=0.6)
    assert results.groups["likelihood_ratio"].attrs["p_value"] == pytest.approx(1 / 3)
    assert sum("fitted to a sample of 50" in warning for warning in results.warnings) == 2
