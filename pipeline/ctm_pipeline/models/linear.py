"""A linear transformation model in a run. Its standard errors follow the survey's design."""

from typing import Any

import numpy as np
import pandas as pd

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.cluster.stage import Inputs, Outputs
from ctm_pipeline.cluster.tasks import Tasks
from ctm_pipeline.dataset import Dataset
from ctm_pipeline.dataset.resampling import coefficient_design
from ctm_pipeline.dataset.stored import StoredRows
from ctm_pipeline.models.model import Model, settled, store_rows
from ctmcore.inference import SurveyDesign


class Linear(Model):
    name = "Linear transformation model"
    method = (
        "A linear transformation model was fitted by maximum likelihood: a smooth, increasing "
        "transformation of {response} is shifted by a linear function of the covariates."
    )
    citation = "Hothorn, Möst and Bühlmann (2018), doi:10.1111/sjos.12291"

    def check(self, analysis: Analysis, dataset: Dataset) -> None:
        coefficient_design(analysis, dataset)

    def tables(self, fitted: Any) -> dict[str, pd.DataFrame]:
        return {"tables/coefficients": fitted.summary().rename_axis("term")}

    def _fit(self, inputs: Inputs, tasks: Tasks) -> Outputs:
        design = coefficient_design(inputs.analysis, inputs.dataset)
        if design is None:
            return super()._fit(inputs, tasks)
        made = self.fit_whole(tasks, _fit, settled(inputs), store_rows(inputs, tasks), design)
        lonely = np.count_nonzero(design.psus_per_stratum == 1)
        caution = (
            f"{lonely:,} of {len(design.psus_per_stratum):,} strata have only one PSU. For the "
            "standard errors of coefficients, it is compared with the whole sample, which is "
            "cautious."
        )
        return made | Outputs(warnings=[caution] if lonely else [])


def _fit(estimator: Any, rows: StoredRows, design: SurveyDesign) -> Any:
    data = rows.read()
    return estimator.fit_survey(data.X, data.response, design)
