"""Forests whose leaves keep representatives: those with shift terms, and those of intervals."""

import numpy as np
import pandas as pd
import pytest

from tests.pipeline.partitions.conftest import SMALL_FOREST, true_quantiles
from tests.pipeline.runs import results_of


def test_effects_are_as_precise_as_the_whole_table_allows(settings, client, tmp_path):
    """The treatment is confounded, and the sample holds a tenth of the rows."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 10_000)
    treated = rng.binomial(1, 0.3 + 0.4 * x)
    table = pd.DataFrame({"x": x, "t": treated, "y": x + 0.5 * treated + rng.normal(size=len(x))})
    table.to_parquet(path := tmp_path / "trial.parquet")
    model = SMALL_FOREST | {"shift": "t", "n_estimators": 4, "min_samples_leaf": 100, "degree": 1}
    analysis = settings(path=path, model=model, data={"covariates": ["x", "t"], "weights": None})
    results = results_of(analysis, tmp_path / "run", client)

    columns = np.column_stack([treated, x, np.ones(len(x))])
    (least_squares, *_), (squares,), *_ = np.linalg.lstsq(columns, table["y"])
    expected = least_squares / np.sqrt(squares / len(x))
    se = np.sqrt(np.linalg.inv(columns.T @ columns)[0, 0])
    average = results.tables["average_effects"].iloc[0]
    assert average["se"] == pytest.approx(se, rel=0.2)
    assert average["coef"] == pytest.approx(expected, abs=se)
    by_row = results.model.predict_distribution(table[:200]).effect()
    assert by_row.to_numpy().mean() == pytest.approx(expected, abs=2 * se)


def test_a_forest_of_rounded_responses_finds_the_truth(settings, survey, client, tmp_path):
    survey.assign(y=2 * (survey["y"] / 2).round()).to_parquet(path := tmp_path / "rounded.parquet")
    data = {"response": {"kind": "rounded", "value": "y", "step": 2}}
    model = SMALL_FOREST | {"n_estimators": 6}
    results = results_of(settings(path=path, model=model, data=data), tmp_path / "run", client)
    assert results.record.data["partitions"] == 3
    x = np.array([2.0, 5, 8])
    found = results.model.predict(
        pd.DataFrame({"x": x, "region": "east", "noise": 0.0}), [0.1, 0.9]
    )
    np.testing.assert_allclose(found, true_quantiles(x, [0.1, 0.9]), atol=1.1)
