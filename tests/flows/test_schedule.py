import json
import os
import signal
import time

import pytest
from prefect.settings import temporary_settings

from tests.flows.analyses import people, result_files, write_analysis


def test_a_schedule_picks_up_changed_data_and_rests_otherwise(
    ctm, client, prefect_api, small_run, tmp_path
):
    write_analysis(tmp_path)
    (tmp_path / "flows").mkdir()
    (tmp_path / "flows/__init__.py").write_text("raise SystemExit('not ours')")
    series = tmp_path / "runs/bmi-scheduled"

    def latest():
        pointer = series / "latest.json"
        return pointer.exists() and json.loads(pointer.read_text())["run"]

    def ended_runs():
        time.sleep(0.5)
        search = {
            "flows": {"name": {"any_": ["ctm-refresh"]}},
            "flow_runs": {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}},
            "sort": "START_TIME_ASC",
        }
        runs = prefect_api.post("/flow_runs/filter", json=search).json()
        assert all(run["state_type"] == "COMPLETED" for run in runs), served.stderr
        return runs

    # Cron's finest step is a minute. This interval only saves waiting.
    command = ["schedule", "bmi.toml", "--interval", 5, "--address", client.scheduler.address]
    with ctm(*command, api=prefect_api, env={"PREFECT_RUNNER_POLL_FREQUENCY": "1"}) as served:
        served.until(ended_runs, "the first run")
        first = latest()
        people(seed=1).to_csv(tmp_path / "new.csv", index=False)
        os.replace(tmp_path / "new.csv", tmp_path / "people.csv")
        served.until(lambda: ended_runs() and latest() != first, "a run on the new data")
        second = latest()
        written = {path: path.stat().st_mtime_ns for path in (series / second).rglob("*")}
        served.until(lambda: ended_runs()[-1]["state_name"] == "Unchanged", "a run with no work")
        runs = [run for run in ended_runs() if run["state_name"] == "Completed"]
        served.descendants()
        os.killpg(served.process.pid, signal.SIGINT)
        assert served.finish() == 0, served.stderr

    assert len(runs) == 2
    assert all(run["auto_scheduled"] for run in runs)
    assert {path.name for path in series.iterdir()} == {first, second, "latest", "latest.json"}
    assert result_files(series / first) == result_files(small_run)
    assert result_files(series / "latest") == result_files(series / second)
    assert result_files(series / second) != result_files(small_run)
    assert written == {path: path.stat().st_mtime_ns for path in (series / second).rglob("*")}


def test_cron_and_its_time_zone_reach_the_server(ctm, prefect_api, tmp_path):
    when = ["--cron", "0 2 29 2 *", "--timezone", "Europe/Zurich", "--name", "leap"]

    def deployment():
        time.sleep(0.2)
        found = prefect_api.get("/deployments/name/ctm-refresh/leap")
        return found.is_success and found.json()

    write_analysis(tmp_path)
    with ctm("schedule", "bmi.toml", *when, "--workers", 3, api=prefect_api) as served:
        found = served.until(deployment, "the deployment")
    schedule = found["schedules"][0]["schedule"]
    assert (schedule["cron"], schedule["timezone"]) == ("0 2 29 2 *", "Europe/Zurich")
    assert found["parameters"]["analysis"] == str(tmp_path / "bmi.toml")
    assert found["parameters"]["workers"] == 3


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--cron", "nightly"], "five fields"),
        (["--cron", "0 2 * * *", "--timezone", "Zurich"], "--timezone"),
        (["--interval", 10**20], "at most"),
        (["--interval", 60, "--name", "a/b"], "--name"),
        ([], "--cron"),
    ],
)
def test_a_bad_schedule_is_refused(call, tmp_path, options, complaint):
    status, output = call("schedule", write_analysis(tmp_path), *options)
    assert status == 2
    assert complaint in output
    assert not (tmp_path / "runs").exists()


def test_a_schedule_without_a_server_says_how_to_start_one(call, tmp_path):
    with temporary_settings({"api.url": None}):
        status, output = call("schedule", write_analysis(tmp_path), "--cron", "0 2 * * *")
    assert status == 2
    assert "prefect server start" in output
