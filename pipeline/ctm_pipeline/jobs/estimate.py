"""What a run will cost, from its sizes alone. Nothing is fitted.

The constants are bytes, and seconds on one core. benchmarks/estimate.py sets them beside real runs.
"""

from dataclasses import dataclass

from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.jobs.job import Job
from ctm_pipeline.jobs.response_job import ResponseJob
from ctm_pipeline.models.cost import Cost, Work
from ctm_pipeline.partitions.kinds import bytes_of_a_row, cost_of
from ctm_pipeline.partitions.whole import Sampled, WholeTable
from ctm_pipeline.stages.schedule import stages_of
from ctm_pipeline.store.record import of_response
from ctmcore.base.limits import DEFAULT_REPLICATES
from ctmcore.estimators.held_out import FOLDS
from ctmcore.figures.census import MOST_ROWS
from ctmcore.figures.populations import BLOCK_QUERIES
from ctmcore.partitions.bands import ROUGH_FITS
from ctmcore.resampling.bootstrap import DRAWS_FOR_BIAS
from ctmcore.resampling.thinning import QUERIES_IN_A_REPLICATE
from ctmcore.tabulation.targets import Standardization

_START_SECONDS = 9.0
_REPORT_SECONDS = 3.0
_PROCESS_BYTES = 0.5e9
# For a table in partitions: checking and dealing each value, and one row's part in a domain cube.
_CHECKING_SECONDS, _DEALING_SECONDS, _NARROWING_SECONDS = 0.06e-6, 0.04e-6, 0.3e-6
_COMPLEX_DESIGN_SECONDS = 9e-6


@dataclass(frozen=True)
class Estimate:
    """`seconds` is the whole run's, start-up included. Memory and disk are in bytes."""

    stages: dict[str, Work]
    seconds: float
    driver_memory: float
    worker_memory: float
    disk: float


def estimate(job: Job, workers: int, threads: int = 1) -> Estimate:
    """The cost of a run from the start, on workers that each have `threads` cores."""
    costs = {name: _of_response(each, workers, threads) for name, each in job.responses.items()}
    each = costs.values()
    return Estimate(
        stages={of_response(n, s): work for n in costs for s, work in costs[n].stages.items()},
        seconds=_START_SECONDS + sum(cost.seconds for cost in each),
        driver_memory=_PROCESS_BYTES + sum(cost.driver_memory for cost in each),
        worker_memory=_PROCESS_BYTES + max(cost.worker_memory for cost in each),
        disk=sum(cost.disk for cost in each),
    )


def _of_response(job: ResponseJob, workers: int, threads: int) -> Estimate:
    """Without what the processes need to start."""
    analysis, (rows, columns) = job.analysis, job.dataset.X.shape
    model = cost_of(analysis, job.dataset, job.arguments)
    queries = sum(cube.queries for cube in job.cubes.values())
    thinned = sum(min(cube.queries, QUERIES_IN_A_REPLICATE) for cube in job.cubes.values())
    replicates = _replicates(job)
    refits = analysis.likelihood_ratio.replicates if analysis.likelihood_ratio else 0

    def predictions(count: float) -> Work:
        return Work(count * model.query, count / BLOCK_QUERIES)

    possible = model.stages | {
        "cubes": predictions(
            queries + sum(_assisting(job, cube, model) for cube in job.cubes.values())
        ),
        "diagnostics": predictions(2 * min(rows, analysis.diagnostics.rows)),
        "bootstrap": Work(replicates * (model.refit + thinned * model.query), replicates),
        "likelihood ratio": Work(refits * (model.refit + rows * model.query), refits),
    }
    stages = {name: possible[name] for name in stages_of(analysis, job.dataset) if name in possible}

    table = held = 8 * rows * (columns + 4)
    dealt = 0
    if isinstance(job.dataset, Sampled):
        whole = job.dataset.whole
        stages = _on_partitions(job, whole, stages)
        held = 8 * whole.rows // whole.count * (len(whole.columns.known) + 1)
        dealt = len(job.dataset.imputations) * whole.rows * bytes_of_a_row(analysis, whole)
        if replicates:
            rough = ROUGH_FITS * (model.refit + queries * model.query)
            stages["bootstrap"] = Work(rough, ROUGH_FITS)
    figures = sum(
        8 * cube.shell.size * (len(cube.spec.quantiles) + len(cube.spec.thresholds) + 1)
        for cube in job.cubes.values()
    )
    weighted = sum(cube.queries for cube in job.cubes.values() if cube.spec.store_weights)
    # Each worker keeps its share of a model in shards, but a replicate needs a whole one.
    models = (1 + threads) if replicates or refits else 1 / workers
    elapsed = sum(work.elapsed(workers * threads) for work in stages.values())
    return Estimate(
        stages=stages,
        seconds=elapsed + _REPORT_SECONDS,
        driver_memory=4 * table + 10 * figures + min(model.size, 0.5e9),
        worker_memory=(3 + 2 * threads) * held + models * model.size,
        disk=0.5e6
        + dealt
        + 2 * (table + model.size)
        + (4 + replicates) * figures
        + 28 * weighted * min(rows, 3_000),
    )


def _on_partitions(job: ResponseJob, whole: WholeTable, stages: dict[str, Work]) -> dict[str, Work]:
    """The stages with the work that grows with the table, and not with its sample."""
    copies, readers = len(job.dataset.imputations), max(len(whole.row_ranges), 1)
    values = copies * whole.rows_read * len(whole.columns.known)
    reading = {"checking": _CHECKING_SECONDS, "partitions": _DEALING_SECONDS}
    stages = {name: Work(values * each, readers) for name, each in reading.items()} | stages
    if domains := sum(cube.spec.has_domains for cube in job.cubes.values()):
        each = _COMPLEX_DESIGN_SECONDS if whole.is_complex else _NARROWING_SECONDS
        seconds = stages["cubes"].seconds + domains * copies * whole.rows * each
        stages["cubes"] = Work(seconds, max(stages["cubes"].blocks, whole.count))
    return stages


def _assisting(job: ResponseJob, cube: Cube, model: Cost) -> float:
    """The work of a cube whose estimator leans on the model, as so many predictions."""
    shell, spec, rows = cube.shell, cube.spec, len(job.dataset)
    plan = shell.target if isinstance(shell.target, Standardization) else None
    if not (spec.is_decomposed or (spec.needs_model and not spec.is_modeled)):
        return 0
    has_folds = plan is not None or spec.is_decomposed or job.analysis.data.psu
    fits = FOLDS if has_folds else 1
    census = len(shell.projection.census.values) if shell.projection else 0
    moved = rows * (len(plan.levels) if plan else 1)
    return fits * model.refit / model.query + moved + min(fits * census, MOST_ROWS)


def _replicates(job: ResponseJob) -> int:
    """Its refits, with the world and the draws that show the bias."""
    if not job.analysis.has_refits:
        return 0
    usual = len(job.dataset.design.replicate_names) or DEFAULT_REPLICATES
    return (job.analysis.bootstrap.replicates or usual) + DRAWS_FOR_BIAS + 1
