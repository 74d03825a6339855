"""Mapping block functions over threads, which run in parallel because kernels release the GIL."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from joblib import effective_n_jobs

Item = TypeVar("Item")
Result = TypeVar("Result")
# Works like `map`, with results in order. It may pickle the function and send it to other workers.
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


def map_threads(
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None
) -> list[Result]:
    """Results in the order of the items. `n_jobs` means what it does in scikit-learn."""
    threads = min(effective_n_jobs(n_jobs), len(items))
    if threads <= 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def threaded(n_jobs: int | None) -> Mapper:
    return partial(map_threads, n_jobs=n_jobs)


def blocks(n_items: int, most: int, n_jobs: int | None = 1) -> list[slice]:
    """At least one slice, none longer than `most`, and enough to occupy the threads."""
    size = max(min(most, -(-n_items // effective_n_jobs(n_jobs))), 1)
    return [slice(start, start + size) for start in range(0, max(n_items, 1), size)]
