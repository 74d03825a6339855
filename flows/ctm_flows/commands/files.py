"""The commands that write a file and need no cluster. Each imports only what it uses."""

import posixpath
import shlex
from argparse import Namespace

from ctm_flows.commands.options import given, new_file, reading_options
from ctm_flows.terminal import progress_display, say
from ctm_pipeline.store.place import Place
from ctmcore.base.errors import InputError


def init(arguments: Namespace) -> None:
    from ctm_pipeline.starter import starter_analysis

    location = arguments.out or "analysis.toml"
    out = new_file(location)
    options = given(arguments, "covariates", "weights", "strata", "psu", "model")
    options |= given(arguments, "event", "event_values") | reading_options(arguments)
    options["check_total_row"] = not arguments.no_total_check
    text = starter_analysis(
        arguments.data, arguments.response, folder=posixpath.dirname(out.url), **options
    )
    out.write(text.encode())
    say(f"Wrote {out}. Look it over, then run:\n  ctm run {shlex.quote(location)}")


def report(arguments: Namespace) -> None:
    from ctm_pipeline.report import write_report

    say(f"Wrote {write_report(arguments.run, arguments.out)}")


def export(arguments: Namespace) -> None:
    from ctm_pipeline.results.export import export

    default = f"{Place.at(arguments.run).name}-tables{'.xlsx' * (arguments.format == 'xlsx')}"
    for location in export(arguments.run, arguments.out or default, arguments.format):
        say(f"Wrote {location}")


def simulate(arguments: Namespace) -> None:
    from ctm_pipeline.tables import TableWriter
    from ctmcore.simulate import SurveySimulator

    design = ("rows", "strata", "psus_per_stratum", "cluster_correlation", "informativeness")
    simulator = SurveySimulator(**given(arguments, *design, "covariates", "random_state"))
    out = new_file(arguments.out)
    if arguments.truth:
        truth = new_file(arguments.truth)
        if truth == out:
            raise InputError("--truth and --out name the same file.")
        quantiles = simulator.domain_quantiles(["sex", "smoking"], [0.1, 0.25, 0.5, 0.75, 0.9])
        tidy = quantiles.rename_axis(columns="quantile").stack().rename("value").reset_index()
        with TableWriter(truth.url) as writer:
            writer.write(tidy)
        say(f"Wrote {truth}")
    with progress_display() as display, TableWriter(out.url) as writer:
        done = 0
        for block in simulator.blocks():
            writer.write(block)
            done += len(block)
            display("rows", done, simulator.rows)
    say(f"Wrote {out}")
