"""Before any work is sent: find unfit workers, and make the others ready."""

from collections.abc import Callable, Iterable
from typing import Any

from distributed import Client, Future, fire_and_forget
from distributed.comm import CommClosedError
from threadpoolctl import threadpool_limits

import ctmcore
from ctm_pipeline.base.errors import ClusterError
from ctm_pipeline.base.provenance import code_fingerprint
from ctm_pipeline.cluster.dask_internals import stop_unsafe_profiler
from ctm_pipeline.cluster.watch import Watch
from ctm_pipeline.store.path import StorePath

_PACKAGES = ["ctmflow", "numpy", "scipy", "numba", "pandas", "scikit-learn"]


def ready_workers(client: Client, probe_url: str | None = None) -> None:
    """Raise ClusterError unless each worker runs the driver's code and sees the file `probe_url`.

    Then give each one BLAS thread, and have the kernels compiled.
    """
    Watch.of(client).wait_for_a_worker()
    _check_code(client)
    if probe_url is not None:
        _check_store(client, probe_url)
    _ask(client, _one_blas_thread)
    _ask(client, stop_unsafe_profiler)
    _warm_kernels(client)


def _ask(client: Client, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """Each worker's answer, or its exception. One that has just died or left is not asked."""
    wait = Watch.of(client).wait
    answers = wait("every worker", lambda: client.run(function, *arguments, on_error="return"))
    present = wait("the scheduler", client.nthreads)
    return {
        worker: answer
        for worker, answer in answers.items()
        if worker in present and not isinstance(answer, CommClosedError)
    }


def _named(workers: list[str]) -> str:
    if len(workers) == 1:
        return f"the worker at {workers[0]}"
    return f"{len(workers)} workers, the first at {workers[0]}"


def _check_code(client: Client) -> None:
    expected = code_fingerprint()
    unfit = sorted(w for w, code in _ask(client, code_fingerprint).items() if code != expected)
    if not unfit:
        return
    # Dask's own function answers even where ctmflow cannot be imported.
    versions: Any = Watch.of(client).wait("every worker", lambda: _versions(client))
    here, there = versions["client"]["packages"], versions["workers"][unfit[0]]["packages"]
    differences = [
        f"{name} {there[name] or 'is missing'} there, {here[name]} here"
        for name in _PACKAGES
        if there[name] != here[name]
    ]
    raise ClusterError(
        f"Another version of the software runs on {_named(unfit)}: "
        f"{'; '.join(differences) or 'the source files of ctmflow differ'}. "
        "Install the same versions everywhere, and restart the workers."
    )


def _versions(client: Client) -> Any:
    return client.get_versions(packages=_PACKAGES)


def _check_store(client: Client, url: str) -> None:
    # Its content counts, as a worker may have an old file of its own at the same path.
    expected = _read(url)
    answers = _ask(client, _read, url)
    blind = sorted(worker for worker, answer in answers.items() if answer != expected)
    if blind:
        answer = answers[blind[0]]
        reason = repr(answer) if isinstance(answer, BaseException) else "another file is there"
        raise ClusterError(
            f"{url} cannot be seen from {_named(blind)}: {reason}. Workers write the results "
            "themselves, so put the run on a shared file system or at a URL such as s3://, and "
            "give them its credentials."
        )


def _read(url: str) -> bytes:
    return StorePath(url).read()


def _one_blas_thread() -> None:
    # More would fight the other workers for cores, and reorder sums. Only loaded libraries are
    # limited, and SciPy carries a BLAS of its own.
    import scipy.linalg  # noqa: F401

    threadpool_limits(1, user_api="blas")


def _warm_kernels(client: Client) -> None:
    """Compile on one worker, then on one per other host, as hosts may or may not share a cache.

    Workers that compile into one cache at the same time waste cores.
    """
    watch = Watch.of(client)
    workers = watch.wait("the scheduler", watch.workers)
    one_per_host = list({info["host"]: address for address, info in workers.items()}.values())

    def warm(group: Iterable[str]) -> list[Future]:
        return [
            client.submit(ctmcore.warm_up, workers=[worker], allow_other_workers=True, pure=False)
            for worker in group
        ]

    for group in (one_per_host[:1], one_per_host[1:]):
        for future in warm(group):
            watch.wait("the kernels to be compiled", future.result)
    # The others load the cache while the first stage, which needs one worker only, runs.
    fire_and_forget(warm(set(workers) - set(one_per_host)))
