"""The estimators inside scikit-learn's machinery."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from ctmcore import (
    BoostedCTM,
    InputError,
    Response,
    TransformationForest,
    TransformationModel,
    TransformationTree,
    neg_crps,
    neg_log_score,
)
from tests.core.cases import people, plain_forest, weibull_times


def expected_failures(estimator):
    failures = {
        "check_sample_weight_equivalence_on_dense_data": "sampling weights are not frequencies"
    }
    if isinstance(estimator, TransformationModel):
        failures["check_estimators_empty_data_messages"] = "X may have no columns"
    return failures


@pytest.mark.filterwarnings("ignore::ctmcore.FitWarning")
@parametrize_with_checks(
    [TransformationModel(), TransformationTree(), TransformationForest(5, center=False)],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_search_over_a_pipeline_with_a_censored_response():
    X, y = weibull_times(500, seed=0)
    pipeline = make_pipeline(StandardScaler(), plain_forest(15, log=True))
    grid = {"transformationforest__min_samples_leaf": [20, 400]}
    search = GridSearchCV(pipeline, grid, scoring=neg_log_score, cv=3, error_score="raise").fit(
        X, y
    )
    assert search.best_params_ == {"transformationforest__min_samples_leaf": 20}
    assert neg_log_score(search, X, y) == search.best_estimator_.score(X, y)


def test_scikit_survivals_arrays_are_responses():
    X, time, _ = people(300)
    y = np.array(
        list(zip(time < 18, np.minimum(time, 18), strict=True)), [("died", "?"), ("days", "f8")]
    )
    scores = cross_val_score(TransformationModel(), X, y, cv=3)
    same = Response.right_censored(y["days"], y["died"])
    np.testing.assert_array_equal(scores, cross_val_score(TransformationModel(), X, same, cv=3))
    assert np.isfinite(scores).all()


def test_the_crps_scorer():
    X, y, _ = people(300)
    train, test = next(KFold(3).split(X))
    model = TransformationModel().fit(X.iloc[train], y[train])
    expected = -model.predict_distribution(X.iloc[test]).crps(y[test]).mean()
    scores = cross_val_score(TransformationModel(), X, y, cv=3, scoring=neg_crps)
    assert scores[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    "kind", [TransformationModel, TransformationTree, TransformationForest, BoostedCTM]
)
def test_every_argument_is_checked_and_named(kind):
    for name in kind().get_params():
        with pytest.raises(InputError, match=f"'{name}' parameter of {kind.__name__} must be"):
            kind(**{name: 1j}).check_settings()


@pytest.mark.parametrize(
    "model", [TransformationTree(), plain_forest(), BoostedCTM(n_iter=30, grid=12, center=False)]
)
def test_feature_importances_select_the_columns_that_matter(model):
    rng = np.random.default_rng(0)
    X = rng.random((400, 4))
    selector = SelectFromModel(model).fit(X, rng.normal(3 * X[:, 1] + 3 * X[:, 3]))
    assert selector.get_support().tolist() == [False, True, False, True]
    assert selector.estimator_.feature_importances_.sum() == pytest.approx(1)


def test_a_row_of_zeros_that_probes_a_model_with_factors_gets_no_prediction():
    X, y, _ = people(100)
    forest = plain_forest(3).fit(X, y)
    assert np.isnan(forest.predict(np.zeros((1, 4)))).tolist() == [True]
    with pytest.raises(InputError, match="not seen in training"):
        forest.predict(np.ones((1, 4)))


def test_levels_that_were_read_as_text_are_found_by_booleans_and_numbers():
    rng = np.random.default_rng(0)
    typed = pd.DataFrame({"b": rng.random(200) < 0.5, "k": rng.integers(3, size=200)})
    as_text = typed.astype(str).assign(b=np.where(typed["b"], "true", "false"))
    model = TransformationModel().fit(as_text, typed.sum(axis=1) + rng.normal(size=200))
    for given in (typed, typed.astype({"k": float})):
        np.testing.assert_array_equal(model.predict(given), model.predict(as_text))
