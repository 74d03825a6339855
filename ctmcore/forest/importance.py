"""Permutation importance: the out-of-bag log-likelihood that is lost without a covariate."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ctmcore.base.randomness import Purpose, bounded_rows, generator
from ctmcore.distributions.distribution import Distribution
from ctmcore.forest.fitted_forest import FittedForest
from ctmcore.forest.plan import ForestPlan, Queries

MOST_ROWS = 10_000
_FEWEST_ROWS = 200
_LEAST_PREDICTIONS = 12_000
# A prediction costs about as much as two training rows do, in all the trees together.
_ROWS_PER_PREDICTION = 8


def rows_for_importance(n_rows: int, n_covariates: int) -> int:
    """How many rows to score, so that the predictions cost a small part of what the fit did."""
    predictions = _LEAST_PREDICTIONS + n_rows // _ROWS_PER_PREDICTION
    return min(max(predictions // (n_covariates + 1), _FEWEST_ROWS), MOST_ROWS)


def row_limit(plan: ForestPlan, asked: int | str) -> int:
    """`asked` is a number of rows, or "auto"."""
    return rows_for_importance(len(plan), len(plan.used_names)) if asked == "auto" else int(asked)


def importance_rows(plan: ForestPlan, most: int) -> np.ndarray:
    """The training rows to score."""
    return bounded_rows(len(plan), most, generator(plan.settings.seed, Purpose.IMPORTANCE))


def permuted_queries(plan: ForestPlan, rows: np.ndarray, names: Sequence[str | None]) -> Queries:
    """The rows out of bag, once for each covariate to permute. None permutes nothing."""
    parts = [vars(plan.out_of_bag_queries(rows, name)) for name in names]
    joined: dict[str, Any] = {
        field: None if first is None else np.concatenate([part[field] for part in parts])
        for field, first in parts[0].items()
    }
    return Queries(**joined | {"inverse": np.arange(len(names) * len(rows))})


def permutation_importance(
    forest: FittedForest, rows: np.ndarray, out_of_bag: Distribution, n_jobs: int | None
) -> pd.DataFrame:
    """The table for a forest in this process, given the `out_of_bag` fits of the `rows`."""
    plan, response = forest.plan, forest.plan.response[rows]
    baseline = out_of_bag.log_likelihood(response)
    permuted = dict.fromkeys(plan.features.names, baseline) | {
        name: forest.out_of_bag(rows, name, n_jobs).log_likelihood(response)
        for name in plan.used_names
    }
    return importance_table(baseline, permuted, plan.weights[rows])


def importance_table(
    baseline: np.ndarray, permuted: Mapping[str, np.ndarray], weights: np.ndarray
) -> pd.DataFrame:
    """The weighted mean loss per row, largest first, from the rows' log-likelihoods.

    The standard error is over rows, given the forest. Rows without an estimate are left out.
    """
    scored = ~np.isnan(baseline)
    shares = weights[scored] / weights[scored].sum()
    loss = baseline[scored] - np.array([values[scored] for values in permuted.values()])
    importance = (loss * shares).sum(axis=1)
    se = np.sqrt((((loss - importance[:, None]) * shares) ** 2).sum(axis=1))
    index = pd.Index(list(permuted), name="covariate")
    table = pd.DataFrame({"importance": importance, "se": se}, index=index)
    return table.sort_values("importance", ascending=False, kind="stable")
