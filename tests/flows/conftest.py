"""One Prefect server for all tests of a process, and `ctm` as users run it."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import temporary_settings

import ctm_pipeline
from ctm_flows import _server_process
from ctm_flows.cli import execute
from tests.flows.analyses import write_analysis
from tests.processes import Program, free_port


@pytest.fixture(scope="session")
def unconfigured(tmp_path_factory):
    """The environment of a user who has never set up Prefect."""
    home = tmp_path_factory.mktemp("prefect-home")
    environment = dict.fromkeys(name for name in os.environ if name.startswith("PREFECT_"))
    return environment | {"PREFECT_HOME": str(home), "DO_NOT_TRACK": None}


@pytest.fixture(scope="session")
def prefect_api(unconfigured):
    """An HTTP client of a real `prefect server start`."""
    port = free_port()
    arguments = ["start", "--host", "127.0.0.1", "--port", port, "--analytics-off", "--no-ui"]
    environment = unconfigured | {
        "DO_NOT_TRACK": "1",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
        "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "1",
    }
    # These services poll the database, and no test needs them.
    for service in ("FOREMAN", "LATE_RUNS", "PAUSE_EXPIRATIONS", "REPOSSESSOR", "TRIGGERS"):
        environment[f"PREFECT_SERVER_SERVICES_{service}_ENABLED"] = "false"
    with closing(sqlite3.connect(Path(unconfigured["PREFECT_HOME"], "prefect.db"))) as database:
        _server_process.copy_cached_tables(database)
    with (
        Program("prefect", "server", *arguments, env=environment) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}/api", timeout=120, trust_env=False) as api,
    ):
        server.until(lambda: is_healthy(api), "Prefect's server")
        yield api


def is_healthy(api):
    try:
        return api.get("/health").is_success
    except httpx.TransportError:
        return False


def url_of(api):
    return str(api.base_url).rstrip("/")


@pytest.fixture
def ctm(unconfigured, tmp_path):
    """Starts `ctm` in tmp_path. With `api`, it reports to that Prefect server."""

    def start(*arguments, api=None, env=None):
        server = {"PREFECT_API_URL": url_of(api)} if api else {}
        return Program(
            "ctm_flows", *arguments, cwd=tmp_path, env=unconfigured | server | (env or {})
        )

    return start


@pytest.fixture
def call(capfd, tmp_path, monkeypatch):
    """Runs `ctm` inside this process, which is quicker: gives the exit status and all output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = execute(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capfd.readouterr())

    return run


@pytest.fixture
def reporting(prefect_api):
    """Flows in this process report to the shared Prefect server."""
    with temporary_settings({"api.url": url_of(prefect_api)}):
        yield
        EventsWorker.drain_all(timeout=60)
        APILogWorker.drain_all(timeout=60)


@pytest.fixture
def call_flow(call, client, reporting):
    """Like `call`, for `run` and `rerun`: they use the shared cluster and Prefect server."""
    return lambda *arguments: call(*arguments, "--address", client.scheduler.address)


@pytest.fixture(scope="session")
def small_run(tmp_path_factory, client):
    """A complete run of the small analysis, made without `ctm`. Tests must not change it."""
    analysis = write_analysis(tmp_path_factory.mktemp("small"))
    ctm_pipeline.run(analysis, analysis.with_name("run"), client)
    return analysis.with_name("run")
