"""Plausible values and stacked imputations in runs."""

import numpy as np
import pandas as pd
import pytest

from ctm_pipeline import parse_analysis, prepare
from ctmcore import InputError, PlausibleValues, SurveyDesign, estimate
from tests.pipeline.runs import FOREST, people, results_of

TABLE = {"kind": "domain", "over": {"sex": "levels"}, "quantiles": [0.5], "figures": ["total"]}
STACKED = {"response": "y", "imputation": "imp"}
PLAUSIBLE = {"response": {"plausible_values": "pv*"}}


def wide():
    """The three values lie far apart, so that their variance shows."""
    frame = people(200).assign(psu=np.arange(200) % 20)
    return frame.assign(**{f"pv{m}": frame.y + m - 2 for m in (1, 2, 3)})


def long():
    """Sex is imputed for the first ten."""
    frame = wide()
    sexes = {m: frame.sex.mask(frame.index < 10, ["female", "male"][m % 2]) for m in (1, 2, 3)}
    each = [frame.assign(imp=m, y=frame[f"pv{m}"], sex=sex) for m, sex in sexes.items()]
    return pd.concat(each, ignore_index=True).drop(columns=["pv1", "pv2", "pv3"])


def analysis_of(frame, folder, data, cubes=None, **sections):
    frame.to_csv(path := folder / "survey.csv", index=False)
    data = {"path": str(path), "weights": "w", **data}
    return parse_analysis({"data": data, "cubes": cubes or {"table": TABLE}, **sections})


def test_a_subpopulation_may_hold_other_people_in_each_imputation(tmp_path, client):
    frame, data = long(), STACKED | {"subpopulation": {"sex": "male"}, "partition_rows": 300}
    results = results_of(analysis_of(frame, tmp_path, data), tmp_path / "run", client)
    asked = {"by": {"sex": ["male"]}, "figures": "total", "imputation": "imp"}
    with pytest.warns(match="off its axis"):
        expected = estimate(None, frame, frame.y, SurveyDesign.of(frame.w), **asked)
    found = [results.cubes["table"][name].item() for name in ("total", "total_se")]
    assert found == pytest.approx([expected.value[0], expected.se[0]])
    assert results.record.data["partitions"]


@pytest.mark.parametrize(
    ("frame", "data", "model"),
    [
        (wide(), PLAUSIBLE, FOREST | {"random_state": 1}),
        (long(), STACKED | {"psu": "psu"}, {"kind": "linear"}),
    ],
    ids=["forest", "linear"],
)
def test_a_model_is_fitted_to_them_all(frame, data, model, tmp_path, client):
    cubes = {"table": TABLE | {"estimator": "model"}}
    data, sections = data | {"covariates": ["sex", "age"]}, {"bootstrap": {"replicates": 6}}
    analysis = analysis_of(frame, tmp_path, data, cubes, model=model, **sections)
    cube = results_of(analysis, tmp_path / "run", client).cubes["table"]
    values, design = PlausibleValues(wide().filter(like="pv")), SurveyDesign.of(wide().w)
    direct = estimate(None, wide(), values, design, by="sex")
    # The first value alone is 1 too low. A forest's band also counts its smoothing.
    assert cube["mean"].values.mean() == pytest.approx(direct.value.mean(), abs=0.15)
    np.testing.assert_allclose(cube["mean_se"].values / direct.se, 1.2, atol=0.35)
    assert cube.attrs["imputations"] == 3


@pytest.mark.parametrize(
    ("frame", "data", "message"),
    [
        (long()[:-2], STACKED, "'imp': The imputations have unequal rows: imputation 3 has 198"),
        (long().assign(imp=1), STACKED, "only 1 imputation"),
        (long().assign(imp=long().imp.drop(5)), STACKED, "'imp', row 7: The imputation is missing"),
        (long().assign(y=long().y[3:]), STACKED, "'y' is missing in 3 rows of imputation 1"),
        (
            long().assign(imp=long().imp - 1, sex=long().sex[10:]),
            STACKED,
            r"original data.*subpopulation = { imp = \[1, 2\] }",
        ),
        (wide().assign(pv2=wide().pv2[1:]), PLAUSIBLE, "'pv2', row 2: this plausible value is"),
        (wide().assign(pv1_read=1), PLAUSIBLE, "'pv1' and 'pv1_read' are not numbered alike"),
        (wide(), {"response": {"plausible_values": ["pv1"]}}, "only 1 plausible value"),
        (wide(), PLAUSIBLE | {"covariates": ["pv2"]}, "'pv2' is one of them"),
        (wide(), {"response": {"plausible_values": "pv*", "value": "y"}}, "in place of `value`"),
    ],
)
def test_bad_input_is_refused_with_its_cause(frame, data, message, tmp_path):
    with pytest.raises(InputError, match=message):
        prepare(analysis_of(frame, tmp_path, data), tmp_path / "run")


def test_only_a_model_needs_the_rows_in_one_order(tmp_path):
    frame = long().sample(frac=1, random_state=0)
    prepare(analysis_of(frame, tmp_path, STACKED), tmp_path / "run")
    analysis = analysis_of(frame, tmp_path, STACKED | {"covariates": ["age"]}, model=FOREST)
    with pytest.raises(InputError, match="different orders"):
        prepare(analysis, tmp_path / "run")
