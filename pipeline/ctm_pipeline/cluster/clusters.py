"""From a [cluster] table to a connected Dask client, and back down again."""

import importlib.util
import logging
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import Client, LocalCluster, Security, SpecCluster
from distributed.deploy import Cluster

from ctm_pipeline.analysis.cluster import ClusterSpec, Tls
from ctm_pipeline.base.errors import RunError
from ctm_pipeline.cluster.interrupts import interrupts_deferred
from ctmcore.base.errors import InputError

LOOPBACK = "127.0.0.1"
SECONDS_TO_CONNECT = 30.0
SECONDS_FOR_A_WORKER = 300.0
# If the driver is killed, Kubernetes deletes the cluster after this long without work.
POD_IDLE_SECONDS = 1800

_QUEUE_CLASSES = {
    "slurm": "dask_jobqueue.SLURMCluster",
    "pbs": "dask_jobqueue.PBSCluster",
    "sge": "dask_jobqueue.SGECluster",
    "lsf": "dask_jobqueue.LSFCluster",
    "oar": "dask_jobqueue.OARCluster",
    "moab": "dask_jobqueue.MoabCluster",
    "htcondor": "dask_jobqueue.HTCondorCluster",
    "jobqueue_local": "dask_jobqueue.local.LocalCluster",
}


class ClusterError(RunError):
    """The cluster could not be started or reached, or is unfit for the run."""


def worker_count(spec: ClusterSpec) -> int:
    """How many workers a new cluster starts with."""
    if spec.workers is not None:
        return spec.workers
    if spec.kind == "local" and spec.max_workers is None:
        return max(1, CPU_COUNT // spec.threads)
    return 1


def check_available(spec: ClusterSpec) -> None:
    """Refuse settings that cannot work from this machine, without starting anything."""
    if spec.kind != "local":
        extra = "kubernetes" if spec.kind == "kubernetes" else "jobqueue"
        if importlib.util.find_spec(f"dask_{extra}") is None:
            raise InputError(
                f'[cluster] kind = "{spec.kind}" needs dask-{extra}. '
                f"Install it with: pip install dask-{extra}"
            )
    if spec.kind == "kubernetes" and "image" not in spec.options:
        raise InputError("[cluster.options] needs image: a container image that holds ctmflow.")
    for name, path in dict(spec.tls or {}).items():
        if not Path(path).is_file():
            raise InputError(f"[cluster.tls] {name}: there is no file {path}")


@contextmanager
def connect(spec: ClusterSpec) -> Iterator[Client]:
    """A client with at least one worker. A cluster that is started here is stopped here."""
    check_available(spec)
    with ExitStack() as stack:
        if spec.address is not None:
            client = stack.enter_context(_join(spec, spec.address))
        else:
            # Dask cannot close a local cluster whose start was interrupted.
            with interrupts_deferred() if spec.kind == "local" else nullcontext():
                cluster = _start(spec, stack)
            client = stack.enter_context(Client(cluster, set_as_default=False))
        _wait_for_a_worker(client, spec)
        yield client


def _join(spec: ClusterSpec, address: str) -> Client:
    seconds = spec.timeout or SECONDS_TO_CONNECT
    security = None  # Dask's own configuration then applies
    if spec.tls is not None:
        security = _security(spec.tls)
        address = f"tls://{address.removeprefix('tls://')}"
    elif address.startswith("tls://") and not dask.config.get("distributed.comm.tls.ca-file"):
        raise InputError(f"{address} needs [cluster.tls], with ca, cert and key.")
    try:
        return Client(address, security=security, timeout=seconds, set_as_default=False)
    except OSError as error:
        raise ClusterError(
            f"Cannot reach the Dask scheduler at {address}. Check that it is running, and its "
            f"address and TLS settings. ({_cause(error)})"
        ) from error


def new_keys(folder: Path) -> Tls:
    """Write a self-signed certificate and its key, for all parties to share."""
    made = Security.temporary()
    cert, key = folder / "cert.pem", folder / "key.pem"
    cert.write_text(made.tls_client_cert)
    key.write_text(made.tls_client_key)
    return Tls(ca=str(cert), cert=str(cert), key=str(key))


def _security(tls: Tls) -> Security:
    files = {"tls_ca_file": tls.ca}
    for role in ("client", "scheduler", "worker"):
        files |= {f"tls_{role}_cert": tls.cert, f"tls_{role}_key": tls.key}
    security = Security(require_encryption=True, **files)
    try:
        security.get_connection_args("client")
    except OSError as error:
        raise InputError(f"The files of [cluster.tls] cannot be used: {error}") from error
    return security


def _start(spec: ClusterSpec, stack: ExitStack) -> Cluster:
    least = worker_count(spec)
    try:
        if spec.kind == "kubernetes":
            cluster = _kubernetes(spec)
        else:
            cluster = (_local if spec.kind == "local" else _job_queue)(spec, stack)
        stack.callback(_stop, cluster)
        if spec.kind in _QUEUE_CLASSES:
            cluster.sync(_submit_jobs, cluster, least)
        # On a queue even a fixed size is adaptive, so that jobs past their walltime are replaced.
        if spec.max_workers is not None or spec.kind in _QUEUE_CLASSES:
            cluster.adapt(minimum=least, maximum=spec.max_workers or least)
    except (TypeError, ValueError) as error:
        # The cause, since dask-jobqueue's own message repeats all options, secrets included.
        raise InputError(f'[cluster] kind = "{spec.kind}": {_cause(error)}') from error
    except Exception as error:
        raise ClusterError(f"The {spec.kind} cluster did not start: {_cause(error)}") from error
    return cluster


async def _submit_jobs(cluster: SpecCluster, workers: int) -> None:
    """`scale` alone only logs a queue's refusal, and we would wait for ever."""
    cluster.scale(workers)
    await cluster
    for job in list(cluster.workers.values()):
        await job


def _stop(cluster: Cluster) -> None:
    try:
        cluster.close()
    except Exception:
        # This must hide neither a result nor the failure that ended the run.
        logging.getLogger(__name__).exception("The cluster did not stop cleanly")


def _wait_for_a_worker(client: Client, spec: ClusterSpec) -> None:
    # A job may rightly wait in a queue for hours.
    seconds = spec.timeout or (None if spec.kind in _QUEUE_CLASSES else SECONDS_FOR_A_WORKER)
    try:
        client.wait_for_workers(1, timeout=seconds)
    except TimeoutError as error:
        raise ClusterError(
            f"No worker joined the scheduler at {client.scheduler.address} within {seconds:g} "
            "seconds. Start one, or raise [cluster] timeout."
        ) from error


def _cause(error: BaseException) -> str:
    """Dask wraps the reason for a failed start in several layers of 'failed to start'."""
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error) or type(error).__name__


def _local(spec: ClusterSpec, stack: ExitStack) -> Cluster:
    # By default Dask gives up for good on a worker that takes 15 seconds to restart.
    patience = {"distributed.deploy.lost-worker-timeout": SECONDS_FOR_A_WORKER}
    stack.enter_context(dask.config.set(patience))
    defaults = {
        "n_workers": worker_count(spec),
        "threads_per_worker": spec.threads,
        # Dask's default, an equal share each, kills the one worker that holds a large plan.
        "memory_limit": spec.memory or 0,
        "host": LOOPBACK,
        "dashboard_address": f"{LOOPBACK}:0",
        "scheduler_kwargs": {"dashboard": "dashboard_address" in spec.options},
        "silence_logs": logging.ERROR,
    }
    return LocalCluster(**(defaults | spec.options))


def _job_queue(spec: ClusterSpec, stack: ExitStack) -> Cluster:
    """A dask-jobqueue cluster in which each job is one worker."""
    scheduler = {"dashboard_address": f"{LOOPBACK}:0"}
    if spec.kind == "jobqueue_local":
        scheduler["host"] = LOOPBACK
    arguments = {"cores": spec.threads, "processes": 1, "memory": spec.memory} | spec.options
    arguments["scheduler_options"] = scheduler | spec.options.get("scheduler_options", {})
    # Compute nodes must reach the scheduler, so it listens on the network: hence TLS, with keys
    # made for this run. Workers read theirs from a private folder in the working directory.
    if arguments.pop("security", True):
        parent = Path(spec.options.get("shared_temp_directory", ".")).expanduser().absolute()
        folder = stack.enter_context(TemporaryDirectory(prefix=".ctm-keys-", dir=parent))
        arguments["security"] = _security(new_keys(Path(folder)))
    module, _, name = _QUEUE_CLASSES[spec.kind].rpartition(".")
    return getattr(importlib.import_module(module), name)(**arguments)


def kubernetes_resource(spec: ClusterSpec) -> dict[str, Any]:
    """The DaskCluster resource. The options are those of dask-kubernetes' `make_cluster_spec`."""
    from dask_kubernetes.operator import make_cluster_spec

    size = {"cpu": str(spec.threads)}
    if spec.memory is not None:
        size["memory"] = str(parse_bytes(spec.memory))
    defaults = {
        "name": f"ctm-{uuid.uuid4().hex[:10]}",
        "n_workers": worker_count(spec),
        "resources": {"requests": size, "limits": size},
        "worker_command": ["dask", "worker", "--nthreads", str(spec.threads)],
        "idle_timeout": POD_IDLE_SECONDS,
    }
    options = {name: value for name, value in spec.options.items() if name != "namespace"}
    resource = make_cluster_spec(**(defaults | options))
    # dask-kubernetes calls `dask-scheduler`, a program that Dask no longer installs.
    container = resource["spec"]["scheduler"]["spec"]["containers"][0]
    if container["args"][0] == "dask-scheduler":
        container["args"][:1] = ["dask", "scheduler"]
    return resource


def _kubernetes(spec: ClusterSpec) -> Cluster:
    from dask_kubernetes.operator import KubeCluster

    return KubeCluster(
        custom_cluster_spec=kubernetes_resource(spec),
        namespace=spec.options.get("namespace"),
        resource_timeout=int(spec.timeout or SECONDS_FOR_A_WORKER),
        quiet=True,
    )
