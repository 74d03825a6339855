"""The temporary Prefect server, and runs that lose their server."""

import sqlite3
import time
import zlib
from contextlib import closing

from ctm_flows._server_process import cached_tables, copy_cached_tables
from tests.flows.analyses import result_files, write_analysis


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


def test_a_run_whose_server_freezes_ends_soon_and_well(ctm, client, small_run, tmp_path):
    """A frozen server is the worst case, because each request waits for an answer."""
    command = ["run", write_analysis(tmp_path), "--address", client.scheduler.address]
    with ctm(*command) as driver:
        driver.until(lambda: " plan" in driver.stdout, "the first stage")
        (server,) = (each for each in driver.descendants() if "_server" in each.cmdline()[-1])
        server.suspend()
        driver.until(lambda: "reporting to Prefect" in driver.stdout, "the last stage")
        finished = time.monotonic()
        assert driver.finish() == 0, driver.stderr
        # With Prefect's own patience this takes many minutes.
        assert time.monotonic() - finished < 60
        assert "stopped answering" in driver.stdout
        assert "out of bag" in driver.stdout
        assert driver.stderr == ""
    assert result_files(tmp_path / "runs/bmi") == result_files(small_run)
