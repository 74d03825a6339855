"""Designs whose PSUs no process lists, beside the design of the whole table."""

import numpy as np
import pandas as pd
import pytest

from ctm_pipeline import parse_analysis, prepare
from ctm_pipeline.partitions import designs, excerpts, units
from ctmcore.base.errors import InputError
from tests.pipeline.runs import results_of

ROWS = 2_000
CUBE = {
    "kind": "domain",
    "estimator": "direct",
    "over": {"sex": "levels"},
    "margins": True,
    "quantiles": [0.5],
    "figures": ["total", "poverty_rate"],
    "poverty_line": {"share": 0.8, "quantile": 0.5},
    "contrasts": {"gap": {"sex": ["f", "m"]}},
}
EXACT = ["rows", "psus", "degrees_of_freedom", "value", "value_se", "value_lower", "value_upper"]
EXACT += [f"{name}{end}" for name in ("mean", "total") for end in ("", "_se")]
HOUSEHOLDS = {"strata": "stratum", "psu": "household"}
TWO_STAGES = {"strata": "stratum", "psu": ["town", "street"], "fpc": ["towns", "streets"]}


@pytest.fixture(autouse=True)
def _as_in_a_large_table(monkeypatch):
    monkeypatch.setattr(excerpts, "MOST_UNITS_AS_LEVELS", 50)
    monkeypatch.setattr(designs, "_ROWS_AT_ONCE", 500)


@pytest.fixture(scope="module")
def table():
    """One household and one town are too large for a partition. One stratum has a single town and
    household, one has all its towns in the sample, and many towns have a single street."""
    rng = np.random.default_rng(1)
    number = np.where(rng.random(ROWS) < 0.1, 0, rng.integers(600, size=ROWS))
    number[:3] = 600
    stratum, town = np.where(number == 600, 4, number % 4), number // 8 % (5 + number // 20)
    age, sex, before = (
        rng.integers(90, size=ROWS),
        rng.integers(2, size=ROWS),
        rng.uniform(2, 5, ROWS),
    )
    y = np.exp(np.sin(number) / 3 + age / 90 + rng.normal(size=ROWS) / 4)
    columns = {
        "y": np.where(rng.random(ROWS) < 0.15, np.nan, y),
        "sex": np.where(sex, "m", "f"),
        "age": age,
        "kept": np.where(number % 3, "no", "yes"),
        "stratum": stratum,
        "household": [f"h-{each}" if each % 2 else str(each) for each in number],
        "number": number,
        "town": town,
        "street": np.where(number, number, rng.integers(-40, 0, ROWS)),
        "towns": np.array([1, 0.8, 200, 0.3, 0.5])[stratum],
        "streets": 0.5 + town % 2 / 2,
        "before": before,
        "w": before * (1 + sex / 3 + age / 200),
    }
    return pd.DataFrame(columns)


def analysis(table, folder, partition_rows, data, **sections):
    table.to_parquet(path := folder / "t.parquet", row_group_size=700)
    given = {"path": str(path), "response": "y", "weights": "w", "partition_rows": partition_rows}
    return parse_analysis({"data": given | data, "cubes": {"c": CUBE}, **sections})


@pytest.mark.parametrize(
    "data",
    [
        TWO_STAGES,
        {"strata": "stratum", "psu": "number", "lonely_psu": "average"},
        HOUSEHOLDS | {"calibrated_on": ["sex", "age"], "subpopulation": {"kept": "yes"}},
        {"strata": "stratum", "calibrated_on": "age", "design_weights": "before"}
        | {"covariates": ["stratum"]},
    ],
    ids=["two stages", "numeric PSUs", "calibrated subpopulation", "calibrated rows"],
)
def test_figures_and_their_errors_equal_the_whole_tables(table, client, tmp_path, data):
    model = {"model": {"kind": "linear", "support": [0.3, 8]}, "bootstrap": {"replicates": 0}}
    sections = (
        model | {"importance": {"enabled": False}, "diagnostics": {"rows": 100}}
        if "covariates" in data
        else {}
    )
    parts, whole = (
        results_of(analysis(table, tmp_path, rows, data, **sections), tmp_path / str(rows), client)
        for rows in (500 if "subpopulation" in data else 900, ROWS)
    )
    assert parts.record.data["partitions"] > 1
    assert parts.record.data["psus"] == whole.record.data["psus"]
    pooled, rows = parts.cubes["c"], whole.cubes["c"]
    for name in EXACT:
        np.testing.assert_allclose(pooled[name], rows[name], rtol=1e-8, err_msg=name)
    np.testing.assert_allclose(pooled["poverty_rate_se"], rows["poverty_rate_se"], rtol=1e-3)
    for name in ("mean_se", "value_se"):
        gaps = [run.contrasts["c"]["gap"][name] for run in (parts, whole)]
        np.testing.assert_allclose(*gaps, rtol=1e-8, err_msg=name)
    if sections:
        fits = (run.tables["coefficients"] for run in (parts, whole))
        np.testing.assert_allclose(*fits, rtol=1e-6, atol=1e-10)


@pytest.mark.parametrize(
    ("column", "value", "data", "message"),
    [
        ("age", np.nan, {"calibrated_on": "age"}, "'age', row 1500: the value is missing"),
        ("streets", 0.1, TWO_STAGES, "must be the same for all rows"),
    ],
)
def test_a_fault_in_one_row_of_the_design_is_refused(
    table, client, tmp_path, column, value, data, message
):
    bad = table.astype({column: float})
    bad.loc[1_499, [column, "y"]] = value, np.nan
    with pytest.raises(InputError, match=message):
        prepare(analysis(bad, tmp_path, 900, data), tmp_path / "run").run(client)


def test_many_psus_are_told_apart_however_a_file_spells_them(table, tmp_path):
    spelled = table.assign(household=table["number"].map(str).where(table.index % 2 == 0))
    spelled = spelled.fillna({"household": table["number"].map(" {}.0".format)})
    spelled.loc[:2, "household"] = "007", "12345678901234567", "12345678901234568"
    settings = analysis(spelled, tmp_path, 900, {"psu": "household"})
    assert prepare(settings).dataset.summary.psus == table["number"][3:].nunique() + 3
    spelled.loc[9, ["household", "y"]] = "NA", 1
    with pytest.raises(InputError, match="'household', row 10"):
        prepare(analysis(spelled, tmp_path, 900, {"psu": "household"}))


def test_too_many_psus_to_hold_are_counted_closely(monkeypatch):
    monkeypatch.setattr(units, "MOST_PSUS_COUNTED", 10_000)
    keys, count = np.random.default_rng(0).integers(2**63, size=100_000), units.PsuCount()
    for block in np.array_split(np.tile(keys, 2), 30):
        count.absorb(units.PsuCount.of(block))
    assert count.count() == pytest.approx(100_000, rel=0.04)
    assert len(count.keys) <= 10_000
