"""The stages that only a forest has: weights of rows, average effects, and importance."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from distributed import Future
from scipy.sparse import csr_array

from ctm_pipeline.base.frames import as_group
from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs, Outputs
from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.dataset.resampling import coefficient_design
from ctm_pipeline.models.model import settings_in_force, spike_table
from ctm_pipeline.models.predictors import ForestPredictor
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.cache import load_once
from ctm_pipeline.store.stored_model import StoredModel, plan_in
from ctmcore.base.executor import blocks
from ctmcore.base.persistence import OnDemand
from ctmcore.effects.summary import EffectSummary, effect_cautions
from ctmcore.forest.importance import Batch, Permutations
from ctmcore.survey.designs import Design

PredictorOf = Callable[[Inputs, RunExecutor], ForestPredictor]

# A row of weights may have an entry for every training row.
_WEIGHT_BLOCK_QUERIES = 500


def described(executor: RunExecutor, model: StoredModel) -> Outputs:
    """A grown forest with its settings and its tables, which the plan alone gives."""
    settings, tables = executor.workers.call(_describe_plan, model.block)
    return Outputs(model, settings, {path: as_group(table) for path, table in tables.items()})


def weights(predictor: PredictorOf, inputs: Inputs, executor: RunExecutor) -> Outputs:
    """Each block holds the data and indices of some queries' weights, and how many each has."""

    def pieces(cube: Cube) -> OnDemand:
        def piece(block: slice) -> Future:
            assert cube.shell.queries is not None
            rows = cube.shell.queries.rows(np.arange(cube.queries)[block])
            return predictor(inputs, executor).row_weights(rows)

        return OnDemand(piece, blocks(cube.queries, _WEIGHT_BLOCK_QUERIES))

    stored = {
        name: executor.within("weights", cube.key).cached_map("block", _weight_block, pieces(cube))
        for name, cube in inputs.cubes.items()
        if cube.spec.store_weights
    }
    return Outputs(weights={name: each.blocks for name, each in stored.items()})


def effects(inputs: Inputs, executor: RunExecutor) -> Outputs:
    """The average effect of each shift term, and the tests of whether it varies."""
    design = coefficient_design(inputs.analysis, inputs.dataset)
    averages, tests = executor.workers.call(_summarize_effects, inputs.model.block, design)
    return effect_tables(inputs, averages, tests)


def effect_tables(inputs: Inputs, averages: pd.DataFrame, tests: pd.DataFrame) -> Outputs:
    tables = {"tables/average_effects": averages, "tables/heterogeneity": tests.reset_index(1)}
    cautions = [*effect_cautions(averages), *inputs.dataset.design.cautions()]
    groups = {path: as_group(table) for path, table in tables.items()}
    return Outputs(groups=groups, warnings=cautions)


def importance(predictor: PredictorOf, inputs: Inputs, executor: RunExecutor) -> Outputs:
    """The out-of-bag log-likelihood that is lost when a covariate is shuffled."""
    dataset, asked = inputs.dataset, inputs.analysis.importance.rows
    work = executor.workers.call(_permutations, inputs.model.block, asked)

    def out_of_bag(rows: np.ndarray, batch: Batch) -> Future:
        return predictor(inputs, executor).out_of_bag(rows, batch)

    table = work.importance(out_of_bag, dataset.response, dataset.row_weights, executor)
    if table is None:
        return Outputs(warnings=["No row was ever out of bag, so there is no importance."])
    group = as_group(table).assign_attrs(rows=len(work.rows), rows_limit=work.limit)
    return Outputs(groups={"importance": group})


def _describe_plan(stored: Block) -> tuple[dict[str, Any], dict[str, Any]]:
    estimator, plan = load_once(stored)
    return settings_in_force(estimator, plan.settings), spike_table(plan.family)


def _summarize_effects(plan: Block, design: Design | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    summary = EffectSummary.of(plan_in(plan), design)
    tests = summary.tests()
    return summary.averages(0.95, tests, n_jobs=None), tests


def _weight_block(weights: csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    weights = weights.sorted_indices()
    return weights.data, weights.indices.astype(np.int64), np.diff(weights.indptr)


def _permutations(plan: Block, asked: int | str) -> Permutations:
    return Permutations.of(plan_in(plan), asked)
