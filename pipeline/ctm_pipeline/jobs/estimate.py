"""What a run will cost, from its sizes alone. Nothing is fitted.

The constants are bytes, and seconds on one core. benchmarks/estimate.py sets them beside real runs.
"""

import math
from dataclasses import dataclass
from typing import Any

from ctm_pipeline.cubes.cube import BLOCK_QUERIES
from ctm_pipeline.jobs.job import Job
from ctmcore.estimators.boosted import UNDERSMOOTHING_STEPS
from ctmcore.forest import importance
from ctmcore.forest.centering import CENTERING_ROWS
from ctmcore.forest.plan import trees_per_shard
from ctmcore.forest.tuning import LEAF_GROWTH, PILOT_ROWS
from ctmcore.inference import DEFAULT_REPLICATES

_START_SECONDS = 18.0
_REPORT_SECONDS = 3.0
_PROCESS_BYTES = 0.5e9


@dataclass(frozen=True)
class Work:
    """Seconds on one core, and the number of blocks among which cores can share them."""

    seconds: float
    blocks: float = 1

    def elapsed(self, cores: int) -> float:
        blocks = max(1, math.ceil(self.blocks))
        return self.seconds / blocks * math.ceil(blocks / cores)


@dataclass(frozen=True)
class Estimate:
    """`seconds` is the whole run's, start-up included. Memory and disk are in bytes."""

    stages: dict[str, Work]
    seconds: float
    driver_memory: float
    worker_memory: float
    disk: float


@dataclass(frozen=True)
class _Model:
    """`refit` is a whole fit with the automatic choices made, and `query` one row's prediction."""

    fitting: dict[str, Work]
    refit: float
    query: float
    size: float
    undersmoothing: float = 1


def estimate(job: Job, workers: int, threads: int = 1) -> Estimate:
    """The cost of a run from the start, on workers that each have `threads` cores."""
    analysis, (rows, columns) = job.analysis, job.dataset.X.shape
    costs = {"forest": _forest, "boosting": _boosting}.get(analysis.model.kind, _single_fit)
    model = costs(rows, columns, job.estimator.get_params(deep=False))
    queries = sum(cube.queries for cube in job.cubes.values())
    replicates = _replicates(job)
    replicate = model.refit
    if analysis.bootstrap and analysis.bootstrap.kind == "parametric":
        replicate *= model.undersmoothing
    refits = analysis.likelihood_ratio.replicates if analysis.likelihood_ratio else 0

    def predictions(count: float) -> Work:
        return Work(count * model.query, count / BLOCK_QUERIES)

    possible = model.fitting | {
        "cubes": predictions(queries),
        "importance": predictions((columns + 1) * min(rows, importance.MOST_ROWS)),
        "diagnostics": predictions(2 * min(rows, analysis.diagnostics.rows)),
        "bootstrap": Work(replicates * (replicate + queries * model.query), replicates),
        "likelihood ratio": Work(refits * (model.refit + rows * model.query), refits),
    }
    stages = {name: possible[name] for name in job.stage_names if name in possible}

    table = 8 * rows * (columns + 4)
    figures = sum(
        8 * cube.size * (len(cube.spec.quantiles) + len(cube.spec.thresholds) + 1)
        for cube in job.cubes.values()
    )
    weighted = sum(cube.queries for cube in job.cubes.values() if cube.spec.store_weights)
    # Each worker keeps its share of a forest, but a replicate needs a whole one.
    models = (1 + threads) if replicates or refits else 1 / workers
    elapsed = sum(work.elapsed(workers * threads) for work in stages.values())
    return Estimate(
        stages=stages,
        seconds=_START_SECONDS + elapsed + _REPORT_SECONDS,
        driver_memory=_PROCESS_BYTES + 4 * table + 10 * figures + min(model.size, 0.5e9),
        worker_memory=_PROCESS_BYTES + (3 + 2 * threads) * table + models * model.size,
        disk=0.5e6
        + 2 * (table + model.size)
        + (4 + replicates) * figures
        + 28 * weighted * min(rows, 3_000),
    )


def _replicates(job: Job) -> int:
    bootstrap = job.analysis.bootstrap
    if bootstrap is None:
        return 0
    if bootstrap.kind == "replicate_weights":
        return len(job.dataset.design.replicate_names)
    return bootstrap.replicates or DEFAULT_REPLICATES


def _forest(rows: int, columns: int, settings: dict[str, Any]) -> _Model:
    trees, leaf = settings["n_estimators"], settings["min_samples_leaf"]
    is_tuned = "auto" in (settings[name] for name in ("min_samples_leaf", "center", "log", "link"))
    leaf = 25 * max(1, rows / PILOT_ROWS) ** LEAF_GROWTH if leaf == "auto" else leaf
    in_bag = (settings["subsample"] or 0.632) * rows
    depth = min(math.log2(2 + in_bag / leaf), settings["max_depth"] or math.inf)
    growing = trees * in_bag * depth * (50e-9 + 2e-9 * columns)
    centering = min(rows, CENTERING_ROWS) ** 0.7 * (1e-3 + 1e-4 * columns)
    may_center = settings["center"] is not False
    centering *= may_center
    tuning = is_tuned * min(rows, PILOT_ROWS) * (0.4e-3 + 0.02e-3 * columns)
    shards = trees / trees_per_shard(rows)
    return _Model(
        fitting={
            "plan": Work(rows * columns * 0.3e-6 + centering + tuning),
            "trees": Work(growing, shards),
        },
        refit=growing + centering,
        query=60e-6 + 20e-6 * may_center + trees * (0.2e-6 + 3e-9 * leaf),
        size=trees * in_bag * (4 + 40 / leaf),
    )


def _boosting(rows: int, columns: int, settings: dict[str, Any]) -> _Model:
    is_tuned = settings["n_iter"] == "auto"
    iterations = min(settings["max_iter"], 500) if is_tuned else settings["n_iter"]
    terms = len(settings["terms"] or range(columns))
    grid = settings["grid"] if isinstance(settings["grid"], int) else len(settings["grid"])
    fit = iterations * rows * grid * (3e-9 + 0.6e-9 * terms)
    folds = settings["cv"] if is_tuned else 0
    return _Model(
        fitting={"folds": Work(folds * fit, folds), "fit": Work(fit)},
        refit=fit,
        query=50e-6,
        size=1e5 * terms,
        undersmoothing=UNDERSMOOTHING_STEPS,
    )


def _single_fit(rows: int, columns: int, settings: dict[str, Any]) -> _Model:
    """A tree or a linear model."""
    fit = rows * (2e-6 + 0.5e-6 * columns)
    return _Model(fitting={"fit": Work(fit)}, refit=fit, query=20e-6, size=1e5)
