"""`ctm simulate`."""

import json
from argparse import Namespace
from dataclasses import fields

import pandas as pd

from ctm_flows.commands.options import given, new_file
from ctm_flows.terminal import progress_display, say
from ctm_pipeline.tables import TableWriter
from ctmcore.base.errors import InputError
from ctmcore.simulate import SurveySimulator


def simulate(arguments: Namespace) -> None:
    options = (field.name for field in fields(SurveySimulator))
    simulator = SurveySimulator(**given(arguments, *options))
    wanted = given(arguments, "truth", "census", "map", "out")
    files = {option: new_file(location) for option, location in wanted.items()}
    for option, file in files.items():
        if same := [other for other in files if other != option and files[other] == file]:
            raise InputError(f"--{option} and --{same[0]} name the same file.")
    if "map" in files and not simulator.districts:
        raise InputError("--map needs --districts-per-stratum.")

    for option, table in {"truth": _truth, "census": SurveySimulator.census}.items():
        if option in files:
            with TableWriter(files[option].url) as writer:
                writer.write(table(simulator))
    if "map" in files:
        files["map"].write(json.dumps(simulator.districts.geojson()).encode())
    with progress_display() as display, TableWriter(files["out"].url) as writer:
        done = 0
        for block in simulator.blocks():
            writer.write(block)
            done += len(block)
            display("rows", done, simulator.rows)
    for file in files.values():
        say(f"Wrote {file}")


def _truth(simulator: SurveySimulator) -> pd.DataFrame:
    quantiles = simulator.domain_quantiles(["sex", "smoking"], [0.1, 0.25, 0.5, 0.75, 0.9])
    return quantiles.rename_axis(columns="quantile").stack().rename("value").reset_index()
