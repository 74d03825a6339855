import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ctm_pipeline.analysis import load_analysis
from ctm_pipeline.base import downloads
from ctm_pipeline.base.errors import StorageError
from ctmcore import InputError

FILES = {
    "/t.csv": b"x\n1\n2\n3\n",
    "/a.toml": b'[data]\npath = "t.csv"\nresponse = "y"\ncovariates = ["x"]\n',
}


@pytest.fixture
def server(monkeypatch):
    """A web server on loopback. Each request meets the next of its `troubles`, if any is left."""
    monkeypatch.setattr(downloads, "RETRY_DELAYS", (0, 0))
    finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            trouble, body = (web.troubles or [200]).pop(0), FILES[self.path]
            if trouble == "silent":
                finished.wait()
                return
            self.send_response(200 if trouble == "cut" else trouble)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:4] if trouble == "cut" else body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        web.url, web.troubles = f"http://127.0.0.1:{web.server_port}", []
        threading.Thread(target=web.serve_forever, args=[0.01]).start()
        yield web
        finished.set()
        web.shutdown()


@pytest.mark.parametrize("trouble", [503, 429, "cut"])
def test_a_passing_failure_is_tried_again(server, read, notices, trouble):
    server.troubles = [trouble, trouble]
    assert read(f"{server.url}/t.csv")[0] == [1, 2, 3]
    assert "Trying again" in notices()
    server.troubles = [trouble]
    assert load_analysis(f"{server.url}/a.toml").data.path == f"{server.url}/t.csv"


@pytest.mark.parametrize("trouble", [503, "cut", "silent"])
def test_a_lasting_failure_is_not_bad_input(server, read, monkeypatch, trouble):
    monkeypatch.setattr(downloads, "SILENCE", 0.1)
    server.troubles = [trouble] * 6
    with pytest.raises(StorageError, match=r"t\.csv in 3 attempts"):
        read(f"{server.url}/t.csv")
    with pytest.raises(StorageError, match=r"a\.toml in 3 attempts"):
        load_analysis(f"{server.url}/a.toml")


@pytest.mark.parametrize(("status", "message"), [(404, "no file at"), (403, "Forbidden")])
def test_a_refusal_is_bad_input_and_is_not_repeated(server, read, status, message):
    server.troubles = [status]
    with pytest.raises(InputError, match=message):
        read(f"{server.url}/t.csv")
