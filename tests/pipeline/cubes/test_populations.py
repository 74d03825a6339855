"""Cubes over a census, small areas, standardized cubes and decomposed contrasts."""

from pathlib import Path
from shutil import copy

import numpy as np
import pandas as pd
import pytest

from ctm_pipeline import prepare
from ctm_pipeline.jobs.repeat import prepare_rerun
from ctm_pipeline.report import render_report
from ctm_pipeline.results.export import tidy_tables
from ctmcore import InputError, SurveyDesign, estimate
from tests.areas import census, drawn
from tests.datasets import shared_path
from tests.pipeline.runs import analysis, computed, results_of

POPULATION = census(areas=12, units=300)
SAMPLE = drawn(POPULATION[POPULATION.area != "a03"], 400)
DATA = {"covariates": ["x", "place"]}
WANTED = {"quantiles": [0.5], "thresholds": [11], "figures": ["mean", "total", "poverty_rate"]}
WANTED |= {"poverty_line": {"share": 0.9}, "margins": True}
AREAS = {"kind": "domain", "over": {"area": "levels"}, **WANTED}
URBAN = {"place": ["urban", "rural"]}
LINEAR = {"kind": "linear", "degree": 3}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("populations")
    SAMPLE.to_csv(folder / "sample.csv", index=False)
    POPULATION.drop(columns="y").to_parquet(folder / "census.parquet")
    counts = POPULATION.value_counts(["area", "x", "place"]).rename("n").reset_index()
    counts.to_csv(folder / "counts.csv", sep=";", decimal=",", index=False)
    return folder


def settings(folder, cubes, data=(), **options):
    return analysis(folder / "sample.csv", data=DATA | dict(data), cubes=cubes, **options)


def all_cubes(folder):
    whole = {"population": {"path": str(folder / "census.parquet")}}
    counts = {"population": {"path": str(folder / "counts.csv"), "count": "n"}}
    places = {"over": {"place": "levels"}, **WANTED}
    return {
        "model": AREAS | whole | {"estimator": "model"},
        "assisted": AREAS | counts | {"estimator": "assisted"},
        "small_area": AREAS | whole | {"estimator": "small_area", "benchmark": True},
        "standardized": places | {"estimator": "assisted", "contrasts": {"gap": URBAN}},
        "split": places
        | {"kind": "domain", "estimator": "direct"}
        | {"contrasts": {"gap": URBAN | {"decompose": True}}},
    }


@pytest.fixture(scope="module")
def results(folder, client):
    return results_of(settings(folder, all_cubes(folder)), folder / "run", client)


def assert_same(group, table):
    for figure, part in table.groupby("figure"):
        name = "value" if figure == "quantile" else figure
        for column, suffix in {"value": "", "se": "_se", "lower": "_lower"}.items():
            np.testing.assert_allclose(np.ravel(group[name + suffix]), part[column], rtol=1e-5)


def in_python(results, **options):
    design = SurveyDesign.of(SAMPLE.w)
    return estimate(results.model, SAMPLE, SAMPLE.y, design, random_state=1, **WANTED, **options)


@pytest.mark.parametrize("estimator", ["assisted", "small_area"])
def test_cubes_over_a_census_are_those_of_estimate(results, estimator):
    options = {"population": POPULATION, "benchmark": estimator == "small_area"}
    cube = results.cubes[estimator]
    assert_same(cube, in_python(results, by="area", estimator=estimator, **options))
    assert cube["rows"].sel(area="a03") == 0
    assert cube["population_units"].values.tolist() == [300] * 12 + [3600]
    assert cube["mean_direct"].count() == 12


def test_the_model_alone_is_averaged_over_the_census(results):
    shares = results.model.predict_distribution(POPULATION[["x", "place"]]).sf([11])[:, 0]
    expected = [*pd.Series(shares).groupby(POPULATION.area).mean(), shares.mean()]
    np.testing.assert_allclose(results.cubes["model"]["exceedance"][:, 0], expected)
    assert "Cube model: 1 of 13 cells holds no sampled rows, and so rests on the model alone." in (
        results.warnings
    )


def test_a_standardized_cube_is_that_of_estimate(results):
    options = {"estimator": "assisted", "standardize": "place"}
    assert_same(results.cubes["standardized"], in_python(results, **options))
    gap = results.contrasts["standardized"]["gap"]
    assert_same(gap, in_python(results, contrast=URBAN, **options))
    assert not gap["poor_overlap"]
    assert "differs" not in results.cubes["standardized"]


def test_the_parts_of_a_contrast_are_contrasts_that_add_up(results):
    found = results.contrasts["split"]
    table = in_python(results, by="place", contrast=URBAN, decompose=True)
    for part in ("composition", "structure"):
        assert_same(found[f"gap_{part}"], table[table.part == part])
    parts = found["gap_composition"]["value"] + found["gap_structure"]["value"]
    np.testing.assert_allclose(parts, found["gap"]["value"])
    assert "split.gap_structure.means" in tidy_tables(results)


def test_the_report_sets_small_areas_beside_the_direct_estimates(results):
    page, cube = render_report(results), results.cubes["small_area"].drop_sel(area=["a03", "all"])
    ours, direct = (np.sqrt(np.square(cube[f"mean{e}_se"]).mean()) for e in ("", "_direct"))
    assert f"typical standard error of {ours:.3f}, against {direct:.3f}" in page
    assert "the 3,600 units of census.parquet" in page
    assert "the part due to composition" in page
    assert "had each level of place" in page


def test_a_new_census_is_projected_with_the_fits_that_are_there(results, folder, client):
    cubes = {"c": all_cubes(folder)["standardized"] | {"quantiles": [0.3]}}
    smaller = folder / "smaller.parquet"
    for rows in (3_000, 2_000):
        POPULATION[:rows].to_parquet(smaller)
        cubes["d"] = AREAS | {"estimator": "assisted", "population": str(smaller)}
        found = results_of(settings(folder, cubes, model=LINEAR), folder / "again", client)
        assert found.cubes["d"]["population_units"].sel(area="all") == rows
    assert computed(found)["fit"] == 0
    assert {stage.name: stage.reused for stage in found.record.stages}["cubes"] >= 5
    POPULATION.to_parquet(smaller)
    with pytest.raises(InputError, match=r"smaller\.parquet has the SHA-256"):
        prepare_rerun(folder / "again", folder / "rerun")


def test_bands_of_a_projection_come_from_refits(folder, client, tmp_path):
    cube = all_cubes(folder)["model"] | {"over": {"place": "levels"}, "figures": []}
    bootstrap = {"kind": "survey", "replicates": 20}
    found = results_of(
        settings(folder, {"c": cube}, model=LINEAR, bootstrap=bootstrap), tmp_path, client
    ).cubes["c"]
    assert (found["mean_se"] > 0).all()
    assert (found["mean_se"] < 0.8 * found["mean_direct_se"]).all()


def test_the_band_of_a_projected_total_ignores_the_sum_of_the_weights(folder, client, tmp_path):
    """The weights here add up to a thousandth of the census, and so does the direct total."""
    SAMPLE.assign(w=SAMPLE.w / 1_000).to_csv(tmp_path / "sample.csv", index=False)
    cube = all_cubes(folder)["model"] | {"over": {"place": "levels"}, "figures": ["total"]}
    bootstrap = {"kind": "survey", "replicates": 8}
    given = settings(tmp_path, {"c": cube}, model=LINEAR, bootstrap=bootstrap)
    found = results_of(given, tmp_path / "run", client).cubes["c"]
    assert (found["total_lower"] > 0.9 * found["total"]).all()


def test_cubes_that_cut_different_columns_alike_each_get_their_own_tally(folder):
    data, cut = {"covariates": ["place"]}, {"breaks": [0, 1, 2]}
    for name, table in {"sample.csv": SAMPLE, "all.csv": POPULATION}.items():
        numbers = {"a": np.arange(len(table)) % 3, "b": np.arange(len(table)) % 3}
        (folder / "cut").mkdir(exist_ok=True)
        table.assign(**numbers).to_csv(folder / "cut" / name, index=False)
    cube = {"kind": "domain", "estimator": "model", "population": str(folder / "cut" / "all.csv")}
    cubes = {"a": {"a": cut, "b": [1]}, "b": {"a": [1], "b": cut}}
    cubes = {name: cube | {"over": over} for name, over in cubes.items()}
    found = prepare(settings(folder / "cut", cubes, data)).cubes["b"]
    assert about(found)["population_units"].tolist() == [[0, 1_200]]


def resolved(folder, population, name="table.csv", data=(), **keys):
    population.to_csv(folder / name, index=False)
    cube = AREAS | {"estimator": "small_area", "population": str(folder / name)} | keys
    return prepare(settings(folder, {"c": cube}, data)).cubes["c"]


def about(cube):
    return cube.shell.projection.about(cube.shell.request.shape)


def test_what_the_survey_lacks_is_recorded(folder):
    population = POPULATION.copy()
    population.loc[:35, "place"], population.loc[300:371, "x"] = "island", -7
    cube = resolved(folder, population)
    assert [(gap["what"], gap["share"]) for gap in cube.attributes["population"]["gaps"]] == [
        ("below -2", 0.02),
        ("at 'island'", 0.01),
    ]
    assert about(cube)["beyond_survey"][:3].tolist() == [0.12, 0.24, 0]


def test_the_subpopulation_applies_to_the_census_too(folder):
    data = {"covariates": ["x"], "subpopulation": {"place": "urban"}}
    cube = resolved(folder, POPULATION, data=data)
    assert cube.attributes["population"]["units"] == (POPULATION.place == "urban").sum()
    assert "lie outside the subpopulation" in cube.notes[0]
    cube = resolved(folder, POPULATION.drop(columns="place"), data=data)
    assert "taken to be the subpopulation" in cube.notes[0]


def test_axes_may_be_ranges_or_areas_that_only_the_census_has(folder):
    over = {"area": ["a03"], "x": {"breaks": [-2, 0, 2]}}
    cube = resolved(folder, POPULATION, over=over, margins=False)
    own = POPULATION.query("area == 'a03'").x
    assert about(cube)["population_units"].tolist() == [[sum(own < 0), sum(own >= 0)]]


@pytest.mark.parametrize(
    ("population", "keys", "message"),
    [
        (POPULATION.drop(columns="x"), {}, r"\[cubes.c\].*table.csv.*'x'"),
        (POPULATION.assign(x=POPULATION.x.mask(POPULATION.index == 7, np.inf)), {}, "row 9"),
        (POPULATION.assign(area=1), {}, "Are they coded alike"),
        (POPULATION, {"estimator": "direct"}, "population needs the estimator"),
        (POPULATION, {"estimator": "model", "benchmark": True}, "benchmark needs the estimator"),
        (POPULATION, {"kind": "partial", "estimator": "assisted"}, "take no population"),
        (POPULATION, {"kind": "partial", "estimator": "model"}, 'needs kind = "domain"'),
        (POPULATION, {"contrasts": {"g": {"decompose": True}}}, "must name one axis"),
        (POPULATION, {"contrasts": {"g": {"area": ["a01", "all"], "decompose": True}}}, "margin"),
    ],
)
def test_bad_input_names_its_cause(folder, population, keys, message):
    with pytest.raises(InputError, match=message):
        resolved(folder, population, **keys)


@pytest.mark.parametrize(
    ("name", "cube", "areas"), [("schools", "counties", 57), ("stunting_map", "districts", 413)]
)
def test_the_examples_suit_their_data(tmp_path, name, cube, areas):
    for file in shared_path("data").iterdir():
        (tmp_path / file.name).symlink_to(file)
    job = prepare(copy(Path(__file__).parents[3] / "examples" / f"{name}.toml", tmp_path))
    assert job.cubes[cube].shell.size == areas
