"""Processes that a run will need, started before the command has imported anything slow.

The command, the temporary Prefect server and each Dask worker spend seconds importing libraries.
Started from here, they do so side by side, and all local workers share one import.
"""

import gc
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing import forkserver
from pathlib import Path

_START_METHOD = "distributed.worker.multiprocessing-method"


class ServerProcess:
    """A temporary Prefect server in a child process, which ends with this process at the latest."""

    def __init__(self) -> None:
        # Other users of the machine can reach loopback too.
        self.password = f"ctm:{secrets.token_urlsafe()}"
        environment = {
            name: value
            for name, value in os.environ.items()
            if name == "PREFECT_HOME" or not name.startswith("PREFECT_")
        }
        script = Path(__file__).with_name("_server_process.py")
        self._process = subprocess.Popen(
            [sys.executable, "-P", script],
            cwd=script.parent,  # away from the user's prefect.toml and .env
            env=environment | {"PREFECT_SERVER_API_AUTH_STRING": self.password},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C must leave it up while the flow reports its end
        )

    def read_port(self) -> int:
        """The port on which the server listens. Raises ValueError if the process has failed."""
        assert self._process.stdout is not None
        return int(self._process.stdout.readline())

    def stop(self) -> None:
        self._process.kill()
        self._process.communicate()


@cache
def server_process() -> ServerProcess:
    """The temporary server, which the first call starts."""
    return ServerProcess()


def stop_server() -> None:
    """Stop the temporary server, if one was started."""
    if server_process.cache_info().currsize:
        server_process().stop()
        server_process.cache_clear()


@contextmanager
def importing() -> Iterator[None]:
    """Keep the garbage collector off the million objects that imports make, now and later.

    Searching them takes a quarter of the time to start. It also writes to each of them, which
    would copy the memory that forked workers share.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_for_workers() -> None:
    """Start a fork server: a process that imports ctmflow once, and is copied for each worker."""
    import dask.config

    # On other systems a copied process is unsafe. A method that the user has chosen stands.
    if sys.platform != "linux" or dask.config.get(_START_METHOD, None):
        return
    import distributed  # noqa: F401  (It adds its defaults to Dask's configuration.)

    # Dask sets these variables before it starts a worker, because libraries read them on import.
    for_workers = dask.config.get("distributed.nanny.pre-spawn-environ")
    ours = dict(os.environ)
    os.environ.update({name: str(value) for name, value in for_workers.items() if value})
    # The fork server must find modules where this process finds them, and nowhere else.
    os.environ.update(PYTHONPATH=os.pathsep.join(sys.path), PYTHONSAFEPATH="1")
    # The fork server's socket has a limit on the length of its path, which a long TMPDIR exceeds.
    # Each worker then imports for itself.
    with suppress(OSError):
        forkserver.set_forkserver_preload(["ctm_flows._worker_imports"])
        forkserver.ensure_running()
        dask.config.set({_START_METHOD: "forkserver"})
    os.environ.clear()
    os.environ.update(ours)
