"""The temporary Prefect server, and runs that lose their server."""

import sqlite3
import time
import zlib
from contextlib import closing

import pytest
from prefect.events import emit_event
from prefect.settings import temporary_settings

from ctm_flows import server
from ctm_flows._server_process import cached_tables, copy_cached_tables
from tests.flows.analyses import result_files, write_analysis
from tests.flows.servers import url_of, web_server
from tests.processes import wait_until


def test_only_intact_cached_tables_are_used(tmp_path, monkeypatch):
    monkeypatch.setattr("ctm_flows._server_process.user_cache_path", lambda name: tmp_path)
    with closing(sqlite3.connect(":memory:")) as source:
        source.execute("create table flow (name)")
        intact = zlib.compress(source.serialize())
    with closing(sqlite3.connect(":memory:")) as database:
        assert not copy_cached_tables(database)
        for damaged in (b"", intact[:-1], intact[:-1] + bytes([intact[-1] ^ 1])):
            cached_tables().write_bytes(damaged)
            assert not copy_cached_tables(database)
        cached_tables().write_bytes(intact)
        assert copy_cached_tables(database)
        assert database.execute("select * from flow").fetchall() == []


def test_a_server_that_is_busy_at_the_start_is_waited_for(prefect_api, monkeypatch):
    refusals = [503, 503, 502]

    def relay(method, path, body):
        if refusals:
            return refusals.pop(), b""
        kind = {"Content-Type": "application/json"}
        answer = prefect_api.request(method, path.removeprefix("/api"), content=body, headers=kind)
        return answer.status_code, answer.content

    monkeypatch.setattr(server, "DELAYS_WHILE_BUSY", (0, 0, 0))
    with web_server(relay) as url, temporary_settings({"api.url": f"{url}/api"}):
        server.check_server()
        refusals += [503] * 4
        with pytest.raises(server.ServerError, match="503"):
            server.check_server()


def test_prefects_clients_take_our_deadline_and_its_events_can_be_drained(prefect_api):
    with temporary_settings({"api.url": url_of(prefect_api)}), server.selected() as deadline:
        with server.client() as client:
            assert client.api_healthcheck() is None
            deadline._end = 0
            assert "did not answer in time" in str(client.api_healthcheck())
        deadline._end = time.monotonic() + 30
        event = emit_event("ctmflow.test", {"prefect.resource.id": "ctmflow.test"})
    search = {"filter": {"id": {"id": [str(event.id)]}}}
    stored = lambda: prefect_api.post("/events/filter", json=search).json()["total"]  # noqa: E731
    wait_until(stored, "the event", seconds=60)


@pytest.mark.operations
def test_a_run_whose_server_freezes_ends_soon_and_well(ctm, client, small_run, tmp_path):
    """A frozen server is the worst case, because each request waits for an answer."""
    command = ["run", write_analysis(tmp_path), "--address", client.scheduler.address]
    with ctm(*command) as driver:
        driver.until(lambda: " plan" in driver.stdout, "the first stage")
        (temporary,) = (each for each in driver.descendants() if "_server" in each.cmdline()[-1])
        temporary.suspend()
        driver.until(lambda: "reporting to Prefect" in driver.stdout, "the last stage")
        finished = time.monotonic()
        assert driver.finish() == 0, driver.stderr
        # With Prefect's own patience this takes many minutes.
        assert time.monotonic() - finished < 60
        assert "stopped answering" in driver.stdout
        assert "out of bag" in driver.stdout
        assert driver.stderr == ""
    assert result_files(tmp_path / "runs/bmi") == result_files(small_run)
