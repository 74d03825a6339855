"""`ctm status`."""

from argparse import Namespace

import ctm_pipeline
from ctm_flows.table import Table
from ctm_flows.terminal import say, show


def status(arguments: Namespace) -> int:
    found = ctm_pipeline.status(arguments.run)
    say(f"{found.location}: {found.state}{f' ({found.holder})' if found.holder else ''}", "bold")
    if found.error:
        say(found.error)
    if found.stages:
        rows = [
            [
                stage.name,
                stage.state,
                f"{stage.done:,}/{stage.total:,}" if stage.total else "",
                f"{stage.reused:,}" if stage.total else "",
                f"{stage.seconds:,.1f}" if stage.seconds else "",
            ]
            for stage in found.stages
        ]
        show(Table("Stages", rows, ["stage", "state", "blocks", "reused", "seconds"], 2))
    if found.problems:
        show(Table("Problems", [[problem] for problem in found.problems]))
        say("\nRun the analysis again to repair these.")
        return 1
    if found.state == "complete":
        say("\nEvery file matches its checksum.")
        return 0
    if found.has_results:
        say("\nThe earlier results are still in place.")
    if found.state != "running":
        say("\nRun the analysis again to resume.")
    return 0
