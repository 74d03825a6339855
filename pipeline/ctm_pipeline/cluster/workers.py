"""Submitting work to Dask: a bounded number of blocks at a time, and failures in plain words."""

import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar, cast

import dask
from dask.utils import funcname, key_split
from distributed import Client, Future

from ctm_pipeline.base.errors import RunError
from ctm_pipeline.base.provenance import code_fingerprint
from ctm_pipeline.cluster.deadlines import BlockLabel, timed
from ctm_pipeline.cluster.watch import Watch
from ctm_pipeline.store import cache
from ctmcore.base.executor import Executor, Shared, call

T = TypeVar("T")

# Enough blocks in flight to keep every thread busy.
_BLOCKS_PER_THREAD = 3
# Dask sizes an adaptive cluster to finish the tasks that it can see within five seconds. With
# this many in sight, it grows for any block that takes more than a sixth of a second.
_BLOCKS_PER_THREAD_TO_GROW = 32
# Dask's advice on an argument above 10 MB, such as a table's sample, is of no use to a run's user.
_ANY_SIZE = {"distributed.admin.large-graph-warning-threshold": "1TB"}


class Workers(Executor):
    """The executor of a Dask cluster. A future within a piece arrives as its result."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._watch = Watch.of(client)
        self._begin_family()

    def _begin_family(self) -> None:
        """The blocks that follow are siblings, and set each other's deadline."""
        self._family, self._submitted = uuid.uuid4().hex, Counter[str]()

    def submit(
        self, function: Callable[..., Any], *args: Any, name: str = "", block: str = ""
    ) -> Future:
        """Start `function(*args)`; futures among the arguments are replaced by their results.

        `name` is the task's, and `block` is what a message calls it if it is overdue.
        """
        name = name or task_name(function)
        key = f"{name}-{uuid.uuid4().hex}"
        self._submitted[name] += 1
        block = block or f'{self._submitted[name]:,} of "{name}"'
        label = BlockLabel(key, f"{name}-{self._family}", block)
        given = code_fingerprint(), timed, label, call, function
        with self._watch.explaining_loss(), dask.config.set(_ANY_SIZE):
            future = self.client.submit(with_same_code, *given, *args, key=key)
        self._watch.deadlines.futures[key] = future
        return future

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        self._begin_family()
        return self._result(self.submit(function, *args))

    def map(self, function: Callable[..., T], pieces: Iterable[Any], *shared: Any) -> Iterator[T]:
        return self.results(self.submit(function, piece, *shared) for piece in pieces)

    def share(self, value: T) -> Shared[T]:
        """A future. Unlike a scattered value, it outlives any worker."""
        return cast(T, self.submit(_shared, value))

    def results(self, futures: Iterable[Future]) -> Iterator[Any]:
        """The results in order. `futures` should be lazy: it is drawn on as blocks finish."""
        self._begin_family()
        in_flight: deque[Future] = deque()
        per_thread = _BLOCKS_PER_THREAD_TO_GROW if self._watch.may_grow else _BLOCKS_PER_THREAD
        try:
            for future in futures:
                in_flight.append(future)
                most = per_thread * self.threads()
                while len(in_flight) >= most:
                    yield self._result(in_flight.popleft())
            while in_flight:
                yield self._result(in_flight.popleft())
        finally:
            # A traceback would otherwise keep them, and their work, alive.
            for future in in_flight:
                future.release()

    def threads(self) -> int:
        """How many blocks can run at once. It is one while a worker is still awaited."""
        return max(1, sum(self._watch.wait("the scheduler", self.client.nthreads).values()))

    def all_agree(self, question: Callable[..., bool], *args: Any) -> bool:
        answers = self._watch.wait("every worker", lambda: self.client.run(question, *args))
        return all(answers.values())

    def forget(self) -> None:
        """Free what the workers have read, since they may outlive the run."""
        with suppress(OSError, RunError):  # A worker that is gone holds nothing.
            self._watch.wait(
                "every worker", lambda: self.client.run(cache.forget, on_error="ignore")
            )

    def _result(self, future: Future) -> Any:
        return self._watch.wait(f'a block of "{key_split(future.key)}"', future.result)


def task_name(function: Callable[..., Any]) -> str:
    return funcname(function).strip("_")


def _shared(value: T) -> T:
    return value


def with_same_code(code: str, function: Callable[..., Any], *args: Any) -> Any:
    # Workers are checked at the start too, but one may join later.
    if code != code_fingerprint():
        raise RunError(
            "A worker has another version of ctmflow or of its numerical libraries. "
            "Install the same versions everywhere, and run the same command again."
        )
    return function(*args)
