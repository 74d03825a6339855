"""Fitting: a forest in shards, a boosted model after its folds, any other in one task."""

import dataclasses
import json
import warnings
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from ctm_pipeline.base.frames import as_group
from ctm_pipeline.dataset.resampling import coefficient_design
from ctm_pipeline.models.stored_model import StoredData, StoredModel, plan_in
from ctm_pipeline.stages.context import Run
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.cache import load_once
from ctmcore.base.errors import FitWarning
from ctmcore.inference import SurveyDesign


def plan(run: Run) -> None:
    """Encode the data and make the choices that all trees or folds share."""
    run.keep(run.data.block, lambda: StoredData.encode(run.dataset))
    _fit_once(run, run.block("plan"), _plan, run.estimator, run.data)


def trees(run: Run) -> None:
    planned, folder = run.block("plan"), run.folder("trees")
    ranges, settings = run.workers.call(_shards_and_settings, planned)
    tasks = {folder.block(f"shard-{n:05}"): (planned, trees) for n, trees in enumerate(ranges)}
    run.compute(_grow, tasks)
    run.model = StoredModel(planned, tuple(tasks))
    run.record.model.settings = settings


def folds(run: Run) -> None:
    """Cross-validate the number of boosting iterations."""
    run.compute(_fold_risk, {block: (run.block("plan"), fold) for fold, block in _folds(run)})


def boost(run: Run) -> None:
    risks = [block for _, block in _folds(run)]
    _fit_once(run, run.block("model"), _boost, run.block("plan"), risks)
    _adopt(run)


def fit(run: Run) -> None:
    run.keep(run.data.block, lambda: StoredData.encode(run.dataset))
    design = coefficient_design(run.analysis, run.dataset)
    _fit_once(run, run.block("model"), _fit, run.estimator, run.data, design)
    if design is not None and (lonely := np.count_nonzero(design.psus_per_stratum == 1)):
        run.warn(
            f"{lonely:,} of {len(design.psus_per_stratum):,} strata have only one PSU. For the "
            "standard errors of coefficients, it is compared with the whole sample, which is "
            "cautious."
        )
    _adopt(run)


def _folds(run: Run) -> list[tuple[int, Block]]:
    numbers = run.workers.call(_fold_numbers, run.block("plan"))
    return [(fold, run.folder("folds").block(f"fold-{fold:05}")) for fold in numbers]


def _fit_once(run: Run, block: Block, function: Callable[..., Any], *arguments: Any) -> None:
    """Store a fit and, after it, its warnings, which a run that reuses it must repeat."""
    cautions = run.block(f"{block.place.name}-warnings")
    if not block.is_sound():
        cautions.marker.remove()
    run.compute(_save_fit, {cautions: (block, function, *arguments)})
    run.blocks[block] = None
    for text in cautions.load():
        run.warn(text)


def _adopt(run: Run) -> None:
    run.model = StoredModel(run.block("model"))
    settings, tables = run.workers.call(_describe, run.model, run.analysis.model.kind)
    run.record.model.settings = settings
    run.groups |= {path: as_group(table) for path, table in tables.items()}


def _save_fit(block: Block, function: Callable[..., Any], *arguments: Any) -> list[str]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        block.save(function(*arguments))
    return [str(item.message) for item in caught if issubclass(item.category, FitWarning)]


def _plan(estimator: Any, stored: StoredData) -> tuple[Any, Any]:
    data = stored.read()
    return estimator, estimator.plan(data.X, data.response, data.weights, data.groups)


def _fit(estimator: Any, stored: StoredData, design: SurveyDesign | None) -> Any:
    data = stored.read()
    if design is not None:
        return clone(estimator).fit_survey(data.X, data.response, design)
    return clone(estimator).fit(data.X, data.response, data.weights, data.groups)


def _shards_and_settings(planned: Block) -> tuple[list[range], dict[str, Any]]:
    estimator, plan = load_once(planned)
    return plan.shards, _settings(estimator, plan.settings)


def _grow(planned: Block, trees: range) -> Any:
    return plan_in(planned).grow(trees)


def _fold_numbers(planned: Block) -> range:
    return plan_in(planned).folds


def _fold_risk(planned: Block, fold: int) -> np.ndarray:
    return plan_in(planned).fold_risk(fold)


def _boost(planned: Block, risks: list[Block]) -> Any:
    estimator, plan = load_once(planned)
    return estimator.assemble(plan, plan.fit([block.load() for block in risks]))


def _describe(model: StoredModel, kind: str) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """The settings in force, and the tables that people read, by their paths in the results."""
    fitted = model.load()
    if kind == "linear":
        tables = {"tables/coefficients": fitted.summary().rename_axis("term")}
    elif kind == "tree":
        tables = {"tables/leaves": fitted.leaves(), "tables/nodes": fitted.nodes()}
    else:
        importance = fitted.importance().rename_axis("term")
        tables = {"tables/risk_path": fitted.risk_path(), "importance": importance}
    return _settings(fitted, getattr(fitted, "settings_", None)), tables


def _settings(estimator: Any, resolved: Any) -> dict[str, Any]:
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
