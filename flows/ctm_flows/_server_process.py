"""The temporary Prefect server's own process. It ends when its standard input closes.

The driver holds the other end of that pipe, so the server cannot outlive it, even after SIGKILL.
The first line of standard output is the port.
"""

import os
import socket
import sys
import threading


def exit_with_driver() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)  # the database is in memory: there is nothing to save


def serve() -> None:
    # Requests wait in the socket's backlog until the server is ready for them.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(listener.getsockname()[1], flush=True)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

        import uvicorn
        from prefect.server.api.server import create_app

        config = uvicorn.Config(create_app(ephemeral=True), log_level="error", lifespan="on")
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    threading.Thread(target=exit_with_driver, daemon=True).start()
    serve()
