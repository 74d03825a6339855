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
from distributed import Client, LocalCluster, Security
from distributed.deploy import Cluster

from ctm_pipeline.analysis.cluster import ClusterSpec, Tls
from ctm_pipeline.base.errors import ClusterError
from ctm_pipeline.cluster.interrupts import interrupts_deferred
from ctm_pipeline.cluster.queues import CLUSTER_CLASSES, QueueJobs
from ctm_pipeline.cluster.resources import missing_requests
from ctm_pipeline.cluster.watch import SECONDS_FOR_A_WORKER, Watch
from ctmcore.base.errors import InputError

LOOPBACK = "127.0.0.1"
SECONDS_TO_CONNECT = 30.0
SECONDS_TO_STOP = 60.0
# An adaptive cluster keeps an idle worker, or its place in a queue, over a gap between stages.
SECONDS_IDLE = 30
# If the driver is killed, Kubernetes deletes the cluster after this long without work.
POD_IDLE_SECONDS = 1800
_LEAN_PROCESSES = {
    # Dask has glibc return all freed memory at once, so each new array is paged in again.
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**27,
    # At Dask's own pace, watching itself takes 6% of a core in the driver.
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "1s",
    "distributed.admin.system-monitor.disk": False,
}
# A scheduler always serves HTTP, to anyone. Its usual pages show the workers' logs and errors.
_NO_WEB_PAGES = {"distributed.scheduler.http.routes": ["distributed.http.health"]}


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
        jobs = None
        if spec.address is not None:
            client = _join(spec, spec.address)
        else:
            # Dask cannot close a local cluster whose start was interrupted.
            with interrupts_deferred() if spec.kind == "local" else nullcontext():
                cluster, jobs = _start(spec, stack)
            client = Client(cluster, set_as_default=False)
        stack.callback(_stop, client)
        Watch(client, spec, jobs).wait_for_a_worker()
        yield client


class Connection(ExitStack):
    """A cluster that is started when it is first needed, and stopped by `close`."""

    def __init__(self, spec: ClusterSpec) -> None:
        super().__init__()
        self._spec = spec
        self._client: Client | None = None

    def client(self) -> Client:
        if self._client is None:
            self._client = self.enter_context(connect(self._spec))
        return self._client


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


def _start(spec: ClusterSpec, stack: ExitStack) -> tuple[Cluster, QueueJobs | None]:
    least, jobs = worker_count(spec), None
    try:
        if spec.kind in CLUSTER_CLASSES:
            jobs = _job_queue(spec, stack)
            cluster = jobs.cluster
        else:
            cluster = _kubernetes(spec) if spec.kind == "kubernetes" else _local(spec, stack)
        stack.callback(_stop, cluster)
        if jobs:
            cluster.sync(jobs.submit, least, callback_timeout=SECONDS_FOR_A_WORKER)
        # On a queue even a fixed size is adaptive, so that jobs past their walltime are replaced.
        if spec.max_workers is not None or jobs:
            # Dask looks once a second. On Kubernetes the operator does the scaling.
            patience = {} if spec.kind == "kubernetes" else {"wait_count": SECONDS_IDLE}
            cluster.adapt(minimum=least, maximum=spec.max_workers or least, **patience)
    except (TypeError, ValueError) as error:
        # The cause, since dask-jobqueue's own message repeats all options, secrets included.
        raise InputError(f'[cluster] kind = "{spec.kind}": {_cause(error)}') from error
    except Exception as error:
        raise ClusterError(f"The {spec.kind} cluster did not start: {_cause(error)}") from error
    return cluster, jobs


def _stop(running: Cluster | Client) -> None:
    try:
        running.close(timeout=SECONDS_TO_STOP)
    except Exception:
        # This must hide neither a result nor the failure that ended the run.
        logging.getLogger(__name__).exception("The cluster did not stop cleanly")


def _cause(error: BaseException) -> str:
    """Dask wraps the reason for a failed start in several layers of 'failed to start'."""
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error) or type(error).__name__


def _local(spec: ClusterSpec, stack: ExitStack) -> Cluster:
    # By default Dask gives up for good on a worker that takes 15 seconds to restart.
    settings: dict[str, Any] = {"distributed.deploy.lost-worker-timeout": SECONDS_FOR_A_WORKER}
    settings |= _LEAN_PROCESSES
    has_dashboard = "dashboard_address" in spec.options
    if not has_dashboard:  # Only the dashboard shows what the workers' profiler samples.
        settings |= _NO_WEB_PAGES | {"distributed.worker.profile.enabled": False}
    stack.enter_context(dask.config.set(settings))
    defaults = {
        "n_workers": worker_count(spec),
        "threads_per_worker": spec.threads,
        # Dask's default, an equal share each, kills the one worker that holds a large plan.
        "memory_limit": spec.memory or 0,
        "death_timeout": SECONDS_FOR_A_WORKER,  # which bounds a worker's start
        "host": LOOPBACK,
        "dashboard_address": f"{LOOPBACK}:0",
        "scheduler_kwargs": {"dashboard": has_dashboard},
        "silence_logs": logging.ERROR,
    }
    arguments: dict[str, Any] = defaults | spec.options
    # Other users of the machine can reach loopback too, and whoever connects can run code. So
    # all connections need a key that is made for this cluster, and is kept in memory.
    is_secure = arguments.pop("security", "tls" in arguments.get("protocol", "tls"))
    return LocalCluster(security=True if is_secure else None, **arguments)


def _job_queue(spec: ClusterSpec, stack: ExitStack) -> QueueJobs:
    """A dask-jobqueue cluster in which each job is one worker."""
    scheduler = {"dashboard_address": f"{LOOPBACK}:0"}
    if spec.kind == "jobqueue_local":
        scheduler["host"] = LOOPBACK
    size = {"cores": spec.threads, "processes": 1, "memory": spec.memory}
    arguments: dict[str, Any] = size | spec.options
    arguments["scheduler_options"] = scheduler | spec.options.get("scheduler_options", {})
    arguments |= missing_requests(spec.kind, arguments)
    if "dashboard_address" not in spec.options.get("scheduler_options", {}):
        stack.enter_context(dask.config.set(_NO_WEB_PAGES))
        arguments["scheduler_options"]["dashboard"] = False
    # Compute nodes must reach the scheduler, so it listens on the network: hence TLS, with keys
    # made for this run. Workers read theirs from a private folder in the working directory.
    folder = None
    if arguments.pop("security", True):
        parent = Path(spec.options.get("shared_temp_directory", ".")).expanduser().absolute()
        # A job that is being canceled may report its exit just as the folder is removed.
        keys = TemporaryDirectory(prefix=".ctm-keys-", dir=parent, ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(keys))
        arguments["security"] = _security(new_keys(folder))
    return QueueJobs(spec.kind, arguments, folder)


def kubernetes_resource(spec: ClusterSpec) -> dict[str, Any]:
    """The DaskCluster resource. The options are those of dask-kubernetes' `make_cluster_spec`."""
    from dask_kubernetes.operator import make_cluster_spec

    size = {"cpu": str(spec.threads)}
    if spec.memory is not None:
        size["memory"] = str(parse_bytes(spec.memory))
    # By default a worker takes its threads' share of the cores as its share of the memory too.
    # It has its pod to itself, and "1.0" means all of that.
    command = ["dask", "worker", "--nthreads", str(spec.threads)]
    defaults = {
        "name": f"ctm-{uuid.uuid4().hex[:10]}",
        "n_workers": worker_count(spec),
        "resources": {"requests": size, "limits": size},
        "worker_command": [*command, "--memory-limit", size.get("memory", "1.0")],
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
