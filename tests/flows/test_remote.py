"""Runs on clusters that share no process, directory or disk with the driver."""

import httpx
import pytest

from tests.flows.analyses import SMALL, result_files, write_analysis
from tests.processes import Program, dask_scheduler, dask_workers, free_port


@pytest.fixture
def s3():
    """An S3 server with a bucket: its file system, and the environment that leads to it."""
    s3fs = pytest.importorskip("s3fs")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    environment = {
        "AWS_ENDPOINT_URL": url,
        "FSSPEC_S3_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": "test-key-id",
        "AWS_SECRET_ACCESS_KEY": "test-secret-key",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with Program("moto.server", "--host", "127.0.0.1", "--port", port) as server:
        server.until(lambda: "Running on" in server.stderr, "moto")
        httpx.put(f"{url}/survey", timeout=120, trust_env=False).raise_for_status()
        yield s3fs.S3FileSystem(endpoint_url=url, key="a", secret="b"), environment


def test_a_scheduler_two_workers_and_s3(ctm, prefect_api, s3, small_run, tmp_path):
    store, environment = s3
    for name in ("bmi.toml", "people.csv"):
        store.put_file(str(small_run.with_name(name)), f"survey/{name}")
    folders = [tmp_path / "first", tmp_path / "second"]
    with (
        dask_scheduler(tmp_path / "scheduler") as (address, _),
        dask_workers(address, folders, env=environment) as workers,
    ):
        command = ["run", "s3://survey/bmi.toml", "--out", "s3://survey/run", "--address", address]
        with ctm(*command, api=prefect_api, env=environment) as driver:
            assert driver.finish() == 0, driver.stderr
            assert "s3://survey/run/report.html" in driver.stdout
        assert all(worker.process.poll() is None for worker in workers)

    copy = tmp_path / "copy"
    store.get("survey/run", str(copy), recursive=True)
    assert result_files(copy) == result_files(small_run)
    stored = b"".join(path.read_bytes() for path in copy.rglob("*") if path.is_file())
    assert b"test-secret-key" not in stored
    assert b"test-key-id" not in stored


def test_dask_jobqueues_local_cluster(ctm, prefect_api, small_run, tmp_path):
    pytest.importorskip("dask_jobqueue")
    cluster = """
        [cluster]
        kind = "jobqueue_local"
        memory = "2 GB"
        options = { job_name = "not-for-the-record" }
    """
    with ctm("run", write_analysis(tmp_path, SMALL + cluster), api=prefect_api) as driver:
        assert driver.finish() == 0, driver.stderr
    assert result_files(tmp_path / "runs/bmi") == result_files(small_run)
    assert "not-for-the-record" not in (tmp_path / "runs/bmi/run.json").read_text()
    assert not list(tmp_path.glob(".*"))
