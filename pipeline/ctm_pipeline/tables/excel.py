"""Excel workbooks. A column may mix numbers and text, so all cells are passed on as text."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import openpyxl
import pyarrow as pa

from ctm_pipeline.base.section import nearest_or_choices
from ctm_pipeline.tables.header import ROWS_SEARCHED, count_filled, count_matches, find_header
from ctm_pipeline.tables.reading import spell
from ctm_pipeline.tables.source import Cells, Source
from ctmcore.base.errors import InputError

_BLOCK_ROWS = 50_000


class ExcelSource(Source):
    typed = False

    def _open(self, wanted: Sequence[str]) -> list[str]:
        with self._workbook() as workbook:
            headers = {
                sheet.title: header
                for sheet in self._candidate_sheets(workbook)
                if (header := self._header(sheet, wanted))
            }
        if not headers:
            raise InputError(f"{self.file.name} is empty.")
        matches = {title: count_matches(names, wanted) for title, (_, names) in headers.items()}
        best = [title for title in headers if matches[title] == max(matches.values())]
        if len(best) > 1:
            raise InputError(
                f"{self.file.name} has several sheets that could be the table: "
                f"{', '.join(map(repr, best))}. Set `sheet` in [data]."
            )
        self._sheet = best[0]
        self._header_row, names = headers[self._sheet]
        return names

    @contextmanager
    def _workbook(self) -> Iterator[Any]:
        try:
            with self.file.path.open("rb") as file:
                with warnings.catch_warnings(action="ignore"):  # of styles that it cannot keep
                    workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
                yield workbook
        except InputError:
            raise
        except Exception as error:  # Damage surfaces from zipfile, XML or openpyxl itself.
            raise InputError(f"{self.file.name} cannot be read as .xlsx: {error}") from error

    def _candidate_sheets(self, workbook: Any) -> list[Any]:
        sheets = {sheet.title: sheet for sheet in workbook.worksheets}
        if (title := self.reading.sheet) is None:
            return [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"]
        if title not in sheets:
            raise InputError(
                f"{self.file.name} has no sheet {title!r}. {nearest_or_choices(title, sheets)}"
            )
        return [sheets[title]]

    def _header(self, sheet: Any, wanted: Sequence[str]) -> tuple[int, list[str]] | None:
        first = self.reading.header_row or 1
        top = islice(_rows(sheet, first), 1 if self.reading.header_row else ROWS_SEARCHED)
        rows = [[self._text(cell) or "" for cell in row] for row in top]
        if not any(map(count_filled, rows)):
            return None
        at = find_header(rows, wanted)
        return first + at, rows[at]

    def _text(self, cell: object) -> str | None:
        if cell is None or isinstance(cell, str):
            return cell or None
        text = spell(cell)
        return text.replace(".", self.reading.decimal or ".") if isinstance(cell, float) else text

    def blocks(self, positions: Sequence[int]) -> Iterator[Cells]:
        first = self._header_row + 1
        with self._workbook() as workbook:
            rows = (
                [self._text(row[at]) if at < len(row) else None for at in positions]
                for row in _rows(workbook[self._sheet], first)
            )
            while block := list(islice(rows, _BLOCK_ROWS)):
                columns = [pa.array(column, pa.string()) for column in zip(*block, strict=True)]
                yield Cells(columns, np.arange(first, first + len(block)))
                first += len(block)


def _rows(sheet: Any, first: int) -> Iterator[tuple[object, ...]]:
    # Some programs record too small a size for the sheet, and openpyxl would stop there.
    sheet.reset_dimensions()
    return sheet.iter_rows(min_row=first, values_only=True)
