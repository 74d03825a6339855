"""What many tasks need, such as the training rows, is read once by each worker process."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from threading import RLock
from typing import Any, TypeVar

from ctm_pipeline.store.blocks import Block

T = TypeVar("T")

_MOST_ENTRIES = 8
_entries: OrderedDict[Hashable, Any] = OrderedDict()
# Held while loading, so that a worker's other threads wait rather than load their own copy.
_lock = RLock()


def once(key: Hashable, load: Callable[[], T]) -> T:
    """The result of `load`, shared within this process. It must not be changed."""
    with _lock:
        if key not in _entries:
            _entries[key] = load()
            if len(_entries) > _MOST_ENTRIES:
                _entries.popitem(last=False)
        _entries.move_to_end(key)
        return _entries[key]


def load_once(block: Block) -> Any:
    """A block's value. A block names its content, so what is remembered cannot be stale."""
    return once(block, block.load)


def forget() -> None:
    with _lock:
        _entries.clear()
