"""The bootstrap test of the model against one without covariates."""

from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr

from ctm_pipeline.models.stored_model import StoredData, StoredModel
from ctm_pipeline.stages.context import Run
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.cache import load_once
from ctmcore.inference import Comparison, LikelihoodRatioTest, null_statistic


def likelihood_ratio(run: Run) -> None:
    spec = run.analysis.likelihood_ratio
    assert spec is not None
    seed = run.seed if spec.random_state is None else spec.random_state
    observed = run.block("comparison")
    run.compute(_comparison, {observed: (run.data, run.model)})
    folder = run.folder("likelihood-ratio", seed)
    tasks = {
        folder.block(f"replicate-{number:05}"): (run.estimator, run.data, observed, seed, number)
        for number in range(spec.replicates)
    }
    run.compute(_null_statistic, tasks)

    test = LikelihoodRatioTest.of(observed.load(), (block.load() for block in tasks))
    figures = asdict(test)
    null = figures.pop("null_statistics")
    # Attributes are JSON, which has no NaN or infinity.
    attributes = {name: value if np.isfinite(value) else None for name, value in figures.items()}
    run.groups["likelihood_ratio"] = xr.Dataset(
        {"null_statistics": ("replicate", null)}, attrs={**attributes, "replicates": len(null)}
    )
    if test.failed:
        run.warn(
            f"{test.failed:,} of {spec.replicates:,} replicates of the likelihood-ratio test "
            "failed and were left out."
        )
    if run.analysis.data.psu:
        run.warn(
            "The likelihood-ratio test takes the rows to be independent. Within PSUs they are "
            "not, so its p-value may be too small."
        )


def _comparison(data: StoredData, model: StoredModel) -> Comparison:
    return Comparison.of(model.load(), data.load())


def _null_statistic(
    estimator: Any, data: StoredData, observed: Block, seed: int, number: int
) -> float:
    return null_statistic(estimator, data.load(), load_once(observed).unconditional, seed, number)
