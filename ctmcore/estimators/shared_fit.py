"""A fitted model and its rows, as the pieces of an executor's map reach them."""

import pandas as pd

from ctmcore.base.executor import Shared
from ctmcore.data.rows import Training
from ctmcore.distributions.distribution import Distribution
from ctmcore.estimators.base import DistributionEstimator


class SharedFit:
    """In Python, each method gives the thing itself. A run's gives handles into its store."""

    def __init__(self, model: DistributionEstimator, *imputations: Training) -> None:
        self._model, self._imputations = model, imputations

    def of_imputation(self, number: int) -> "SharedFit":
        """The same model, whose `training` rows are those of one imputation."""
        return SharedFit(self._model, self._imputations[number])

    @property
    def model(self) -> DistributionEstimator:
        """The model in this process. It tells its settings and can refit, but may not predict."""
        return self._model

    def to_predict(self) -> Shared[DistributionEstimator]:
        return self._model

    def to_refit(self) -> Shared[DistributionEstimator]:
        """It may lack what a refit does not need, such as a forest's trees."""
        return self._model

    def training(self) -> Shared[Training]:
        return self._imputations[0]

    def fitted_alone(self) -> Shared[DistributionEstimator] | None:
        """The fit to all rows of this imputation and no other, if there is one at hand."""
        return None

    def distribution(self, rows: pd.DataFrame) -> Distribution:
        """The rows' distributions, to be put into a piece. In a run they are still under way."""
        return self._model.predict_distribution(rows)
