"""A folder of Parquet or CSV files as one table. Its rows are numbered through all the files."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Self

import pyarrow as pa

from ctm_pipeline.tables.files import File
from ctm_pipeline.tables.header import find_column, fold
from ctm_pipeline.tables.reading import Reading
from ctm_pipeline.tables.source import RawBlock, TableSource
from ctmcore.base.errors import InputError

_REQUESTS_AT_ONCE = 16


class FolderSource(TableSource):
    def __init__(
        self, kind: type[TableSource], file: File, reading: Reading, wanted: Sequence[str]
    ) -> None:
        def opened(path: Path) -> TableSource:
            return kind(file.part(path), reading, wanted)

        with ThreadPoolExecutor(_REQUESTS_AT_ONCE if file.url else 1) as pool:
            self.files = list(pool.map(opened, file.folder))
        super().__init__(file, reading, wanted)

    def _open(self, wanted: Sequence[str]) -> list[str]:
        first = self.files[0]
        self.typed, self.delimiter = first.typed, first.delimiter
        names: dict[str, None] = {}
        for source, shared in zip(self.files, self.file.folder.values(), strict=True):
            # The decimal mark is judged once, and another delimiter may come with another mark.
            if source.delimiter != first.delimiter:
                raise InputError(
                    f"{first.file.name} and {source.file.name} have different delimiters. Save all "
                    "files of the folder alike."
                )
            # A later file may spell a name in another letter case.
            new = [name for name in (*source.names, *shared) if name not in names]
            names |= {name: None for name in new if fold(name) not in map(fold, names)}
            self.declared |= source.declared
        self.count_rows()
        return list(names)

    def count_rows(self) -> None:
        """As far as the files know their sizes."""
        *self._before, self.size = accumulate((each.size for each in self.files), initial=0)
        self.rows = sum(each.rows for each in self.files)
        self.parts |= zip(self._before, (each.file.name for each in self.files), strict=True)

    def row_range(self, rows: range) -> Self:
        part = slice(bisect_left(self._before, rows.start) - 1, bisect_left(self._before, rows[-1]))
        row_range, files = copy(self), self.files[part]
        row_range._before, row_range.parts = self._before[part], {}
        row_range.files = [
            each.row_range(range(rows.start - before, rows.stop - before))
            for each, before in zip(files, row_range._before, strict=True)
        ]
        folder = {each.file.original: self.file.folder[each.file.original] for each in files}
        row_range.file = replace(self.file, folder=folder, stamps={})
        return row_range

    def blocks(self, positions: Sequence[int]) -> Iterator[RawBlock]:
        before = self._before[0]
        for source, shared in zip(self.files, self.file.folder.values(), strict=True):
            last = 0
            self.parts[before] = source.file.name
            found = [_find(self.names[position], source, shared) for position in positions]
            stored = sorted({at for at in found if isinstance(at, int)}) or [0]
            for block, rows in source.blocks(stored):
                cells, n = dict(zip(stored, block, strict=True)), len(rows)
                columns = [cells[at] if isinstance(at, int) else pa.repeat(at, n) for at in found]
                yield columns, before + rows
                last = int(rows.max(initial=last))
            before += source.size or last
            self.notes += [note for note in source.notes if note not in self.notes]


def _find(name: str, source: TableSource, shared: dict[str, pa.Scalar]) -> int | pa.Scalar:
    """The column's position in a file, or else the value that it has in all the file's rows."""
    position = find_column(name, source.names, source.file.name)
    if position is None and name not in shared:
        raise InputError(f"{source.file.name} has no column {name!r}.")
    return shared[name] if position is None else position
