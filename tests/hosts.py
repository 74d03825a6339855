"""Several hosts on one Linux machine: network namespaces that are joined by a bridge.

The hub holds the scheduler, an S3 server and the driver, and each other host holds one worker.
Their network touches no interface of the machine itself, and they share no temporary directory.
"""

import os
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.processes import Program

HUB = "10.213.0.1"
SCHEDULER = f"tcp://{HUB}:8786"
_S3 = f"http://{HUB}:9000"
_ENVIRONMENT = {
    "AWS_ENDPOINT_URL": _S3,
    "FSSPEC_S3_ENDPOINT_URL": _S3,
    "AWS_ACCESS_KEY_ID": "test-key-id",
    "AWS_SECRET_ACCESS_KEY": "test-secret-key",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_PROXY": "*",
    "no_proxy": "*",
    "PYTHONPATH": os.pathsep.join(map(os.path.abspath, filter(None, sys.path))),
}


def may_make_hosts():
    if not shutil.which("ip"):
        return False
    try:
        with _namespace():
            return True
    except subprocess.CalledProcessError:
        return False


def _ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


@contextmanager
def _namespace():
    name = f"ctm-{uuid.uuid4().hex[:8]}"
    _ip("netns", "add", name)
    try:
        _ip("-n", name, "link", "set", "lo", "up")
        yield name
    finally:
        _ip("netns", "delete", name)


class Hosts(ExitStack):
    """The hub and so many workers. All of it is removed at the end of the `with`."""

    def __init__(self, folder, workers):
        super().__init__()
        self._folder, self._count = Path(folder), workers

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def _start(self):
        self._hub = self.enter_context(_namespace())
        _ip("-n", self._hub, "link", "add", "switch", "type", "bridge")
        _ip("-n", self._hub, "address", "add", f"{HUB}/24", "dev", "switch")
        _ip("-n", self._hub, "link", "set", "switch", "up")
        s3 = self.on_hub("moto.server", "--host", HUB, "--port", 9000)
        quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        self.on_hub("dask", "scheduler", "--host", HUB, "--port", 8786, *quiet)
        options = ["--nthreads", 1, "--no-nanny", "--local-directory", ".", *quiet]
        self.workers = []
        for number in range(self._count):
            name, address = self.enter_context(_namespace()), f"10.213.0.{number + 2}"
            link = ["link", "add", f"link{number}", "type", "veth", "peer", "eth0", "netns", name]
            _ip("-n", self._hub, *link)
            _ip("-n", self._hub, "link", "set", f"link{number}", "master", "switch", "up")
            _ip("-n", name, "address", "add", f"{address}/24", "dev", "eth0")
            _ip("-n", name, "link", "set", "eth0", "up")
            worker = self._program(name, "dask", "worker", SCHEDULER, "--host", address, *options)
            self.workers.append(worker)
        s3.until(lambda: "Running on" in s3.stderr, "moto")
        for worker in self.workers:
            worker.until(lambda: "Registered to" in worker.stderr, "a worker")  # noqa: B023

    def on_hub(self, module, *arguments):
        return self._program(self._hub, module, *arguments)

    def _program(self, host, module, *arguments):
        own = self._folder / host
        own.mkdir(exist_ok=True)
        environment = _ENVIRONMENT | {"TMPDIR": str(own)}
        inside = ["ip", "netns", "exec", host]
        return self.enter_context(Program(module, *arguments, cwd=own, env=environment, by=inside))

    def set_link(self, worker, state):
        """Cut a worker's link with "down", so that packets are lost; mend it with "up"."""
        _ip("-n", self._hub, "link", "set", f"link{worker}", state)

    def slow_link(self, worker, rate):
        """Limit what reaches a worker to a rate such as "20mbit"."""
        shaping = ["root", "tbf", "rate", rate, "burst", "64kb", "latency", "200ms"]
        _ip("netns", "exec", self._hub, "tc", "qdisc", "add", "dev", f"link{worker}", *shaping)

    def bytes_to(self, worker):
        """What the worker has received over its link."""
        counter = f"/sys/class/net/link{worker}/statistics/tx_bytes"
        return int(subprocess.check_output(["ip", "netns", "exec", self._hub, "cat", counter]))
