"""One Prefect server for all tests of a process, and `ctm` as users run it."""

import os

import httpx
import pytest

import ctm_pipeline
from ctm_flows.cli import execute
from tests.flows.analyses import threads, write_analysis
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
        "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "1",
    }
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


@pytest.fixture
def ctm(unconfigured, tmp_path):
    """Starts `ctm` in tmp_path. With `api`, it reports to that Prefect server."""

    def start(*arguments, api=None, env=None):
        server = {"PREFECT_API_URL": str(api.base_url).rstrip("/")} if api else {}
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


@pytest.fixture(scope="session")
def small_run(tmp_path_factory):
    """A complete run of the small analysis, made without `ctm`. Tests must not change it."""
    analysis = write_analysis(tmp_path_factory.mktemp("small"))
    with threads() as client:
        ctm_pipeline.run(analysis, analysis.with_name("run"), client)
    return analysis.with_name("run")
