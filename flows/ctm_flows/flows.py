"""Prefect flows. A task is a stage; its blocks of work are Dask futures, which cost far less."""

import errno
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from distributed import Client, KilledWorker
from prefect import flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, State

from ctm_flows import server
from ctm_flows.markdown import to_markdown
from ctm_flows.summary import summarize
from ctm_pipeline import open_results, prepare
from ctm_pipeline.analysis.cluster import ClusterSpec
from ctm_pipeline.base.errors import StorageError
from ctm_pipeline.cluster.checks import ready_workers
from ctm_pipeline.cluster.clusters import connect
from ctm_pipeline.jobs.attempt import Step
from ctm_pipeline.jobs.job import Job
from ctm_pipeline.jobs.series import Series
from ctmcore.base.errors import InputError

RETRY_DELAYS: list[float] = [2, 20]
_PASSING = (OSError, KilledWorker, CancelledError)
_LASTING = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES}

Watcher = Callable[..., None]
"""Called with a stage's name as it starts, then with the name, blocks done and blocks in all."""


def _unwatched(stage: str, done: int = 0, total: int | None = None) -> None:
    return


@flow(name="ctm-run", persist_result=False)
def run_analysis(
    analysis: str, out: str, workers: int | None = None, address: str | None = None
) -> str:
    """Run an analysis file into the directory `out`, or resume it. Returns that directory."""
    job = prepare(analysis, out)
    if not job.complete:
        with _started(job, job.analysis.cluster.overridden(workers, address)) as (stages, client):
            _run_stages(job, stages, client)
    return str(job.out)


@flow(name="ctm-refresh", persist_result=False)
def refresh_analysis(
    analysis: str, out: str, workers: int | None = None, address: str | None = None
) -> State:
    """Add a run to the folder `out` if the data or settings changed, and point to the latest."""
    series = Series.open(out)
    series.begin_firing()
    job = prepare(analysis, None)
    place = series.place_for(job.key)
    job = job.at(place.url)
    if job.complete:
        series.point_to(place)
        return Completed(name="Unchanged", message=f"{place} is up to date.")
    get_run_logger().info("Writing %s", place)
    with _started(job, job.analysis.cluster.overridden(workers, address)) as (stages, client):
        _run_stages(job, stages, client)
    series.point_to(place)
    return Completed(message=f"The latest result is {place}.")


def run_job(job: Job, cluster: ClusterSpec, watch: Watcher = _unwatched) -> None:
    """Run a prepared job as a flow, on the configured Prefect server or on a temporary one."""
    with ExitStack() as stack:
        temporary = None
        if server.configured_url():
            server.check_server()
        else:
            temporary = stack.enter_context(closing(server.TemporaryServer()))
        # Outside the flow, so that the cluster and the temporary server start side by side.
        stages, client = stack.enter_context(_started(job, cluster, watch))
        if temporary:
            watch("starting Prefect")
            stack.enter_context(temporary.selected())

        # A closure, since Prefect would walk, hash and store the data of a parameter.
        @flow(name="ctm-run", persist_result=False)
        def run_prepared(data: str, out: str) -> None:
            _run_stages(job, stages, client, watch)

        run_prepared(job.analysis.data.path, str(job.out))


@contextmanager
def _started(
    job: Job, cluster: ClusterSpec, watch: Watcher = _unwatched
) -> Iterator[tuple[Sequence[Step], Client]]:
    # The workers stop before the lock is released, so none of them writes without it.
    watch("starting workers")
    with job.start() as stages, connect(cluster) as client:
        watch("loading kernels")
        ready_workers(client, job.probe_url)
        yield stages, client


def _run_stages(
    job: Job, stages: Sequence[Step], client: Client, watch: Watcher = _unwatched
) -> None:
    for stage in stages:
        watch(stage.name)
        _as_task(stage, client, partial(watch, stage.name))()
    summary = to_markdown(summarize(open_results(job.out)))
    create_markdown_artifact(summary, key="ctm-summary", description="Results of the run")


def may_pass(error: BaseException) -> bool:
    """Whether to try again: after lost workers or an outage, not bad input, bugs or a full disk."""
    cause = error.__cause__ or error
    if isinstance(error, InputError) or getattr(cause, "errno", None) in _LASTING:
        return False
    return isinstance(error, StorageError) or isinstance(cause, _PASSING)


def _as_task(stage: Step, client: Client, progress: Watcher) -> Callable[[], None]:
    def is_worth_retrying(task: object, task_run: object, state: State) -> bool:
        return client.status == "running" and may_pass(state.result(raise_on_failure=False))

    # The run store, not Prefect's cache, knows what is finished: a retry resumes.
    @task(
        name=stage.name,
        task_run_name=stage.name,
        retries=len(RETRY_DELAYS),
        retry_delay_seconds=RETRY_DELAYS,
        retry_condition_fn=is_worth_retrying,
        cache_policy=NO_CACHE,
        persist_result=False,
    )
    def run_stage() -> None:
        stage.run(client, progress)

    return run_stage
