"""A linear transformation model in a run. Its standard errors follow the survey's design."""

import pandas as pd

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs, Outputs
from ctm_pipeline.dataset.resampling import coefficient_design
from ctm_pipeline.dataset.stored import StoredRows
from ctm_pipeline.models.model import Model, settled, store_rows
from ctmcore.estimators.linear import TransformationModel
from ctmcore.survey.designs import Design


class LinearKind(Model[TransformationModel]):
    name = "Linear transformation model"
    method = (
        "A linear transformation model was fitted by maximum likelihood: a smooth, increasing "
        "transformation of {response} is shifted by a linear function of the covariates."
    )
    citation = "Hothorn, Möst and Bühlmann (2018), doi:10.1111/sjos.12291"

    def has_coefficients(self, analysis: Analysis) -> bool:
        return True

    def tables(self, fitted: TransformationModel) -> dict[str, pd.DataFrame]:
        return {"tables/coefficients": fitted.summary().rename_axis("term")}

    def _fit(self, inputs: Inputs, executor: RunExecutor) -> Outputs:
        designs = [coefficient_design(inputs.analysis, each) for each in inputs.dataset.imputations]
        if designs[0] is None:
            return super()._fit(inputs, executor)
        rows = store_rows(inputs, executor)
        made = self.fit_whole(executor, _fit, settled(inputs), rows, designs)
        return made | Outputs(warnings=list(inputs.dataset.design.cautions()))


def _fit(
    estimator: TransformationModel, rows: StoredRows, designs: list[Design]
) -> TransformationModel:
    X, y, *_ = rows.to_fit()
    return estimator.fit_survey(X, y, designs)
