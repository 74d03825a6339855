"""The Prefect API for a command: the one configured, or else a temporary server on loopback."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx
from prefect.client.orchestration import get_client
from prefect.context import SyncClientContext
from prefect.events.worker import EventsWorker
from prefect.settings import get_current_settings, temporary_settings

from ctm_flows.head_start import server_process
from ctm_pipeline.base.errors import RunError

# Prefect's own limit of 20 seconds is often missed on a busy machine.
SECONDS_TO_START = 600
SECONDS_TO_REPORT = 10

# By default Prefect tries a request six times, and waits up to a minute for each answer.
_FIRST_CONTACT: dict[Any, Any] = {"client.max_retries": 1, "api.request_timeout": 30}


class ServerError(RunError):
    """The Prefect server could not be started or reached."""


def configured_url() -> str | None:
    """PREFECT_API_URL, from the environment, a profile or prefect.toml."""
    return get_current_settings().api.url or None


def address() -> str:
    """Where the server is, without the password that its URL may hold."""
    url = urlsplit(configured_url() or "")
    return url.netloc.rpartition("@")[2] + url.path


def check_server() -> None:
    """Raise ServerError unless the configured server answers."""
    with temporary_settings(set_defaults=_FIRST_CONTACT), get_client(sync_client=True) as client:
        error = client.api_healthcheck()
    if error is not None:
        raise unreachable(error) from error


def unreachable(error: Exception) -> ServerError:
    return ServerError(
        f"Cannot reach the Prefect server at {address()}: {error}. "
        "Start it, or correct or unset PREFECT_API_URL."
    )


class Deadline:
    """The time by which all talk with the server must end. There is none until it is `set`."""

    def __init__(self) -> None:
        self._end = math.inf

    def set(self) -> None:
        self._end = min(self._end, time.monotonic() + SECONDS_TO_REPORT)

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._end - time.monotonic())

    def limit(self, request: httpx.Request) -> None:
        """An httpx hook, which runs before each try. Prefect does not retry its error."""
        if not (left := self.seconds_left):
            raise httpx.RequestError("the server did not answer in time", request=request)
        if left < math.inf:
            request.extensions["timeout"] = httpx.Timeout(left).as_dict()


@contextmanager
def selected() -> Iterator[Deadline]:
    """Direct flows to the configured server, or else to the temporary one once it answers."""
    deadline = Deadline()
    with (
        temporary_settings({} if configured_url() else _temporary()),
        SyncClientContext(httpx_settings={"event_hooks": {"request": [deadline.limit]}}),
    ):
        try:
            yield deadline
        finally:
            deadline.set()
            # Prefect reports on tasks by events, which a thread sends in the background.
            EventsWorker.drain_all(timeout=deadline.seconds_left)


def _temporary() -> dict[Any, Any]:
    """The settings that lead to the temporary server."""
    _bypass_proxies_for_loopback()
    try:
        url = f"http://127.0.0.1:{server_process().read_port()}/api"
        httpx.get(f"{url}/health", timeout=SECONDS_TO_START, trust_env=False).raise_for_status()
    except (ValueError, httpx.HTTPError) as error:
        raise ServerError("The temporary Prefect server did not start.") from error
    return {
        "api.url": url,
        "api.auth_string": server_process().password,
        "logging.to_api.enabled": False,
    }


def _bypass_proxies_for_loopback() -> None:
    """Clusters often set a web proxy, which cannot reach this machine's loopback."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if exempt != "*":
        os.environ["no_proxy"] = ",".join(filter(None, [exempt, "127.0.0.1"]))
