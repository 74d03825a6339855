"""Models on partitions, beside the same models on the whole table."""

import weakref

import numpy as np
import pandas as pd
import pytest

import ctmcore
from ctm_pipeline import predict, prepare
from ctm_pipeline.jobs.estimate import estimate
from ctm_pipeline.stages import finish
from ctmcore import loading
from tests.pipeline.partitions.conftest import BY_X, SMALL_FOREST, true_quantiles
from tests.pipeline.runs import computed, results_of

LINEAR = {"kind": "linear", "link": "logistic"}
JACKKNIFE = {"kind": "replicate_weights", "method": "jackknife"}


@pytest.fixture(scope="module")
def forest(settings, client, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(finish, "LARGEST_MODEL_FILE", 0)
        analysis = settings(cubes=BY_X, importance={"enabled": True})
        return results_of(analysis, tmp_path_factory.mktemp("forest"), client)


def test_a_forest_on_partitions_of_a_sorted_table_finds_the_truth(forest):
    np.testing.assert_allclose(forest.cubes["c"]["value"], true_quantiles([2, 5, 8]), atol=1.1)
    assert forest.importance["importance"].idxmax() == "x"
    assert forest.diagnostics.attrs["method"] == "out of bag"
    assert forest.diagnostics["coverage"].sel(level=0.9) == pytest.approx(0.9, abs=0.04)


def test_a_saved_forest_predicts_the_same_with_one_shard_in_memory(
    forest, survey, parquet, client, tmp_path, monkeypatch
):
    read, alive, most = loading._read_path, weakref.WeakSet(), []

    def counting(path):
        most.append(len(alive))
        value = read(path)
        alive.update([value] if path.name != "plan" else [])
        return value

    monkeypatch.setattr(loading, "_read_path", counting)
    model = ctmcore.load(f"{forest.location}/model.ctm")
    medians = model.predict(survey)
    assert len(most) == 4
    assert max(most) <= 1
    predict(forest.location, parquet, tmp_path / "out.parquet", client, keep=[])
    np.testing.assert_array_equal(
        pd.read_parquet(tmp_path / "out.parquet")["quantile_0.5"], medians
    )
    model.save(tmp_path / "one.ctm")
    np.testing.assert_array_equal(ctmcore.load(tmp_path / "one.ctm").predict(survey), medians)


def test_a_damaged_partition_is_dealt_again_and_the_trees_are_kept(settings, client, tmp_path):
    first = results_of(settings(cubes=BY_X), tmp_path, client)
    next(tmp_path.glob("work/fit-*/partitions-*/rows-00001")).write_bytes(b"damaged")
    assert not prepare(settings(cubes=BY_X), tmp_path).complete
    again = results_of(settings(cubes=BY_X), tmp_path, client)
    assert computed(again)["partitions"] > 0
    assert computed(again)["trees"] == 0
    assert again.cubes["c"].identical(first.cubes["c"])


@pytest.mark.parametrize("trees", [2, 6, 9])
def test_every_row_is_in_the_leaves_of_some_tree(settings, survey, client, tmp_path, trees):
    """Of six partitions. The trees draw so few rows that nearly all must be added."""
    model = SMALL_FOREST | {"n_estimators": trees, "weighting": "counts", "subsample": 0.001}
    fitted = results_of(settings(500, model=model), tmp_path, client).model.model_
    in_leaves, weights = sum(shard.sums.sum() for shard in fitted.shards), survey.dropna()["w"]
    assert weights.sum() - 0.01 < in_leaves < weights.sum() + trees * weights.max()
    in_bag = np.vstack([np.unpackbits(shard.in_bag, axis=1) for shard in fitted.shards])
    assert in_bag.any(axis=0)[: len(fitted.plan)].all()


@pytest.mark.parametrize(
    "sections",
    [
        {"data": {"weights": None}},
        {},
        {"data": {"strata": "stratum", "fpc": "units", "subpopulation": {"sex": "f"}}},
        {"data": {"strata": "stratum", "psu": "psu"}},
        {"data": {"response": {"kind": "left_censored", "value": "y", "limit": 25}}},
    ],
    ids=["plain", "weighted", "strata", "clusters", "censored"],
)
def test_a_linear_model_equals_the_whole_tables(settings, client, tmp_path, sections):
    parts, whole = (
        results_of(
            settings(rows, model=LINEAR, cubes=BY_X, **sections), tmp_path / str(rows), client
        )
        for rows in (800, 10_000)
    )
    assert parts.record.data["partitions"] > 1
    np.testing.assert_allclose(
        parts.tables["coefficients"], whole.tables["coefficients"], atol=1e-8
    )
    at = pd.DataFrame({"x": [2.0, 8.0], "region": "east", "noise": 0.0})
    np.testing.assert_allclose(parts.model.predict(at), whole.model.predict(at), rtol=1e-8)


def test_a_linear_model_has_a_stratum_that_a_plain_sample_would_miss(
    settings, survey, client, tmp_path
):
    """Both of its levels are common, and only eight rows have them together."""
    table = survey.assign(side=np.where(survey["sex"] == "f", "left", "right"))
    table.loc[table.index[table["sex"] == "m"][:1_200:150], "side"] = "left"
    table.to_parquet(path := tmp_path / "strata.parquet")
    model = {"kind": "linear", "degree": 1, "strata": ["sex", "side"]}
    analysis = settings(300, path=path, model=model, data={"covariates": ["x", "sex", "side"]})
    fitted, rows = results_of(analysis, tmp_path / "run", client).model, table.dropna()
    X = rows[["x", "sex", "side"]]
    whole = ctmcore.TransformationModel(degree=1, strata=["sex", "side"]).fit(X, rows.y, rows.w)
    np.testing.assert_allclose(fitted.predict(X), whole.predict(X), rtol=1e-7)


@pytest.mark.parametrize(
    ("model", "data", "bootstrap"),
    [
        (SMALL_FOREST | {"n_estimators": 3, "center": False}, {}, {"replicates": 10}),
        (SMALL_FOREST | {"n_estimators": 3}, {}, {"kind": "survey", "replicates": 10}),
        (LINEAR, {"replicate_weights": "rw*"}, JACKKNIFE),
    ],
    ids=["parametric", "survey", "jackknife"],
)
def test_bands_are_about_as_wide_as_the_whole_tables(
    settings, client, tmp_path, model, data, bootstrap
):
    """Their bias is that of a fit to the sample, which here holds half of the rows."""
    sections = {"model": model, "data": data, "cubes": BY_X, "bootstrap": bootstrap}
    parts, whole = (
        results_of(settings(rows, **sections), tmp_path / str(rows), client).cubes["c"]
        for rows in (1_500, 10_000)
    )
    assert parts.attrs["bootstrap"]["failed"] == 0
    assert parts["value_se"].mean() == pytest.approx(float(whole["value_se"].mean()), rel=0.5)


def test_the_variance_of_a_band_is_the_tables_and_not_the_samples(settings, client, tmp_path):
    """Without covariates there is no bias to see. The sample holds a tenth of the rows."""
    sections = {
        "model": {"kind": "linear", "degree": 1},
        "data": {"covariates": []},
        "cubes": {"c": {"kind": "profile", "over": {}, "quantiles": [0.5]}},
        "bootstrap": {"replicates": 60},
    }
    cube = results_of(settings(300, **sections), tmp_path, client).cubes["c"]
    table = pd.read_parquet(settings().data.path).dropna()
    residuals = table.w * (table.y - np.average(table.y, weights=table.w))
    assert cube["value_se"].item() == pytest.approx(np.hypot.reduce(residuals) / table.w.sum(), 0.3)


@pytest.mark.parametrize("model", [{}, {"kind": "linear"}], ids=["forest", "linear"])
def test_the_estimate_of_memory_follows_the_partitions_and_of_disk_the_table(settings, model):
    small, large = (estimate(prepare(settings(rows, model=model)), 2) for rows in (300, 1_500))
    assert small.worker_memory < large.worker_memory
    assert small.stages["partitions"].seconds == large.stages["partitions"].seconds > 0
    assert small.disk > 2 * 8 * 5 * 2_900
