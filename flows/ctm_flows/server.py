"""The Prefect API for a command: the one configured, or else a temporary server on loopback."""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
from prefect.client.orchestration import get_client
from prefect.events.worker import EventsWorker
from prefect.settings import get_current_settings, temporary_settings

from ctm_pipeline.base.errors import RunError

# Prefect's own limit of 20 seconds is often missed on a busy machine.
SECONDS_TO_START = 600

# A database in memory leaves nothing behind, and is shared with no other run or user.
_SERVER_SETTINGS = {
    "PREFECT_SERVER_DATABASE_CONNECTION_URL": "sqlite+aiosqlite:///:memory:",
    "PREFECT_SERVER_DATABASE_TIMEOUT": str(SECONDS_TO_START),
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_PROFILES_PATH": os.devnull,
    "DO_NOT_TRACK": "1",
}


class ServerError(RunError):
    """The Prefect server could not be started or reached."""


def configured_url() -> str | None:
    """PREFECT_API_URL, from the environment, a profile or prefect.toml."""
    return get_current_settings().api.url or None


def check_server() -> None:
    """Raise ServerError unless the configured server answers."""
    with get_client(sync_client=True) as client:
        error = client.api_healthcheck()
    if error is not None:
        url = urlsplit(configured_url() or "")
        raise ServerError(
            f"Cannot reach the Prefect server at {url.netloc.rpartition('@')[2]}{url.path}: "
            f"{error}. Start it, or correct or unset PREFECT_API_URL."
        ) from error


class TemporaryServer:
    """A server in a child process. It starts while the caller does other work, until `wait`."""

    def __init__(self) -> None:
        # Other users of the machine can reach loopback too.
        self._password = f"ctm:{secrets.token_urlsafe()}"
        environment = {
            name: value
            for name, value in os.environ.items()
            if name == "PREFECT_HOME" or not name.startswith("PREFECT_")
        }
        script = Path(__file__).with_name("_server_process.py")
        self._process = subprocess.Popen(
            [sys.executable, "-P", script],
            cwd=script.parent,  # away from the user's prefect.toml and .env
            env=environment | _SERVER_SETTINGS | {"PREFECT_SERVER_API_AUTH_STRING": self._password},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C must leave it up while the flow reports its end
        )

    def wait(self) -> str:
        """The URL of the API, once it answers."""
        assert self._process.stdout is not None
        try:
            url = f"http://127.0.0.1:{int(self._process.stdout.readline())}/api"
            httpx.get(f"{url}/health", timeout=SECONDS_TO_START, trust_env=False).raise_for_status()
        except (ValueError, httpx.HTTPError) as error:
            raise ServerError("The temporary Prefect server did not start.") from error
        return url

    @contextmanager
    def selected(self) -> Iterator[None]:
        """Direct flows to this server."""
        _bypass_proxies_for_loopback()
        settings: dict[Any, Any] = {
            "api.url": self.wait(),
            "api.auth_string": self._password,
            "logging.to_api.enabled": False,
        }
        with temporary_settings(settings):
            try:
                yield
            finally:
                # Events still queued at exit would be retried against a server that is gone.
                EventsWorker.drain_all(timeout=10)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def _bypass_proxies_for_loopback() -> None:
    """Clusters often set a web proxy, which cannot reach this machine's loopback."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if exempt != "*":
        os.environ["no_proxy"] = ",".join(filter(None, [exempt, "127.0.0.1"]))
