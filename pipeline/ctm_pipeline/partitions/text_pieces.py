"""A large CSV file in pieces of whole lines, each of which any process can read alone.

That takes a file in which every line is a row. A piece begins where a row does if all pieces before
it end where one does, so checking each piece by itself proves it of the whole file.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from statistics import fmean
from typing import IO, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ctm_pipeline.tables.delimited import LONGEST_LINE, DelimitedSource, OddRows
from ctm_pipeline.tables.source import RawBlock
from ctmcore.base.errors import InputError
from ctmcore.base.executor import Executor

_PIECE_BYTES = 4 << 20
_PIECES_OF_A_TASK = 16
# In these, the byte of a line feed is always one, and a line can be decoded by itself.
_PLAIN_ENCODINGS = r"utf-8|ascii|cp125\d|cp437|cp850|iso8859-\d+|mac-roman"


class _Piece(NamedTuple):
    """The bytes from `start` to `stop`. Of its `lines` below the header, some are good `rows`.

    `last` is the line of the last good row. `before` is the number of the row before the piece.
    """

    start: int
    stop: int
    lines: int
    rows: int
    last: int
    before: int = 0


class PiecedText(DelimitedSource):
    """Once `cut` has given it pieces, it has a `size` and can be read in part."""

    _pieces: list[_Piece] | None = None
    _wanted = range(1, 2**62)

    def _first_lines(self, count: int) -> list[str]:
        lines = super()._first_lines(count)
        self.likely_rows = self.file.stamp.size / fmean([*map(len, lines)] or [1])
        return lines

    def row_range(self, rows: range) -> Self:
        row_range = copy(self)
        stop = rows.stop if rows.stop <= self.size else np.inf  # Remarks lie below the last row.
        row_range._wanted, row_range._pieces = (
            rows,
            [p for p in self._pieces or () if rows.start - p.lines <= p.before < stop - 1],
        )
        return row_range

    def blocks(self, positions: Sequence[int]) -> Iterator[RawBlock]:
        if self._pieces is None:
            yield from super().blocks(positions)
            return
        with self._unchanged() as file:
            for piece in self._pieces:
                file.seek(piece.start)
                content = pa.BufferReader(file.read(piece.stop - piece.start))
                odd = self._odd_rows(piece.start, piece.before)
                for columns, rows in self._blocks(content, positions, odd, 2 * content.size()):
                    part = slice(*np.searchsorted(rows, [self._wanted.start, self._wanted.stop]))
                    yield [cells[part] for cells in columns], rows[part]

    def _odd_rows(self, start: int, before: int) -> OddRows:
        skipped = 0 if start else self._layout.header_lines
        return OddRows(self._layout._replace(header_lines=skipped, header_row=before))

    @contextmanager
    def _unchanged(self) -> Iterator[IO[bytes]]:
        if not self.file.is_unchanged():
            raise InputError(f"{self.file.name} changed after it was checked. Run it again.")
        with self.file.open() as file:
            yield file

    def _measured(self, start: int, stop: int) -> list[_Piece] | None:
        """The lines that begin after the byte `start` and up to `stop`; None if one is no row."""
        pieces = []
        with self._unchanged() as file:
            file.seek(start)
            file.readline(LONGEST_LINE if start else 0)
            while (at := file.tell()) <= stop and at < self.file.stamp.size:
                content = file.read(min(_PIECE_BYTES, stop - at)) + file.readline(LONGEST_LINE)
                if not (content and (piece := self._piece(at, content))):
                    return None
                pieces.append(piece)
        return pieces

    def _piece(self, start: int, content: bytes) -> _Piece | None:
        stop = start + len(content)
        is_cut_short = not content.endswith(b"\n") and stop < self.file.stamp.size
        # Arrow would drop a byte order mark that files joined end to end left in a line.
        if is_cut_short or (start and content.startswith(codecs.BOM_UTF8)):
            return None
        # A quote that is still open at the end swallows this further, empty row.
        content = content.removesuffix(b"\n") + b"\n\n"
        odd = self._odd_rows(start, 0)
        try:
            content.decode(self._encoding)
            batches = self._batches(pa.BufferReader(content), [0], odd, 2 * len(content))
            rows = sum(batch.num_rows for batch in batches) - 1
        except (pa.ArrowInvalid, UnicodeError):
            return None  # Reading the file from its start will name the fault.
        lines = _count_lines(content) - odd.layout.header_lines - 1
        if rows < 0 or rows + len(odd.skipped) != lines:
            return None
        return _Piece(start, stop, lines, rows, int(odd.row_numbers(rows - 1, 1)[0]))

    def _take(self, pieces: Sequence[_Piece]) -> None:
        self._pieces, before = [], self._layout.header_row
        for piece in (each for each in pieces if each.lines):
            self._pieces.append(piece._replace(before=before))
            self.size = before + piece.last if piece.rows else self.size
            self.rows += piece.rows
            before += piece.lines


def _count_lines(content: bytes) -> int:
    """As Arrow does, for which a carriage return alone also ends a line."""
    codes = np.frombuffer(content, np.uint8)
    alone = np.count_nonzero(codes[np.flatnonzero(codes == ord("\r")) + 1] != ord("\n"))
    return int(np.count_nonzero(codes == ord("\n")) + alone)


def cut(texts: Sequence[PiecedText], executor: Executor) -> None:
    """Give all of these files their pieces, or none if any has to be read from its start."""
    encodings = (codecs.lookup(each._encoding).name for each in texts)
    if not all(re.fullmatch(_PLAIN_ENCODINGS, name) for name in encodings):
        return
    step = _PIECE_BYTES * _PIECES_OF_A_TASK
    tasks = [(t, start, start + step) for t in texts for start in range(0, t.file.stamp.size, step)]
    pieces: dict[PiecedText, list[_Piece]] = {each: [] for each in texts}
    for (text, _, _), found in zip(tasks, executor.map(_pieces_in, tasks), strict=True):
        if found is None:
            return
        pieces[text] += found
    for text, own in pieces.items():
        text._take(own)


def _pieces_in(task: tuple[PiecedText, int, int]) -> list[_Piece] | None:
    text, start, stop = task
    return text._measured(start, stop)
