"""Parquet: one file, or a directory of them, which may be partitioned as `year=2020/`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from ctm_pipeline.tables.files import members
from ctm_pipeline.tables.source import Cells, Source
from ctmcore.base.errors import InputError

_BLOCK_ROWS = 250_000


class ParquetSource(Source):
    def _open(self, wanted: Sequence[str]) -> list[str]:
        self._files = members(self.file.path)
        if not self._files:
            raise InputError(f"The directory {self.file.name} holds no Parquet file.")
        names: dict[str, None] = {}
        for path in self._files:
            with self._parquet_file(path) as file:
                stored = file.schema_arrow.names
            if len(self._files) == 1 and not self._partition(path):
                return stored
            names |= dict.fromkeys([*stored, *self._partition(path)])
        return list(names)

    def _partition(self, path: Path) -> dict[str, str | None]:
        """The columns whose values are the names of the folders above this file."""
        folders = path.relative_to(self.file.path).parts[:-1]
        pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
        return {
            key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs
        }

    def _name(self, path: Path) -> str:
        return str(Path(self.file.name, path.relative_to(self.file.path)))

    @contextmanager
    def _parquet_file(self, path: Path) -> Iterator[pyarrow.parquet.ParquetFile]:
        try:
            with pyarrow.parquet.ParquetFile(path, page_checksum_verification=True) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self._name(path)} cannot be read as Parquet: {error}") from None

    def blocks(self, positions: Sequence[int]) -> Iterator[Cells]:
        names = [self.names[position] for position in positions]
        first = 1
        for path in self._files:
            partition = self._partition(path)
            with self._parquet_file(path) as file:
                stored = [name for name in names if name in file.schema_arrow.names]
                if absent := [name for name in names if name not in (*stored, *partition)]:
                    raise InputError(f"{self._name(path)} has no column {absent[0]!r}.")
                for batch in file.iter_batches(_BLOCK_ROWS, columns=stored, use_threads=False):
                    columns = [
                        batch[name]
                        if name in stored
                        else pa.repeat(pa.scalar(partition[name], pa.string()), batch.num_rows)
                        for name in names
                    ]
                    yield Cells(columns, np.arange(first, first + batch.num_rows))
                    first += batch.num_rows
