"""Stata, SPSS, SAS and SAS transport files, with their labels and declared missing values."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyreadstat

from ctm_pipeline.tables.files import local_copy
from ctm_pipeline.tables.reading import spell
from ctm_pipeline.tables.source import Cells, Declared, Source
from ctmcore.base.errors import InputError

# Each block scans past the rows before it, so blocks are large.
_BLOCK_CELLS = 10_000_000

_READERS: dict[str, tuple[str, Callable[..., Any]]] = {
    "stata": ("Stata", pyreadstat.read_dta),
    "spss": ("SPSS", pyreadstat.read_sav),
    "sas": ("SAS", pyreadstat.read_sas7bdat),
    "xpt": ("SAS transport", pyreadstat.read_xport),
}


class StatisticalSource(Source):
    def _open(self, wanted: Sequence[str]) -> list[str]:
        self._program, self._reader = _READERS[self.file.format]
        # A transport file records no length, but it is made of whole 80-byte records.
        if self.file.format == "xpt" and self.file.path.stat().st_size % 80:
            raise InputError(f"{self.file.name} is cut short, or is not a SAS transport file.")
        _, meta = self._read(self._reader, self.file.path, metadataonly=True)
        self._row_count = meta.number_rows
        label_sets = dict(meta.value_labels)
        if self.reading.catalog:
            catalog = local_copy(self.reading.catalog, self.file.scratch)
            label_sets |= self._read(pyreadstat.read_sas7bcat, catalog)[1].value_labels
        for position, name in enumerate(meta.column_names):
            labels = label_sets.get(meta.variable_to_label.get(name), {})
            self.declared[position] = Declared(
                meta.column_names_to_labels.get(name) or None,
                {spell(code): text.strip() for code, text in labels.items() if text.strip()},
            )
        return list(meta.column_names)

    def _read(self, reader: Callable[..., Any], path: Path, **options: Any) -> Any:
        try:
            return reader(str(path), encoding=self.reading.encoding, **options)
        except UnicodeError:
            raise InputError(
                f'{path.name} has text in an unknown encoding. Set `encoding` in [data]: "cp1252" '
                "for most files from Windows."
            ) from None
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
            hint = " Set `encoding` in [data]." if "encoding" in str(error) else ""
            raise InputError(
                f"{path.name} cannot be read as a {self._program} file: {error}.{hint}"
            ) from None

    def blocks(self, positions: Sequence[int]) -> Iterator[Cells]:
        names = [self.names[position] for position in positions]
        size = max(_BLOCK_CELLS // len(names), 1)
        done = 0
        while not self._row_count or done < self._row_count:
            # Declared missing values (SPSS's ranges, Stata's .a, SAS's .A) arrive as NaN.
            frame, _ = self._read(
                self._reader, self.file.path, usecols=names, row_offset=done, row_limit=size
            )
            if len(frame):
                table = pa.Table.from_pandas(frame[names], preserve_index=False)
                rows = np.arange(done + 1, done + 1 + len(frame))
                yield Cells([column.combine_chunks() for column in table.columns], rows)
            done += len(frame)
            if len(frame) < size:
                return
