import errno
import json

import pytest
from distributed import KilledWorker

from ctm_flows.flows import may_pass
from ctm_pipeline.base.errors import RunError, RunLocked, StorageError
from ctmcore.base.errors import InputError
from tests.flows.analyses import result_files, write_analysis
from tests.processes import Program


def caused(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (ConnectionResetError(), True),
        (caused(RunError(), KilledWorker("grow", None, 3)), True),
        (caused(StorageError(), OSError(errno.ESTALE, "")), True),
        (caused(StorageError(), OSError(errno.ENOSPC, "")), False),
        (caused(InputError(), FileNotFoundError()), False),
        (RunLocked(), False),
        (ZeroDivisionError(), False),
    ],
)
def test_only_what_may_pass_is_retried(error, expected):
    assert may_pass(error) is expected


FLAKY = """
from ctm_flows import flows
from ctm_pipeline.stages import cubes

sound, failures = cubes.cubes, [ConnectionResetError()]

def flaky(run):
    if failures:
        raise failures.pop()
    sound(run)

if __name__ == "__main__":
    cubes.cubes = flaky
    flows.run_analysis("bmi.toml", "run", workers=1)
"""


def test_the_flow_retries_a_stage(prefect_api, unconfigured, small_run, tmp_path):
    write_analysis(tmp_path)
    (tmp_path / "flaky.py").write_text(FLAKY)
    environment = unconfigured | {"PREFECT_API_URL": str(prefect_api.base_url).rstrip("/")}
    with Program("flaky", cwd=tmp_path, env=environment) as program:
        assert program.finish() == 0, program.stderr
        assert "Retry 1/2" in program.stderr
    assert result_files(tmp_path / "run") == result_files(small_run)
    assert json.loads((tmp_path / "run/run.json").read_text())["error"] is None
