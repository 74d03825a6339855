"""`ctm run` on a large simulated survey, and how much faster two workers grow trees than one.

    python -m benchmarks.pipeline [--rows 1000000] [--only run|workers]

These are wall-clock times, so run it on an idle machine.
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

from ctm_pipeline import open_results, prepare
from ctm_pipeline.analysis.cluster import ClusterSpec
from ctm_pipeline.cluster.checks import ready_workers
from ctm_pipeline.cluster.clusters import connect
from ctm_pipeline.tables import TableWriter
from ctmcore import warm_up
from ctmcore.simulate import SurveySimulator

PAIRS = 5
# A partial cube is the costliest kind: each of its 2 x 50 x 10 cells averages many rows.
ANALYSIS = """
[data]
path = "survey.csv"
response = "bmi"
covariates = {covariates}
weights = "weight"

[model]
n_estimators = 100
random_state = 1

[cubes.large]
kind = "partial"
over.sex = "levels"
over.age = {{ start = 25, stop = 74, step = 1 }}
over.noise_1 = {{ start = 0.05, stop = 0.95, step = 0.1 }}
quantiles = [0.1, 0.25, 0.5, 0.75, 0.9]
thresholds = [25, 30]
"""


def write_analysis(folder: Path, rows: int) -> Path:
    survey = SurveySimulator(rows=rows, covariates=10)
    with TableWriter(folder / "survey.csv") as writer:
        for block in survey.blocks():
            writer.write(block)
    path = folder / "analysis.toml"
    path.write_text(ANALYSIS.format(covariates=list(survey.covariate_names)))
    return path


def whole_run(analysis: Path) -> None:
    """The command with all its defaults: Prefect, tuning, importance, diagnostics and report."""
    out = analysis.with_name("run")
    arguments = ["run", str(analysis), "--out", str(out), "--workers", "2"]
    started, peak, cpu = time.monotonic(), 0, {}
    with psutil.Popen([sys.executable, "-m", "ctm_flows", *arguments]) as command:
        while command.poll() is None:
            resident = 0
            with suppress(psutil.Error):
                for process in (command, *command.children(recursive=True)):
                    resident += process.memory_info().rss
                    cpu[process.pid] = sum(process.cpu_times()[:2])
            peak = max(peak, resident)
            time.sleep(0.2)
    seconds = time.monotonic() - started
    if command.returncode:
        raise subprocess.CalledProcessError(command.returncode, command.args)

    results = open_results(out)
    rows, cells = results.record.data["rows_used"], results.cubes["large"]["fits"].size
    print(f"\nctm run: {rows:,} rows, 100 trees, {cells:,} cells, 2 workers")
    for stage in results.record.stages:
        print(f"  {stage.name:<12} {stage.seconds:6.1f} s")
    print(f"  {'in all':<12} {seconds:6.1f} s ({sum(cpu.values()):.0f} CPU seconds)")
    print(f"  peak memory  {peak / 1e9:6.2f} GB (resident, summed over all processes)")


def seconds_for_trees(analysis: Path, workers: int) -> float:
    with (
        TemporaryDirectory() as out,
        prepare(analysis, out).start() as (plan, trees, *_),
        connect(ClusterSpec(workers=workers)) as client,
    ):
        client.wait_for_workers(workers)
        ready_workers(client)
        plan.run(client)
        started = time.monotonic()
        trees.run(client)
        return time.monotonic() - started


def speed_up(analysis: Path) -> None:
    """Several pairs of runs, since one pair's ratio varies by a tenth on a shared host."""
    print("\nGrowing 100 trees")
    ratios = []
    for _ in range(PAIRS):
        one, two = (seconds_for_trees(analysis, workers) for workers in (1, 2))
        ratios.append(one / two)
        print(f"  {one:.1f} s on one worker, {two:.1f} s on two: {one / two:.2f}")
    print(f"  median speed-up {median(ratios):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", choices=["run", "workers"])
    options = parser.parse_args()
    warm_up()
    with TemporaryDirectory() as folder:
        analysis = write_analysis(Path(folder), options.rows)
        if options.only != "workers":
            whole_run(analysis)
        if options.only != "run":
            speed_up(analysis)


if __name__ == "__main__":
    main()
