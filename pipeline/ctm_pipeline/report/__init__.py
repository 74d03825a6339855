"""report.html: findings, then whether to trust them, then data, method and provenance."""

import os

from jinja2 import Environment, PackageLoader, StrictUndefined

from ctm_pipeline.report import about, cubes, model, trust
from ctm_pipeline.report.study import Study
from ctm_pipeline.results.results import Results, open_results
from ctm_pipeline.store.delivery import Delivery, keep_beside
from ctm_pipeline.store.directory import REPORT, RunDirectory
from ctm_pipeline.store.place import Place
from ctmcore.base.errors import InputError

__all__ = ["render_report", "write_report"]


def render_report(results: Results) -> str:
    """One self-contained page, with no script and no link to anything outside it."""
    study = Study(results)
    verdict, checks = trust.assess(study)
    environment = Environment(
        loader=PackageLoader("ctm_pipeline", "report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html.jinja").render(
        title=study.analysis.title or about.default_title(study),
        facts=about.key_facts(study),
        stale=results.stale,
        verdict=verdict,
        chapters={
            "findings": ("Findings", [*cubes.sections(study), *model.sections(study)]),
            "trust": ("Can the fit be trusted?", checks),
            "data": ("Data", about.data(study)),
            "method": ("Method", about.method(study)),
            "provenance": ("Provenance", about.provenance(study)),
        },
    )


def write_report(run: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> str:
    """Draw the report of a complete run, into the run unless `out` is given, and say where."""
    if out is not None and not os.fspath(out).lower().endswith((".html", ".htm")):
        raise InputError(f"Cannot write the report to {os.fspath(out)}: it must end in .html.")
    results = open_results(run)
    directory, page = RunDirectory(Place(results.location)), render_report(results).encode()
    own = directory.root / REPORT
    place = own if out is None else Place.at(out)
    if place.name == REPORT and place.parent.is_same(directory.root):
        if directory.has_edited_report():
            keep_beside(own)
        directory.write_report(page)
    else:
        with Delivery(place.parent) as delivery:
            delivery.write(place.name, page)
    return str(place)
