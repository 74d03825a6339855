"""Workers that are frozen, paused or lost, and a scheduler that is frozen."""

import os
import signal
import sys
import threading
import time

import dask.config
import psutil
import pytest
from distributed import Client, get_worker

from ctm_pipeline import RunError
from ctm_pipeline.analysis.cluster import ClusterSpec
from ctm_pipeline.cluster.clusters import connect
from ctm_pipeline.cluster.workers import Workers
from tests.pipeline.cluster.threads import THREADS, own_client
from tests.processes import dask_scheduler, wait_until


def squares(client, count):
    workers = Workers(client)
    return list(workers.results(workers.submit(pow, number, 2) for number in range(count)))


def test_a_worker_that_dask_pauses_for_good_goes_on(notices):
    # A worker in this process has no nanny to end it, so any limit that it exceeds pauses it.
    limit = psutil.Process().memory_info().rss // 2
    with own_client(n_workers=1, memory_limit=limit) as client:
        (worker,) = client.cluster.scheduler.workers.values()
        wait_until(lambda: worker.status.name == "paused", "the pause", seconds=20)
        assert squares(client, 3) == [0, 1, 4]
    assert f"Dask paused the worker at {worker.address}" in notices()


def test_losing_every_worker_ends_the_wait_and_a_new_one_continues_it(notices):
    with dask.config.set({"ctmflow.timeout": 1}), own_client(n_workers=1) as client:
        assert squares(client, 2) == [0, 1]
        client.cluster.scale(0)
        wait_until(lambda: not client.nthreads(), "the worker to leave")
        with pytest.raises(RunError, match=r"Every worker was lost.* within 1 second\b"):
            squares(client, 2)
        assert "Waiting for a worker at the scheduler" in notices()

        with dask.config.set({"ctmflow.timeout": "1 minute"}):
            threading.Timer(1.5, client.cluster.scale, [1]).start()
            assert squares(client, 2) == [0, 1]


def test_an_adaptive_cluster_grows_for_short_blocks():
    def nap():
        time.sleep(0.5)
        return get_worker().address

    with connect(ClusterSpec(max_workers=4, options=THREADS)) as client:
        workers, seen = Workers(client), set()
        for address in workers.results(workers.submit(nap) for _ in range(80)):
            seen.add(address)
            if len(seen) == 4:
                break
    assert len(seen) == 4


@pytest.mark.processes
def test_a_frozen_scheduler_ends_the_wait(tmp_path, notices):
    deadlines = {"ctmflow.timeout": 3, "ctmflow.heartbeat_timeout": 2}
    with (
        dask.config.set(deadlines),
        dask_scheduler(tmp_path / "scheduler") as (address, scheduler),
        Client(address, set_as_default=False) as client,
    ):
        scheduler.process.suspend()
        with pytest.raises(RunError, match=f"no answer from the scheduler at {address}"):
            squares(client, 1)
        scheduler.process.resume()
    assert "Waiting for an answer from the scheduler" in notices()


@pytest.mark.processes
@pytest.mark.operations
def test_a_frozen_worker_is_dropped_and_a_busy_one_is_not(tmp_path, notices):
    def compute_without_heartbeats(seconds):
        # As in one long call of compiled code, no other thread gets Python's global lock.
        interval, end = sys.getswitchinterval(), time.monotonic() + seconds
        sys.setswitchinterval(100)
        time.sleep(0.1)
        while time.monotonic() < end:
            pass
        sys.setswitchinterval(interval)
        return os.getpid()

    def freeze_once(number):
        if number == 2 and not (tmp_path / "frozen").exists():
            (tmp_path / "frozen").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGSTOP)
        return number

    with connect(ClusterSpec(workers=2, heartbeat_timeout=3)) as client:
        workers, processes = Workers(client), client.run(os.getpid).values()
        client.run(exec, "import ctm_pipeline.cluster.workers")
        assert workers.call(compute_without_heartbeats, 5) in processes
        assert "frozen" not in notices()

        blocks = (workers.submit(freeze_once, number) for number in range(8))
        assert list(workers.results(blocks)) == list(range(8))
        assert "has been frozen or out of reach for 3 seconds" in notices()
    assert not psutil.pid_exists(int((tmp_path / "frozen").read_text()))
