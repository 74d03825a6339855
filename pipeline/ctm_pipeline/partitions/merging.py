"""One result for all partitions, of which the workers do most of the merging."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from ctmcore.base.executor import Executor

T = TypeVar("T")

# A task takes several partitions, as long as this many tasks remain to share among the workers.
_FEWEST_TASKS = 12
_MOST_IN_TASK = 8


def merged(
    executor: Executor,
    join: Callable[[Sequence[T]], T],
    function: Callable[..., T | None],
    pieces: Sequence[Any],
    *shared: Any,
    in_task: int = 0,
) -> T:
    """The `join` of `function(piece, *shared)` for all pieces, of which a task takes `in_task`.

    Some of them may give None. No process holds more than two results, and their order does not
    depend on the workers.
    """
    size = in_task or min(max(len(pieces) // _FEWEST_TASKS, 1), _MOST_IN_TASK)
    batches = [pieces[start : start + size] for start in range(0, len(pieces), size)]
    total = _folded(join, executor.map(partial(_merge, join, function), batches, *shared))
    assert total is not None
    return total


def _merge(
    join: Callable[[Sequence[T]], T],
    function: Callable[..., T | None],
    batch: Sequence[Any],
    *shared: Any,
) -> T | None:
    return _folded(join, (function(piece, *shared) for piece in batch))


def _folded(join: Callable[[Sequence[T]], T], parts: Iterable[T | None]) -> T | None:
    total = None
    for part in parts:
        if part is not None:
            total = part if total is None else join([total, part])
    return total
