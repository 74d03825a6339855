"""Permutation importance of a forest's covariates: the loss of out-of-bag log-likelihood."""

from functools import partial

import numpy as np

from ctm_pipeline.base.frames import as_group
from ctm_pipeline.models.stored_model import plan_in
from ctm_pipeline.stages.context import Arguments, Run
from ctm_pipeline.store.blocks import Block
from ctmcore.data.response import Response
from ctmcore.distributions.distribution import Distribution
from ctmcore.forest.importance import MOST_ROWS, importance_rows, importance_table


def importance(run: Run) -> None:
    dataset, rows = run.dataset, run.workers.call(_rows, run.model.block)

    def arguments(permute: str | None) -> tuple:
        return run.forest.out_of_bag(rows, permute), dataset.response[rows]

    folder = run.folder("importance")
    baseline = folder.block("baseline")
    permuted = {name: folder.block(f"covariate-{n:05}") for n, name in enumerate(dataset.X)}
    tasks: dict[Block, Arguments] = {baseline: partial(arguments, None)}
    tasks |= {block: partial(arguments, name) for name, block in permuted.items()}
    run.compute(_log_likelihood, tasks)

    unpermuted = baseline.load()
    if np.isnan(unpermuted).all():
        run.warn("No row was ever out of bag, so there is no importance.")
        return
    table = importance_table(
        unpermuted,
        {name: block.load() for name, block in permuted.items()},
        dataset.row_weights[rows],
    )
    group = as_group(table.rename_axis("covariate"))
    run.groups["importance"] = group.assign_attrs(rows=len(rows), rows_limit=MOST_ROWS)


def _rows(planned: Block) -> np.ndarray:
    return importance_rows(plan_in(planned))


def _log_likelihood(distribution: Distribution, response: Response) -> np.ndarray:
    return distribution.log_likelihood(response)
