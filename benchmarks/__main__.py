"""Accuracy, time and memory of the forest beside its peers, all measured in this run."""

import argparse
from pathlib import Path

import pandas as pd

import ctmcore
from benchmarks import figures, forests, spikes
from benchmarks.start_up import start_up
from benchmarks.survival import survival
from benchmarks.tasks import FILES, file_tasks, public_task, public_tasks, synthetic_task

PARTS = ["accuracy", "modes", "spikes", "wide", "speed", "scaling", "survival", "start-up"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--data", type=Path, help=f"a folder with {'.csv, '.join(FILES)}.csv")
    parser.add_argument("--only", nargs="+", choices=[*PARTS, "times"], default=PARTS)
    parser.add_argument("--most-rows", type=int, default=10**7, help="for speed and scaling")
    parser.add_argument("--peer-trees", type=int, default=100, help="on the million rows")
    parser.add_argument("--plots", type=Path, default=Path("docs/images"))
    options = parser.parse_args()
    options.plots.mkdir(parents=True, exist_ok=True)
    ctmcore.warm_up()
    files = file_tasks(options.data)
    if "accuracy" in options.only:
        figures.draw_accuracy(forests.accuracy(files + public_tasks()), options.plots)
    if "times" in options.only:  # The times of "accuracy", without its slow peers.
        forests.tuned_times(files + public_tasks())
    if "modes" in options.only:
        forests.modes()
    if "spikes" in options.only:
        spikes.spikes()
    if "wide" in options.only:
        concrete = [task for task in files if task.name == "concrete"]
        spikes.wide((concrete or [public_task("modeldata/concrete", *FILES["concrete"])])[0])
        spikes.ordinal()
    if "speed" in options.only:
        large = synthetic_task(min(options.most_rows, 10**6))
        tables = [
            forests.speed(files or public_tasks()),
            forests.speed([large], peer_trees=options.peer_trees),
        ]
        figures.draw_speed(pd.concat(tables), options.plots)
    if "scaling" in options.only:
        forests.scaling(options.most_rows)
    if "survival" in options.only:
        survival()
    if "start-up" in options.only:
        start_up()


if __name__ == "__main__":
    main()
