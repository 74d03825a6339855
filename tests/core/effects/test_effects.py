"""Effect forests against known truths. benchmarks/effects.py measures their error rates."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from ctmcore import (
    FitWarning,
    InputError,
    Response,
    SurveyDesign,
    TransformationForest,
    TransformationModel,
    load,
    parametric_bootstrap,
    survey_bootstrap,
)
from ctmcore.effects.tuning import tuned_for_effects
from tests.core.cases import plain_forest

WEIBULL = {"link": "min_extreme", "log": True, "degree": 1}


def study(n, seed=0, effect=lambda X: 0, confounding=0):
    """`a` decides the prognosis and, by `confounding`, the treatment. Also gives the shift."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.random((n, 3)), columns=list("abc"))
    X["w"] = (rng.random(n) < expit(confounding * (X.a - 0.5))).astype(int)
    return X, (3 * X.a + effect(X) * X.w).to_numpy(), rng


def censored(shift, rng):
    time, end = rng.exponential(np.exp(shift)), rng.uniform(0, 25, len(shift))
    return Response.right_censored(np.minimum(time, end), time <= end)


def step(X):
    return X.b > 0.5


@pytest.fixture(scope="module")
def stepped():
    X, shift, rng = study(2_000, effect=step)
    y = censored(shift, rng)
    return X, y, plain_forest(shift="w", min_samples_leaf=100, **WEIBULL).fit(X, y)


def test_a_useless_treatment_given_to_the_healthy_gets_no_effect():
    X, shift, rng = study(2_000, confounding=4)
    y, settings = censored(shift, rng), {"split_on": "shift", "min_samples_leaf": 100, **WEIBULL}
    adjusted, plain = (plain_forest(shift="w", adjust=a, **settings) for a in (True, False))
    assert plain.fit(X, y).predict_distribution(X[:300]).effects.mean() > 0.25
    assert np.abs(adjusted.fit(X, y).predict_distribution(X[:300]).effects).max() < 0.15
    for forest in (adjusted, plain):
        average = forest.average_effect().loc["w"]
        assert average.lower < 0 < average.upper < 0.25
        assert average.heterogeneity_p_value > 0.05


def test_tuning_finds_a_step_and_a_rerun_repeats_it(stepped):
    X, y, _ = stepped
    forest = TransformationForest(30, shift="w", center=False, random_state=0, **WEIBULL)
    plan = tuned_for_effects(
        plain_forest(shift="w", adjust=False, **WEIBULL).plan(X, y),
        {"min_samples_leaf", "max_features"},
        None,
    )
    fitted = forest.assemble(plan, [plan.grow(trees) for trees in plan.shards])
    assert plan.settings.min_samples_leaf >= 200
    assert np.sqrt(np.mean((fitted.oob_distribution().effect().w - step(X)) ** 2)) < 0.25
    chosen = {name: getattr(plan.settings, name) for name in ("min_samples_leaf", "max_features")}
    assert forest.plan(X, y, chosen=chosen).settings.shrinkage == plan.settings.shrinkage


def test_the_test_names_the_covariate_and_the_average_lies_between(stepped):
    _, _, forest = stepped
    p_values, average = forest.heterogeneity_test().loc["w"].p_value, forest.average_effect()
    assert p_values.index[p_values < 0.01].tolist() == ["b"]
    assert average.heterogeneity_p_value.item() == p_values.min()
    assert average.lower.item() < 0.5 < average.upper.item()


def test_the_shown_effect_is_the_one_in_the_distributions_also_once_saved(stepped, tmp_path):
    X, _, forest = stepped
    forest.save(tmp_path / "forest.ctm")
    treated = load(tmp_path / "forest.ctm").predict_distribution(X[:50].assign(w=1))
    untreated = forest.predict_distribution(X[:50].assign(w=0))
    ratios = treated.cumulative_hazard([3]) / untreated.cumulative_hazard([3])
    np.testing.assert_allclose(ratios, np.exp(-untreated.effects))
    np.testing.assert_array_equal(
        forest.predict_distribution(X[7:8].assign(w=0)).theta[0], untreated.theta[7]
    )


def test_a_stored_adjusted_forest_gives_the_effects_that_it_gave_then():
    stored = load(Path(__file__).with_name("adjusted-forest-v1.ctm"))
    distribution = stored["model"].predict_distribution(stored["X"])
    np.testing.assert_allclose(distribution.effects, stored["effects"], rtol=1e-6)
    np.testing.assert_allclose(distribution.quantile(0.5), stored["medians"], rtol=1e-6)


def test_importance_counts_what_a_covariate_does_through_the_prognosis():
    X, shift, rng = study(400)
    forest = plain_forest(20, shift="w", max_depth=0).fit(X, rng.normal(shift))
    importance = forest.importance()["importance"]
    assert importance["a"] > 0.3 > 10 * importance.drop("a").max()


def test_in_a_plain_trial_the_average_agrees_with_the_right_linear_model():
    X, shift, rng = study(1_500, effect=lambda X: 0.5)
    y = censored(shift, rng)
    ours = plain_forest(shift="w", **WEIBULL).fit(X, y).average_effect().loc["w"]
    linear = TransformationModel(**WEIBULL).fit(X, y).summary().loc["w"]
    assert ours.coef == pytest.approx(linear.coef, abs=0.6 * linear.se)
    assert ours.se == pytest.approx(linear.se, rel=0.15)


def test_the_average_is_over_the_weighted_population_and_in_the_units_of_a_dose():
    X, _, rng = study(2_000)
    X["w"] = 10 * (X.a + rng.normal(size=2_000))
    y, weights = rng.normal(2 * X.a + X.w * step(X) / 10), np.where(step(X), 4, 1)
    forest = plain_forest(shift="w", min_samples_leaf=200, max_features=None, degree=1)
    assert forest.fit(X, y, weights).average_effect().coef.item() == pytest.approx(0.08, abs=0.008)


def test_each_level_of_a_factor_is_compared_with_the_first():
    X, shift, rng = study(1_500)
    X["w"] = np.array(["none", "pill", "surgery"])[np.digitize(rng.logistic(2 * X.a), [0.3, 1.7])]
    y = rng.normal(shift + X.w.map({"none": 0, "pill": 0.5, "surgery": -0.5}))
    table = plain_forest(shift="w").fit(X, y).average_effect()
    assert table.coef.to_dict() == pytest.approx({"w[pill]": 0.5, "w[surgery]": -0.5}, abs=0.15)


def test_copies_of_rows_in_one_cluster_add_no_precision():
    X, shift, rng = study(400)
    y, copies = rng.normal(shift), np.repeat(np.arange(400), 4)
    once = plain_forest(shift="w").fit(X, y).average_effect()
    forest = plain_forest(shift="w").fit(X.iloc[copies], y[copies], groups=copies)
    assert forest.average_effect().se.item() == pytest.approx(once.se.item(), rel=0.15)
    by_design = forest.average_effect(design=SurveyDesign.of(np.full(1_600, 7), psu=copies))
    pd.testing.assert_frame_equal(by_design, forest.average_effect())
    with pytest.raises(InputError, match="weights are not those"):
        forest.average_effect(design=SurveyDesign.of(1 + copies))
    with pytest.raises(InputError, match="has 400 rows"):
        forest.heterogeneity_test(SurveyDesign.of(np.ones(400)))


@pytest.mark.parametrize(
    ("observe", "settings"),
    [
        (lambda z: Response.ordinal(np.digitize(z, [1, 2, 3]), range(4)), {}),
        (lambda z: Response.count(np.floor(np.exp(z / 2))), {"log": True}),
        (lambda z: Response.interval(np.floor(z), np.floor(z) + 1), {}),
        (lambda z: Response.exact(z.clip(1)), {}),
        (Response.exact, {"center": True}),
    ],
    ids=["ordinal", "count", "interval", "spike", "centered"],
)
def test_every_kind_of_response_gives_the_effect(observe, settings):
    X, shift, rng = study(800, effect=lambda X: 0.6, confounding=2)
    forest = plain_forest(10, shift="w", **settings).fit(X, observe(rng.normal(shift)))
    assert forest.average_effect().coef.item() == pytest.approx(0.6, abs=0.2)
    assert forest.predict_distribution(X[:50]).effects.mean() == pytest.approx(0.6, abs=0.2)


def test_an_average_that_the_data_cannot_give_comes_with_a_warning():
    X, shift, rng = study(500)
    time = rng.exponential(np.exp(shift))
    no_events = Response.right_censored(time, X.w == 0)
    with pytest.warns(FitWarning, match="do not bound the effect of w"):
        table = plain_forest(shift="w", **WEIBULL).fit(X, no_events).average_effect()
    assert table.drop(columns="poor_overlap").isna().all(axis=None)
    with pytest.warns(FitWarning, match="do not bound the effect of w"):
        plain_forest(shift="w").fit(X.assign(w=X.index == 0), np.log(time)).average_effect()
    with pytest.warns(FitWarning, match="hardly could have had"):
        plain_forest(shift="w", **WEIBULL).fit(X.assign(w=X.w * step(X)), time).average_effect()


def test_a_dose_that_the_covariates_determine_is_flagged():
    X, shift, rng = study(300)
    forest = plain_forest(5, shift="w").fit(X.assign(w=X.b), rng.normal(shift))
    assert forest.predict_distribution(X.assign(w=X.b)).flags().effect_unidentified.all()


def test_a_subgroup_that_happens_to_have_no_treated_event_is_no_evidence():
    X, _, rng = study(1_500)
    X["town"] = rng.integers(20, size=1_500).astype(str)
    time = rng.exponential(size=1_500)
    y = Response.right_censored(time.clip(max=0.05), time < 0.05)
    assert plain_forest(5, shift="w", **WEIBULL).fit(X, y).heterogeneity_test().p_value.min() > 0.05


@pytest.mark.parametrize("bootstrap", [parametric_bootstrap, survey_bootstrap])
def test_bands_of_effects_allow_for_variation_that_shrinkage_dropped(bootstrap):
    X, shift, rng = study(400, seed=1, effect=lambda X: 1)
    y = rng.normal(shift)
    forest = plain_forest(10, shift="w", degree=1).fit(X, y)
    design = [SurveyDesign.of(np.ones(400))] * (bootstrap is survey_bootstrap)
    bands = bootstrap(forest, X, y, *design, at=X[:20], replicates=5, effects=True)
    np.testing.assert_array_equal(bands.value, forest.predict_distribution(X[:20]).effects)
    assert ((bands.lower < 1) & (bands.upper > 1)).mean() >= 0.9
    assert bands.se.mean() > 1.5 * forest.average_effect().se.item()


def test_a_refit_to_half_of_the_rows_still_finds_that_the_effect_jumps():
    X, shift, rng = study(600, seed=2, effect=lambda X: 3 * (X.c > 0.5))
    y = rng.normal(shift)
    forest = plain_forest(10, shift="w", degree=1, max_features=None)
    forest.set_params(min_samples_leaf=120).fit(X, y)
    half = forest.refit(X, y, np.arange(600) % 2)
    low, high = (half.predict_distribution(X[:50].assign(c=c)).effects.mean() for c in (0.1, 0.9))
    assert high - low > 1.5


def test_a_forest_without_shift_terms_has_no_effects():
    X, y, _ = study(100)
    forest = plain_forest(5).fit(X, y)
    with pytest.raises(InputError, match="no shift terms"):
        forest.average_effect()
    with pytest.raises(InputError, match="no shift terms"):
        parametric_bootstrap(forest, X, y, at=X[:1], effects=True)
