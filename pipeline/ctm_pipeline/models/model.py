"""What a run asks of a kind of model. Each kind has one subclass, in a module of its own."""

import dataclasses
import json
import warnings
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, ClassVar, Generic, TypeVar, cast

import numpy as np
import pandas as pd
from sklearn.base import clone

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.base.frames import as_group
from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs, Outputs, Stage
from ctm_pipeline.cluster.workers import Workers
from ctm_pipeline.dataset import Dataset
from ctm_pipeline.dataset.stored import StoredRows
from ctm_pipeline.models.cost import Cost, Work
from ctm_pipeline.models.predictors import Predictor
from ctm_pipeline.models.scores import Scores, fold_scores
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.stored_model import StoredModel
from ctmcore.base.errors import FitWarning
from ctmcore.base.executor import Handle
from ctmcore.distributions.family import Family
from ctmcore.estimators.base import DistributionEstimator
from ctmcore.estimators.boosted import BoostedCTM
from ctmcore.estimators.forest import TransformationForest
from ctmcore.estimators.held_out import folds_of

Planning = TransformationForest | BoostedCTM
"""The estimators whose fit is split into a plan and blocks."""
Fitted = TypeVar("Fitted", bound=DistributionEstimator)


class Model(Generic[Fitted]):
    """The defaults suit a model that one task fits, and that each worker can hold whole."""

    name: ClassVar[str]
    method: ClassVar[str]
    """Sentences for the report. They may use {response}, and any setting by its name."""
    citation: ClassVar[str]
    takes_any_missing: ClassVar[bool] = False
    """Whether every covariate may be missing in a prediction, whatever the training rows held."""
    unasked_choices: ClassVar[tuple[str, ...]] = ()
    """The switches that a fit may turn on and no argument stands for. A rerun keeps them too."""

    def check(self, analysis: Analysis, dataset: Dataset) -> None:
        """Raise an InputError for what only this kind cannot use, before any work starts."""

    def has_coefficients(self, analysis: Analysis) -> bool:
        """Whether the run gives a table of effects whose standard errors follow the design."""
        return False

    def stages(self) -> dict[str, Stage]:
        """The stages that fit. The last one's outputs hold the model and its settings."""
        return {"fit": self._fit}

    def later_stages(self, analysis: Analysis) -> dict[str, Stage]:
        """The stages that only this kind has, which follow the cubes."""
        return {}

    def predictor(self, model: StoredModel, workers: Workers) -> Predictor:
        return Predictor(workers, model)

    def rows_to_check(self, inputs: Inputs, executor: RunExecutor) -> np.ndarray:
        """The rows that `held_out` can be asked for, in order."""
        return np.arange(len(inputs.dataset))

    def held_out(
        self, inputs: Inputs, executor: RunExecutor, rows: np.ndarray
    ) -> tuple[str, Sequence[Scores]]:
        """The name of a method, and the scores of `rows` by fits that did not see them."""
        folds = folds_of(inputs.dataset.groups, len(inputs.dataset), inputs.seed)
        given = Handle(inputs.model.for_refits), Handle(store_rows(inputs, executor).load)
        inner, numbers = executor.within("cross-validation", len(rows)), np.unique(folds[rows])
        pieces = [(folds == number, rows[folds[rows] == number]) for number in numbers]
        return "cross-validation", inner.cached_map("fold", fold_scores, pieces, *given)

    def tables(self, fitted: Fitted) -> dict[str, pd.DataFrame]:
        """The tables that people read of a fitted estimator, by their paths in the results."""
        return {}

    def cost(self, rows: int, columns: int, settings: dict[str, Any]) -> Cost:
        fit = rows * (2e-6 + 0.5e-6 * columns)
        return Cost({"fit": Work(fit)}, refit=fit, query=20e-6, size=1e5)

    def shared_predictor(self, inputs: Inputs, executor: RunExecutor) -> Predictor:
        """One for all stages. Ask only with rows at hand, so that a resumed run loads no model."""
        return executor.held(inputs.model, lambda: self.predictor(inputs.model, executor.workers))

    def _fit(self, inputs: Inputs, executor: RunExecutor) -> Outputs:
        return self.fit_whole(executor, fit_in_one, settled(inputs), store_rows(inputs, executor))

    def fit_whole(
        self, executor: RunExecutor, function: Callable[..., Any], *arguments: Any
    ) -> Outputs:
        """Store the fitted estimator that `function(*arguments)` returns, and describe it."""
        model = StoredModel(executor.block("model"))
        cautions = fit_once(executor, model.block, function, *arguments)
        return self.described(executor, model) | Outputs(warnings=cautions)

    def described(self, executor: RunExecutor, model: StoredModel) -> Outputs:
        """A stored model with its settings and its tables."""
        settings, tables = executor.workers.call(self._describe, model)
        return Outputs(model, settings, {path: as_group(table) for path, table in tables.items()})

    def _describe(self, model: StoredModel) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
        fitted = model.load()
        tables = self.tables(cast(Fitted, fitted)) | spike_table(fitted.family_)
        return settings_in_force(fitted, getattr(fitted, "settings_", None)), tables


def spike_table(family: Family) -> dict[str, pd.DataFrame]:
    """The response's spikes and bounds by their path in the results, if the model has any."""
    table = family.scale.table() if family.scale else pd.DataFrame()
    return {"tables/spikes": table} if len(table) else {}


def settled(inputs: Inputs, but: str = "") -> DistributionEstimator:
    """The unfitted estimator. In a rerun, each "auto" except `but` takes its recorded value."""
    estimator = clone(inputs.estimator)
    names = inputs.chosen.keys() & estimator.get_params(deep=False).keys() - {but}
    return estimator.set_params(**{name: inputs.chosen[name] for name in names})


def store_rows(inputs: Inputs, executor: RunExecutor) -> StoredRows:
    executor.keep(inputs.rows.block, lambda: StoredRows.encode(inputs.dataset))
    return inputs.rows


def fit_once(
    executor: RunExecutor, block: Block, function: Callable[..., Any], *given: Any
) -> list[str]:
    """Store a fit and return its warnings. They are stored too, for a run that reuses the fit."""
    cautions = executor.block(f"{block.path.name}-warnings")
    if not block.is_sound():
        cautions.marker.remove()
    executor.store(_save_fit, {cautions: (block, function, *given)})
    executor.stored[block] = None
    return cautions.load()


def planned(estimator: Planning, rows: StoredRows, *options: Any) -> tuple[Planning, Any]:
    """The estimator with its plan: the encoded rows, and the choices that all its blocks share."""
    return estimator, estimator.plan(*rows.to_fit(), *options)


def settings_in_force(estimator: DistributionEstimator, resolved: Any) -> dict[str, Any]:
    """The arguments as JSON values, with the automatic ones replaced by what was chosen."""
    settings = estimator.get_params(deep=False)
    settings.pop("terms", None)  # They are in the record's analysis, as they were written.
    settings |= dataclasses.asdict(resolved) if resolved else {}
    named = {
        name: value.name.lower() if isinstance(value, Enum) and value.name else value
        for name, value in settings.items()
    }
    # Zarr's attributes must be strict JSON, which has no infinity.
    return json.loads(json.dumps(named, default=lambda array: array.tolist()), parse_constant=str)


def fit_in_one(estimator: DistributionEstimator, rows: StoredRows) -> DistributionEstimator:
    return clone(estimator).fit(*rows.to_fit())


def _save_fit(block: Block, function: Callable[..., Any], *arguments: Any) -> list[str]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        block.save(function(*arguments))
    return [str(item.message) for item in caught if issubclass(item.category, FitWarning)]
