"""What ctmflow assumes of Dask beyond its documentation."""

import inspect
import sys

import dask.config
from distributed.worker_memory import NannyMemoryManager

from ctm_pipeline.cluster import dask_internals
from ctm_pipeline.cluster.checks import ready_workers
from tests.pipeline.cluster.threads import own_client
from tests.processes import wait_until


def test_workers_are_described_all_and_can_be_dropped():
    with own_client(n_workers=6) as client:  # By default Dask describes five.
        workers = client.sync(dask_internals.describe_workers, client)
        assert workers.keys() == client.nthreads().keys()
        address, info = workers.popitem()
        assert {"last_seen", "status", "nanny", "host", "memory_limit"} <= info.keys()
        assert {"memory", "task_counts"} <= info["metrics"].keys()
        client.sync(dask_internals.drop_worker, client, address, 5)
        assert client.nthreads().keys() == workers.keys()


def test_an_adaptive_cluster_is_known_and_a_workers_pausing_comes_back():
    with own_client(n_workers=1) as client:
        manager = client.cluster.workers[0].memory_manager
        fraction = manager.memory_pause_fraction
        client.run(dask_internals.suspend_pausing, 1)
        assert manager.memory_pause_fraction is False
        wait_until(lambda: manager.memory_pause_fraction == fraction, "the setting", seconds=20)

        assert not dask_internals.is_adaptive(client)
        client.cluster.adapt(minimum=1, maximum=2)
        assert dask_internals.is_adaptive(client)


def test_a_nanny_logs_a_kill_for_memory_under_our_topic():
    assert f'log_event("{dask_internals.MEMORY_KILLS}"' in inspect.getsource(NannyMemoryManager)


def test_a_run_stops_the_profiler_where_it_can_deadlock_python():
    profiling = dask.config.set({"distributed.worker.profile.enabled": True})
    with profiling, own_client(n_workers=1) as client:
        profiler = client.cluster.workers[0].periodic_callbacks["profile"]
        assert profiler.is_running()
        ready_workers(client)
        assert profiler.is_running() == (sys.version_info >= (3, 12))
