"""An open table of any format: its columns by name, read whole or in blocks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from os import PathLike, fspath

import numpy as np
import pyarrow as pa

from ctm_pipeline.base.downloads import Stamp
from ctm_pipeline.tables.cells import as_shown
from ctm_pipeline.tables.column import ColumnRequest, Context, Values, is_text
from ctm_pipeline.tables.delimited import DelimitedSource
from ctm_pipeline.tables.excel import ExcelSource
from ctm_pipeline.tables.files import fetch
from ctm_pipeline.tables.header import find_column, fold, tidy_name
from ctm_pipeline.tables.info import ColumnInfo, as_number, level_text
from ctm_pipeline.tables.numbers import Marks, find_marks
from ctm_pipeline.tables.parquet import ParquetSource
from ctm_pipeline.tables.parts import FolderSource
from ctm_pipeline.tables.reader import ColumnReader
from ctm_pipeline.tables.reading import Reading
from ctm_pipeline.tables.source import Declared, TableSource
from ctm_pipeline.tables.statistical import StatisticalSource
from ctmcore.base.errors import InputError, nearest_or_choices

SOURCES: dict[str, type[TableSource]] = {
    "csv": DelimitedSource,
    "excel": ExcelSource,
    "parquet": ParquetSource,
    **dict.fromkeys(("stata", "spss", "sas", "xpt"), StatisticalSource),
}


class TooLarge(Exception):
    """There are more rows than the reader was prepared to hold."""


class InputTable:
    def __init__(self, source: TableSource) -> None:
        self.source = source
        self._marks: Marks | None = None
        self.file = source.file
        self.typed = source.typed
        self.notes = source.notes
        self.parts = source.parts

    @property
    def names(self) -> list[str]:
        """The columns that have a name."""
        return [name for name in map(tidy_name, self.source.names) if name]

    def has(self, name: str) -> bool:
        return find_column(name, self.source.names, self.file.name) is not None

    def position(self, name: str) -> int:
        names = self.source.names
        if (position := find_column(name, names, self.file.name)) is not None:
            return position
        choices = nearest_or_choices(name, [each[:80] for each in self.names])
        hint = " If that is not one column, set `delimiter` in [data]." if len(names) == 1 else ""
        raise InputError(f"{self.file.name} has no column {name!r}. {choices}{hint}")

    def matching(self, pattern: str) -> list[str]:
        """The column of this name, or else those that match it with * and ?: w2 before w10."""
        if self.has(pattern):
            return [pattern]
        found = [name for name in self.names if fnmatchcase(name.casefold(), pattern.casefold())]
        if not found:
            self.position(pattern)
        return sorted(found, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), fold(name)))

    def blocks(self, names: Sequence[str]) -> Iterator[tuple[dict[str, pa.Array], np.ndarray]]:
        """The raw cells of these columns, with their row numbers."""
        positions = {name: self.position(name) for name in names}
        needed = sorted(set(positions.values()))
        for columns, rows in self.source.blocks(needed):
            if len(rows):
                cells = dict(zip(needed, columns, strict=True))
                yield {name: cells[at] for name, at in positions.items()}, rows

    def readers(
        self, requests: Mapping[str, ColumnRequest], first: Mapping[str, pa.Array]
    ) -> dict[str, ColumnReader]:
        """A reader for each column. `first` holds cells that show how numbers are written."""
        reading = self.source.reading
        contexts = {name: self._context(name, request) for name, request in requests.items()}
        if self._marks is None or not self._marks.certain:
            evidence = (
                cells
                for name, cells in first.items()
                if name in contexts and is_text(cells) and contexts[name].kind in (None, "numeric")
                if not requests[name].reader
            )
            self._marks = find_marks(
                evidence, self.source.delimiter, reading.decimal, reading.thousands
            )
        return {n: (c.request.reader or ColumnReader)(c, self._marks) for n, c in contexts.items()}

    def to_copy(self, name: str, cells: pa.Array, rows: np.ndarray) -> pa.Array:
        """Cells as they are passed on to another file: dates as dates, and all else as written."""
        context = self._context(name, ColumnRequest())
        if fault := context.declared.fault:
            note = f"Column {name!r} is copied with gaps: row {fault[1]:,} {fault[0]}"
            self.notes += [] if note in self.notes else [note]
        is_coded = context.declared.time_format or context.declared.storage
        return as_shown(context, cells, rows) if is_coded else cells

    def _context(self, name: str, request: ColumnRequest) -> Context:
        reading = self.source.reading
        spec = reading.column(name)
        everywhere = [level_text(code) for code in reading.missing]
        if request.is_design:
            everywhere = [code for code in everywhere if as_number(code) is None]
        missing = tuple(dict.fromkeys([*everywhere, *map(level_text, spec.missing)]))
        declared = self.source.declared.get(self.source.names[self.position(name)], Declared())
        return Context(self.file, name, reading, missing, declared, request, self.typed)

    def read(
        self,
        requests: Mapping[str, ColumnRequest],
        refused: dict[str, InputError] | None = None,
        most_rows: int | None = None,
    ) -> tuple[dict[str, Values], np.ndarray]:
        """Whole columns, and the number of each row in the file.

        A column that cannot be read raises its error, unless `refused` is there to collect it.
        """
        if most_rows is not None and self.source.rows > most_rows:
            raise TooLarge
        readers: dict[str, ColumnReader] = {}
        numbers: list[np.ndarray] = []

        @contextmanager
        def collecting(name: str) -> Iterator[None]:
            try:
                yield
            except InputError as error:
                if refused is None:
                    raise
                refused[name] = error
                readers.pop(name, None)

        for cells, rows in self.blocks(list(requests)):
            readers = readers if numbers else self.readers(requests, cells)
            numbers.append(rows.astype(np.uint32))
            if most_rows is not None and sum(map(len, numbers)) > most_rows:
                raise TooLarge
            for name in list(readers):
                with collecting(name):
                    readers[name].add(cells[name], numbers[-1])
        if not numbers:
            raise InputError(f"{self.file.name} has a header but no rows.")
        columns = {}
        for name in list(readers):
            with collecting(name):
                columns[name] = self.finish(readers.pop(name))
        pa.default_memory_pool().release_unused()
        return columns, np.concatenate(numbers)

    def finish(self, reader: ColumnReader) -> Values:
        column = reader.finish()
        self.notes += [note for note in reader.context.notes if note not in self.notes]
        return column

    def read_blocks(
        self, requests: Mapping[str, ColumnRequest], known: Mapping[str, ColumnInfo | None]
    ) -> Iterator[tuple[dict[str, Values], np.ndarray]]:
        """What `read` gives, a block at a time, for columns whose kinds and levels are `known`."""
        requests = {name: replace(each, known=known[name]) for name, each in requests.items()}
        for cells, rows in self.blocks(list(requests)):
            columns = {}
            for name, reader in self.readers(requests, cells).items():
                reader.add(cells[name], rows)
                columns[name] = self.finish(reader)
            yield columns, rows


@contextmanager
def open_table(
    location: str | PathLike[str],
    reading: Reading | None = None,
    wanted: Sequence[str] = (),
    sources: Mapping[str, type[TableSource]] = SOURCES,
    left: Mapping[str, Stamp] | None = None,
) -> Iterator[InputTable]:
    """Open a table. The names in `wanted` help to find its header, delimiter and sheet."""
    reading = reading or Reading()
    with fetch(fspath(location), reading.format, left or {}) as file:
        kind = sources[file.format]
        source = (partial(FolderSource, kind) if file.folder else kind)(file, reading, wanted)
        try:
            yield InputTable(source)
        except InputError as error:
            named = re.match(rf"{re.escape(file.name)}, .*?\brows? ([\d,]*\d)", str(error))
            if not (named and source.parts):
                raise
            # A folder's rows are numbered through all its files, which nobody can count by hand.
            row = int(named[1].replace(",", ""))
            before = max(each for each in source.parts if each < row)
            place = f"Row {row:,} is row {row - before:,} of {source.parts[before]}."
            raise InputError(f"{error} {place}") from None
