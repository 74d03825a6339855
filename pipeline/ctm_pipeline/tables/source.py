"""What every file format gives the reader: names, declarations and blocks of raw cells."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from ctm_pipeline.tables.files import File
from ctm_pipeline.tables.precision import Storage
from ctm_pipeline.tables.reading import Reading
from ctm_pipeline.tables.time_formats import TimeFormat


@dataclass(frozen=True)
class Declared:
    """What a file says about one of its columns."""

    label: str | None = None
    value_labels: dict[str, str] = field(default_factory=dict)
    time_format: TimeFormat | None = None
    """Set if the numbers stand for dates or times."""
    storage: Storage | None = None
    """Set if the numbers are stored in fewer bytes than their cells have."""
    ordered: bool = False
    """Whether the categories are meant to have an order, though the cells may not tell which."""
    remark: str | None = None
    """A note for those who have not stated the column's type."""
    fault: tuple[str, int] | None = None
    """Why the column cannot be read, and the first row that shows it."""


RawBlock = tuple[list[pa.Array], np.ndarray]
"""The cells of some rows of the columns asked for, and the rows' numbers as the user sees them."""


class TableSource(ABC):
    """An open file. `wanted` are column names that help to find the header."""

    typed = True
    """False where every cell is text, as in CSV, and so `NA` may stand for a missing value."""
    size = 0
    """The number of the last row, if it is known and so the file can be read in part."""
    rows = 0
    """How many rows there are, if the `size` is known."""

    def __init__(self, file: File, reading: Reading, wanted: Sequence[str]) -> None:
        self.file = file
        self.reading = reading
        self.delimiter: str | None = None
        self.declared: dict[str, Declared] = {}
        self.notes: list[str] = []
        self.parts: dict[int, str] = {}
        """A folder's files, by the number of rows before each, as far as that is known yet."""
        self.names = self._open(wanted)

    @abstractmethod
    def _open(self, wanted: Sequence[str]) -> list[str]:
        """Read the header, and return the names of all columns as they are written."""

    def row_range(self, rows: range) -> Self:
        """If there is a `size`, a copy that reads only these rows, in any process."""
        raise NotImplementedError

    @abstractmethod
    def blocks(self, positions: Sequence[int]) -> Iterator[RawBlock]:
        """The cells of these columns, in the order of the rows."""
