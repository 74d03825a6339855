"""A column that names too many sampling units to list as levels. Each name becomes a number."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ctm_pipeline.tables import ColumnInfo, Values
from ctm_pipeline.tables.cells import as_shown, as_text
from ctm_pipeline.tables.column import Context, trim
from ctm_pipeline.tables.numbers import MISSING_WORDS, Marks
from ctm_pipeline.tables.reader import ColumnReader

# "012" may be another code than "12", but "12.0" is what some programs make of it.
_WHOLE_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.0)?$"
_LONGEST_NUMBER = 10**15


class IdentifierReader(ColumnReader):
    """A whole number stands for itself, and any other name for 63 bits of its hash."""

    def __init__(self, context: Context, marks: Marks) -> None:
        self.context, self._blocks = context, [np.empty(0)]

    @property
    def is_numeric(self) -> bool:
        return True

    def add(self, cells: pa.Array, rows: np.ndarray) -> None:
        cells = as_shown(self.context, as_text(self.context, cells), rows)
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            numbers = np.array(cells.to_numpy(zero_copy_only=False), float)
            is_name = (np.abs(numbers) >= _LONGEST_NUMBER) | (np.floor(numbers) < numbers)
            numbers[is_name] = self._of_text(cells.filter(is_name))
            numbers[np.isin(numbers, self._of_text(pa.array(self.context.missing), ()))] = np.nan
        else:
            numbers = self._of_text(cells)
        self._blocks.append(numbers + 0.0)

    def finish(self) -> Values:
        numbers = np.concatenate(self._blocks)
        missing = int(np.isnan(numbers).sum())
        return Values(
            numbers, ColumnInfo(kind="numeric", label=self.context.label, missing=missing)
        )

    def _of_text(self, cells: pa.Array, missing: tuple[str, ...] | None = None) -> np.ndarray:
        coded = cells.cast(pa.string()).fill_null("").dictionary_encode()
        names = trim(coded.dictionary)
        is_number = pc.match_substring_regex(names, _WHOLE_NUMBER).to_numpy(zero_copy_only=False)
        numbers = np.empty(len(names))
        numbers[is_number] = names.filter(is_number).cast(pa.float64()).to_numpy()
        numbers[~is_number] = _hashed(names.filter(~is_number).to_numpy(zero_copy_only=False))
        absent = ["", *MISSING_WORDS, *(self.context.missing if missing is None else missing)]
        numbers[pc.is_in(names, pa.array(absent)).to_numpy(zero_copy_only=False)] = np.nan
        return numbers[coded.indices.to_numpy()]


def _hashed(names: np.ndarray) -> np.ndarray:
    """Finite numbers below 2, which keep all bits of the hash but the highest of the exponent."""
    return (pd.util.hash_array(names, categorize=False) & ~np.uint64(1 << 62)).view(np.float64)
