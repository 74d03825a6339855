"""Blocks of a table's typed columns as plain arrays, which can be sampled, dealt and stored."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ctm_pipeline.analysis.data import DataSpec
from ctm_pipeline.dataset.layout import Layout
from ctm_pipeline.dataset.survey import design_rows
from ctm_pipeline.partitions.sampling import PERSON, ROW, Arrays, scrambled
from ctm_pipeline.tables import ColumnInfo, ColumnRequest, InputTable, Values
from ctmcore.data.response import Response

ANALYZED = "\0analyzed"


@dataclass(frozen=True)
class CheckedBlock:
    """Some rows of the table. `arrays` holds those of the survey's design, analyzed or not."""

    arrays: Arrays
    columns: dict[str, Values]
    numbers: np.ndarray
    response: Response | None
    left_out: dict[str, int]


@dataclass(frozen=True)
class Columns:
    """How the columns of an analysis are read, once it is `known` what each of them holds.

    `waves` lists the values of the column of waves, if it matters to the design.
    """

    data: DataSpec
    layout: Layout
    known: Mapping[str, ColumnInfo]
    waves: np.ndarray | None = None

    def with_waves(self, each: Callable[..., Iterable[np.ndarray]]) -> Self:
        """`each` calls a function on the table's ranges."""
        if not self.data.states_waves or (self.data.same_psus and not self.data.calibrated_on):
            return self
        if (info := self.known[self.data.wave_column]).is_factor:
            return replace(self, waves=np.arange(len(info.levels)))
        return replace(self, waves=np.unique(np.concatenate([*each(self._waves_in)])))

    def _waves_in(self, table: InputTable) -> np.ndarray:
        name = self.data.wave_column
        blocks = table.read_blocks({name: ColumnRequest(self.known[name].kind)}, self.known)
        return np.concatenate([[], *(np.unique(columns[name].data) for columns, _ in blocks)])

    def wave_codes(self, arrays: Arrays) -> np.ndarray:
        """From 1, and 0 where the wave is missing."""
        assert self.waves is not None
        values = np.nan_to_num(arrays[self.data.wave_column], nan=-np.inf)
        return np.searchsorted(self.waves, values, side="right")

    def blocks(self, table: InputTable) -> Iterator[CheckedBlock]:
        """The table's rows, checked as a whole table's are."""
        # The whole column has settled its kind, so no block has to doubt it again.
        requests = {n: replace(r, kind=self.known[n].kind) for n, r in self.layout.requests.items()}
        for columns, numbers in table.read_blocks(requests, self.known):
            places = columns.pop(PERSON, None)
            analyzed, left_out, response = self.layout.checked_rows(self.data, columns, numbers)
            in_design = design_rows(self.data, self.layout.for_fit(self.data, columns))
            kept = slice(None) if in_design.all() else in_design
            arrays = {name: _plain(column.data)[kept] for name, column in columns.items()}
            arrays |= {ROW: numbers[kept], ANALYZED: analyzed[kept]}
            arrays |= {PERSON: _plain(places.data)[kept]} if places else {}
            yield CheckedBlock(arrays, columns, numbers, response, left_out)

    def values(self, arrays: Arrays) -> dict[str, Values]:
        """The typed columns again."""
        return {
            name: Values(_typed(arrays[name], info), info)
            for name, info in self.known.items()
            if name in arrays
        }

    def strata(self, arrays: Arrays) -> np.ndarray:
        """A key for each row's stratum, never negative, which is the same in every block."""
        data, keys = self.data, np.zeros(len(arrays[ROW]), np.int64)
        if data.strata and self.known[data.strata].is_factor:
            keys += arrays[data.strata]
        elif data.strata:
            keys += (scrambled(bits_of(arrays[data.strata])) >> np.uint64(12)).view(np.int64)
        # As in `are_sampled_apart`. Where `same_psus` is not set, no PSU may recur.
        if self.waves is not None and not data.same_psus and (data.same_psus is False or data.fpc):
            keys = keys * (len(self.waves) + 1) + self.wave_codes(arrays)
        return keys


def bits_of(numbers: np.ndarray) -> np.ndarray:
    """The same for equal numbers of any type."""
    return (numbers.astype(np.float64) + 0.0).view(np.uint64)


def digest(arrays: Arrays) -> int:
    """A checksum of the rows that adds up over blocks, however the table is cut into them."""
    factors = scrambled(arrays[ROW]) | np.uint64(1)
    total = 0
    for values in arrays.values():
        bits = values.view(np.uint64) if values.dtype == np.float64 else values.astype(np.uint64)
        total = 31 * total + int(np.dot(bits ^ (bits >> np.uint64(32)), factors))
    return total % 2**64


def _plain(data: np.ndarray | pd.Categorical) -> np.ndarray:
    return data.codes if isinstance(data, pd.Categorical) else data


def _typed(values: np.ndarray, info: ColumnInfo) -> np.ndarray | pd.Categorical:
    if not info.is_factor:
        return values
    return pd.Categorical.from_codes(values, list(info.levels), info.kind == "ordered")
