"""Real processes are killed in each long stage. The result must not show it."""

import os
import signal

import dask.config
import psutil
import pytest

import ctm_pipeline
from tests.flows import hang
from tests.flows.analyses import result_files, write_analysis
from tests.pipeline.cluster.threads import own_client
from tests.pipeline.runs import results_of

pytestmark = pytest.mark.usefixtures("plain_report")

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
    results_of(analysis, out, client)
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


@pytest.mark.parametrize("last", ["trees", "cubes", "bootstrap", None])
@pytest.mark.operations
def test_a_worker_is_killed_in_each_stage_and_the_driver_in_the_last(
    last, ctm, call, call_flow, analysis, undisturbed, tmp_path
):
    """It has a temporary Prefect server, which must not be orphaned either."""
    run, before = tmp_path / "run", {}
    command = ("run", analysis, "--out", run, "--workers", 1)
    with ctm(*command, env=hang.environment(tmp_path)) as driver:
        for stage in hang.MARKERS:
            worker = hung_worker(stage, driver, tmp_path)
            before[stage] = finished(run, stage)
            (driver.process if stage == last else worker).kill()
            if stage == last:
                break
        assert driver.finish() == (-signal.SIGKILL if last else 0), driver.stderr
        assert driver.stderr == ""
    if last:
        assert not (run / "results.zarr").exists()
        assert f"{run}: interrupted" in call("status", run)[1]
        status, output = call_flow("run", analysis, "--out", run)
        assert status == 0, output
        stages = {each.name: each for each in ctm_pipeline.status(run).stages}
        assert all(stages[name].reused >= len(blocks) for name, blocks in before.items())
    assert result_files(run) == result_files(undisturbed)
    assert_untouched(run, before)


@pytest.mark.operations
def test_ctrl_c_ends_every_process_and_a_rival_run_is_refused(
    ctm, call, call_flow, analysis, tmp_path
):
    run = tmp_path / "run"
    command = ("run", analysis, "--out", run, "--workers", 2)
    with ctm(*command, env=hang.environment(tmp_path)) as driver:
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


@pytest.mark.operations
def test_ctrl_c_while_workers_start_gives_no_traceback(ctm, analysis, tmp_path):
    with ctm("run", analysis, "--out", tmp_path / "run", "--workers", 1) as driver:
        driver.until(lambda: "starting workers" in driver.stdout, "the workers to start")
        os.killpg(driver.process.pid, signal.SIGINT)
        assert driver.finish() == 1
        assert driver.stderr == "Interrupted. Run the same command again to resume.\n"


@pytest.mark.usefixtures("reporting")
def test_a_lost_scheduler_is_a_clear_error(call, analysis, tmp_path, monkeypatch):
    impatient = analysis.with_name("impatient.toml")
    briefly = dask.config.set({"distributed.comm.timeouts.connect": "1s"})
    with briefly, own_client(n_workers=1) as client:
        scheduler = client.cluster.scheduler

        def lose_it(stage, done=0, total=None):
            if stage == "trees":
                scheduler.loop.add_callback(scheduler.close)

        monkeypatch.setattr("ctm_flows.terminal.StageLog", lambda: lose_it)
        impatient.write_text(f'{ANALYSIS}\n[cluster]\naddress = "{scheduler.address}"\ntimeout = 1')
        status, output = call("run", impatient, "--out", tmp_path / "run")
    assert status == 1
    assert "The connection to the Dask scheduler was lost" in output
    assert "Traceback" not in output
