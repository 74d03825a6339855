"""A forest in a run. Its trees grow in shards, which are groups of trees that one task grows."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from distributed import Future

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs, Outputs, Stage
from ctm_pipeline.cluster.subtasks import map_from_task
from ctm_pipeline.cluster.workers import Workers
from ctm_pipeline.models import forest_stages
from ctm_pipeline.models.cost import Cost, Work
from ctm_pipeline.models.model import (
    Model,
    fit_once,
    planned,
    store_rows,
)
from ctm_pipeline.models.predictors import ForestPredictor, Predictor
from ctm_pipeline.models.scores import Scores, score_rows
from ctm_pipeline.models.tree import TreeKind
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.stored_model import StoredModel, plan_in
from ctm_pipeline.tables.reading import as_list
from ctmcore.figures.populations import BLOCK_QUERIES
from ctmcore.forest.centering import CENTERING_ROWS
from ctmcore.forest.importance import rows_for_importance
from ctmcore.forest.plan import trees_per_shard
from ctmcore.forest.tuning import LEAF_GROWTH, PILOT_ROWS
from ctmcore.trees.flat_trees import Forest


class ForestKind(Model):
    name = "Transformation forest"
    method = (
        "The whole distribution of {response} was estimated by a transformation forest of "
        "{n_estimators:,} trees. Each tree splits where the distribution changes in any way, not "
        "only in its mean. For a prediction, a transformation model is fitted by maximum "
        "likelihood to the rows that share its leaves."
    )
    citation = TreeKind.citation
    takes_any_missing = True

    def stages(self) -> dict[str, Stage]:
        return {"plan": _plan, "trees": _trees}

    def has_coefficients(self, analysis: Analysis) -> bool:
        return bool(analysis.model.arguments.get("shift"))

    def later_stages(self, analysis: Analysis) -> dict[str, Stage]:
        stages: dict[str, Stage] = {}
        if any(cube.store_weights for cube in analysis.cubes.values()):
            stages["weights"] = partial(forest_stages.weights, self._sharded)
        if self.has_coefficients(analysis):
            stages["effects"] = forest_stages.effects
        if analysis.importance.enabled:
            stages["importance"] = partial(forest_stages.importance, self._sharded)
        return stages

    def predictor(self, model: StoredModel, workers: Workers) -> Predictor:
        # A small forest is stored as one file, which the workers then hold whole.
        return (ForestPredictor if model.shards else Predictor)(workers, model)

    def held_out(
        self, inputs: Inputs, executor: RunExecutor, rows: np.ndarray
    ) -> tuple[str, Sequence[Scores]]:
        def out_of_bag(part: np.ndarray) -> Future:
            return self._sharded(inputs, executor).out_of_bag(part)

        return "out of bag", score_rows(inputs, executor, "out-of-bag", rows, out_of_bag)

    def cost(self, rows: int, columns: int, settings: dict[str, Any]) -> Cost:
        trees, leaf = settings["n_estimators"], settings["min_samples_leaf"]
        is_tuned = "auto" in map(settings.get, ("min_samples_leaf", "center", "log", "link"))
        leaf = 25 * max(1, rows / PILOT_ROWS) ** LEAF_GROWTH if leaf == "auto" else leaf
        in_bag = (settings["subsample"] or 0.632) * rows
        depth = min(math.log2(2 + in_bag / leaf), settings["max_depth"] or math.inf)
        growing = trees * in_bag * depth * (35e-9 + 1.4e-9 * columns)
        may_center = settings["center"] is not False
        # A treatment's propensity and the prognosis each take about as long as a mean.
        shift = as_list(settings["shift"] or ()) if settings["adjust"] else ()
        means = may_center + len(shift) + bool(shift)
        centering = means * min(rows, CENTERING_ROWS) ** 0.7 * (0.5e-3 + 0.5e-4 * columns)
        tuning = is_tuned * min(rows, PILOT_ROWS) * (0.15e-3 + 0.007e-3 * columns)
        query = 40e-6 + 12e-6 * means + trees * (0.15e-6 + 2e-9 * leaf)
        permuted = (columns + 1) * min(rows, rows_for_importance(rows, columns))
        stages = {
            "plan": Work(rows * columns * 0.3e-6 + centering + tuning),
            "trees": Work(growing, trees / trees_per_shard(rows)),
            "importance": Work(permuted * query, permuted / BLOCK_QUERIES),
        }
        return Cost(stages, growing + centering, query, size=trees * in_bag * (4 + 40 / leaf))

    def _sharded(self, inputs: Inputs, executor: RunExecutor) -> ForestPredictor:
        """During a run the forest is always in shards."""
        return cast(ForestPredictor, self.shared_predictor(inputs, executor))


def _plan(inputs: Inputs, executor: RunExecutor) -> Outputs:
    arguments = inputs.estimator, store_rows(inputs, executor), inputs.chosen, map_from_task
    return Outputs(warnings=fit_once(executor, executor.block("plan"), planned, *arguments))


def _trees(inputs: Inputs, executor: RunExecutor) -> Outputs:
    plan = executor.block("plan")
    ranges = executor.workers.call(_shards, plan)
    shards = executor.within("trees").cached_map("shard", _grow, ranges, plan).blocks
    return forest_stages.described(executor, StoredModel(plan, tuple(shards)))


def _shards(plan: Block) -> list[range]:
    return plan_in(plan).shards


def _grow(trees: range, plan: Block) -> Forest:
    return plan_in(plan).grow(trees)
