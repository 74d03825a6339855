"""A column of numbers or dates. A cell that is neither, nor missing, stops the reading."""

import re
from collections import Counter
from contextlib import suppress
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctm_pipeline.tables import numbers
from ctm_pipeline.tables.column import Context, Values, is_date, is_text, toml_text, trim
from ctm_pipeline.tables.header import fold
from ctm_pipeline.tables.info import ColumnInfo, as_number
from ctm_pipeline.tables.kinds import likely_code
from ctm_pipeline.tables.numbers import MISSING_WORDS, Marks, matches
from ctmcore.base.errors import InputError

# A failed cast costs far more than a successful one, so it is tried on a few cells first.
_CELLS_TRIED = 200


class NumericColumn:
    def __init__(self, context: Context, kind: Literal["numeric", "date"], marks: Marks) -> None:
        self._context = context
        self._kind = kind
        self._marks = marks
        # Grows in place, where a list of blocks would need as much memory again to be joined.
        self._buffer = bytearray()
        self._read_as_missing: Counter[str] = Counter()
        self._padded: str | None = None

    def add(self, cells: pa.Array, rows: np.ndarray) -> None:
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if cells.null_count == len(cells):
            values = np.full(len(cells), np.nan)
        elif is_text(cells):
            values = self._from_text(cells, rows)
        elif is_date(cells):
            if self._kind == "numeric":
                raise self._date_for_number()
            values = numbers.years(cells)
        elif self._kind == "date":
            values = self._from_text(cells.cast(pa.string()), rows)
        else:
            values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        self._buffer += values.data

    def _from_text(self, text: pa.Array, rows: np.ndarray) -> np.ndarray:
        if self._kind == "numeric":
            head = text[:_CELLS_TRIED]
            if (padded := matches(head, r"^\s*0\d+\s*$")).any():
                self._padded = head[int(padded.argmax())].as_py().strip()
            if self._marks.decimal == ".":
                with suppress(pa.ArrowInvalid):
                    head.cast(pa.float64())
                    return text.cast(pa.float64()).to_numpy(zero_copy_only=False)

        text = self._without_missing(trim(text))
        if self._kind == "date":
            values = self._parse_dates(text)
        else:
            values = numbers.parse_numbers(text, self._marks)
        unread = np.isnan(values) & text.is_valid().to_numpy(zero_copy_only=False)
        if unread.any():
            first = int(unread.argmax())
            raise self._refusal(text[first : first + 1], int(rows[first]))
        return values

    def _without_missing(self, text: pa.Array) -> pa.Array:
        words = pa.array(["", *MISSING_WORDS, *self._context.missing], text.type)
        is_missing = pc.is_in(text, words)
        if not is_missing.true_count:
            return text
        for found in text.filter(is_missing).value_counts().to_pylist():
            # What R, SAS and Stata write for a missing number needs no remark.
            if found["values"] not in ("", "NA", "."):
                self._read_as_missing[found["values"]] += found["counts"]
        return pc.if_else(is_missing, None, text)

    def _parse_dates(self, text: pa.Array) -> np.ndarray:
        try:
            return numbers.parse_years(text, self._context.spec.date_format)
        except (ValueError, re.error) as error:
            raise self._context.error(f"`date_format` cannot be used: {error}") from None

    def _date_for_number(self, row: int | None = None) -> InputError:
        return self._context.error(
            "holds dates, where numbers are needed. Only covariates can be dates; give a time "
            "to an event as a duration, such as days since entry.",
            row,
        )

    def _refusal(self, cell: pa.Array, row: int) -> InputError:
        context, text = self._context, cell[0].as_py()[:60]
        as_levels = f' If the column holds categories, set type = "categorical" in {context.table}.'
        if context.request.kind or context.request.known:
            as_levels = ""
        if fold(text) == fold(context.name):
            problem = "repeats the header, as where files were joined. Remove that row."
        elif self._kind == "date":
            form = context.spec.date_format or "%Y-%m-%d"
            problem = (
                f"{text!r} is not a date of the form {form}. Say how dates are written in "
                f'{context.table}: date_format = "%d/%m/%Y" if the day comes first, "%m/%d/%Y" '
                f"if the month does.{as_levels}"
            )
        elif matches(cell, f"{numbers.ISO_DATE}|{numbers.OTHER_DATE}")[0] and context.request.kind:
            return self._date_for_number(row)
        elif matches(cell, numbers.AMBIGUOUS)[0]:
            mark = text[-4]
            problem = (
                f'{text!r} can be read in two ways. In [data], set decimal = "{mark}" if it means '
                f'{text.replace(",", ".")}, or thousands = "{mark}" if it means '
                f"{text.replace(mark, '')}."
            )
        elif matches(cell, numbers.LIKE_NUMBER)[0]:
            problem = (
                f"{text!r} is not a number with the decimal mark {self._marks.decimal!r}. Correct "
                f"it, or set `decimal` and `thousands` in [data].{as_levels}"
            )
        elif text[0] in "<>≤≥":
            problem = (
                f"{text!r} is a limit, not a number. For a response, write the limit alone and use "
                f'kind = "left_censored", or two columns and kind = "interval".{as_levels}'
            )
        else:
            problem = (
                f"{text!r} is not a number. Correct it, or if it means missing, set "
                f"missing = [{toml_text(text)}] in {context.table}.{as_levels}"
            )
        return context.error(problem, row)

    def finish(self) -> Values:
        context = self._context
        values = np.frombuffer(self._buffer, dtype=np.float64)
        for text in context.missing:
            if (code := as_number(text)) is not None and self._kind == "numeric":
                # A code such as 99.9 may have been stored in single precision.
                found = (values == code) | (values == pa.scalar(code, pa.float32()).as_py())
                self._read_as_missing[text] += int(found.sum())
                values[found] = np.nan
        context.note_missing(self._read_as_missing)
        if self._kind == "date":
            context.note("holds dates, which are used as decimal years (2020.5 is mid-2020)")
        elif not context.request.is_design and not context.request.known:
            self._note_doubts(values)
        missing = int(np.isnan(values).sum())
        return Values(values, ColumnInfo(kind=self._kind, label=context.label, missing=missing))

    def _note_doubts(self, values: np.ndarray) -> None:
        context = self._context
        labeled = [
            f"{code} = {label!r}"
            for code, label in list(context.declared.value_labels.items())[:100]
            if (number := as_number(code)) is not None and (values == number).any()
        ]
        if labeled:
            context.note(
                f"is read as numbers, its labeled values too: {', '.join(labeled[:8])}. If some "
                f"mean missing, list their codes under `missing` in {context.table}"
            )
        elif (code := likely_code(values)) is not None:
            context.note(
                f"has the value {code:.10g}, far from all others. If it means missing, set "
                f"missing = [{code:.10g}] in {context.table}"
            )
        if re.search(r"(?<![a-z])(date|datum)", context.name.lower()) and not context.kind:
            context.note(
                "is named like a date, but holds plain numbers, which are used as they are"
            )
        if self._padded and not context.kind:
            context.note(
                f"is read as numbers, but {self._padded!r} looks like a code. If so, set "
                f'type = "categorical" in {context.table}'
            )
