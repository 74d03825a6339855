"""A job is an analysis that has been checked against its data, and is ready for a cluster."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial

from distributed import Client

from ctm_pipeline.analysis import Analysis, load_analysis
from ctm_pipeline.analysis.responses import naming_response
from ctm_pipeline.base import provenance
from ctm_pipeline.cluster.checks import ready_workers
from ctm_pipeline.cluster.workers import Workers
from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.dataset import Dataset
from ctm_pipeline.dataset.resampling import check_bootstrap
from ctm_pipeline.jobs.attempt import CLOSING_STAGES, Step, attempt
from ctm_pipeline.jobs.response_job import ResponseJob
from ctm_pipeline.partitions.load import load_rows
from ctm_pipeline.results.results import Results, open_results
from ctm_pipeline.stages.schedule import stages_of
from ctm_pipeline.store.blocks import content_key
from ctm_pipeline.store.directory import REPORT, RunDirectory
from ctm_pipeline.store.path import StorePath
from ctm_pipeline.store.record import Record, StageRecord, now, of_response

Location = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Job:
    """`seed` is the one that was drawn for models without their own, or else the first one's."""

    analysis: Analysis
    responses: dict[str, ResponseJob]
    seed: int
    seed_drawn: bool
    out: str = ""

    @property
    def dataset(self) -> Dataset:
        """That of an analysis with one `response`."""
        return self.responses[""].dataset

    @property
    def cubes(self) -> dict[str, Cube]:
        """Those of an analysis with one `response`."""
        return self.responses[""].cubes

    def at(self, out: Location, seed: int | None = None) -> "Job":
        """The job for a run directory. Without a seed of its own, it resumes with the one there."""
        directory = _usable(out)
        if seed is None and self.seed_drawn:
            seed = directory.drawn_seed()
        return replace(self, out=str(directory), seed=self.seed if seed is None else seed)

    @property
    def directory(self) -> RunDirectory:
        if not self.out:
            raise ValueError("The job has no run directory yet; give it one with at()")
        return RunDirectory(StorePath(self.out))

    @property
    def probe_url(self) -> str:
        """A file that exists once the job has started, and that every worker must see."""
        return self.directory.sign.url

    @property
    def stage_names(self) -> list[str]:
        own = (
            of_response(name, stage)
            for name, each in self.responses.items()
            for stage in stages_of(each.analysis, each.dataset)
        )
        return [*own, *CLOSING_STAGES]

    @cached_property
    def key(self) -> str:
        """A digest of the data, the settings and the code; not of the cluster or a drawn seed."""
        settings = self.analysis.to_dict()
        del settings["cluster"], settings["schedule"]
        responses = [(name, each.determinants) for name, each in self.responses.items()]
        return content_key(responses, settings, provenance.code_fingerprint())

    @cached_property
    def complete(self) -> bool:
        """Whether the directory holds these very results, and every file is intact."""
        record = self.directory.attempt()
        return (
            record is not None
            and (record.complete, record.key, record.seed) == (True, self.key, self.seed)
            and (self.directory.root / REPORT).exists()
            and not self.directory.problems()
        )

    @cached_property
    def results(self) -> Results:
        """Ask only after the stage "results": they are read once, for the report and the caller."""
        return open_results(str(self.directory))

    @contextmanager
    def start(self) -> Iterator[list[Step]]:
        """Hold the directory's lock, and give the stages to run in order."""
        vars(self).pop("results", None)  # Those of an earlier start must not reach the new report.
        record = self._new_record()
        inputs = {
            name: each.inputs(self.directory, record.responses[name])
            for name, each in self.responses.items()
        }
        with attempt(self.directory, record, inputs, lambda: self.results) as stages:
            yield stages

    def run(
        self, client: Client, progress: Callable[[str, int, int], None] | None = None
    ) -> Results:
        """Do what is left to do. `progress` gets a stage's name, its blocks done, and its total."""
        if not self.complete:
            with self.start() as stages:
                ready_workers(client, self.probe_url)
                for stage in stages:
                    stage.run(client, partial(progress, stage.name) if progress else None)
        return open_results(str(self.directory))

    def _new_record(self) -> Record:
        return Record(
            key=self.key,
            analysis=self.analysis.to_dict(),
            responses={name: each.record(self.seed) for name, each in self.responses.items()},
            seed=self.seed,
            seed_drawn=self.seed_drawn,
            versions=provenance.versions(),
            code=provenance.code_fingerprint(),
            platform=provenance.platform_name(),
            started=now(),
            stages=[StageRecord(name=name) for name in self.stage_names if name != "report"],
        )


def prepare(
    analysis: Analysis | Location,
    out: Location | None = None,
    client: Callable[[], Client] | None = None,
) -> Job:
    """Read the data and check all input, raising InputError. Nothing is written.

    `client` is called only if the workers could share the reading of a large table.

    The job that it returns has `complete` and `run(client)`.
    """
    if not isinstance(analysis, Analysis):
        analysis = load_analysis(analysis)
    # The quick checks come before the data are read.
    analyses = analysis.each_response()
    for name, each in analyses.items():
        if each.has_model:
            with naming_response(name):
                each.model.estimator().check_settings()
    check_bootstrap(analysis)
    if out is not None:
        _usable(out)

    readers = None if client is None else partial(_readers, client)
    datasets = load_rows(analysis, readers)
    responses = {}
    for name, each in analyses.items():
        with naming_response(name):
            responses[name] = ResponseJob.checked(each, datasets[name])

    seeds = [each.own_seed for each in responses.values()]
    seed = None if None in seeds else seeds[0]
    job = Job(analysis, responses, secrets.randbits(31) if seed is None else seed, seed is None)
    return job if out is None else job.at(out)


def run(
    analysis: Analysis | Location,
    out: Location,
    client: Client,
    progress: Callable[[str, int, int], None] | None = None,
) -> Results:
    """Run an analysis on your own Dask client, reusing whatever `out` already holds of it.

    `analysis` is a path, or comes from `load_analysis` or `parse_analysis`. `progress` is called
    with a stage's name, its blocks done and its total.
    """
    return prepare(analysis, out, lambda: client).run(client, progress)


def _readers(connect: Callable[[], Client]) -> Workers:
    ready_workers(client := connect())
    return Workers(client)


def _usable(out: Location) -> RunDirectory:
    directory = RunDirectory(StorePath.at(out))
    directory.check_usable()
    return directory
