"""How a task shares out work that it discovers as it goes, such as the trials of a search."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from distributed import worker_client

from ctm_pipeline.base.provenance import code_fingerprint
from ctm_pipeline.cluster.workers import with_same_code

WORTH_SENDING_SECONDS = 0.25
"""A call that is quicker than this gains less from another worker than it costs to send."""


def map_from_task(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """As `map`, inside a task. The first call shows whether the others are worth sending.

    `function` must be pure, so that the clock decides only where a result is computed.
    """
    started = time.thread_time()
    first, rest = [function(item) for item in items[:1]], items[1:]
    if len(rest) < 2 or time.thread_time() - started < WORTH_SENDING_SECONDS:
        return [*first, *map(function, rest)]
    # While it waits, this task gives up its thread, so that even a lone worker goes on.
    with worker_client() as client:
        given = with_same_code, code_fingerprint(), function
        return first + client.gather([client.submit(*given, item, pure=False) for item in rest])
