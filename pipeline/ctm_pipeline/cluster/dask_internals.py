"""All that ctmflow uses of Dask beyond its documented interface. Its test says what is assumed.

What it uses of dask-jobqueue is in queues.py.
"""

import sys
import uuid
from typing import Any

from distributed import Client, Worker
from distributed.core import Status

MEMORY_KILLS = "worker-restart-memory"
"""The topic of the event that a nanny logs when it ends its worker at 95% of the memory limit."""


async def describe_workers(client: Client) -> dict[str, dict[str, Any]]:
    """By address. `Client.scheduler_info` gives only a stale copy inside the event loop."""
    return (await client.scheduler.identity(n_workers=-1))["workers"]


async def drop_worker(client: Client, address: str, seconds: float) -> None:
    """Give a worker's tasks to others, as Dask does when it gives up on a worker.

    A nanny restarts its worker, and one without a nanny is removed. `Client.restart_workers` would
    wait for the new worker, which a host that is out of reach never starts.
    """
    await client.scheduler.restart_workers(
        workers=[address],
        timeout=seconds,
        wait_for_workers=False,
        on_error="return",
        stimulus_id=f"ctmflow-drop-{uuid.uuid4().hex}",
    )


def is_adaptive(client: Client) -> bool:
    """Whether the client's cluster adds workers when it sees more work."""
    adaptive = getattr(client.cluster, "_adaptive", None)
    return adaptive is not None and adaptive.maximum > adaptive.minimum


def suspend_pausing(seconds: float, dask_worker: Worker) -> None:
    """Have a worker take tasks whatever memory it uses. The setting comes back by itself."""
    manager = dask_worker.memory_manager
    if (fraction := manager.memory_pause_fraction) is not False:
        manager.memory_pause_fraction = False
        dask_worker.loop.call_later(seconds, setattr, manager, "memory_pause_fraction", fraction)
    if dask_worker.status == Status.paused:
        dask_worker.status = Status.running


def stop_unsafe_profiler(dask_worker: Worker) -> None:
    """It calls `sys._current_frames`, which can deadlock Python 3.11 (CPython's issue 106883)."""
    if sys.version_info < (3, 12) and (profiler := dask_worker.periodic_callbacks.get("profile")):
        profiler.stop()
