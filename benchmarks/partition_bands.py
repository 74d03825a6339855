"""How often do the default 90% bands of a run on partitions cover a known truth?

    python -m benchmarks.partition_bands [--models forest tree] [--truths wave] [--data-sets 3]

Each run has a profile over two covariates at a random point of the others, and a partial cube.
"""

import argparse
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from distributed import Client
from scipy import optimize, special, stats

from benchmarks.measuring import show
from benchmarks.truths import NORMAL_LAWS, QUANTILES, TRUTHS
from ctm_pipeline import open_results, parse_analysis, prepare
from ctm_pipeline.cluster.checks import ready_workers
from ctmcore import warm_up
from ctmcore.base.limits import FEW_REPLICATES

LEVEL = 0.9
GRID = [0.07, 0.24, 0.41, 0.58, 0.75, 0.92]


def true_quantiles(name: str, fixed: dict[int, float]) -> list[float]:
    """Over all covariates but those that are `fixed`, by quasi-random integration."""
    columns, parameters = NORMAL_LAWS[name]
    x = stats.qmc.Sobol(columns, seed=0).random_base2(0 if len(fixed) == columns else 13).T
    x[list(fixed)] = np.array([*fixed.values()])[:, None]
    mean, sd = parameters(x)

    def excess(y: float, probability: float) -> float:
        return np.mean(special.ndtr((y - mean) / sd)) - probability

    return [optimize.brentq(excess, -100, 100, (p,)) for p in QUANTILES]


def one_run(model: str, name: str, seed: int, rows: int, count: int, client: Client) -> list[dict]:
    data = TRUTHS[name](rows, seed)
    at = dict(enumerate(np.random.default_rng(seed).uniform(0.05, 0.95, data.X.shape[1])))
    profile = {"over": {"x0": GRID, "x1": GRID}, "at": {f"x{j}": at[j] for j in list(at)[2:]}}
    cubes = {"profile": profile, "partial": {"over": {"x0": GRID}}}
    truths = {
        "profile": [true_quantiles(name, at | {0: a, 1: b}) for a, b in product(GRID, GRID)],
        "partial": [true_quantiles(name, {0: a}) for a in GRID],
    }
    with TemporaryDirectory() as folder:
        data.X.assign(y=data.y).to_parquet(path := Path(folder, "table.parquet"))
        table = {"path": str(path), "response": "y", "covariates": list(data.X)}
        settings = {
            "data": table | {"partition_rows": rows // count},
            "model": {"kind": model},
            "cubes": {n: own | {"kind": n, "quantiles": QUANTILES} for n, own in cubes.items()},
            "bootstrap": {"level": LEVEL, "replicates": FEW_REPLICATES},
        }
        start, seconds = time.process_time(), {}
        job = prepare(parse_analysis(settings)).at(out := Path(folder, "run"), seed)
        with job.start() as stages:
            for stage in stages[:-1]:
                stage.run(client)
                seconds[stage.name] = time.process_time() - start
        laps, found = pd.Series(seconds).diff(), open_results(out).cubes
        cost = laps["bootstrap"] / (seconds["results"] - laps["bootstrap"])
        results = []
        for kind, truth in truths.items():
            cube, truth = found[kind], np.reshape(truth, found[kind]["value"].shape)
            results.append(
                {
                    "model": model,
                    "truth": name,
                    "cube": kind,
                    "covered": ((cube.value_lower <= truth) & (truth <= cube.value_upper)).mean(),
                    "half-width": (cube.value_upper - cube.value_lower).mean() / 2,
                    "squared error": ((cube.value - truth) ** 2).mean(),
                    "bands add": cost,
                }
            )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", default=["forest"])
    parser.add_argument("--truths", nargs="+", default=list(NORMAL_LAWS), choices=NORMAL_LAWS)
    parser.add_argument("--data-sets", type=int, default=3)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--partitions", type=int, default=10)
    options = parser.parse_args()
    warm_up()
    # Each run has a seed of its own, so that their errors are independent.
    cases = enumerate(product(options.models, options.truths * options.data_sets), 100)
    runs = [(*case, seed) for seed, case in cases]
    in_process = {"n_workers": 1, "threads_per_worker": 1, "processes": False}
    with Client(**in_process, dashboard_address="127.0.0.1:0") as client:
        ready_workers(client)
        each = (one_run(*run, options.rows, options.partitions, client) for run in runs)
        found = pd.DataFrame([row for rows in each for row in rows])
    found = found.set_index(["model", "truth", "cube"]).map(float)
    table = found.groupby(level=[0, 1, 2]).mean()
    table["half-width"] /= np.sqrt(table.pop("squared error"))
    show("The half-width is over the root mean square error", table)
    show("Over all truths", table.groupby(level=[0, 2]).mean())


if __name__ == "__main__":
    main()
