"""A run's fitted model and rows. Workers read both from the store, so only handles travel."""

from typing import cast

import pandas as pd

from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs
from ctm_pipeline.dataset.stored import StoredRows
from ctm_pipeline.models.kinds import model_of
from ctm_pipeline.models.model import store_rows
from ctmcore.base.executor import Handle
from ctmcore.data.rows import Training
from ctmcore.distributions.distribution import Distribution
from ctmcore.estimators.base import DistributionEstimator
from ctmcore.estimators.shared_fit import SharedFit


class StoredFit(SharedFit):
    def __init__(self, inputs: Inputs, executor: RunExecutor, imputation: int = 0) -> None:
        self._inputs, self._executor, self._imputation = inputs, executor, imputation

    def of_imputation(self, number: int) -> "StoredFit":
        return StoredFit(self._inputs, self._executor, number)

    @property
    def model(self) -> DistributionEstimator:
        return self._inputs.model.for_refits()

    def to_predict(self) -> Handle[DistributionEstimator]:
        return Handle(self._inputs.model.load)

    def to_refit(self) -> Handle[DistributionEstimator]:
        return Handle(self._inputs.model.for_refits)

    def training(self) -> Handle[Training]:
        rows = store_rows(self._inputs, self._executor)
        return Handle(StoredRows(rows.block, self._imputation).load)

    def fitted_alone(self) -> Handle[DistributionEstimator] | None:
        fits = self._inputs.model.of_imputations
        return Handle(fits[self._imputation].load) if fits else None

    def distribution(self, rows: pd.DataFrame) -> Distribution:
        predictor = model_of(self._inputs.analysis).shared_predictor(self._inputs, self._executor)
        # Dask replaces a future in a piece by its result.
        return cast(Distribution, predictor.distribution(rows))
