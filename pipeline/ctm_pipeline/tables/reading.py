"""The keys of `[data]` that say how a file and its columns are read."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, field_validator, model_validator

from ctm_pipeline.base.section import Location, Section
from ctmcore.base.errors import InputError

Kind = Literal["numeric", "categorical", "ordered", "date"]
Format = Literal["csv", "parquet", "excel", "stata", "spss", "sas", "xpt"]

DATE_ADVICE = "write a date as a decimal year, such as 2021.5"

_OPTIONS = ("format", "encoding", "delimiter", "decimal", "thousands", "header_row", "sheet")


def spell(value: object) -> str:
    """A value as the text of a level: 1 and 1.0 are both "1"."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, timedelta):
        hours, rest = divmod(abs(value), timedelta(hours=1))
        minutes_and_seconds = str(timedelta(seconds=rest.total_seconds())).removeprefix("0:")
        return f"{'-' * (value < timedelta(0))}{hours:02}:{minutes_and_seconds}"
    return str(value).strip()


def _cell_value(given: Any) -> Any:
    if not isinstance(given, str | int | float):
        raise ValueError("should be a number, or text in quotes")
    return given


def as_list(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


Value = Annotated[bool | int | float | str, PlainValidator(_cell_value)]
Values = Annotated[tuple[Value, ...], BeforeValidator(as_list)]


def check_distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    for value, uses in Counter(map(spell, values)).items():
        if uses > 1:
            raise ValueError(f"{value!r} is listed twice")
    return values


class ColumnSpec(Section):
    """What the file does not say about a column, or says wrongly.

    Without these keys, a column is read as follows. Notes are printed and appear in the report.

    - Numbers are numbers. `NA`, `N/A`, `NaN`, `NULL`, `#N/A` and `.` among them are missing. Other
      text, such as `<5` or `12 kg`, is an error that names the row. A lone 9999 or −9 far from the
      rest gets a note, and so do leading zeros.
    - Whole numbers beyond 2⁵³ are levels, if they repeat or if floats would merge them.
    - Two spellings of one number, such as `01` and `1` or `1.1` and `1.10`, are levels if the file
      types them as text and they look like codes. If neither holds, they are numbers. Otherwise an
      error asks for `type`.
    - Words, and true and false, are levels in sorted order. `None` is a level.
    - `Male` beside `male` is one level, unless `levels` or `labels` lists both. Inner spaces and a
      last period are treated alike. `a` beside `A` is an error, since they could be different
      codes.
    - `NA` among words is missing in text and Excel files. It is a level among two-letter codes such
      as `EU`, or if `levels` or `labels` lists it.
    - Codes that all have value labels are levels, named by their labels. If only some have, they
      are numbers, with a note.
    - Dates become decimal years, in which 2024.5 is mid-2024. Write them so in cubes and conditions
      too. `2024-03-31`, `31.03.2024` and `31 Mar 2024` are understood, and so are the date formats
      of Stata, SPSS and SAS. `01/02/2024` needs a `date_format`. Only a covariate can be a date.
    - Spans of years, such as `2009-10` and `2011-12`, are levels.
    - Times of day and durations become hours, in which 9:30 is 9.5. In text and Excel files, 20 or
      fewer different times are levels. The formats `MMSS.` and `MTIME` give seconds.
    """

    type: Kind | None = None
    """Ordered codes keep the order of their numbers. `"numeric"` gives the stored counts of dates.
    """
    levels: Values = ()
    """All levels, in order, and at most 10,000. Any other value is an error. The first is a linear
    model's baseline."""
    labels: dict[str, str] = Field(default_factory=dict)
    """The level for each code or spelling. Several may share a level, which merges them."""
    label: str | None = None
    """The column's name in pictures and the report."""
    missing: Values = ()
    """Codes, words, dates or value labels that mean missing in this column."""
    date_format: str | None = None
    """A `strptime` format, such as `%d/%m/%Y`."""

    _distinct_levels = field_validator("levels")(check_distinct)

    @model_validator(mode="after")
    def _check_keys_suit_type(self) -> Self:
        if (self.levels or self.labels) and self.kind not in ("categorical", "ordered"):
            raise ValueError(f"a {self.kind} column has no `levels` or `labels`")
        if self.date_format and self.kind != "date":
            raise ValueError(f"a {self.kind} column has no `date_format`")
        return self

    @property
    def kind(self) -> Kind | None:
        """The type that is stated or implied, or None where the data decide."""
        if self.type:
            return self.type
        if self.date_format:
            return "date"
        return "categorical" if self.levels or self.labels else None


class Reading(Section):
    """How to read a table. Where a file is ambiguous, the message names one of these keys.

    - `"csv"` is delimited text: `.csv`, `.tsv`, `.tab`, `.txt`, `.psv`, or a folder.
    - `"parquet"` is `.parquet`, `.pq`, `.parq`, or a folder. Ordered categories keep their order.
      If the file does not hold it, an error asks for `levels`.
    - `"excel"` is `.xlsx`, `.xlsm` or `.xls`, but not `.xlsb` or `.ods`. A merged value counts for
      every cell that it covers. A formula that was saved without its result is refused: open the
      workbook and save it. A sheet is held in memory whole.
    - `"stata"` is `.dta`, and `"spss"` is `.sav` or `.zsav`, with their labels and missing values.
    - `"sas"` is `.sas7bdat`, and `"xpt"` a SAS transport file.

    A file may be compressed: `.gz`, `.bz2`, `.xz`, `.zst`, or a `.zip` of one file. Compressed and
    remote files are first copied to the temporary directory, `TMPDIR`. A run reads over 16 MB of
    plain Parquet or CSV in place, unless it is on a web server.
    """

    format: Format | None = None
    """By default, the file's ending tells."""
    encoding: str | None = None
    """Such as `"cp1252"` or `"utf-16"`. It is never guessed. The default is UTF-8, or Windows-1252
    up to Stata 13. SPSS and `.sas7bdat` files name their own."""
    delimiter: str | None = None
    """By default a comma, semicolon, tab or bar, whichever splits the header."""
    decimal: Literal[".", ","] | None = None
    """By default, as the unambiguous numbers show."""
    thousands: Literal[".", ","] | None = None
    """Likewise."""
    header_row: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """By default the row, among the first 200, that names most of the columns."""
    sheet: str | None = None
    """The sheet, or the data set of a transport file, if several have the columns."""
    catalog: Location | None = None
    """A `.sas7bcat` file with the value labels."""
    precision: Literal["decimal", "binary"] = "decimal"
    """Stata's `float` and other short numbers hold 0.1 as 0.10000000149. `"decimal"` reads that as
    0.1, so that it equals a limit or a code of 0.1. `"binary"` keeps it."""
    missing: Values = ()
    """Codes that mean missing in every column. Numeric ones do not apply to weights, strata, PSUs
    and `fpc`."""
    columns: dict[str, ColumnSpec] = Field(default_factory=dict)
    """How to read single columns."""

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode("utf-8" if encoding is None else encoding)
        except LookupError:
            raise ValueError(
                f"{encoding!r} is not a text encoding; common ones are 'utf-8', 'cp1252' "
                "(Windows, Western Europe) and 'utf-16'"
            ) from None
        return encoding

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, delimiter: str | None) -> str | None:
        delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
        if delimiter is not None and not re.fullmatch(r'(?!["\r\n])[\x01-\x7f]', delimiter):
            raise ValueError('should be one character, such as ";" or "\\t"')
        return delimiter

    @model_validator(mode="after")
    def _check_marks_differ(self) -> Self:
        if self.decimal and self.decimal == self.thousands:
            raise ValueError("`decimal` and `thousands` must differ")
        return self

    def column(self, name: str) -> ColumnSpec:
        return self.columns.get(name) or ColumnSpec()


@contextmanager
def keys_as_options() -> Iterator[None]:
    """`ctm init` and `ctm predict` take on the command line what a message puts in `[data]`."""
    try:
        yield
    except InputError as error:
        keys = (key for key in _OPTIONS if re.search(f"`{key}`| {key} = ", str(error)))
        options = [f"--{key.replace('_', '-')}" for key in keys]
        options += ["--no-total-check"] if "check_total_row = " in str(error) else []
        if not options:
            raise
        raise InputError(f"{error} On the command line: {', '.join(options)}.") from None
