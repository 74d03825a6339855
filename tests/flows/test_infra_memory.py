"""The workers of infra/ get their container's memory, however many cores the host has."""

import logging
import re
from pathlib import Path

import pytest
import yaml
from distributed import system
from distributed.cli import dask_worker
from distributed.worker_memory import parse_memory_limit

INFRA = Path(__file__).parents[2] / "infra"


def compose_command():
    text = re.sub(r"\$\{\w+:-([^}]*)\}", r"\1", (INFRA / "compose.yaml").read_text())
    return yaml.safe_load(text)["services"]["worker"]["command"]


def kubernetes_command():
    resources = yaml.safe_load_all((INFRA / "kubernetes.yaml").read_text())
    (workers,) = (each for each in resources if each["metadata"]["name"] == "ctmflow-worker")
    return workers["spec"]["template"]["spec"]["containers"][0]["args"]


@pytest.mark.parametrize("command", [compose_command, kubernetes_command])
def test_a_worker_of_one_thread_is_not_held_to_one_cores_share(command):
    options = dask_worker.main.make_context("worker", command()[2:]).params
    limit = parse_memory_limit(
        options["memory_limit"], options["nthreads"], total_cores=64, logger=logging.getLogger()
    )
    assert limit in (None, system.MEMORY_LIMIT)
