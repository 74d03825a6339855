"""Projecting a large census onto 400 areas: time, memory, and the same bits on any cluster.

    python -m benchmarks.census [--rows 20000000] [--workers 2 1] [--estimator small_area]

A default forest is fitted to a survey of 20,000 rows. With `--continuous`, one covariate is a
measurement, so that no two rows of the census are equal. It reads /proc, and so needs Linux.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from benchmarks.measuring import isolated, show
from benchmarks.partitions import Meter, with_total
from ctm_pipeline import open_results, parse_analysis, prepare
from ctm_pipeline.analysis.cluster import ClusterSpec
from ctm_pipeline.cluster.checks import ready_workers
from ctm_pipeline.cluster.clusters import connect
from ctm_pipeline.jobs.repeat import compare
from ctmcore import warm_up

AREAS, SURVEY_ROWS, BLOCK_ROWS = 400, 20_000, 500_000
COVARIATES = ["age", "sex", "education", "household", "place", "floor_area"]
LINE = 20_000
_WEALTH, _EFFECT = np.random.default_rng(0).normal(size=(2, AREAS))


def draw(rows: int, seed: int, is_continuous: bool) -> pd.DataFrame:
    """People in no order. Areas differ in their covariates, and by an effect of their own."""
    rng = np.random.default_rng(seed)
    area, age = rng.integers(AREAS, size=rows), rng.integers(18, 90, rows)
    sex, household = rng.integers(2, size=rows), rng.integers(1, 7, rows)
    education = (2 + 0.3 * _WEALTH[area] + rng.normal(size=rows)).round().clip(0, 4)
    place = rng.integers(3, size=rows)
    floor_area = np.exp(4.3 + 0.1 * _WEALTH[area] + 0.3 * rng.normal(size=rows)).clip(40, 160)
    floor_area += rng.random(rows)
    floor_area = floor_area if is_continuous else floor_area.round(-1)
    mean = (
        7.5 + 0.15 * education - ((age - 50) / 60) ** 2 + 0.1 * (sex + place) + 0.1 * _EFFECT[area]
    )
    noise = (0.3 + 0.04 * household) * rng.normal(size=rows)
    return pd.DataFrame(
        {
            "area": pd.Categorical.from_codes(area, [f"A{n:03}" for n in range(AREAS)]),
            "age": age,
            "sex": pd.Categorical.from_codes(sex, ["f", "m"]),
            "education": education,
            "household": household,
            "place": pd.Categorical.from_codes(place, ["rural", "town", "city"]),
            "floor_area": floor_area,
            "income": np.exp(mean + 0.5 * np.log(floor_area) + noise),
        }
    )


def write_tables(folder: Path, rows: int, is_continuous: bool) -> pd.Series:
    """Write the census and the survey, and return each area's true share above the line."""
    schema = pa.Schema.from_pandas(draw(1, 0, is_continuous).drop(columns="income"))
    counts = []
    with pyarrow.parquet.ParquetWriter(folder / "census.parquet", schema) as writer:
        for start in range(0, rows, BLOCK_ROWS):
            block = draw(min(BLOCK_ROWS, rows - start), 1 + start, is_continuous)
            writer.write_table(pa.Table.from_pandas(block, schema))
            counts.append((block["income"] > LINE).groupby(block["area"]).agg(["sum", "size"]))
            if not start:
                survey = block[:SURVEY_ROWS].assign(weight=rows / SURVEY_ROWS)
                survey.to_parquet(folder / "survey.parquet")
    totals = sum(counts[1:], counts[0])
    return totals["sum"] / totals["size"]


def measured_run(folder: Path, workers: int, estimator: str) -> pd.DataFrame:
    data = {"path": "survey.parquet", "response": "income", "covariates": COVARIATES}
    cube = {"kind": "domain", "estimator": estimator, "over": {"area": "levels"}}
    cube |= {"thresholds": [LINE], "figures": ["gini", "poverty_rate"]}
    settings = {
        "data": data | {"weights": "weight"},
        "model": {"random_state": 1},
        "cubes": {"areas": cube | {"population": {"path": "census.parquet"}}},
    }
    with connect(ClusterSpec(workers=workers)) as client:
        client.wait_for_workers(workers)
        ready_workers(client)
        meter = Meter(client)
        job = prepare(parse_analysis(settings, folder), folder / f"run-{workers}")
        meter.lap("checking")
        with job.start() as stages:
            for stage in stages:
                stage.run(client)
                meter.lap(stage.name, is_one_task=stage.name == "plan")
    return pd.DataFrame(meter.laps).T.drop(columns=["read MB", "written MB", "between workers MB"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.census", description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 1])
    parser.add_argument("--estimator", default="small_area")
    parser.add_argument("--continuous", action="store_true")
    options = parser.parse_args()
    warm_up()
    with TemporaryDirectory() as name:
        folder = Path(name)
        truth = write_tables(folder, options.rows, options.continuous).to_numpy()
        for workers in options.workers:
            table = isolated(measured_run, folder, workers, options.estimator)
            show(f"{options.rows:,} rows, workers: {workers}", with_total(table))
        first, *others = (folder / f"run-{workers}" for workers in options.workers)
        cube = open_results(first).cubes["areas"]
        print(f"\nRows predicted: {cube.attrs['population']['distinct_rows']:,}")
        for variable in ("exceedance", "exceedance_direct"):
            error = np.sqrt(np.mean((cube[variable].values[:, 0] - truth) ** 2))
            print(f"RMSE of {variable}: {error:.4f}")
        for other in others:
            print(f"Differences from {other.name}: {compare(first, other).differences or 'none'}")


if __name__ == "__main__":
    main()
