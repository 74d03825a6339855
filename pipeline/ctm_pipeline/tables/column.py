"""One column of one file: what is asked of it, what is declared about it, and its values."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ctm_pipeline.tables.files import File
from ctm_pipeline.tables.info import ColumnInfo
from ctm_pipeline.tables.precision import Storage
from ctm_pipeline.tables.reading import ColumnSpec, Kind, Reading
from ctm_pipeline.tables.source import Declared
from ctmcore.base.errors import InputError
from ctmcore.base.formatting import counted


def toml_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml_text(name)


def is_text(cells: pa.Array) -> bool:
    return cells.type in (pa.string(), pa.large_string())


def is_date(cells: pa.Array) -> bool:
    return pa.types.is_date(cells.type) or pa.types.is_timestamp(cells.type)


def is_time(cells: pa.Array) -> bool:
    return pa.types.is_time(cells.type) or pa.types.is_duration(cells.type)


def is_bytes(cells: pa.Array) -> bool:
    plain = cells.type in (pa.binary(), pa.large_binary(), pa.binary_view())
    return plain or pa.types.is_fixed_size_binary(cells.type)


def trim(text: pa.Array) -> pa.Array:
    """Without the spaces around values, or the quotes that a space before them preserved."""
    trimmed = pc.utf8_trim_whitespace(text)
    if pc.starts_with(trimmed, '"').true_count:
        trimmed = pc.utf8_trim_whitespace(
            pc.replace_substring_regex(text, r'^\s+"(.*)"\s*$', r"\1")
        )
    return trimmed


@dataclass(frozen=True)
class ColumnRequest:
    """What the caller knows of a column beforehand."""

    kind: Kind | None = None
    """What its part in the analysis demands, whatever it looks like."""
    is_design: bool = False
    """Weights and design identifiers, in which 9999 is a value like any other."""
    known: ColumnInfo | None = None
    """How it was understood when the model was fitted."""
    levels: tuple = ()
    """Their order, where its part in the analysis gives one."""
    names_units: bool = False
    """Whether it serves only to tell sampling units apart."""
    reader: type | None = None
    """What reads it in place of a `ColumnReader`."""


@dataclass(frozen=True)
class Values:
    data: np.ndarray | pd.Categorical
    info: ColumnInfo
    blanked: tuple[str, ...] = ()
    """The words and codes of a column of categories that were read as missing."""
    texts: tuple[str, ...] = ()
    """How a column of numbers spelled them, if its type was not stated and it could hold codes."""


@dataclass
class Context:
    """All that bears on reading the column, and the notes that reading it leaves."""

    file: File
    name: str
    reading: Reading
    missing: tuple[str, ...]
    declared: Declared
    request: ColumnRequest
    typed: bool
    storage: Storage | None = None
    """How the numbers read so far were shortened, if they were."""
    notes: list[str] = field(default_factory=list)
    is_excerpt: bool = False
    """Whether only some of the column's rows are read, so that any count would be partial."""

    @property
    def spec(self) -> ColumnSpec:
        spec, levels = self.reading.column(self.name), self.request.levels
        return spec.model_copy(update={"levels": levels}) if levels else spec

    @property
    def keeps_counts(self) -> bool:
        """Whether `type = "numeric"` asks for the counts that a file stores for its dates."""
        shows = self.declared.time_format and self.declared.time_format.shows
        return shows in ("date", "moment") and self.spec.type == "numeric"

    @property
    def kind(self) -> Kind | None:
        """The column's kind, or None where its cells have to tell."""
        known = self.request.known
        return known.kind if known else self.request.kind or self.spec.kind

    @property
    def label(self) -> str:
        return self.spec.label or self.declared.label or self.name

    @property
    def table(self) -> str:
        return f"[data.columns.{toml_key(self.name)}]"

    def error(self, problem: str, row: int | None = None) -> InputError:
        where = "" if row is None else f", row {row:,}"
        return InputError(f"{self.file.name}, column {self.name!r}{where}: {problem}")

    def note(self, sentence: str) -> None:
        self.notes.append(f"Column {self.name!r} {sentence}.")

    def note_missing(self, counts: Counter[str]) -> None:
        is_partial = self.is_excerpt or self.request.known
        found = [
            repr(text) if is_partial else f"{text!r} in {counted(n, 'row')}"
            for text, n in counts.items()
            if n
        ]
        if found:
            self.note(f"has {' and '.join(found)}, read as missing")
