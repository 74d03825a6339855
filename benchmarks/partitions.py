"""Runs on tables that no process holds: time, memory, traffic and accuracy.

    python -m benchmarks.partitions scale [--rows 50000000] [--beside PYTHON]
    python -m benchmarks.partitions scale --rows 1000000000 --narrow --table FILE
    python -m benchmarks.partitions accuracy [--rows 2000000]

The table has ten covariates, and is sorted by the strongest. With its partitions it needs 100 bytes
of disk a row, or 35 if it is `--narrow`. A `--table` is written unless it is there, and is kept.
`--beside` names the Python of another release, which does the same job without bands.
`scale` reports wall-clock times, so run it on an idle machine. It reads /proc, and so needs Linux.
"""

import argparse
import json
import subprocess
import time
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet
from distributed import Client, Worker
from scipy import optimize, special, stats

from benchmarks.measuring import isolated, show
from ctm_pipeline import open_results, parse_analysis, prepare
from ctm_pipeline.analysis import Analysis
from ctm_pipeline.analysis.cluster import ClusterSpec
from ctm_pipeline.cluster.checks import ready_workers
from ctm_pipeline.cluster.clusters import connect
from ctm_pipeline.jobs.estimate import estimate
from ctm_pipeline.jobs.job import Job
from ctmcore import warm_up

BLOCK_ROWS, GROUP_ROWS = 500_000, 250_000
THOUSANDTHS = 1_000
TEST_ROWS = 100_000
ENDS = "_lower", "_upper"
COVARIATES = ["x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "region", "sex"]
CUBES = {
    "curve": {"kind": "partial", "over": {"x1": {"start": 0.05, "stop": 0.95, "step": 0.05}}},
    "table": {
        "kind": "domain",
        "estimator": "direct",
        "over": {"region": "levels", "sex": "levels"},
    },
}
# It uses only what the manual of every release shows.
TIMED_RUN = """
import json, sys, time
from distributed import Client
from ctm_pipeline import parse_analysis, run
if __name__ == "__main__":
    with Client(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0") as client:
        client.run(exec, "import ctmcore, ctm_pipeline.jobs.job; ctmcore.warm_up()")
        start = time.monotonic()
        run(parse_analysis(json.loads(sys.argv[1])), sys.argv[2], client)
        print(time.monotonic() - start)
"""


def law(x: np.ndarray, region: Any, sex: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The median, spread and skew of y, given the eight numeric covariates and the factors."""
    median = 20 + 8 * x[0] + 2 * np.sin(6 * x[1]) + 3 * x[2] * sex + 0.3 * region
    return median, 1 + 2 * x[3], 0.05 + 0.4 * x[4]


def draw(rows: int, seed: int, low: float = 0, high: float = 1) -> pd.DataFrame:
    """Rows whose x1 lies in a range."""
    rng = np.random.default_rng(seed)
    x = rng.random((8, rows))
    x[0] = low + (high - low) * np.sort(x[0])
    region, sex = rng.integers(8, size=rows), rng.integers(2, size=rows)
    (median, spread, skew), z = law(x, region, sex), rng.normal(size=rows)
    frame = pd.DataFrame(x.T, columns=COVARIATES[:8], copy=False)
    return frame.assign(
        region=pd.Categorical.from_codes(region, list("ABCDEFGH")),
        sex=pd.Categorical.from_codes(sex, ["f", "m"]),
        y=median + spread * np.expm1(skew * z) / skew,
    )


def true_quantiles(probabilities: np.ndarray, **fixed: float) -> np.ndarray:
    """Those of y over all covariates that are not `fixed`, by quasi-random integration."""
    u = stats.qmc.Sobol(7, seed=0).random_base2(17).T
    u[0] = fixed.get("x1", u[0])
    median, spread, skew = law(u, fixed.get("region", u[5] * 8 // 1), fixed.get("sex", u[6] > 0.5))

    def excess(y: float, probability: float) -> float:
        growth = np.maximum(1 + skew * (y - median) / spread, 1e-300)
        return special.ndtr(np.log(growth) / skew).mean() - probability

    return np.array([optimize.brentq(excess, 0, 100, (p,), xtol=1e-6) for p in probabilities])


def write_table(path: Path, rows: int, is_narrow: bool = False) -> None:
    """A narrow table has the numeric covariates in whole thousandths, and y in single precision."""

    def as_written(frame: pd.DataFrame) -> pa.Table:
        if is_narrow:
            whole = {name: (frame[name] * THOUSANDTHS).astype(np.int16) for name in COVARIATES[:8]}
            frame = frame.assign(**whole, y=frame["y"].astype(np.float32))
        return pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)

    edges = np.linspace(0, 1, -(-rows // BLOCK_ROWS) + 1)
    options = {"use_dictionary": COVARIATES if is_narrow else COVARIATES[8:], "compression": "none"}
    with pyarrow.parquet.ParquetWriter(path, as_written(draw(1, 0)).schema, **options) as writer:
        for n, start in enumerate(range(0, rows, BLOCK_ROWS)):
            block = draw(min(BLOCK_ROWS, rows - start), 1 + n, *edges[n : n + 2])
            writer.write_table(as_written(block), GROUP_ROWS)


def settings_of(path: Path, model: dict[str, Any], cubes: dict, **data: Any) -> dict[str, Any]:
    data |= {"path": str(path), "response": "y", "covariates": COVARIATES}
    return {"data": data, "model": model, "cubes": cubes}


def analysis_of(path: Path, model: dict[str, Any], cubes: dict, **data: Any) -> Analysis:
    return parse_analysis(settings_of(path, model, cubes, **data))


def usage(dask_worker: Worker | None = None) -> np.ndarray:
    """This process's CPU seconds, and its bytes: read, stored, sent to workers, and at the peak."""
    counters = psutil.Process().io_counters()
    sent = dask_worker.transfer_outgoing_bytes_total if dask_worker else 0
    peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return np.array([time.process_time(), counters.read_bytes, counters.write_bytes, sent, peak])


class Meter:
    """What the driver and the workers use from one call of `lap` to the next."""

    def __init__(self, client: Client) -> None:
        self._client, self.laps = client, {}
        self._time, self._used = time.monotonic(), self._usage()

    def lap(self, name: str, is_one_task: bool = False) -> None:
        now, used = time.monotonic(), self._usage()
        cpu, read, written, sent = (used - self._used).T[:4]
        self.laps[name] = {
            "seconds": now - self._time,
            "CPU seconds": cpu.sum(),
            "serial seconds": cpu.sum() if is_one_task else cpu[0],
            "read MB": read.sum() / 1e6,
            "written MB": written.sum() / 1e6,
            "between workers MB": sent.sum() / 1e6,
            "driver peak MB": used[0, 4] / 1e6,
            "worker peak MB": used[1:, 4].max() / 1e6,
        }
        self._time, self._used = now, used

    def _usage(self) -> np.ndarray:
        of_workers = sorted(self._client.run(usage).items())
        return np.array([usage(), *(each for _, each in of_workers)])


def metered(analysis: Analysis, out: Path, stop: str = "") -> tuple[Job, pd.DataFrame]:
    """A run on two workers, stage by stage, up to any stage named `stop`."""
    with connect(ClusterSpec(workers=2)) as client:
        client.wait_for_workers(2)
        ready_workers(client)
        meter = Meter(client)
        job = prepare(analysis, out, lambda: client)
        meter.lap("checking")
        with job.start() as stages:
            for stage in takewhile(lambda stage: stage.name != stop, stages):
                stage.run(client)
                meter.lap(stage.name, is_one_task=stage.name == "plan")
                print(f"{stage.name}: {meter.laps[stage.name]['seconds']:.0f} s", flush=True)
    return job, pd.DataFrame(meter.laps).T


def measured_run(analysis: Analysis, out: Path) -> pd.DataFrame:
    """What a whole run uses, beside what `ctm check` foresees."""
    job, laps = metered(analysis, out)
    expected = estimate(job, workers=2)
    print(
        f"\nctm check expects {expected.seconds:.0f} s, {expected.driver_memory / 1e6:.0f} MB for "
        f"the driver, {expected.worker_memory / 1e6:.0f} MB for a worker and "
        f"{expected.disk / 1e6:.0f} MB of disk."
    )
    foreseen = pd.Series({name: work.seconds for name, work in expected.stages.items()})
    return laps.assign(**{"CPU seconds foreseen": foreseen})


def with_total(table: pd.DataFrame) -> pd.DataFrame:
    total = table.sum().where(~table.columns.str.contains("peak"), table.max())
    table = pd.concat([table, total.to_frame("in all").T])
    return table.assign(**{"serial share": table["serial seconds"] / table["CPU seconds"]})


def against_truth(out: Path, is_narrow: bool) -> pd.DataFrame:
    """The errors of both cubes' quantiles, and how often their intervals hold the truth."""
    cubes, found = open_results(out).cubes, {}
    curve, table = cubes["curve"], cubes["table"]
    probabilities, x1 = curve["quantile"].values, curve["x1"].values
    x1 = (x1 + 0.5) / THOUSANDTHS if is_narrow else x1
    cells = np.ndindex(table["value"].shape[:2])
    truths = {
        "curve": [true_quantiles(probabilities, x1=each) for each in x1],
        "table": [true_quantiles(probabilities, region=region, sex=sex) for region, sex in cells],
    }
    for name, truth in truths.items():
        value, lower, upper = (cubes[name][f"value{end}"].values.ravel() for end in ("", *ENDS))
        errors = value - np.ravel(truth)
        found[name] = {
            "quantiles": len(errors),
            "RMSE": np.sqrt(np.mean(errors**2)),
            "largest error": np.abs(errors).max(),
            "half-width": np.mean(upper - lower) / 2,
            "95% intervals cover": np.mean((lower <= np.ravel(truth)) & (np.ravel(truth) <= upper)),
        }
    return pd.DataFrame(found).T


def scale(rows: int, is_narrow: bool, table: Path | None, beside: str | None) -> None:
    """A default forest, a partial cube with default bands, and a direct cube."""
    steps = {"start": 50, "stop": 950, "step": 50}
    cubes = CUBES | ({"curve": {"kind": "partial", "over": {"x1": steps}}} if is_narrow else {})
    with TemporaryDirectory() as folder:
        if not (path := table or Path(folder, "table.parquet")).exists():
            write_table(path, rows, is_narrow)
        settings, out = settings_of(path, {"random_state": 1}, cubes), Path(folder, "run")
        stages = with_total(isolated(measured_run, parse_analysis(settings), out))
        show(f"{rows:,} rows on two workers", stages)
        print(f"Bytes written for each row: {1e6 * stages['written MB'].iloc[-1] / rows:.1f}")
        show("Quantiles against the truth", against_truth(out, is_narrow))
        if beside:
            command = [beside, "-c", TIMED_RUN, json.dumps(settings), Path(folder, "beside")]
            seconds = float(subprocess.check_output(command, cwd=folder))
            ratio = stages["seconds"].iloc[-1] / seconds
            print(f"\nThe other release takes {seconds:.0f} s. This one takes {ratio:.2f} of that.")


def results_until(stop: str, analysis: Analysis, out: Path, client: Client) -> Any:
    job = prepare(analysis, out, lambda: client)
    with job.start() as stages:
        for stage in stages[: job.stage_names.index(stop)]:
            stage.run(client)
    return open_results(out)


def accuracy(rows: int) -> None:
    """Runs in ten partitions beside whole-table runs of the same analysis."""
    test = draw(TEST_ROWS, 0)
    direct = {"table": CUBES["table"]}
    with TemporaryDirectory() as folder, connect(ClusterSpec(workers=2)) as client:
        ready_workers(client)
        write_table(path := Path(folder, "table.parquet"), rows)

        def pair(name: str, model: dict[str, Any], cubes: dict) -> list[Any]:
            analyses = [
                analysis_of(path, model, cubes, partition_rows=n) for n in (rows // 10, rows)
            ]
            outs = [Path(folder, f"{name}-{kind}") for kind in ("parts", "whole")]
            pairs = zip(analyses, outs, strict=True)
            return [results_until("report", *each, client) for each in pairs]

        runs = pair("linear", {"kind": "linear"}, direct)
        parts, full = (run.tables["coefficients"][["coef", "se"]] for run in runs)
        print(f"\nLargest differences from the whole table\n{(parts - full).abs().max()}")
        parts, full = (run.cubes["table"][["mean", "mean_se", "value", "value_se"]] for run in runs)
        print(abs(parts - full).max().to_pandas(), flush=True)

        runs = pair("forest", {"random_state": 1}, {})
        parts, full = (run.model.predict_distribution(test).crps(test["y"]).mean() for run in runs)
        print(f"\nTest CRPS: {parts:.5f} partitioned, {full:.5f} whole; ratio {parts / full:.5f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["scale", "accuracy"])
    parser.add_argument("--rows", type=int)
    parser.add_argument("--narrow", action="store_true")
    parser.add_argument("--table", type=Path)
    parser.add_argument("--beside")
    options = parser.parse_args()
    warm_up()
    if options.part == "scale":
        scale(options.rows or 50_000_000, options.narrow, options.table, options.beside)
    else:
        accuracy(options.rows or 2_000_000)


if __name__ == "__main__":
    main()
