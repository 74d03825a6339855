"""A large table in ranges of consecutive rows, which several processes can read at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Protocol, Self, TypeVar

from ctm_pipeline.base.errors import StorageError
from ctm_pipeline.cluster.workers import Workers
from ctm_pipeline.dataset.wave_files import WaveFiles
from ctm_pipeline.partitions.excerpts import excerpts
from ctm_pipeline.partitions.text_pieces import PiecedText, cut
from ctm_pipeline.tables import ColumnRequest, InputTable, Values
from ctm_pipeline.tables.files import sha256
from ctm_pipeline.tables.parts import FolderSource
from ctm_pipeline.tables.source import TableSource
from ctmcore.base.errors import InputError
from ctmcore.base.executor import SERIAL, Executor

T = TypeVar("T")


@dataclass(frozen=True)
class RowRanges:
    """Each of the `tables` reads one range. If they are not `shareable`, one is a whole file."""

    tables: list[InputTable]
    shareable: bool
    executor: Executor = SERIAL

    def rounds(self) -> Iterator[Self]:
        """The ranges in groups, each with as many as all before it."""
        start = 0
        while tables := self.tables[start : max(2 * start, 1)]:
            yield replace(self, tables=tables)
            start += len(tables)

    def each(self, function: Callable[..., T], *given: Any) -> Iterator[T]:
        """`function(*given, row_range)` for each range, in order."""
        return self.executor.map(partial(function, *given), self.tables)


class Shareable(Protocol):
    """What a scan asks of a table."""

    @property
    def table(self) -> InputTable | WaveFiles: ...

    def excerpts(self, requests: Mapping[str, ColumnRequest], most: int) -> dict[str, Values]:
        """Enough of each column to understand it. A factor may have at `most` so many levels."""

    def row_ranges(self) -> RowRanges:
        """They take any decimal mark that the `excerpts` have shown."""

    def checksums(self) -> list[Callable[[], str]]:
        """For each wave, a function that waits for its checksum."""


class SharedTable:
    """A table from `open_large`, and who reads it: the workers, if each finds the same file.

    The ranges of `size` rows are the same whoever reads them, and so are all sums over them.
    """

    def __init__(self, table: InputTable, size: int, connect: Callable[[], Workers] | None) -> None:
        self.table, self._size, self._connect = table, size, connect
        files = table.source.files if isinstance(table.source, FolderSource) else [table.source]
        self._is_plain = all(each.file.path == each.file.original for each in files)
        self._texts = [each for each in files if isinstance(each, PiecedText)]

    def count_rows(self) -> None:
        """Has those of a text counted if they seem too many, which spares trying to hold them."""
        if sum(each.likely_rows for each in self._texts) > self._size:
            _ = self._workers

    def files(self) -> list[InputTable]:
        """Those that one process reads from the start, one after another."""
        return [self.table]

    def excerpts(self, requests: Mapping[str, ColumnRequest], most: int) -> dict[str, Values]:
        return excerpts(self.table, requests, most, self.row_ranges().each)

    def row_ranges(self) -> RowRanges:
        workers, source = self._workers, self.table.source
        if not (self._is_plain and source.size):
            return RowRanges(self.files(), False)
        tables = {first: copy(self.table) for first in range(1, source.size + 1, self._size)}
        for first, table in tables.items():
            table.source = source.row_range(range(first, first + self._size))
            table.file, table.parts = table.source.file, table.source.parts
        return RowRanges(list(tables.values()), True, workers or SERIAL)

    def checksums(self) -> list[Callable[[], str]]:
        return [self._checksum]

    @cached_property
    def _workers(self) -> Workers | None:
        """Choosing them also has a text cut into pieces."""
        table, texts = self.table, self._texts
        if not (self._is_plain and (texts or table.source.size)):
            return None
        workers = self._connect() if self._connect else None
        if workers and not workers.all_agree(_finds, texts[0] if texts else _first_row(table)):
            workers = None
        cut(texts, workers or SERIAL)
        if isinstance(table.source, FolderSource):
            table.source.count_rows()
        return workers

    @cached_property
    def _checksum(self) -> Callable[[], str]:
        """Workers begin with it at once, file by file, so that it runs beside the scan."""
        file, workers = self.table.file, self._workers
        if workers is None:
            return cache(file.checksum)
        futures = [workers.submit(sha256, each) for each in file.stamps.items()]
        return cache(lambda: file.checksum(workers.results(futures)))


def _first_row(table: InputTable) -> TableSource:
    return table.source.row_range(range(1, 2))


def can_read(row_ranges: Sequence[InputTable], workers: Executor = SERIAL) -> bool:
    """The first range of each wave stands for the others."""
    firsts = {each.file.original: each.source for each in reversed(row_ranges)}
    return bool(firsts) and all(workers.all_agree(_finds, each) for each in firsts.values())


def _finds(source: TableSource) -> bool:
    """Whether this process finds, at the table's location, the file that the driver found."""
    try:
        if isinstance(source, PiecedText):  # It may not have its pieces yet.
            return source.file.is_unchanged()
        return any(source.blocks([0]))
    except (InputError, StorageError):
        return False
