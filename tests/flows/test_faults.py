"""Real processes are killed in each long stage. The result must not show it."""

import json
import os
import signal

import psutil
import pytest

import ctm_pipeline
from tests.flows import hang
from tests.flows.analyses import result_files, write_analysis
from tests.processes import dask_scheduler, dask_workers

# Four blocks in each stage.
ANALYSIS = """
[data]
path = "people.csv"
response = "bmi"
covariates = ["sex", "age", "income"]

[model]
n_estimators = 100
min_samples_leaf = 25
center = false
log = false
link = "normal"
random_state = 1

[cubes.by_age]
over = { sex = "levels", age = { start = 20, stop = 80, step = 5 } }
rows = 600

[importance]
enabled = false

[bootstrap]
replicates = 4
"""


@pytest.fixture(scope="module")
def analysis(tmp_path_factory):
    return write_analysis(tmp_path_factory.mktemp("analysis"), ANALYSIS, rows=600)


@pytest.fixture(scope="module")
def undisturbed(analysis, client):
    out = analysis.with_name("undisturbed")
    ctm_pipeline.run(analysis, out, client)
    return out


def finished(run, stage):
    """The finished blocks of a stage, each with what would change if it were written again."""
    markers = {path: path.stat() for path in run.glob(hang.MARKERS[stage])}
    return {path: (stat.st_ino, stat.st_mtime_ns) for path, stat in markers.items()}


def hung_worker(stage, driver, folder):
    """The worker that hangs in the middle of `stage`, once other blocks of it are finished."""
    link, run = folder / stage, folder / "run"
    driver.until(lambda: link.is_symlink() and finished(run, stage), f"a block of {stage}")
    driver.descendants()
    return psutil.Process(int(os.readlink(link)))


def assert_untouched(run, blocks_by_stage):
    for stage, blocks in blocks_by_stage.items():
        assert blocks.items() <= finished(run, stage).items(), f"{stage} were computed again"


def test_a_worker_is_killed_in_each_stage(ctm, prefect_api, analysis, undisturbed, tmp_path):
    run, before = tmp_path / "run", {}
    command = ("run", analysis, "--out", run, "--workers", 2)
    with ctm(*command, api=prefect_api, env=hang.environment(tmp_path)) as driver:
        for stage in hang.MARKERS:
            worker = hung_worker(stage, driver, tmp_path)
            before[stage] = finished(run, stage)
            worker.kill()
        assert driver.finish() == 0, driver.stderr
        assert driver.stderr == ""
    assert result_files(run) == result_files(undisturbed)
    assert_untouched(run, before)


def test_the_driver_is_killed_in_each_stage(
    ctm, call, call_flow, prefect_api, analysis, undisturbed, tmp_path
):
    run, before = tmp_path / "run", {}
    command = ("run", analysis, "--out", run, "--workers", 1)
    for stage in hang.MARKERS:
        # Once with the temporary server, which must not be orphaned either.
        api = None if stage == "trees" else prefect_api
        with ctm(*command, api=api, env=hang.environment(tmp_path)) as driver:
            hung_worker(stage, driver, tmp_path)
            driver.process.kill()
            assert driver.finish() == -signal.SIGKILL
        before[stage] = finished(run, stage)
        assert not (run / "results.zarr").exists()
        assert f"{run}: interrupted" in call("status", run)[1]

    status, output = call_flow("run", analysis, "--out", run)
    assert status == 0, output
    assert result_files(run) == result_files(undisturbed)
    assert_untouched(run, before)
    stages = {
        stage["name"]: stage for stage in json.loads((run / "run.json").read_text())["stages"]
    }
    assert all(stages[name]["reused"] >= len(blocks) for name, blocks in before.items())


def test_ctrl_c_ends_every_process_and_a_rival_run_is_refused(
    ctm, call, call_flow, analysis, tmp_path
):
    run = tmp_path / "run"
    with ctm(
        "run", analysis, "--out", run, "--workers", 2, env=hang.environment(tmp_path)
    ) as driver:
        hung_worker("trees", driver, tmp_path)
        sockets = [s for p in [driver.process, *driver.descendants()] for s in p.net_connections()]
        assert {s.laddr.ip for s in sockets} == {"127.0.0.1"}
        assert f"running (process {driver.process.pid}" in call("status", run)[1]
        status, output = call_flow("run", analysis, "--out", run)
        assert status == 1
        assert "Another run" in output

        os.killpg(driver.process.pid, signal.SIGINT)  # as a terminal does
        assert driver.finish() == 1
        assert driver.stderr == "Interrupted. Run the same command again to resume.\n"
    assert f"{run}: interrupted" in call("status", run)[1]


def test_ctrl_c_while_workers_start_gives_no_traceback(ctm, analysis, tmp_path):
    with ctm("run", analysis, "--out", tmp_path / "run", "--workers", 1) as driver:
        driver.until(lambda: "starting workers" in driver.stdout, "the workers to start")
        os.killpg(driver.process.pid, signal.SIGINT)
        assert driver.finish() == 1
        assert driver.stderr == "Interrupted. Run the same command again to resume.\n"


def test_a_lost_scheduler_is_a_clear_error(ctm, prefect_api, analysis, tmp_path):
    run = tmp_path / "run"
    impatient = analysis.with_name("impatient.toml")
    with (
        dask_scheduler(tmp_path / "scheduler") as (address, scheduler),
        dask_workers(address, [tmp_path / "worker"], env=hang.environment(tmp_path)),
    ):
        impatient.write_text(f'{ANALYSIS}\n[cluster]\naddress = "{address}"\ntimeout = 5')
        with ctm("run", impatient, "--out", run, api=prefect_api) as driver:
            hung_worker("trees", driver, tmp_path)
            scheduler.process.kill()
            assert driver.finish() == 1
            assert "The connection to the Dask scheduler was lost" in driver.stderr
            assert "Traceback" not in driver.stderr
