"""Boosting terms in the analysis file, from the table to cubes, bands and predictions."""

from pathlib import Path
from shutil import copy

import numpy as np
import pandas as pd
import pytest

from ctm_pipeline import load_analysis, parse_analysis, predict, prepare
from ctmcore import InputError
from ctmcore.boosting import Factor, Linear, Product, Spline
from tests.datasets import shared_path
from tests.pipeline.runs import results_of

EXAMPLES = Path(__file__).parents[2] / "examples"
GRAPH = {"kind": "graph", "column": "district", "edges": "edges.csv"}


def analysis(terms, folder=".", **sections):
    data = {"path": "rows.csv", "response": "y", "covariates": ["district", "age"]}
    model = {"kind": "boosting", "terms": terms, "n_iter": 100, "grid": 15, "cv": 2}
    return parse_analysis({"data": data, "model": model, **sections}, str(folder))


@pytest.fixture
def folder(tmp_path):
    """Districts 1 to 6 lie in a row, and are known by number. Number 4 has no children."""
    rng = np.random.default_rng(0)
    district = rng.choice([1, 2, 3, 5, 6], 1000)
    rows = {"district": district, "age": rng.random(1000), "y": rng.normal(district / 2)}
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv", index=False)
    pd.DataFrame({"a": range(1, 6), "b": range(2, 7)}).to_csv(tmp_path / "edges.csv", index=False)
    return tmp_path


def test_terms_become_the_cores_and_survive_the_record():
    spline = {"kind": "spline", "column": "age", "transform": "cbrt", "knots": 5}
    product = {"kind": "product", "of": [spline, {"kind": "factor", "column": "district"}], "df": 9}
    line = {"kind": "linear", "column": "age", "response_basis": "constant", "name": "trend"}
    written = analysis([product, line])
    assert parse_analysis(written.to_dict()) == written
    assert written.model.estimator().terms == [
        Product(Spline("age", transform="cbrt", knots=5), Factor("district"), df=9),
        Linear("age", response_basis="constant", name="trend"),
    ]


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ({"kind": "graph", "column": "district"}, "a graph term needs edges"),
        ({"kind": "factor", "column": "age", "knots": 3}, "a factor term takes no knots"),
        ({"kind": "spline", "column": "age", "knot": 3}, "Did you mean 'knots'"),
        ({"kind": "spline", "column": "agee"}, "agee"),
        (GRAPH | {"edges": "rows.csv"}, "rows.csv.*two columns"),
        (GRAPH | {"edges": "absent.csv"}, "absent.csv"),
    ],
)
def test_bad_terms_are_refused_before_any_work(folder, term, message):
    with pytest.raises(InputError, match=message):
        prepare(analysis([term], folder), None)


def test_a_district_without_rows_gets_a_cell_a_band_and_predictions(folder, client):
    cubes = {"map": {"kind": "profile", "over": {"district": "levels"}, "quantiles": [0.5]}}
    bootstrap = {"kind": "parametric", "replicates": 20}
    settings = analysis([GRAPH], folder, cubes=cubes, bootstrap=bootstrap)
    cell = results_of(settings, folder / "run", client).cubes["map"].sel(district="4", quantile=0.5)
    assert cell.value_lower < cell.value < cell.value_upper
    assert float(cell.value) == pytest.approx(2, abs=0.25)

    (folder / "new.csv").write_text("district,age\n4,0.5\n")
    predict(folder / "run", folder / "new.csv", folder / "scored.csv", client, quantiles=[0.5])
    scored = pd.read_csv(folder / "scored.csv").filter(like="quantile")
    assert scored.iloc[0, 0] == pytest.approx(float(cell.value), abs=1e-4)


@pytest.mark.parametrize("name", ["head_circumference", "stunting_normal", "stunting_flexible"])
def test_the_examples_suit_their_data(tmp_path, name):
    for file in ("dutch_heads.csv", "india.csv", "india_neighbors.csv"):
        copy(shared_path(f"data/{file}"), tmp_path)
    job = prepare(load_analysis(copy(EXAMPLES / f"{name}.toml", tmp_path)), None)
    assert "folds" in job.stage_names
