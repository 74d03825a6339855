"""What a stage works with: the job, the cluster, the store, and what earlier stages left."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import xarray as xr
from distributed import Client, Future

from ctm_pipeline.cluster.workers import Workers
from ctm_pipeline.models.predictors import ForestPredictor, Predictor
from ctm_pipeline.models.stored_model import StoredData, StoredModel
from ctm_pipeline.store.blocks import Block, Folder
from ctm_pipeline.store.lock import Lock
from ctm_pipeline.store.record import Record

if TYPE_CHECKING:
    from ctm_pipeline.jobs.job import Job

Arguments = tuple | Callable[[], tuple]
"""A task's arguments, or a function that makes them only if and when the task is submitted."""


class Run:
    """The state of one attempt, in the driver. `groups` is what will become results.zarr."""

    client: Client
    model: StoredModel

    def __init__(self, job: "Job", record: Record, lock: Lock) -> None:
        self.analysis, self.dataset, self.cubes = job.analysis, job.dataset, job.cubes
        self.seed, self.estimator, self.directory = job.seed, job.estimator, job.directory
        self.record, self.lock = record, lock
        self.groups: dict[str, xr.Dataset] = {}
        self.blocks: dict[Block, None] = {}
        self._work = self.directory.fit_folder(record.model.key)
        self.data = StoredData(self.block("data"))
        self._predictor: Predictor | None = None
        self.advance: Callable[..., None] = lambda **counts: None

    def begin_stage(self, client: Client, advance: Callable[..., None]) -> None:
        """`advance` takes the numbers to add to the stage's `total`, `done` and `reused`."""
        self.client, self.advance = client, advance

    @property
    def workers(self) -> Workers:
        return Workers(self.client)

    @property
    def predictor(self) -> Predictor:
        """Made when first needed, so that a run with nothing to predict loads no trees."""
        if self._predictor is None:
            self._predictor = Predictor.of(self.workers, self.model)
        return self._predictor

    @property
    def forest(self) -> ForestPredictor:
        """The predictor, for the stages that only a forest has."""
        assert isinstance(self.predictor, ForestPredictor)
        return self.predictor

    def release_predictor(self) -> None:
        self._predictor = None

    def block(self, name: str) -> Block:
        """A block that the data, the model's settings, the seed and the code determine."""
        return self._work.block(name)

    def folder(self, name: str, *determinants: Any) -> Folder:
        """A folder for blocks that also depend on these JSON-able values."""
        return self._work.folder(name, *determinants)

    def warn(self, text: str) -> None:
        if text not in self.record.warnings:
            self.record.warnings.append(text)

    def share(self, value: Any) -> Future:
        """Send a value to the cluster once. Unlike a scattered one, it outlives any worker."""
        return self.workers.submit(_shared, value)

    def keep(self, block: Block, make: Callable[[], Any]) -> None:
        """Store `make()` from the driver, unless the block is already there."""
        if not block.is_sound():
            block.save(make())
        self.blocks[block] = None

    def compute(self, function: Callable[..., Any], tasks: Mapping[Block, Arguments]) -> None:
        """Have workers store `function(*arguments)` in each block that is missing or damaged."""
        sound = self._sound(list(tasks))
        self.advance(total=len(tasks), done=len(sound), reused=len(sound))
        name = function.__name__.strip("_")
        futures = (
            self.workers.submit(
                _store, block, function, *(given() if callable(given) else given), name=name
            )
            for block, given in tasks.items()
            if block not in sound
        )
        for _ in self.workers.results(futures):
            self.advance(done=1)
        self.blocks |= dict.fromkeys(tasks)

    def _sound(self, blocks: list[Block]) -> set[Block]:
        """Workers do the reading, so that a large forest does not pass through the driver."""
        present = list(_present(blocks))
        verdicts = self.workers.results(map(partial(self.workers.submit, Block.is_sound), present))
        return {block for block, is_sound in zip(present, verdicts, strict=True) if is_sound}


def _present(blocks: list[Block]) -> Iterator[Block]:
    names = {folder: set(folder.names()) for folder in {block.place.parent for block in blocks}}
    return (block for block in blocks if block.marker.name in names[block.place.parent])


def _store(block: Block, function: Callable[..., Any], *arguments: Any) -> None:
    # Dask repeats a task whose worker died, even if the task had ended.
    if not block.is_sound():
        block.save(function(*arguments))


def _shared(value: Any) -> Any:
    return value
