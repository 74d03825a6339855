"""Boosting on a sample whose risk is tilted by the gradient of a whole table."""

import numpy as np
import pandas as pd
import pytest

from ctmcore import BoostedCTM, Response
from ctmcore.data.rows import Training
from ctmcore.partitions.boosting import TiltedPlan


@pytest.mark.parametrize("loss", ["binomial", "likelihood"])
def test_the_tilted_fit_is_far_closer_to_the_tables_than_the_samples_is(loss):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(10_000), "g": rng.choice(list("abc"), 10_000)})
    y = Response.exact(X["x"] + (1 + (X["g"] == "a") / 2) * rng.normal(size=len(X)))
    table = Training(X, y, rng.uniform(1, 3, len(X)))
    estimator = BoostedCTM(loss=loss, n_iter=30, center=False, marginal=False, random_state=0)
    sample, numbers = table.take(np.arange(1_000)), np.arange(len(X))

    plan = TiltedPlan.of(estimator.plan(sample.X, sample.response, sample.weights))
    piloted = TiltedPlan.of(plan, plan.piloted(numbers[:1_000]))
    parts = [piloted.sums(table.take(rows), rows) for rows in (numbers[::2], numbers[1::2])]
    sums = [first + second for first, second in zip(*parts, strict=True)]
    assert sums[0][-1] == pytest.approx(table.weights.sum())
    assert np.sum(sums[0][-1] - sums[0][:-1]) == pytest.approx(sample.weights.sum())

    of_sample, tilted = (
        estimator.assemble(plan, p.fit()) for p in (plan, piloted.tilted(-1, sums))
    )
    whole = of_sample.refit(X, y, table.weights).predict(X[:200], [0.1, 0.5, 0.9])
    errors = [
        np.mean((m.predict(X[:200], [0.1, 0.5, 0.9]) - whole) ** 2) for m in (of_sample, tilted)
    ]
    assert errors[1] < errors[0] / 10
