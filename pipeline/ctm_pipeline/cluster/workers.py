"""Submitting work to Dask: a bounded number of blocks at a time, and failures in plain words."""

import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client, Future, KilledWorker
from distributed.comm import CommClosedError

from ctm_pipeline.base.errors import RunError
from ctm_pipeline.base.provenance import code_fingerprint
from ctm_pipeline.store import cache

# Enough blocks in flight to keep every thread busy, and to make an adaptive cluster grow.
_BLOCKS_PER_THREAD = 3


class Workers:
    def __init__(self, client: Client) -> None:
        self.client = client

    def submit(self, function: Callable[..., Any], *args: Any, name: str = "") -> Future:
        """Start `function(*args)`; futures among the arguments are replaced by their results."""
        key = f"{name or function.__name__.strip('_')}-{uuid.uuid4().hex}"
        return self.client.submit(_with_same_code, code_fingerprint(), function, *args, key=key)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        with self._explained():
            return self.submit(function, *args).result()

    def results(self, futures: Iterable[Future]) -> Iterator[Any]:
        """The results in order. `futures` should be lazy: it is drawn on as blocks finish."""
        in_flight: deque[Future] = deque()
        with self._explained():
            try:
                for future in futures:
                    in_flight.append(future)
                    threads = max(1, sum(self.client.nthreads().values()))
                    while len(in_flight) >= _BLOCKS_PER_THREAD * threads:
                        yield in_flight.popleft().result()
                while in_flight:
                    yield in_flight.popleft().result()
            finally:
                # A traceback would otherwise keep them, and their work, alive.
                for future in in_flight:
                    future.release()

    def forget(self) -> None:
        """Free what the workers have read, since they may outlive the run."""
        with suppress(OSError):  # A worker that is gone holds nothing.
            self.client.run(cache.forget, on_error="ignore")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise RunError(
                "Workers died again and again on one block, most likely for lack of memory. "
                "Give each worker more, and run the same command again to resume."
            ) from error
        except Exception as error:
            is_lost = isinstance(error, CancelledError | CommClosedError)
            if not is_lost and self.client.status == "running":
                raise
            raise RunError(
                "The connection to the Dask scheduler was lost, or it canceled the work. "
                "Finished blocks are kept: run the same command again to resume."
            ) from error


def _with_same_code(code: str, function: Callable[..., Any], *args: Any) -> Any:
    # Workers are checked at the start too, but one may join later.
    if code != code_fingerprint():
        raise RunError(
            "A worker has another version of ctmflow or of its numerical libraries. "
            "Install the same versions everywhere, and run the same command again."
        )
    return function(*args)
