"""CSV, TSV and their kin. Arrow splits the text into cells; it interprets none of them."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import islice
from statistics import mode
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ctm_pipeline.tables.header import ROWS_SEARCHED, count_filled, count_matches, find_header
from ctm_pipeline.tables.source import RawBlock, TableSource
from ctmcore.base.errors import InputError
from ctmcore.base.formatting import agreeing, counted

_DELIMITERS = ",;\t|"
_BLOCK_BYTES = 4 << 20
LONGEST_LINE = 1 << 20


class _Layout(NamedTuple):
    delimiter: str
    header: list[str]
    header_row: int
    header_lines: int
    evidence: tuple[int, ...]


class DelimitedSource(TableSource):
    typed = False

    def _open(self, wanted: Sequence[str]) -> list[str]:
        self._encoding = self.reading.encoding or "UTF-8"
        lines = self._first_lines((self.reading.header_row or 0) + ROWS_SEARCHED)
        if not any(line.strip() for line in lines):
            raise InputError(f"{self.file.name} is empty.")
        layouts = [
            layout
            for delimiter in self.reading.delimiter or _DELIMITERS
            if (layout := self._layout_with(delimiter, lines, wanted))
        ]
        if not layouts:
            raise InputError(f"{self.file.name} has no header there. Check `header_row` in [data].")
        self._layout = max(layouts, key=lambda layout: layout.evidence)
        self.delimiter = self._layout.delimiter
        return self._layout.header

    @contextmanager
    def _text(self, at_once: int) -> Iterator[IO[str]]:
        try:
            with io.TextIOWrapper(self.file.open(at_once), self._encoding, newline="") as text:
                yield text
        except UnicodeError:
            raise self._encoding_error() from None

    @cached_property
    def _lines(self) -> int:
        """Counting them also proves that all the text is valid, which Arrow takes on trust."""
        with self._text(_BLOCK_BYTES) as text:
            return sum(1 for _ in text)

    def _first_lines(self, count: int) -> list[str]:
        with self._text(1 << 16) as text:
            lines = list(islice(iter(partial(text.readline, LONGEST_LINE), ""), count))
        if any(len(line) == LONGEST_LINE for line in lines):
            raise InputError(f"{self.file.name} has a line of over a million characters.")
        if any("\0" in line for line in lines):
            raise self._encoding_error(" It holds NUL characters, so it may also be damaged.")
        return [line.removeprefix("\ufeff") for line in lines]

    def _encoding_error(self, more: str = "") -> InputError:
        return InputError(
            f"{self.file.name} is not {self._encoding} text. Set `encoding` in "
            '[data]: "cp1252" for most files from Windows, "utf-16" for Excel\'s "Unicode Text".'
            + more
        )

    def _layout_with(
        self, delimiter: str, lines: list[str], wanted: Sequence[str]
    ) -> _Layout | None:
        """Where the header is if this is the delimiter, and how well the rows bear that out."""
        reader = csv.reader(lines, delimiter=delimiter)
        rows, last_lines = [], []
        with suppress(csv.Error):  # A quote that never closes: reading the rows will say where.
            for row in reader:
                rows.append(row)
                last_lines.append(reader.line_num)
        if len(rows) < (self.reading.header_row or 1):
            return None
        at = self.reading.header_row - 1 if self.reading.header_row else find_header(rows, wanted)
        header, body = rows[at], [row for row in rows[at + 1 :] if count_filled(row)]
        if not header:
            return None
        width = mode(map(len, body)) if body else len(header)
        # A delimiter may trail the header alone, or the rows alone.
        if not any(count_filled(row[min(width, len(header)) :]) for row in (header, *body)):
            header = (header + [""] * width)[:width]
        is_regular = len(header) > 1 and width == len(header)
        evidence = (count_matches(header, wanted), is_regular, -at, len(header))
        return _Layout(delimiter, header, at + 1, last_lines[at], evidence)

    def blocks(self, positions: Sequence[int]) -> Iterator[RawBlock]:
        if self._lines <= self._layout.header_lines:
            return
        odd, count = OddRows(self._layout), 0
        # Arrow may still be reading ahead when this ends, so it is left to close the file.
        file = self.file.open() if self.file.url else pa.OSFile(str(self.file.path))
        for columns, rows in self._blocks(file, positions, odd, _BLOCK_BYTES):
            yield columns, rows
            count += len(rows)
        swallowed = self._lines - self._layout.header_lines - count - len(odd.skipped)
        if swallowed > 0:
            self.notes.append(
                f"{counted(swallowed, 'line')} of {self.file.name} "
                f"{agreeing(swallowed, 'lies|lie')} inside quoted values. If no value should span "
                'lines, a stray " has swallowed those rows.'
            )

    def _blocks(
        self, file: IO[bytes], positions: Sequence[int], odd: "OddRows", size: int
    ) -> Iterator[RawBlock]:
        """Each of `size` bytes. The `file` begins as `odd.layout` says."""
        count = 0
        try:
            for batch in self._batches(file, positions, odd, size):
                yield batch.columns, odd.row_numbers(count, batch.num_rows)
                count += batch.num_rows
        except pa.ArrowInvalid as error:
            if odd.refused:
                raise self._ragged_error(*odd.refused) from None
            raise InputError(
                f"{self.file.name} cannot be read beyond row {odd.layout.header_row + count:,}. "
                f'Look there for a " that is never closed. ({error})'
            ) from None
        for row, text in odd.remarks:
            if row < self.size or (count and row < odd.row_numbers(count - 1, 1)[0]):
                raise self._ragged_error(row, 1)
            self.notes.append(f"Row {row:,}, below the table, was skipped: {text[:80]!r}.")

    def _batches(
        self, file: IO[bytes], positions: Sequence[int], odd: "OddRows", size: int
    ) -> Iterator[pa.RecordBatch]:
        names = [str(position) for position in range(len(self.names))]
        with pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=size,
                skip_rows=odd.layout.header_lines,
                column_names=names,
                encoding=self._encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=odd.handle,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                include_columns=[names[position] for position in positions],
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        ) as reader:
            yield from reader

    def _ragged_error(self, row: int, width: int) -> InputError:
        return InputError(
            f"{self.file.name}, row {row:,}: has {counted(width, 'value')}, where the "
            f'header has {len(self.names)}. Look for a stray {self.delimiter!r} or " in that row, '
            "or set `delimiter` and `header_row` in [data]."
        )


class OddRows:
    """Rows of another width than the header: blank ones, remarks below the table, and faults."""

    _MOST_REMARKS = 20

    def __init__(self, layout: _Layout) -> None:
        self.layout = layout
        self.skipped: list[int] = []
        self.remarks: list[tuple[int, str]] = []
        self.refused: tuple[int, int] | None = None

    def handle(self, row: pyarrow.csv.InvalidRow) -> str:
        # Arrow counts the lines that it skipped, and from there on it counts rows.
        index = row.number - self.layout.header_lines - 1
        number = self.layout.header_row + 1 + index
        text = row.text.replace(self.layout.delimiter, "").strip().strip("\x1a")
        if text:
            is_remark = row.actual_columns == 1 and " " in text and "\n" not in text
            if not is_remark or len(self.remarks) == self._MOST_REMARKS:
                self.refused = (
                    (self.remarks[0][0], 1) if is_remark else (number, row.actual_columns)
                )
                return "error"
            self.remarks.append((number, text))
        self.skipped.append(index - len(self.skipped))
        return "skip"

    def row_numbers(self, start: int, count: int) -> np.ndarray:
        """The numbers that a spreadsheet shows for `count` good rows from the `start`-th on."""
        good = np.arange(start, start + count)
        before = np.searchsorted(np.array(self.skipped, dtype=np.int64), good, side="right")
        return self.layout.header_row + 1 + good + before
