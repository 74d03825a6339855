"""How a stage gets work done: workers compute the blocks that the store does not hold yet."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, Self, TypeVar

from distributed import Client

from ctm_pipeline.cluster.workers import Workers, task_name
from ctm_pipeline.store.blocks import Block, Folder
from ctm_pipeline.store.cache import load_once
from ctmcore.base.executor import Executor, Handle, Shared, call
from ctmcore.base.persistence import OnDemand

T = TypeVar("T")
Arguments = tuple | Callable[[], tuple]
"""A task's arguments, or a function that makes them only if and when the task is submitted."""


class StoredResults(OnDemand):
    """The results of a cached map, each read from its block whenever it is asked for."""

    def __init__(self, blocks: list[Block]) -> None:
        super().__init__(Block.load, blocks)
        self.blocks = blocks


class RunExecutor(Executor):
    """The cluster and the store of one attempt. `stored` lists the blocks that its stages used."""

    workers: Workers
    advance: Callable[..., None]

    def __init__(self, work: Folder) -> None:
        self.work = work
        self._held: dict[Hashable, Any] = {}
        self.stored: dict[Block, None] = {}

    def begin_stage(self, client: Client, advance: Callable[..., None]) -> None:
        """`advance` takes the numbers to add to the stage's `total`, `done` and `reused`."""
        self.workers, self.advance = Workers(client), advance

    def map(self, function: Callable[..., T], pieces: Sequence[Any], *shared: Any) -> Iterator[T]:
        self.advance(total=len(pieces))
        for result in self.workers.map(function, pieces, *shared):
            self.advance(done=1)
            yield result

    def cached_map(
        self, name: str, function: Callable[..., Any], pieces: Sequence[Any], *shared: Any
    ) -> StoredResults:
        def arguments(number: int) -> tuple:
            return pieces[number], *shared

        blocks = [self.block(f"{name}-{number:05}") for number in range(len(pieces))]
        self.store(function, {block: partial(arguments, n) for n, block in enumerate(blocks)})
        return StoredResults(blocks)

    def cached(self, name: str, compute: Callable[[], T]) -> T:
        return self.keep(self.block(name), compute).load()

    def within(self, name: str, *determinants: Any) -> Self:
        return self.at(self.work.folder(name, *determinants))

    def at(self, work: Folder) -> Self:
        """The same cluster, with its blocks in another folder."""
        other = copy(self)
        other.work = work
        return other

    def share(self, value: T) -> Shared[T]:
        return self.workers.share(value)

    def share_each(self, results: Sequence[T]) -> list[Shared[T]]:
        assert isinstance(results, StoredResults)
        return [Handle(partial(load_once, block)) for block in results.blocks]

    def held(self, key: Hashable, make: Callable[[], T]) -> T:
        """The result of `make()`, which is kept for later stages, together with its futures."""
        if key not in self._held:
            self._held[key] = make()
        return self._held[key]

    def release(self) -> None:
        self._held.clear()

    def block(self, name: str) -> Block:
        """A block that the data, the model's settings, the seed and the code determine."""
        return self.work.block(name)

    def keep(self, block: Block, make: Callable[[], Any]) -> Block:
        """Store `make()` from the driver, unless the block is already there."""
        if not block.is_sound():
            block.save(make())
        self.stored[block] = None
        return block

    def store(self, function: Callable[..., Any], tasks: Mapping[Block, Arguments]) -> None:
        """Have workers store `function(*arguments)` in each block that is missing or damaged."""
        sound = self._sound(list(tasks))
        self.advance(total=len(tasks), done=len(sound), reused=len(sound))
        submit = partial(self.workers.submit, _store, name=task_name(function))
        futures = (
            submit(block, function, *(given() if callable(given) else given), block=str(block.path))
            for block, given in tasks.items()
            if block not in sound
        )
        for _ in self.workers.results(futures):
            self.advance(done=1)
        self.stored |= dict.fromkeys(tasks)

    def discard(self) -> None:
        """Remove its blocks, which have served their purpose: the run is complete without them."""
        self.work.path.remove()
        for block in [b for b in self.stored if b.path.url.startswith(f"{self.work.path}/")]:
            del self.stored[block]

    def are_sound(self, blocks: list[Block]) -> bool:
        return len(self._sound(blocks)) == len(blocks)

    def _sound(self, blocks: list[Block]) -> set[Block]:
        """Workers do the reading, so that a large forest does not pass through the driver."""
        present = list(_present(blocks))
        verdicts = self.workers.map(Block.is_sound, present)
        return {block for block, is_sound in zip(present, verdicts, strict=True) if is_sound}


def _present(blocks: list[Block]) -> Iterator[Block]:
    names = {folder: set(folder.names()) for folder in {block.path.parent for block in blocks}}
    return (block for block in blocks if block.marker.name in names[block.path.parent])


def _store(block: Block, function: Callable[..., Any], *arguments: Any) -> None:
    # Dask repeats a task whose worker died, even if the task had ended.
    if not block.is_sound():
        block.save(call(function, *arguments))
