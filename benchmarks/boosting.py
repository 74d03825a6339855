"""Accuracy and cost of BoostedCTM, and its speed beside R's mboost.

    python -m benchmarks.boosting --data FOLDER [--rscript PATH] [--only defaults]

FOLDER holds the files that docs/benchmarks.md lists. Times are CPU seconds on one thread.
"""

import argparse
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measuring import isolated, measured, show
from benchmarks.tasks import PUBLIC, Task, file_tasks, public_task
from ctmcore import BoostedCTM, Distribution, TransformationForest
from ctmcore.boosting import Graph, Spline

PERCENTILES = np.arange(1, 100) / 100
ITERATIONS, GRID_POINTS = 500, 50
GROWTH = [Spline("age", transform="cbrt")]
PARTS = ("growth", "stunting", "defaults")
AGE_RANGES = [0, 0.25, 0.5, 0.75, 1, 2, 5, 10, 22]


def crps(quantiles: np.ndarray, y: np.ndarray) -> float:
    error = y[:, None] - quantiles
    return float(2 * np.mean(error * (PERCENTILES - (error < 0))))


def falling_share(cdf: np.ndarray) -> float:
    return float(np.mean((np.diff(cdf) < 0).any(axis=1)))


def fit(model: BoostedCTM, task: Task) -> tuple[dict[str, Any], Distribution]:
    """The scores on the test rows and the cost of the fit, and the test rows' distributions."""
    X, y = task.X[~task.test], task.y[~task.test]
    BoostedCTM(n_iter=1).fit(np.eye(9), np.arange(9))  # Loads the compiled code.
    cost: dict[str, Any] = {}
    with measured(cost):
        model.fit(X, y)
    predicted, truth = model.predict_distribution(task.X[task.test]), task.y[task.test]
    low, high = predicted.interval(0.9).T
    span = np.ptp(y)
    scores = {
        "crps": crps(predicted.quantile(PERCENTILES), truth),
        "log score": -predicted.log_likelihood(truth).mean(),
        "coverage": np.mean((low <= truth) & (truth <= high)),
        "falling": falling_share(predicted.cdf(np.linspace(y.min() - span, y.max() + span, 1000))),
        "iterations": model.n_iter_,
    }
    return scores | cost, predicted


def mboost(rscript: str, task: Task, grid: np.ndarray) -> dict[str, float]:
    table = task.X.assign(y=task.y)
    with TemporaryDirectory() as name:
        folder = Path(name)
        table[~task.test].to_csv(folder / "train.csv")
        table[task.test].to_csv(folder / "test.csv")
        pd.DataFrame({"v": grid}).to_csv(folder / "grid.csv")
        command = [rscript, str(Path(__file__).with_suffix(".R")), name, str(ITERATIONS)]
        seconds = float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        cdf = pd.read_csv(folder / "cdf.csv").to_numpy()
    quantiles = np.array(
        [np.interp(PERCENTILES, row, grid) for row in np.maximum.accumulate(cdf, 1)]
    )
    return {
        "crps": crps(quantiles, task.y[task.test]),
        "falling": falling_share(cdf),
        "seconds": seconds,
    }


def speed(rscript: str, heads: Task) -> None:
    y = heads.y[~heads.test]
    grid = np.linspace(y.min() - 0.05, y.max(), GRID_POINTS)
    ours = isolated(fit, BoostedCTM(GROWTH, n_iter=ITERATIONS, grid=grid), heads)[0]
    theirs = mboost(rscript, heads, grid)
    table = pd.DataFrame({"mboost": theirs, "BoostedCTM": ours}).T[list(theirs)]
    show(f"{ITERATIONS} iterations on {GRID_POINTS} grid points", table)
    print(f"{theirs['seconds'] / ours['seconds']:.0f} times as fast")


def stunting(folder: Path) -> None:
    india = pd.read_csv(folder / "india.csv")
    task = Task("india", india[["district"]], india.stunting.to_numpy(), india.test.values == 1)
    graph = [Graph("district", pd.read_csv(folder / "india_neighbors.csv"))]
    rows = {}
    for basis in ("linear", "spline"):
        model = BoostedCTM(graph, response_basis=basis, random_state=0)
        rows[f"stunting, {basis}"] = isolated(fit, model, task)[0]
    show("Stunting by district", pd.DataFrame(rows).T)


def growth_chart(heads: Task) -> None:
    """Do the centiles rise with age, and have the z-scores a spread of 1 at every age?"""
    age, rows = heads.X["age"], {}
    ages = pd.DataFrame({"age": np.linspace(*np.cbrt([age.min(), age.max()]), 600) ** 3})
    for name, settings in {
        "default": {},
        "not centered": {"center": False, "marginal": False},
    }.items():
        model = BoostedCTM(GROWTH, random_state=0, **settings)
        scores = fit(model, heads)[0]
        centiles = model.predict_distribution(ages).quantile(np.arange(1, 1000) / 1000)
        z = pd.Series(model.predict_distribution(heads.X).z_score(heads.y))
        spreads = z.groupby(pd.cut(age, AGE_RANGES), observed=True).std()
        fall = (np.maximum.accumulate(centiles) - centiles).max()
        rows[name] = scores | {"greatest fall": fall} | spreads.add_prefix("SD of z ").to_dict()
    show("Head circumference", pd.DataFrame(rows))


def beside_forest(task: Task, exact: bool) -> dict[str, float]:
    """Default boosting, with its time over the default forest's."""
    X, y = task.X[~task.test], task.y[~task.test]
    forest, cost = TransformationForest(random_state=0), dict[str, float]()
    TransformationForest(2, random_state=0).fit(X[:300], y[:300])  # Loads the compiled code.
    with measured(cost):
        forest.fit(X, y)
    row = fit(BoostedCTM(unseen="missing", random_state=0), task)[0]
    row["÷ forest's"] = row["seconds"] / cost["seconds"]
    row["crps without covariates"] = crps(np.quantile(y, PERCENTILES), task.y[task.test])
    if exact:
        stepwise = BoostedCTM(n_iter=row["iterations"], unseen="missing", random_state=0)
        row["÷ crps of exact steps"] = row["crps"] / fit(stepwise, task)[0]["crps"]
    return row


def defaults(tasks: list[Task], exact: bool) -> None:
    rows = {task.name: isolated(beside_forest, task, exact) for task in tasks}
    show("All defaults", pd.DataFrame(rows).T)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rscript", help="an Rscript that has mboost; without it, R is skipped")
    parser.add_argument("--public", nargs="*", default=list(PUBLIC), choices=PUBLIC)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--exact", action="store_true", help="also fit the defaults step by step")
    arguments = parser.parse_args()
    tasks = {task.name: task for task in file_tasks(arguments.data)}
    if arguments.rscript:
        speed(arguments.rscript, tasks["dutch_heads"])
    if "growth" in arguments.only:
        growth_chart(tasks["dutch_heads"])
    if "stunting" in arguments.only:
        stunting(arguments.data)
    if "defaults" in arguments.only:
        public = [public_task(name, *PUBLIC[name]) for name in arguments.public]
        defaults([*tasks.values(), *public], arguments.exact)


if __name__ == "__main__":
    main()
