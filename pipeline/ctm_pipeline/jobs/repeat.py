"""Repeating a run from its record."""

from collections.abc import Callable
from dataclasses import replace
from os.path import commonprefix
from typing import Any

from distributed import Client

from ctm_pipeline.analysis import parse_analysis
from ctm_pipeline.analysis.data import DataSpec
from ctm_pipeline.analysis.model import ModelSpec
from ctm_pipeline.base import provenance
from ctm_pipeline.jobs.comparison import Comparison, compare
from ctm_pipeline.jobs.job import Job, Location, prepare
from ctm_pipeline.jobs.response_job import ResponseJob
from ctm_pipeline.models.kinds import model_of
from ctm_pipeline.results.results import open_results
from ctm_pipeline.store.directory import RunDirectory
from ctm_pipeline.store.path import StorePath
from ctm_pipeline.store.record import ModelRecord, Record
from ctm_pipeline.tables import checksum
from ctm_pipeline.tables.files import file_name
from ctmcore.base.errors import InputError


def prepare_rerun(
    run: Location,
    out: Location,
    data: Location | None = None,
    client: Callable[[], Client] | None = None,
) -> Job:
    """The job that repeats a run. `data` says where its data file is now, if it has moved."""
    original = open_results(run)
    if StorePath.at(out).is_same(StorePath(original.location)):
        raise InputError("A rerun needs another directory, so that the two can be compared.")
    record, root = original.record, RunDirectory.existing(run).standing().root
    moved = {location: (root / name).url for location, name in record.copies.items()}
    if data is not None:
        moved |= _moved_to(StorePath.at(data), original.analysis.data)
    settings = _relocated(record.model_dump()["analysis"], moved)
    if record.code != provenance.code_fingerprint():
        for name, each in record.responses.items():
            section = settings["responses"][name] if name else settings
            section["model"] = _former_defaults(each.model) | section["model"]
    analysis = parse_analysis(settings, name=f"The record of {original.location}")

    files = [(moved.get(location, location), each) for location, each in original.sources.items()]
    for location, recorded in files:
        if (found := checksum(location)) != recorded:
            raise InputError(
                f"The data have changed since the run: {location} has the SHA-256 {found}, and "
                f"the run recorded {recorded}. Point to the original file, or run the analysis "
                "on the new data."
            )
    job = prepare(analysis, None, client).at(out, seed=original.record.seed)
    responses = {
        name: replace(each, chosen=_choices_to_keep(record, record.responses[name].model, each))
        for name, each in job.responses.items()
    }
    job = replace(job, responses=responses)
    earlier = job.directory.record()
    if earlier and earlier.complete and earlier.key != job.key:
        raise InputError(f"{out} holds the results of another analysis. Choose a new directory.")
    return job


def _moved_to(place: StorePath, data: DataSpec) -> dict[str, str]:
    """The new place of a table, or the folder that now holds the files of its waves."""
    if not data.waves:
        return {data.path: place.url}
    names = {location: file_name(location) for location in data.locations}
    if len(set(names.values())) < len(names):  # Such as 2021/data.csv and 2023/data.csv.
        folder = commonprefix(data.locations).rpartition("/")[0]  # noqa: RUF071 (URLs too)
        names = {location: location.removeprefix(f"{folder}/") for location in names}
    return {location: (place / name).url for location, name in names.items()}


def _relocated(settings: Any, moved: dict[str, str]) -> Any:
    """Recorded locations are absolute, so no other text of the settings is mistaken for one."""
    if isinstance(settings, dict):
        return {key: _relocated(value, moved) for key, value in settings.items()}
    if isinstance(settings, list):
        return [_relocated(value, moved) for value in settings]
    return moved.get(settings, settings)


def _former_defaults(model: ModelRecord) -> dict[str, Any]:
    """The settings in force that differ from today's fixed defaults, which may have changed."""
    if not model.settings:
        return {}
    today = ModelSpec.model_validate({"kind": model.kind}).estimator().get_params(deep=False)
    return {
        name: value
        for name, value in model.settings.items()
        if today.get(name) not in (None, "auto", value)
    }


def _choices_to_keep(record: Record, model: ModelRecord, job: ResponseJob) -> dict[str, Any]:
    """The same code would tune to the same values again. Other code must not be allowed to try."""
    if record.code == provenance.code_fingerprint():
        return model.chosen
    given, in_force = job.arguments, model.settings
    chosen = {name: value for name, value in in_force.items() if given.get(name) == "auto" != value}
    unasked = model_of(job.analysis).unasked_choices
    return chosen | {name: in_force[name] for name in unasked if in_force.get(name)}


def rerun(run: Location, out: Location, client: Client, data: Location | None = None) -> Comparison:
    """Repeat a run into `out`, with the same settings and seed, and compare the results.

    The answer has `identical`, `differences`, `environment`, and the `published` tables that
    change. `data` says where the table is, if it has moved.
    """
    prepare_rerun(run, out, data, lambda: client).run(client)
    return compare(run, out)
