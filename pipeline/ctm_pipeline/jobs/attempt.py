"""One attempt at a job: it holds the lock, runs the stages, and keeps the record up to date."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

from distributed import Client

from ctm_pipeline.base.errors import RunError
from ctm_pipeline.stages.context import Run
from ctm_pipeline.stages.schedule import StageFunction, stages_of
from ctm_pipeline.store.record import Record, StageRecord
from ctmcore.base.errors import InputError

if TYPE_CHECKING:
    from ctm_pipeline.jobs.job import Job

_SAVE_SECONDS = 1.0
# The user and the query of a URL, which a library may quote in its error.
_MAY_BE_SECRET = re.compile(r"(?<=://)[^/\s]*@|\?\S+")


class Stage:
    def __init__(self, name: str, function: StageFunction, run: Run) -> None:
        self.name = name
        self._function = function
        self._run = run
        recorded = (stage for stage in run.record.stages if stage.name == name)
        self._state = next(recorded, StageRecord(name=name))
        self._saved = -inf

    def run(self, client: Client, progress: Callable[[int, int], None] | None = None) -> None:
        """Do the stage's missing blocks. `progress` gets the blocks done and their total."""
        state, started = self._state, time.monotonic()
        state.state, state.done, state.total, state.reused = "running", 0, 0, 0

        def advance(total: int = 0, done: int = 0, reused: int = 0) -> None:
            state.total += total
            state.done += done
            state.reused += reused
            state.seconds = round(time.monotonic() - started, 2)
            if progress and state.total:
                progress(state.done, state.total)
            if time.monotonic() - self._saved > _SAVE_SECONDS:
                self._saved = time.monotonic()
                _save(self._run)

        self._run.begin_stage(client, advance)
        try:
            advance()
            with self._run.dataset.naming_rows():
                self._function(self._run)
        except Exception:
            state.state = "failed"
            self._run.release_predictor()  # Its futures may hold the failure.
            raise
        state.state, self._saved = "done", -inf
        advance(total=int(not state.total), done=int(not state.total))


@contextmanager
def attempt(job: "Job", record: Record) -> Iterator[list[Stage]]:
    directory = job.directory
    existed, was_a_run = directory.root.exists(), directory.is_ours()
    is_refused = False
    try:
        with directory.lock() as lock:
            run = Run(job, record, lock)
            try:
                if job.seed_drawn:
                    directory.keep_drawn_seed(job.seed)
                _save(run)
                yield [Stage(name, step, run) for name, step in stages_of(job.analysis).items()]
            except BaseException as error:
                # Input that only the fit finds bad must leave no more behind than any other.
                is_refused = isinstance(error, InputError) and not hasattr(run, "model")
                record.error = _recordable(error)
                with suppress(RunError):  # The first failure is the one to report.
                    _save(run)
                raise
            finally:
                run.release_predictor()
    finally:
        if is_refused and not was_a_run:
            directory.discard()
            if not existed and directory.root.is_local:
                with suppress(OSError):
                    Path(directory.root.url).rmdir()


def _save(run: Run) -> None:
    """Once the results are published, their record is final."""
    if not run.record.complete:
        run.lock.confirm()
        run.directory.attempt_place().write(run.record.to_bytes())


def _recordable(error: BaseException) -> str | None:
    if not isinstance(error, Exception):
        return None  # An interruption is no error.
    # Only our own messages are known to hold no credential.
    is_ours = isinstance(error, RunError | InputError)
    return _MAY_BE_SECRET.sub("", str(error)) if is_ours else type(error).__name__
