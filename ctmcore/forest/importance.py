"""Permutation importance: the out-of-bag log-likelihood that is lost without a covariate."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ctmcore.base.randomness import Purpose, bounded_rows, generator
from ctmcore.forest.plan import ForestPlan

MOST_ROWS = 10_000


def importance_rows(plan: ForestPlan) -> np.ndarray:
    """The training rows to score."""
    return bounded_rows(len(plan), MOST_ROWS, generator(plan.settings.seed, Purpose.IMPORTANCE))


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
