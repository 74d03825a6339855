"""The temporary Prefect server's own process. It ends when its standard input closes.

The command that started it holds the other end of that pipe, so the server cannot outlive the
command, even after SIGKILL. The first line of standard output is the port.
"""

import asyncio
import base64
import gc
import os
import socket
import sqlite3
import sys
import threading
import zlib
from contextlib import closing, suppress
from http.client import HTTPConnection
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

# A database in memory leaves nothing behind, and is shared with no other run or user. Every
# connection of this process reaches the same one, for as long as one connection stays open.
DATABASE = "file::memory:?cache=shared"
SETTINGS = {
    "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{DATABASE}&uri=true",
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
    "PREFECT_SERVER_DATABASE_TIMEOUT": "600",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    # The server has no automations to trigger, and nobody who could look up its events.
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_PROFILES_PATH": os.devnull,
    "DO_NOT_TRACK": "1",
}


def exit_with_command() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)  # The database is in memory, so there is nothing to save.


def cached_tables() -> Path:
    """Prefect builds its tables by migrations that take seconds, so the empty tables are cached."""
    return user_cache_path("ctmflow") / f"prefect-{version('prefect')}.sqlite.zlib"


def copy_cached_tables(database: sqlite3.Connection) -> bool:
    """Give the database Prefect's tables from the cache, and say whether the cache had them."""
    try:
        # Decompression verifies a checksum, so a damaged or half-written file is never used.
        content = zlib.decompress(cached_tables().read_bytes())
    except (OSError, zlib.error):
        return False
    with closing(sqlite3.connect(":memory:")) as cached:
        cached.deserialize(content)
        cached.backup(database)
    return True


def build_tables(database: sqlite3.Connection) -> None:
    from prefect.server.database import provide_database_interface

    asyncio.run(provide_database_interface().create_db())
    with suppress(OSError):  # The disk may be full or read-only.
        cached_tables().parent.mkdir(parents=True, exist_ok=True)
        cached_tables().write_bytes(zlib.compress(database.serialize()))


def first_request(address: tuple[str, int]) -> HTTPConnection:
    """FastAPI prepares its routes at the first request, which need not wait for the command's."""
    password = base64.b64encode(os.environ["PREFECT_SERVER_API_AUTH_STRING"].encode()).decode()
    connection = HTTPConnection(*address)
    connection.request("GET", "/api/admin/version", headers={"Authorization": f"Basic {password}"})
    return connection


def serve() -> None:
    # Requests wait in the socket's backlog until the server is ready for them.
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        closing(first_request(listener.getsockname())),
        closing(sqlite3.connect(DATABASE, uri=True)) as database,
    ):
        print(listener.getsockname()[1], flush=True)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        os.environ.update(SETTINGS)

        # This does what `head_start.importing` does. The script imports nothing of ours, since it
        # runs in another folder, from which the package may not be found.
        gc.disable()
        import uvicorn
        from prefect.server.api.server import create_app

        app = create_app(ephemeral=True)
        gc.freeze()
        gc.enable()
        if not copy_cached_tables(database):
            build_tables(database)
        uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on")).run([listener])


if __name__ == "__main__":
    threading.Thread(target=exit_with_command, daemon=True).start()
    serve()
