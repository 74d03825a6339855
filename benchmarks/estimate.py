"""How well `ctm check` foresees real runs: python -m benchmarks.estimate

Each analysis runs on one worker, in order of size. Time is the CPU time of the driver and the
worker over all stages, and memory the worker's peak.
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd
from distributed import Client

from benchmarks.measuring import show
from ctm_pipeline import parse_analysis, prepare
from ctm_pipeline.analysis.cluster import ClusterSpec
from ctm_pipeline.cluster.checks import ready_workers
from ctm_pipeline.cluster.clusters import connect
from ctm_pipeline.jobs.estimate import estimate
from ctm_pipeline.jobs.job import Job
from ctmcore.simulate import SurveySimulator

PLAIN = {"center": False, "log": False, "link": "normal", "min_samples_leaf": 25}
# Rows, covariates, the model, and bootstrap replicates.
CASES: dict[str, tuple[int, int, dict[str, Any], int]] = {
    "forest, bootstrap": (2_000, 5, {"n_estimators": 50}, 6),
    "boosting": (3_000, 5, {"kind": "boosting"}, 0),
    "plain forest, wide": (5_000, 20, {"n_estimators": 50, **PLAIN}, 0),
    "forest": (20_000, 8, {"n_estimators": 100}, 0),
    "linear, bootstrap": (50_000, 10, {"kind": "linear"}, 4),
    "tree": (50_000, 10, {"kind": "tree"}, 0),
    "plain forest, long": (300_000, 10, {"n_estimators": 40, **PLAIN}, 0),
}


def make_job(folder: Path, rows: int, covariates: int, model: dict, replicates: int) -> Job:
    simulator = SurveySimulator(rows=rows, covariates=covariates)
    simulator.sample().to_parquet(folder / "survey.parquet")
    names = list(simulator.covariate_names)
    settings = {
        "data": {"path": "survey.parquet", "response": "bmi", "covariates": names},
        "model": model,
        "cubes": {"by_age": {"over": {"sex": "levels", "age": [20, 35, 50, 65, 80]}}},
        **({"bootstrap": {"replicates": replicates}} if replicates else {}),
    }
    return prepare(parse_analysis(settings, str(folder)), folder / "run")


def cpu_seconds(client: Client) -> float:
    return time.process_time() + sum(client.run(time.process_time).values())


def peak_bytes() -> float:
    status = Path("/proc/self/status").read_text()
    return 1024 * float(status.split("VmHWM:")[1].split()[0])


def compare(job: Job, client: Client) -> tuple[dict[str, float], dict[str, tuple[float, float]]]:
    """Estimates beside measurements: for the whole run, and for the time of each stage."""
    expected, by_stage = estimate(job, workers=1), {}
    with job.start() as stages:
        for stage in stages:
            before = cpu_seconds(client)
            stage.run(client)
            if stage.name in expected.stages:
                seconds = cpu_seconds(client) - before
                by_stage[stage.name] = (expected.stages[stage.name].seconds, seconds)
    whole = {
        "seconds, estimate": sum(pair[0] for pair in by_stage.values()),
        "seconds": sum(pair[1] for pair in by_stage.values()),
        "memory MB, estimate": expected.worker_memory / 1e6,
        "memory MB": max(client.run(peak_bytes).values()) / 1e6,
        "disk MB, estimate": expected.disk / 1e6,
        "disk MB": sum(job.directory.root.sizes().values()) / 1e6,
    }
    return whole, by_stage


def main() -> None:
    runs, stages = {}, {}
    with connect(ClusterSpec(workers=1)) as client:
        ready_workers(client)
        for name, case in CASES.items():
            with tempfile.TemporaryDirectory() as folder:
                runs[name], by_stage = compare(make_job(Path(folder), *case), client)
            stages |= {f"{name}: {stage}": pair for stage, pair in by_stage.items()}
    show("Seconds by stage", pd.DataFrame(stages, index=["estimate", "measured"]).T)
    show("Whole runs", pd.DataFrame(runs).T)


if __name__ == "__main__":
    main()
