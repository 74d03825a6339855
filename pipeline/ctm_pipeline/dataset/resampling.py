"""The [bootstrap] section checked against the data, and the survey designs that a run uses."""

from typing import Any

import numpy as np

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.analysis.bootstrap import BootstrapSpec
from ctm_pipeline.base.section import nearest_or_choices
from ctm_pipeline.dataset import Dataset
from ctmcore.base.errors import InputError
from ctmcore.inference import Design, ReplicateWeights, SurveyDesign, design_for

_TRAILING_AXES = ("quantile", "threshold")


def check_bootstrap(analysis: Analysis) -> None:
    """Raise an InputError for a [bootstrap] that is wrong whatever the data file holds."""
    spec = analysis.bootstrap
    if spec is None:
        return
    if not analysis.cubes:
        raise InputError("[bootstrap] gives bands to cubes, but there is none. Add a [cubes.NAME].")
    axes = dict.fromkeys(column for cube in analysis.cubes.values() for column in cube.over)
    if spec.simultaneous is not None and spec.simultaneous not in [*axes, *_TRAILING_AXES]:
        raise InputError(
            f"[bootstrap] simultaneous: no cube has the axis {spec.simultaneous!r}. "
            + nearest_or_choices(spec.simultaneous, [*axes, *_TRAILING_AXES])
        )
    data = analysis.data
    if spec.kind == "replicate_weights" and not (data.replicate_weights and data.weights):
        raise InputError(
            '[bootstrap] kind = "replicate_weights" needs [data] weights and replicate_weights'
        )


def survey_design(spec: BootstrapSpec | None, dataset: Dataset, estimator: Any) -> Design | None:
    """The design of the analyzed rows; None unless replicates come from a design."""
    if spec is None or spec.kind == "parametric":
        return None
    columns = dataset.design
    try:
        with dataset.naming_rows():
            if columns.replicate_weights is not None and spec.method is not None:
                design: Design = ReplicateWeights.of(
                    dataset.row_weights,
                    columns.replicate_weights,
                    spec.method,
                    fay=spec.fay,
                    scale=spec.scale,
                    degrees_of_freedom=spec.degrees_of_freedom,
                )
            else:
                design = _strata_and_psus(dataset, spec.lonely_psu or "fail")
        design.count(spec.replicates)
        return design_for(estimator, design)
    except InputError as error:
        raise InputError(f"[bootstrap] {error}") from None


def coefficient_design(analysis: Analysis, dataset: Dataset) -> SurveyDesign | None:
    """The design behind the standard errors of coefficients, if the data have one."""
    if not (analysis.data.strata or analysis.data.psu):
        return None
    try:
        # Not the choice in [bootstrap], so that changing that section never changes the fit.
        return _strata_and_psus(dataset, "adjust")
    except InputError as error:
        raise InputError(f"[data] strata and psu: {error}") from None


def _strata_and_psus(dataset: Dataset, lonely_psu: str) -> SurveyDesign:
    columns = dataset.design
    everyone = np.zeros(len(columns.analyzed))
    everyone[columns.analyzed] = dataset.row_weights
    whole = SurveyDesign.of(everyone, columns.strata, columns.psu, lonely_psu)
    return whole.subset(columns.analyzed)
