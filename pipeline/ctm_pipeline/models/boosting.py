"""A boosted model in a run: the folds that choose its number of steps, and then one fit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs, Outputs, Stage
from ctm_pipeline.models.cost import Cost, Work
from ctm_pipeline.models.model import Model, fit_once, planned, settled, store_rows
from ctm_pipeline.models.scores import Scores, scores
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.cache import load_once
from ctm_pipeline.store.stored_model import plan_in
from ctmcore.estimators.boosted import BoostedCTM

_PASSES_IN_STRIDES = 50


class BoostingKind(Model[BoostedCTM]):
    name = "Boosted transformation model"
    method = (
        "The whole distribution of {response} was estimated by a conditional transformation model: "
        "a sum of smooth terms in the response and the covariates, fitted by boosting with the "
        "{loss} loss."
    )
    citation = "Hothorn, Kneib and Bühlmann (2014), doi:10.1111/rssb.12017"
    unasked_choices = ("strides",)

    def stages(self) -> dict[str, Stage]:
        return {"plan": _plan, "folds": _cross_validate, "fit": self._fit}

    def held_out(
        self, inputs: Inputs, executor: RunExecutor, rows: np.ndarray
    ) -> tuple[str, Sequence[Scores]]:
        plan, inner = executor.block("plan"), executor.within("cross-validation", len(rows))
        if (count := executor.workers.call(_fold_count, plan)) < 2:
            return super().held_out(inputs, executor, rows)
        given = plan, inputs.earlier.settings["n_iter"], rows
        return "cross-validation", inner.cached_map("fold", _fold_scores, range(count), *given)

    def tables(self, fitted: BoostedCTM) -> dict[str, pd.DataFrame]:
        importance = fitted.importance().rename_axis("term")
        return {"tables/risk_path": fitted.risk_path(), "importance": importance}

    def cost(self, rows: int, columns: int, settings: dict[str, Any]) -> Cost:
        is_tuned = settings["n_iter"] == "auto"
        passes = min(settings["max_iter"], _PASSES_IN_STRIDES) if is_tuned else settings["n_iter"]
        terms = len(settings["terms"] or range(columns))
        grid = settings["grid"] if isinstance(settings["grid"], int) else len(settings["grid"])
        fit = passes * rows * grid * (3e-9 + 0.6e-9 * terms)
        folds = settings["cv"] if is_tuned else 0
        return Cost(
            stages={"folds": Work(folds * fit, folds), "fit": Work(fit)},
            refit=fit,
            query=50e-6,
            size=1e5 * terms,
        )

    def _fit(self, inputs: Inputs, executor: RunExecutor) -> Outputs:
        risks, chosen = _risks(executor), inputs.chosen
        return self.fit_whole(executor, _boost, executor.block("plan"), risks, chosen)


def _plan(inputs: Inputs, executor: RunExecutor) -> Outputs:
    # A rerun still cross-validates, because the folds' risk is one of the results.
    estimator, rows = settled(inputs, but="n_iter"), store_rows(inputs, executor)
    return Outputs(warnings=fit_once(executor, executor.block("plan"), planned, estimator, rows))


def _cross_validate(inputs: Inputs, executor: RunExecutor) -> Outputs:
    plan = executor.block("plan")
    folds = executor.workers.call(_fold_numbers, plan)
    executor.within("folds").cached_map("fold", _fold_risk, folds, plan)
    return Outputs()


def _risks(executor: RunExecutor) -> list[Block]:
    folds = executor.workers.call(_fold_numbers, executor.block("plan"))
    return [executor.within("folds").block(f"fold-{fold:05}") for fold in folds]


def _fold_numbers(plan: Block) -> range:
    return plan_in(plan).folds


def _fold_count(plan: Block) -> int:
    return plan_in(plan).n_folds


def _fold_risk(fold: int, plan: Block) -> np.ndarray:
    return plan_in(plan).fold_risk(fold)


def _boost(stored: Block, risks: list[Block], chosen: Mapping[str, Any]) -> BoostedCTM:
    estimator, plan = load_once(stored)
    return estimator.assemble(plan, plan.fit([block.load() for block in risks], chosen))


def _fold_scores(fold: int, stored: Block, n_iter: int, wanted: np.ndarray) -> Scores:
    plan = plan_in(stored)
    rows, distribution = plan.held_out(fold, n_iter)
    kept = np.isin(rows, wanted)
    return scores((rows[kept], distribution[kept], plan.sample.response[rows[kept]]))
