"""Cubes that need more than plain direct figures, on a table in partitions.

    python -m benchmarks.partition_cells scale [--rows 50000000]
    python -m benchmarks.partition_cells accuracy [--rows 2000000]

`scale` gives each cube's time and memory, and checks its intervals against the truth. `accuracy`
sets ten partitions beside the whole table. The table is drawn from a census of 200,000 kinds of
people in 500 areas. With its partitions it needs 80 bytes of disk a row.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import xarray as xr
from scipy import special

from benchmarks.measuring import show
from benchmarks.partitions import BLOCK_ROWS, COVARIATES, GROUP_ROWS, Meter, draw, law
from ctm_pipeline import open_results, parse_analysis, prepare
from ctm_pipeline.analysis.cluster import ClusterSpec
from ctm_pipeline.cluster.checks import ready_workers
from ctm_pipeline.cluster.clusters import connect
from ctm_pipeline.stages import cubes as stage
from ctmcore import warm_up

KINDS, AREAS, UNITS = 200_000, 500, 10**5
THRESHOLD, MONTHS = 30, 12
FOREST = {"n_estimators": 10, "min_samples_leaf": 200, "center": False, "log": False}
CELLS = {"region": "levels", "sex": "levels"}
TABLE = {"kind": "domain", "over": CELLS, "quantiles": [0.1, 0.5, 0.9], "thresholds": [THRESHOLD]}
STANDARD = {"x1": {"breaks": [0, 0.25, 0.5, 0.75, 1], "shares": [1, 1, 1, 1]}}


def write_tables(folder: Path, rows: int) -> pd.DataFrame:
    """Write the census and the table. This returns the census, with the law of each row's y."""
    rng, census = np.random.default_rng(0), draw(KINDS, 0).drop(columns="y")
    census[COVARIATES[:8]] = census[COVARIATES[:8]].astype(np.float32)
    area = rng.choice(AREAS, KINDS, p=special.softmax(rng.normal(size=AREAS)))
    census["area"] = pd.Categorical.from_codes(area, [f"a{n:03}" for n in range(AREAS)])
    census.assign(units=UNITS).to_parquet(folder / "census.parquet")
    codes = (census[name].cat.codes.to_numpy() for name in CELLS)
    median, spread, skew = law(census[COVARIATES[:8]].to_numpy(float).T, *codes)
    median += rng.normal(0, 0.3, AREAS)[area]

    def block(size: int) -> pa.Table:
        at, z = rng.integers(KINDS, size=size), rng.normal(size=size)
        y = (median[at] + spread[at] * np.expm1(skew[at] * z) / skew[at]).clip(0.5)
        entry, end = rng.uniform(0, 24, size), rng.uniform(25, 50, size)
        time, is_late = np.minimum(y, end), rng.random(size) < 0.5
        entry = np.where(is_late, entry, 0)
        columns = {"y": y, "time": time, "entry": entry, "w": rng.uniform(0.5, 1.5, size)}
        columns["w"] *= KINDS * UNITS / rows
        frame = census.take(at).assign(**{n: v.astype(np.float32) for n, v in columns.items()})
        frame = frame.assign(event=y <= end, month=np.ceil(MONTHS * time).astype(np.int16))
        # A row that entered too late is left out of the analysis of times alone.
        frame["time"] = frame["time"].where(frame["entry"] < frame["time"])
        return pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)

    options = {"use_dictionary": [*CELLS, "area"], "compression": "none"}
    with pyarrow.parquet.ParquetWriter(folder / "t.parquet", block(1).schema, **options) as writer:
        for start in range(0, rows, BLOCK_ROWS):
            writer.write_table(block(min(BLOCK_ROWS, rows - start)), GROUP_ROWS)
    return census.assign(median=median, spread=spread, skew=skew)


def analyses(folder: Path, is_compared: bool) -> dict[str, dict[str, Any]]:
    """For a whole table to keep up, a comparison takes a linear model."""
    population = {"population": {"path": str(folder / "census.parquet"), "count": "units"}}
    gap = {"contrasts": {"gap": {"sex": ["m", "f"], "decompose": True}}}
    cubes = {
        "standard": TABLE | {"standard": STANDARD},
        "assisted": TABLE | population,
        "small_area": TABLE | population | {"estimator": "small_area", "over": {"area": "levels"}},
        "decomposed": TABLE | gap,
    }
    modeled: dict[str, Any] = {"model": {"kind": "linear"}, "cubes": cubes}
    if not is_compared:
        cubes["population"] = TABLE | population | {"estimator": "model", "rows": 1_000}
        cubes["weights"] = {"kind": "profile", "over": {"x1": [0.2, 0.8]}, "store_weights": True}
        modeled |= {"model": FOREST | {"random_state": 1}, "likelihood_ratio": {"replicates": 2}}
    quick = {"importance": {"enabled": False}, "bootstrap": {"replicates": 0}}
    data = {"path": str(folder / "t.parquet"), "weights": "w"}
    times = {"kind": "right_censored", "time": "time", "event": "event"}

    def direct(name: str, response: dict[str, Any], **cube: Any) -> dict[str, Any]:
        return {name: {"data": data | {"response": response}, "cubes": {name: TABLE | cube}}}

    found = direct("truncated", times | {"entry": "entry"})
    if is_compared:
        months = {"thresholds": [MONTHS * THRESHOLD]}
        found |= direct("censored", times) | direct("months", times | {"time": "month"}, **months)
        found |= direct("rounded", {"kind": "rounded", "value": "month", "step": 1}, **months)
    data = data | {"response": "y", "covariates": COVARIATES}
    return found | {"modeled": {"data": data, **modeled, **quick}}


def run(settings: dict[str, Any], out: Path, client: Any, meter: Meter) -> dict[str, xr.Dataset]:
    """The cubes and contrasts of a run without its report. Each cube and stage is a lap."""

    def tabulated(inputs: Any, executor: Any, cube: Any, original: Any = stage.tabulated) -> Any:
        estimates = original(inputs, executor, cube)
        meter.lap(f"cube {cube.name}")
        return estimates

    job = prepare(parse_analysis(settings), out, lambda: client)
    meter.lap(f"{out.name}: checking")
    with patch.object(stage, "tabulated", tabulated), job.start() as stages:
        for each in stages[: job.stage_names.index("report")]:
            each.run(client)
            meter.lap(f"{out.name}: {each.name}")
    results = open_results(out)
    parts = results.contrasts.get("decomposed", {})
    return {name: cube.load() for name, cube in (*results.cubes.items(), *parts.items())}


def covered(cube: xr.Dataset, census: pd.DataFrame) -> Iterator[np.ndarray]:
    """For each cell, whether the intervals of its quantiles and its exceedance hold the truth."""
    axes = [str(name) for name in cube["rows"].dims]
    for cell, units in census.groupby(axes, observed=True):
        own = cube.sel(dict(zip(axes, cell, strict=True)))
        median, spread, skew = units[["median", "spread", "skew"]].to_numpy().T
        y = np.r_[own["value_lower"], own["value_upper"], THRESHOLD][:, None]
        growth = np.maximum(1 + skew * (y - median) / spread, 1e-300)
        *shares, below = special.ndtr(np.log(growth) / skew).mean(axis=1)
        low, high = np.reshape(shares, (2, -1))
        holds = (own["exceedance_lower"] <= 1 - below) & (1 - below <= own["exceedance_upper"])
        yield np.r_[(low <= own["quantile"]) & (own["quantile"] <= high), holds]


def coverage(cubes: dict[str, xr.Dataset], census: pd.DataFrame) -> pd.DataFrame:
    found = {}
    for name in cubes.keys() & {"truncated", "censored", "assisted", "small_area"}:
        cube, holds = cubes[name], np.ravel(list(covered(cubes[name], census)))
        direct = cube.get("value_direct_se", cube["value_se"])
        ratio = float((cube["value_se"] / direct).median())
        found[name] = {"figures": len(holds), "95% cover": holds.mean(), "se / direct se": ratio}
    return pd.DataFrame(found).T.sort_index()


def differences(parts: xr.Dataset, whole: xr.Dataset) -> dict[str, float]:
    def both(ending: str) -> Iterator[np.ndarray]:
        names = [name + ending for name in ("value", "exceedance", "mean") if name in whole]
        return (np.concatenate([each[n].values.ravel() for n in names]) for each in (parts, whole))

    (value, exact), (se, exact_se) = both(""), both("_se")
    with np.errstate(all="ignore"):
        distances, ratios = np.abs(value - exact) / exact_se, se / exact_se
        return {
            "largest relative": np.nanmax(np.abs(value / exact - 1)),
            "largest in se": np.nanmax(distances),
            "rms in se": np.sqrt(np.nanmean(distances**2)),
            "se ratio - 1: least": np.nanmin(ratios) - 1,
            "median": np.nanmedian(ratios) - 1,
            "greatest": np.nanmax(ratios) - 1,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["scale", "accuracy"])
    parser.add_argument("--rows", type=int)
    parser.add_argument("--only", nargs="+", help="some of the analyses, such as truncated")
    options = parser.parse_args()
    is_compared = options.part == "accuracy"
    rows = options.rows or (2_000_000 if is_compared else 50_000_000)
    sizes = [rows // 10, rows] if is_compared else [min(2_000_000, rows // 2)]
    warm_up()
    with TemporaryDirectory() as name, connect(ClusterSpec(workers=2)) as client:
        census, found = write_tables(folder := Path(name), rows), []
        client.wait_for_workers(2)
        ready_workers(client)
        for size in sizes:
            meter, cubes = Meter(client), {}
            for title, settings in analyses(folder, is_compared).items():
                if title in (options.only or [title]):
                    settings["data"]["partition_rows"] = size
                    cubes |= run(settings, folder / str(size) / title, client, meter)
            laps = pd.DataFrame(meter.laps).T.filter(regex="seconds|peak")
            laps["µs a row"] = 1e6 * laps["CPU seconds"] / rows
            show(f"{rows:,} rows, {size:,} in a partition", laps)
            show("Intervals against the truth", coverage(cubes, census))
            found.append(cubes)
    if is_compared:
        table = {name: differences(found[0][name], whole) for name, whole in found[1].items()}
        show("Partitions beside the whole table", pd.DataFrame(table).T)


if __name__ == "__main__":
    main()
