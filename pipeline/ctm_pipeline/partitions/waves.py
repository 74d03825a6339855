"""The large files of several waves, read in ranges as one table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd

from ctm_pipeline.analysis.data import DataSpec
from ctm_pipeline.cluster.workers import Workers
from ctm_pipeline.dataset.load import open_data
from ctm_pipeline.dataset.row_names import ROWS_OF_A_WAVE
from ctm_pipeline.dataset.wave_files import WaveFiles, naming_wave
from ctm_pipeline.partitions.in_place import open_large
from ctm_pipeline.partitions.row_ranges import RowRanges, SharedTable
from ctm_pipeline.tables import ColumnInfo, ColumnRequest, InputTable, Values
from ctm_pipeline.tables.column import toml_key
from ctmcore.base.errors import InputError
from ctmcore.base.executor import SERIAL


class SharedWaves:
    """Has the methods of a `SharedTable`. Workers share the reading if they can for every wave."""

    def __init__(
        self, table: WaveFiles, data: DataSpec, connect: Callable[[], Workers] | None
    ) -> None:
        self.table, self._data = table, data
        size = data.partition_rows
        self._each = {wave: SharedTable(own, size, connect) for wave, own in table.tables.items()}

    def count_rows(self) -> None:
        for each in self._each.values():
            each.count_rows()

    def files(self) -> list[InputTable]:
        return [_WaveRange(each.table, wave, self._data) for wave, each in self._each.items()]

    def excerpts(self, requests: Mapping[str, ColumnRequest], most: int) -> dict[str, Values]:
        def read(wave: str, own: Mapping[str, ColumnRequest]) -> tuple[dict, np.ndarray]:
            columns = self._each[wave].excerpts(own, most)
            return columns, np.arange(max((len(each.data) for each in columns.values()), default=0))

        return self.table.joined(requests, read)[0]

    def row_ranges(self) -> RowRanges:
        own = {wave: each.row_ranges() for wave, each in self._each.items()}
        tables = [_WaveRange(table, wave, self._data) for wave in own for table in own[wave].tables]
        executors = [each.executor for each in own.values()]
        executor = SERIAL if SERIAL in executors else executors[0]
        return RowRanges([*tables], all(each.shareable for each in own.values()), executor)

    def checksums(self) -> list[Callable[[], str]]:
        return [checksum for each in self._each.values() for checksum in each.checksums()]


class _WaveRange(InputTable):
    """Rows of one wave, under the names, levels and row numbers of the table of all waves."""

    def __init__(self, table: InputTable, wave: str, data: DataSpec) -> None:
        super().__init__(table.source)
        self._table, self._wave, self._spec = table, wave, data.waves[wave]
        self._column, self._place = data.wave_column, list(data.waves).index(wave)
        self.notes = []

    def read_blocks(
        self, requests: Mapping[str, ColumnRequest], known: Mapping[str, ColumnInfo | None]
    ) -> Iterator[tuple[dict[str, Values], np.ndarray]]:
        infos = {name: info for name in requests if (info := known[name])}
        absent = (self._column, *self._spec.lacks)
        own = {name: self._spec.names.get(name, name) for name in infos if name not in absent}
        given = {own[n]: requests[n] for n in own}, {own[n]: infos[n] for n in own}
        with naming_wave(self._wave):
            for found, rows in self._table.read_blocks(*given):
                columns = {
                    name: _checked(name, found[own[name]], info)
                    if name in own
                    else _constant(self._place if name == self._column else -1, len(rows), info)
                    for name, info in infos.items()
                }
                yield columns, rows + self._place * ROWS_OF_A_WAVE
        self.notes[:] = [f"Wave {self._wave}: {note}" for note in self._table.notes]


def _checked(name: str, column: Values, known: ColumnInfo) -> Values:
    for level in column.info.levels[len(known.levels) :]:
        raise InputError(
            f"Column {name!r} has {level!r}, which does not match how the other waves hold it. "
            f"Give its `type` or `labels` in [data.columns.{toml_key(name)}]."
        )
    return column


def _constant(code: int, rows: int, info: ColumnInfo) -> Values:
    """A column of numbers is missing."""
    if not info.is_factor:
        return Values(np.full(rows, np.nan), info)
    codes, is_ordered = np.full(rows, code), info.kind == "ordered"
    return Values(pd.Categorical.from_codes(codes, list(info.levels), is_ordered), info)


@contextmanager
def open_shared(
    data: DataSpec, wanted: Sequence[str], connect: Callable[[], Workers] | None = None
) -> Iterator[SharedTable | SharedWaves]:
    """`connect` is called only if the table is large and workers could share its reading."""
    with open_data(data, wanted, open_large) as table:
        if isinstance(table, WaveFiles):
            yield SharedWaves(table, data, connect)
        else:
            yield SharedTable(table, data.partition_rows, connect)
