"""Trying again after a failure that may pass, for downloads and for the run's store."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def retrying(
    action: Callable[[], T],
    delays: Iterable[float],
    may_pass: Callable[[Exception], bool],
    wait: Callable[[float, Exception], None] = lambda delay, error: time.sleep(delay),
) -> T:
    """The result of `action`, which is tried once more after each of the `delays`, in seconds.

    The last failure is raised as it is. A missing file is an answer, and is never asked for again.
    """
    for delay in delays:
        try:
            return action()
        except Exception as error:
            if isinstance(error, FileNotFoundError) or not may_pass(error):
                raise
            wait(delay, error)
    return action()
