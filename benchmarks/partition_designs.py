"""Direct cubes of tables in partitions, under each kind of survey design.

    python -m benchmarks.partition_designs cost [--rows 50000000] [--designs plain calibrated]
    python -m benchmarks.partition_designs cost --rows 100000 1000000 --psus 5000 \\
        --partition-rows 50000 --designs clusters
    python -m benchmarks.partition_designs agreement [--rows 2000000]

`cost` gives each stage's CPU time and peak memory on two workers. It reads /proc, and so needs
Linux. `agreement` compares ten partitions with the whole table. The cube has 20 cells.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from benchmarks.measuring import isolated, show
from benchmarks.partitions import BLOCK_ROWS, GROUP_ROWS, metered
from ctm_pipeline import open_results, parse_analysis

STRATA, ROWS_IN_PSU = 50, 10
CLUSTERS = {"weights": "w", "strata": "stratum", "psu": "psu"}
DESIGNS: dict[str, dict[str, Any]] = {
    "plain": {},
    "clusters": CLUSTERS,
    "two_stages": CLUSTERS | {"psu": ["psu", "unit"], "fpc": ["psu_share", "unit_share"]},
    "calibrated": CLUSTERS | {"calibrated_on": ["region", "age"], "design_weights": "before"},
}
CUBE = {"kind": "domain", "estimator": "direct", "over": {"region": "levels", "sex": "levels"}}
FIGURES = [name + end for name in ("mean", "value") for end in ("", "_se")]
FIGURES += ["value_lower", "value_upper", "rows", "psus", "degrees_of_freedom"]


def write_table(path: Path, rows: int, psus: int) -> None:
    """A PSU's rows lie all over the file, and share a part of their response."""

    def block(start: int) -> pa.Table:
        rng, size = np.random.default_rng(start), min(BLOCK_ROWS, rows - start)
        psu = (start + np.arange(size)) % psus
        region, sex, age = (rng.integers(count, size=size) for count in (10, 2, 90))
        before = rng.uniform(1, 3, size).astype(np.float32)
        columns = {
            "y": (np.sin(psu) + region / 5 + age / 40 + rng.normal(size=size)).astype(np.float32),
            "region": pd.Categorical.from_codes(region, list("ABCDEFGHIJ")),
            "sex": pd.Categorical.from_codes(sex, ["f", "m"]),
            "age": age.astype(np.int8),
            "before": before,
            "w": (before * (1 + region / 20 + age / 200)).astype(np.float32),
            "stratum": (psu % STRATA).astype(np.int8),
            "psu": psu,
            "unit": rng.integers(4, size=size, dtype=np.int8),
            "psu_share": np.full(size, 0.25),
            "unit_share": np.full(size, 0.5),
        }
        return pa.Table.from_pandas(pd.DataFrame(columns), preserve_index=False, nthreads=1)

    with pyarrow.parquet.ParquetWriter(path, block(rows - 1).schema) as writer:
        for start in range(0, rows, BLOCK_ROWS):
            writer.write_table(block(start), GROUP_ROWS)


def measured_run(path: Path, out: Path, design: str, partition_rows: int) -> pd.DataFrame:
    data = {"path": str(path), "response": "y", "partition_rows": partition_rows}
    analysis = parse_analysis({"data": data | DESIGNS[design], "cubes": {"table": CUBE}})
    return metered(analysis, out, "report")[1]


def cost(path: Path, rows: int, design: str, partition_rows: int) -> None:
    with TemporaryDirectory() as folder:
        laps = isolated(measured_run, path, Path(folder, "run"), design, partition_rows)
    show(f"{design}, {rows:,} rows", laps.assign(**{"µs a row": 1e6 * laps["CPU seconds"] / rows}))


def agreement(path: Path, rows: int, design: str) -> None:
    with TemporaryDirectory() as folder:
        outs = {size: Path(folder, str(size)) for size in (-(-rows // 10), rows)}
        for size, out in outs.items():
            isolated(measured_run, path, out, design, size)
        parts, whole = (open_results(out).cubes["table"][FIGURES] for out in outs.values())
        differences = abs(parts / whole - 1).max().to_pandas()
    show(f"{design}, {rows:,} rows: largest relative differences", differences.to_frame().T)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["cost", "agreement"])
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000])
    parser.add_argument("--psus", type=int, help=f"by default, one for {ROWS_IN_PSU} rows")
    parser.add_argument("--partition-rows", type=int, default=2_000_000)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    options = parser.parse_args()
    for rows in options.rows:
        with TemporaryDirectory() as folder:
            path = Path(folder, "table.parquet")
            write_table(path, rows, options.psus or rows // ROWS_IN_PSU)
            for design in options.designs:
                if options.part == "cost":
                    cost(path, rows, design, options.partition_rows)
                else:
                    agreement(path, rows, design)


if __name__ == "__main__":
    main()
