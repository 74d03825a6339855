"""Boosting, a tree and an effect forest on tables that no process holds.

    python -m benchmarks.partition_models scale MODEL [--rows 50000000] [--table FILE]
    python -m benchmarks.partition_models accuracy MODEL [--rows 2000000] [--set '{"n_iter": 100}']

The table is that of `benchmarks.partitions`. A `--table` is kept, and is used again if it is there.
The effect is that of sex, which moves the median by 3 x3. `--set` holds more of [model], as JSON.
`scale` gives time and memory by stage. `accuracy` sets ten partitions beside the whole table.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

import ctmcore
from benchmarks.measuring import isolated, show
from benchmarks.partitions import (
    TEST_ROWS,
    draw,
    measured_run,
    settings_of,
    with_total,
    write_table,
)
from ctm_pipeline import open_results, parse_analysis

MODELS: dict[str, dict[str, Any]] = {
    "boosting": {"kind": "boosting", "random_state": 1},
    "tree": {"kind": "tree"},
    "effects": {"shift": "sex", "random_state": 1},
}
# A forest's predictions are dear, and differences between two fits need few rows.
SCORED_ROWS = TEST_ROWS // 5


def mean_crps(model: Any) -> float:
    test = draw(SCORED_ROWS, 0)
    return float(model.predict_distribution(test).crps(test["y"]).mean())


def on_partitions(path: Path, out: Path, model: dict[str, Any], **data: int) -> float:
    """The test CRPS of a run without cubes or importance, and with brief diagnostics."""
    brief = {"importance": {"enabled": False}, "diagnostics": {"rows": 2_000}}
    settings = settings_of(path, model, {}, **data) | brief
    show("On two workers", with_total(isolated(measured_run, parse_analysis(settings), out)))
    results = open_results(out)
    print(results.record.model.settings)
    for name in {"average_effects", "heterogeneity"} & set(results.tables):
        print(results.tables[name])
    return mean_crps(results.model)


def on_the_whole_table(path: Path, model: dict[str, Any]) -> float:
    table, analysis = pd.read_parquet(path), parse_analysis(settings_of(path, model, {}))
    return mean_crps(analysis.model.estimator().fit(table.drop(columns="y"), table["y"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["scale", "accuracy"])
    parser.add_argument("model", choices=list(MODELS))
    parser.add_argument("--rows", type=int)
    parser.add_argument("--table", type=Path)
    parser.add_argument("--set", type=json.loads, default={})
    options = parser.parse_args()
    ctmcore.warm_up()
    model = MODELS[options.model] | options.set
    rows = options.rows or (50_000_000 if options.part == "scale" else 2_000_000)
    with TemporaryDirectory() as folder:
        if not (path := options.table or Path(folder, "table.parquet")).exists():
            write_table(path, rows)
        if options.part == "scale":
            print(f"Test CRPS: {on_partitions(path, Path(folder, 'run'), model):.5f}")
            return
        parts = on_partitions(path, Path(folder, "run"), model, partition_rows=rows // 10)
        whole = isolated(on_the_whole_table, path, model)
        print(f"Test CRPS: {parts:.5f} partitioned, {whole:.5f} whole; ratio {parts / whole:.5f}")


if __name__ == "__main__":
    main()
