"""A partitioned run in S3 on three hosts, while one link is slow, one is cut, and a host is lost.

    python -m benchmarks.hosts [--rows 600000]

The hosts are network namespaces, so this needs Linux, iproute2 and root. It also needs the `dev`
extra, whose moto serves as S3.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.partitions import COVARIATES, results_until, write_table
from ctm_pipeline import load_analysis
from ctm_pipeline.analysis.cluster import ClusterSpec
from ctm_pipeline.cluster.clusters import connect
from ctm_pipeline.jobs.repeat import compare
from ctmcore import warm_up
from tests.hosts import Hosts

CUT_SECONDS = 10
ANALYSIS = """
[data]
path = "table.parquet"
response = "y"
covariates = {covariates}
partition_rows = {partition_rows}

[model]
n_estimators = 24
min_samples_leaf = 100
center = false
log = false
random_state = 1

[cubes.table]
kind = "domain"
over = {{ region = "levels" }}
rows = 500

[importance]
enabled = false
"""


def troubled_run(folder: Path, scratch: str) -> None:
    with Hosts(scratch, workers=3) as hosts:
        hosts.slow_link(0, "50mbit")
        started, driver = time.monotonic(), hosts.on_hub("tests.hub_driver", folder)
        driver.until(lambda: "partitions 1 " in driver.stdout, "the dealing")
        hosts.set_link(1, "down")
        time.sleep(CUT_SECONDS)
        hosts.set_link(1, "up")
        driver.until(lambda: "trees 1 " in driver.stdout, "the first shard")
        # With its link cut first, the host is lost without a word to anyone.
        hosts.set_link(2, "down")
        hosts.workers[2].process.kill()
        if driver.finish():
            raise RuntimeError(driver.stderr)
        received = [f"{hosts.bytes_to(worker) / 1e6:.0f}" for worker in range(3)]
        print(f"{time.monotonic() - started:.0f} s; the hosts received {', '.join(received)} MB")
        print(driver.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=600_000)
    rows = parser.parse_args().rows
    warm_up()
    with TemporaryDirectory() as scratch:
        (folder := Path(scratch, "analysis")).mkdir()
        write_table(folder / "table.parquet", rows)
        text = ANALYSIS.format(covariates=COVARIATES, partition_rows=rows // 6)
        (folder / "analysis.toml").write_text(text)
        troubled_run(folder, scratch)
        analysis = load_analysis(folder / "analysis.toml")
        for workers in (1, 2):
            with connect(ClusterSpec(workers=workers)) as client:
                results_until("report", analysis, out := Path(scratch, str(workers)), client)
            differences = compare(out, folder / "run").differences
            print(f"Beside {workers} local worker(s): {differences or 'identical'}")


if __name__ == "__main__":
    main()
