"""Direct figures from pooled rows, beside those from the rows themselves."""

import numpy as np
import pytest

from ctm_pipeline.partitions import pooling
from ctmcore.partitions import narrowing
from tests.pipeline.runs import results_of

CUBE = {
    "kind": "domain",
    "estimator": "direct",
    "over": {"sex": "levels", "x": {"breaks": [1, 4, 10]}},
    "margins": True,
    "quantiles": [0.1, 0.5],
    "thresholds": [31],
    "figures": ["total", "gini", "share_ratio", "poverty_rate", "poverty_gap"],
    "poverty_line": {"share": 0.8, "quantile": 0.5},
    "contrasts": {"gap": {"sex": ["f", "m"]}},
}
JACKKNIFE = {"kind": "replicate_weights", "method": "jackknife"}
MODEL = {"kind": "linear", "support": [20, 45]}
EXACT = ["rows", "value", "value_lower", "value_upper", "share_ratio", "poverty_rate"]
EXACT += [f"{name}{end}" for name in ("mean", "total", "exceedance") for end in ("", "_se")]


@pytest.fixture(autouse=True)
def _coarse_groups(monkeypatch):
    """So that groups hold many rows, as they do in a large table."""
    monkeypatch.setattr(narrowing, "_GROUPS", 1)
    monkeypatch.setattr(pooling, "_WEIGHTS_AT_ONCE", 1_000)
    monkeypatch.setattr(pooling, "_LARGEST_EXTRACT", 0.5)


@pytest.mark.parametrize(
    "sections",
    [
        {"data": {"strata": "stratum", "fpc": "units", "subpopulation": {"region": "east"}}},
        {"data": {"strata": "stratum", "psu": "psu"}},
        {"data": {"replicate_weights": "rw*"}, "bootstrap": JACKKNIFE},
    ],
    ids=["strata", "clusters", "jackknife"],
)
def test_direct_figures_equal_the_whole_tables(settings, client, tmp_path, sections):
    data = sections["data"] | {"covariates": ["x"]}
    sections = sections | {"data": data, "model": MODEL, "cubes": {"c": CUBE}}
    parts, whole = (
        results_of(settings(rows, **sections), tmp_path / str(rows), client)
        for rows in (900, 10_000)
    )
    assert parts.record.data["partitions"] > 1
    pooled, rows = parts.cubes["c"], whole.cubes["c"]
    for name in [*EXACT, "degrees_of_freedom", "poverty_gap", "value_se"]:
        np.testing.assert_allclose(pooled[name], rows[name], rtol=1e-8, atol=1e-12, err_msg=name)
    for name in ("gini", "gini_se", "poverty_rate_se", "design_effect", "effective_rows"):
        np.testing.assert_allclose(pooled[name], rows[name], rtol=0.03, err_msg=name)
    for name in ("mean", "total", "gini", "share_ratio"):
        margins = [each[f"{name}_upper"] - each[name] for each in (pooled, rows)]
        np.testing.assert_allclose(*margins, rtol=0.03, err_msg=name)
    assert pooled.attrs["rows_in_no_cell"] == rows.attrs["rows_in_no_cell"] > 0
    gaps = [run.contrasts["c"]["gap"]["mean_se"] for run in (parts, whole)]
    np.testing.assert_allclose(*gaps, rtol=1e-8)
    np.testing.assert_allclose(
        parts.tables["coefficients"], whole.tables["coefficients"], atol=1e-8
    )


def test_a_modeled_cube_has_every_cell_however_rare(settings, survey, client, tmp_path):
    cubes = {
        "c": {"kind": "domain", "estimator": "model", "over": {"region": "levels", "sex": "levels"}}
    }
    bootstrap = {"kind": "survey", "replicates": 4}
    analysis = settings(1_500, model=MODEL, cubes=cubes, bootstrap=bootstrap)
    cube = results_of(analysis, tmp_path, client).cubes["c"]
    counts = survey.dropna().groupby(["region", "sex"]).size().unstack(fill_value=0)
    np.testing.assert_array_equal(cube["rows"], counts)
    np.testing.assert_array_equal(np.isfinite(cube["mean"]), counts > 0)
    assert float(abs(cube["mean"] - cube["mean_direct"]).drop_sel(region="isle").max()) < 0.8
