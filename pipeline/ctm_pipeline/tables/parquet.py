"""A Parquet file, of which any range of rows can be read alone."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from ctm_pipeline.tables.source import Declared, RawBlock, TableSource
from ctmcore.base.errors import InputError

_BLOCK_ROWS = 250_000
# Without a buffer, Arrow reads each column of a row group whole, however large the group is.
_BUFFER_BYTES = 2**20
_LOST_ORDER = (
    "was saved as ordered categories, but the file does not keep their order. To give it, set "
    'type = "ordered" and list the `levels`'
)


class ParquetSource(TableSource):
    _rows = range(1, 2**62)

    def _open(self, wanted: Sequence[str]) -> list[str]:
        with self._parquet_file() as file:
            schema = file.schema_arrow
            self.size = self.rows = file.metadata.num_rows
            self._footer = _footer_digest(file)
        self.declared = _ordered_columns(schema)
        return schema.names

    def row_range(self, rows: range) -> Self:
        row_range = copy(self)
        row_range._rows = rows
        return row_range

    @contextmanager
    def _parquet_file(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        try:
            # In nanoseconds, the default, Spark's INT96 dates would wrap outside 1677 to 2262.
            with (
                self.file.open() as stored,
                pyarrow.parquet.ParquetFile(
                    stored,
                    buffer_size=_BUFFER_BYTES,
                    pre_buffer=False,
                    page_checksum_verification=True,
                    coerce_int96_timestamp_unit="us",
                ) as file,
            ):
                yield file
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.file.name} cannot be read as Parquet: {error}") from None

    def blocks(self, positions: Sequence[int]) -> Iterator[RawBlock]:
        names = [self.names[position] for position in positions]
        with self._parquet_file() as file:
            if _footer_digest(file) != self._footer:
                raise InputError(f"{self.file.name} changed after it was checked. Run it again.")
            ordered = {name for name, each in self.declared.items() if each.ordered}
            lost = _without_dictionary(file, ordered & set(names))
            for batch, rows in _batches(file, names, self._rows):
                yield [batch[n].dictionary_decode() if n in lost else batch[n] for n in names], rows


def _footer_digest(file: pyarrow.parquet.ParquetFile) -> bytes:
    """The footer gives each column's sizes and extremes, so it tells one file from another."""
    footer = io.BytesIO()
    file.metadata.write_metadata_file(footer)
    return hashlib.sha256(footer.getvalue()).digest()


def _batches(
    file: pyarrow.parquet.ParquetFile, names: list[str], wanted: range
) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
    """The `wanted` rows, which count from 1, with their numbers."""
    sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    starts = np.cumsum([1, *sizes])
    groups = np.flatnonzero((starts[1:] > wanted.start) & (starts[:-1] < wanted.stop)).tolist()
    first = int(starts[min(groups, default=0)])
    for batch in file.iter_batches(_BLOCK_ROWS, groups, names, use_threads=False):
        part = slice(max(wanted.start - first, 0), min(wanted.stop - first, batch.num_rows))
        yield batch[part], first + np.arange(part.start, part.stop)
        if (first := first + batch.num_rows) >= wanted.stop:
            return


def _ordered_columns(schema: pa.Schema) -> dict[str, Declared]:
    """The columns that were saved as ordered categories."""
    ordered = {field.name for field in schema if getattr(field.type, "ordered", False)}
    declared = dict.fromkeys(ordered, Declared(ordered=True))
    # Arrow restores categories only of text, and not from the names of a partition's folders.
    for column in (schema.pandas_metadata or {}).get("columns", ()):
        if (column.get("metadata") or {}).get("ordered") and column["name"] not in ordered:
            declared[column["name"]] = Declared(remark=_LOST_ORDER)
    return declared


def _without_dictionary(file: pyarrow.parquet.ParquetFile, ordered: set[str]) -> set[str]:
    """The `ordered` columns whose order this file lacks.

    The order is that of the column's dictionary page, a list of its values. Without that page,
    Arrow lists the values as they turn up in the rows, and still marks the column as ordered.
    """
    groups = map(file.metadata.row_group, range(file.num_row_groups if ordered else 0))
    chunks = (group.column(at) for group in groups for at in range(group.num_columns))
    return {
        chunk.path_in_schema
        for chunk in chunks
        if chunk.path_in_schema in ordered
        and chunk.num_values
        and not any("DICTIONARY" in encoding for encoding in chunk.encodings)
    }
