"""Accuracy and cost of BoostedCTM, and its speed beside R's mboost.

    python -m benchmarks.boosting --data FOLDER [--rscript PATH]

FOLDER holds the files that docs/boosting.md lists. Times are CPU seconds on one thread.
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
from ctmcore import BoostedCTM, Distribution
from ctmcore.boosting import Graph, Spline

PERCENTILES = np.arange(1, 100) / 100
ITERATIONS, GRID_POINTS = 500, 50
GROWTH = [Spline("age", transform="cbrt")]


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


def applications(folder: Path, heads: Task) -> None:
    india = pd.read_csv(folder / "india.csv")
    stunting = Task("india", india[["district"]], india.stunting.to_numpy(), india.test.values == 1)
    graph = [Graph("district", pd.read_csv(folder / "india_neighbors.csv"))]
    growth, predicted = isolated(fit, BoostedCTM(GROWTH, random_state=0), heads)
    rows = {"head circumference": growth}
    for basis in ("linear", "spline"):
        model = BoostedCTM(graph, response_basis=basis, random_state=0)
        rows[f"stunting, {basis}"] = isolated(fit, model, stunting)[0]
    show("Applications, with cross-validation", pd.DataFrame(rows).T)

    low, high = predicted.interval(0.9).T
    covered = pd.Series((low <= heads.y[heads.test]) & (heads.y[heads.test] <= high))
    bands = pd.qcut(heads.X.age[heads.test].to_numpy(), 5)
    show("Coverage of head circumference by age", covered.groupby(bands).mean().to_frame("90%"))


def defaults(tasks: list[Task]) -> None:
    rows = {}
    for task in tasks:
        rows[task.name] = isolated(fit, BoostedCTM(unseen="missing", random_state=0), task)[0]
        marginal = np.quantile(task.y[~task.test], PERCENTILES)
        rows[task.name]["crps without covariates"] = crps(marginal, task.y[task.test])
    show("All defaults", pd.DataFrame(rows).T)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rscript", help="an Rscript that has mboost; without it, R is skipped")
    parser.add_argument("--public", nargs="*", default=[], choices=PUBLIC, help="more tables")
    arguments = parser.parse_args()
    tasks = {task.name: task for task in file_tasks(arguments.data)}
    if arguments.rscript:
        speed(arguments.rscript, tasks["dutch_heads"])
    applications(arguments.data, tasks["dutch_heads"])
    defaults([*tasks.values(), *(public_task(name, *PUBLIC[name]) for name in arguments.public)])


if __name__ == "__main__":
    main()
