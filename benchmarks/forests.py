"""The forest's accuracy, time and memory, beside quantile-forest and three boosted peers."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.measuring import geometric_mean, isolated, show
from benchmarks.methods import (
    PLAIN,
    SAME_WORK,
    CatBoost,
    Ctmflow,
    LightGBM,
    Method,
    NGBoost,
    QuantileForest,
    evaluate,
)
from benchmarks.tasks import Task, public_task, synthetic_task

LARGE_ROWS = 10_000
_TIMED_PEERS = ("quantile-forest", "CatBoost", "LightGBM")


def _can_take(method: Method, task: Task) -> bool:
    """NGBoost would take longer on the large tables than all other methods together."""
    if not isinstance(method, NGBoost):
        return True
    return len(task.y) <= LARGE_ROWS and (method.family == "Normal" or task.y.min() > 0)


def compare(tasks: list[Task], methods: Mapping[str, Method]) -> pd.DataFrame:
    results = {
        (task.name, name): isolated(evaluate, method, task)
        for task in tasks
        for name, method in methods.items()
        if _can_take(method, task)
    }
    return pd.DataFrame(results).T.rename_axis(["data", "method"])


def accuracy(tasks: list[Task]) -> pd.DataFrame:
    """Our defaults against the best of the peers' settings, picked on the test rows."""
    results = compare(
        tasks,
        {
            "ctmflow": Ctmflow(),
            "quantile-forest": QuantileForest(),
            "quantile-forest, leaf 5": QuantileForest({"min_samples_leaf": 5}),
            "quantile-forest, leaf 25": QuantileForest({"min_samples_leaf": 25}),
            "NGBoost, normal": NGBoost("Normal"),
            "NGBoost, log-normal": NGBoost("LogNormal"),
            "CatBoost": CatBoost(),
            "LightGBM": LightGBM(),
        },
    )
    show("Every method", results)
    ours, seconds = results.xs("ctmflow", level="method"), results.seconds.unstack(sort=False)
    best = results.drop(index="ctmflow", level="method").groupby("data", sort=False).min()
    table = pd.DataFrame(
        {
            "crps": ours.crps,
            "crps / best peer": ours.crps / best.crps,
            "log score - best peer": ours.log_score - best.log_score,
            "90% coverage": ours.coverage,
        }
    ).join(seconds[["ctmflow", *_TIMED_PEERS]].add_suffix(", seconds"))
    show("Defaults", table)
    print(f"CRPS / best peer, geometric mean: {geometric_mean(table['crps / best peer']):.4f}")
    _show_time_ratios(tasks, seconds)
    return results


def modes(splits: int = 5, folds: int = 4) -> pd.DataFrame:
    """The depth of earthquakes, which has two modes. One split into folds is uncertain by 2%."""
    task, rows = public_task("datasets/quakes", "depth"), []
    for split in range(splits):
        fold = np.random.default_rng(split).permutation(len(task.y)) % folds
        tasks = [replace(task, name=str(k), test=fold == k) for k in range(folds)]
        results = compare(tasks, {"ctmflow": Ctmflow(), "quantile-forest": QuantileForest()})
        rows.append(results.crps.groupby("method").mean())
    table = pd.DataFrame(rows, index=pd.RangeIndex(splits, name="split"))
    table.loc["mean"] = table.mean()
    table["ratio"] = table["ctmflow"] / table["quantile-forest"]
    show(f"CRPS of the depth in {task.name}, over {folds} folds", table)
    return table


def tuned_times(tasks: list[Task]) -> None:
    """The time of our defaults, tuning included, beside that of three peers' defaults."""
    methods: list[Method] = [Ctmflow(), QuantileForest(), CatBoost(), LightGBM()]
    named = dict(zip(("ctmflow", *_TIMED_PEERS), methods, strict=True))
    seconds = compare(tasks, named).seconds.unstack(sort=False)
    show("Seconds with the defaults", seconds)
    _show_time_ratios(tasks, seconds)


def _show_time_ratios(tasks: list[Task], seconds: pd.DataFrame) -> None:
    large = seconds.loc[[task.name for task in tasks if len(task.y) > LARGE_ROWS]].sum()
    for peer in _TIMED_PEERS:
        ratios = seconds.ctmflow / seconds[peer]
        print(
            f"Time / that of {peer}: {geometric_mean(ratios):.2f} in the geometric mean, "
            f"{ratios.max():.2f} at most, "
            f"{large.ctmflow / large[peer]:.2f} in total above {LARGE_ROWS:,} rows"
        )


def speed(tasks: list[Task], trees: int = 100, peer_trees: int = 100) -> pd.DataFrame:
    """The same work in both forests: leaves of 25 and a third of the covariates.

    If the peer grows fewer trees, its time is scaled up and its memory left out.
    """
    results = compare(
        tasks,
        {
            "ctmflow": Ctmflow({"n_estimators": trees, **PLAIN}),
            "quantile-forest": QuantileForest({"n_estimators": peer_trees, **SAME_WORK}),
        },
    )
    table = results[["seconds", "megabytes", "crps"]].unstack("method", sort=False)
    if peer_trees != trees:
        table["seconds", "quantile-forest"] *= trees / peer_trees
        table["megabytes", "quantile-forest"] = float("nan")
    table["times as fast"] = table.seconds["quantile-forest"] / table.seconds["ctmflow"]
    show(f"The same work, {trees} trees", table)
    print(f"Times as fast, geometric mean: {geometric_mean(table['times as fast']):.2f}")
    return table


def _synthetic(rows: int, trees: int) -> dict[str, float]:
    return evaluate(Ctmflow({"n_estimators": trees, **PLAIN}), synthetic_task(rows, test_rows=100))


def scaling(most_rows: int, trees: int = 10) -> pd.DataFrame:
    """The cost of the plain forest, preparing the data included, as the rows grow tenfold."""
    sizes = [rows for rows in (10**5, 10**6, 10**7) if rows <= most_rows]
    results = pd.DataFrame({rows: isolated(_synthetic, rows, trees) for rows in sizes}).T
    table = pd.DataFrame(
        {"seconds per tree": results.seconds / trees, "megabytes": results.megabytes}
    )
    growth = (table / table.shift()).add_suffix(", growth")
    show(f"Scaling, {trees} trees", table.join(growth).rename_axis("rows"))
    return table
