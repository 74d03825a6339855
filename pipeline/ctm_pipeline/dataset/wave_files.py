"""The files of several waves, read as one table with a column that names each row's wave."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_

import numpy as np
import pandas as pd

from ctm_pipeline.analysis.data import DataSpec
from ctm_pipeline.dataset.row_names import ROWS_OF_A_WAVE, WaveNames
from ctm_pipeline.tables import ColumnInfo, ColumnRequest, InputTable, Values
from ctm_pipeline.tables.column import toml_key, toml_text
from ctm_pipeline.tables.info import TRUTH, Spellings, as_number, caseless
from ctm_pipeline.tables.kinds import looks_like_codes
from ctm_pipeline.tables.levels import extended, joint_order
from ctmcore.base.errors import InputError
from ctmcore.base.formatting import first_few

Opener = Callable[..., AbstractContextManager[InputTable]]


@dataclass(frozen=True)
class _Files:
    name: WaveNames


class WaveFiles:
    """Has the methods of an `InputTable` that reading a table whole needs."""

    def __init__(self, data: DataSpec, tables: dict[str, InputTable]) -> None:
        self._data, self.tables = data, tables
        self._positions: dict[tuple, int] = {}
        self.file = _Files(WaveNames.of({wave: each.path for wave, each in data.waves.items()}))
        self.typed = all(table.typed for table in tables.values())
        self.notes: list[str] = []
        for wave, spec in data.waves.items():
            for name in spec.columns:  # Settings under another spelling would be ignored.
                with naming_wave(wave):
                    tables[wave].position(spec.names.get(name, name))

    @property
    def names(self) -> list[str]:
        """The columns of any wave, by their names in the analysis."""
        found = [self._data.wave_column]
        for wave, table in self.tables.items():
            found += self._in_analysis(wave, table.names)
        return list(dict.fromkeys(found))

    def has(self, name: str) -> bool:
        is_there = (self.tables[wave].has(own) for wave, own in self._spellings(name).items())
        return name == self._data.wave_column or any(is_there)

    def position(self, name: str) -> int:
        """A number that is the same for all spellings of one column."""
        found = []
        for wave, own in self._spellings(name).items():
            advice = (
                f' If it has another name there, set names = {{ {toml_key(name)} = "..." }} in '
                f"[data.waves.{toml_key(wave)}]. If it was not recorded, set lacks = "
                f"[{toml_text(name)}]."
            )
            with naming_wave(wave, advice if self.has(name) else ""):
                found.append((wave, self.tables[wave].position(own)))
        if not found and name != self._data.wave_column:
            raise InputError(f"Every wave lacks the column {name!r}.")
        return self._positions.setdefault(tuple(found), len(self._positions))

    def matching(self, pattern: str) -> list[str]:
        """Those of any wave, so that a wave which lacks one of them is noticed."""
        if self.has(pattern):
            return [pattern]
        found = []
        for wave, table in self.tables.items():
            with naming_wave(wave):
                found += self._in_analysis(wave, table.matching(pattern))
        return list(dict.fromkeys(found))

    @property
    def parts(self) -> list[int]:
        """The rows after which another file of a folder begins."""
        tables = enumerate(self.tables.values())
        return [at * ROWS_OF_A_WAVE + before for at, table in tables for before in table.parts]

    def checksums(self) -> dict[str, str]:
        return {wave: table.file.checksum() for wave, table in self.tables.items()}

    def read(
        self, requests: Mapping[str, ColumnRequest], most_rows: int | None = None
    ) -> tuple[dict[str, Values], np.ndarray]:
        """Whole columns, and the number of each row."""
        counts = {wave: table.source.rows for wave, table in self.tables.items()}

        def read(wave: str, own: Mapping[str, ColumnRequest]) -> tuple[dict, np.ndarray]:
            others = sum(counts.values()) - counts[wave]
            most = None if most_rows is None else most_rows - others
            columns, rows = self.tables[wave].read(own, most_rows=most)
            counts[wave] = len(rows)
            return columns, rows

        return self.joined(requests, read)

    def joined(
        self, requests: Mapping[str, ColumnRequest], read: Callable[..., tuple[dict, np.ndarray]]
    ) -> tuple[dict[str, Values], np.ndarray]:
        """What `read(wave, requests)` gives of each wave, under the file's own names."""
        parts: dict[str, dict[str, Values]] = {name: {} for name in requests}
        numbers = []
        for at, (wave, table) in enumerate(self.tables.items()):
            own = {n: self._spellings(n)[wave] for n in requests if wave in self._spellings(n)}
            with naming_wave(wave):
                columns, rows = read(wave, {own[name]: requests[name] for name in own})
            for name, spelling in own.items():
                column = columns[spelling]
                if column.info.label == spelling:
                    column = replace(column, info=column.info.model_copy(update={"label": name}))
                parts[name][wave] = column
            numbers.append(rows.astype(np.int64) + at * ROWS_OF_A_WAVE)
            self.notes += [f"Wave {wave}: {note}" for note in table.notes]
        sizes = dict(zip(self.tables, map(len, numbers), strict=True))
        joined = {
            name: self._joined(name, parts.pop(name), sizes, request)
            if name != self._data.wave_column
            else self._wave_column(sizes)
            for name, request in requests.items()
        }
        return joined, np.concatenate(numbers)

    def _spellings(self, name: str) -> dict[str, str]:
        """What each wave that has the column calls it."""
        waves = {} if name == self._data.wave_column else self._data.waves
        return {
            w: spec.names.get(name, name) for w, spec in waves.items() if name not in spec.lacks
        }

    def _in_analysis(self, wave: str, names: Sequence[str]) -> list[str]:
        meant = {own: name for name, own in self._data.waves[wave].names.items()}
        return [meant.get(name, name) for name in names]

    def _wave_column(self, sizes: dict[str, int]) -> Values:
        name, codes = self._data.wave_column, np.repeat(range(len(sizes)), list(sizes.values()))
        label = self._data.column(name).label or name
        info = ColumnInfo(kind="categorical", label=label, levels=tuple(sizes))
        return Values(pd.Categorical.from_codes(codes, list(sizes)), info)

    def _joined(
        self, name: str, parts: dict[str, Values], sizes: dict[str, int], request: ColumnRequest
    ) -> Values:
        # An empty column does not show what kind it is.
        filled = {wave: each for wave, each in parts.items() if each.info.missing < len(each.data)}
        parts = filled or dict([next(iter(parts.items()))])
        (first, info), *others = ((wave, each.info) for wave, each in parts.items())
        for wave, other in others:
            if other.kind != info.kind and not (other.is_factor and info.is_factor):
                raise InputError(
                    f"Column {name!r} is {info.kind} in wave {first!r}, and {other.kind} in wave "
                    f"{wave!r}. {_recode(name, first if other.is_factor else wave)}"
                )
        data: np.ndarray | pd.Categorical
        if info.is_factor:
            parts = self._spelled_alike(name, parts)
            levels = self._levels(name, parts, request)
            codes = [
                pd.Categorical(parts[w].data, levels).codes if w in parts else np.full(size, -1)
                for w, size in sizes.items()
            ]
            data = pd.Categorical.from_codes(np.concatenate(codes), levels, info.kind == "ordered")
            # A code stands for a level only if it does so in every wave.
            labels = reduce(and_, (each.info.labels.items() for each in parts.values()))
            info = info.model_copy(update={"levels": tuple(levels), "labels": dict(sorted(labels))})
        else:
            _refuse_merged_codes(name, parts, sum(sizes.values()))
            pieces = [parts[w].data if w in parts else np.full(n, np.nan) for w, n in sizes.items()]
            data = np.concatenate(pieces)
        return Values(data, info.model_copy(update={"missing": int(pd.isna(data).sum())}))

    def _spelled_alike(self, name: str, parts: dict[str, Values]) -> dict[str, Values]:
        """A level that an earlier wave has in another letter case, or as 1 for true, takes that."""
        spec, seen, alike = self._data.column(name), dict[str, str](), {}
        for wave, column in parts.items():
            earlier, spellings = set(seen.values()), Spellings(seen.values())
            levels = list(column.info.levels)
            for at, level in enumerate(levels):
                found = spellings.find(level)
                if spec.levels or level in earlier or level in spec.labels.values():
                    continue
                if found and (caseless(level) in seen or TRUTH.keys() & {level, found}):
                    levels[at] = level if found in levels else found
                elif caseless(level) in seen:
                    raise InputError(
                        f"Column {name!r} has {level!r} in wave {wave!r} and "
                        f"{seen[caseless(level)]!r} in an earlier one, which may be one level or "
                        f"two codes. Give them `labels` in [data.columns.{toml_key(name)}]."
                    )
            seen |= {caseless(level): level for level in levels}
            data = pd.Categorical(column.data).rename_categories(levels)
            alike[wave] = Values(data, column.info.model_copy(update={"levels": tuple(levels)}))
        return alike

    def _levels(self, name: str, parts: dict[str, Values], request: ColumnRequest) -> list[str]:
        """Those of all waves. Levels that only some have may be one thing under two codes."""
        own = {wave: each.info.levels for wave, each in parts.items()}
        (first, known), *others = own.items()
        levels, spec = reduce(extended, own.values(), list(known)), self._data.column(name)
        for wave, found in others if not (request.is_design or spec.levels) else ():
            if not set(found) & set(known) and min(len(found), len(known)) > 1 and not spec.type:
                raise InputError(
                    f"Column {name!r} has the levels {first_few(known, 4, repr)} in wave {first!r},"
                    f" and none of them in wave {wave!r}: {first_few(found, 4, repr)}. "
                    f'{_recode(name, wave)} If they do differ, set type = "categorical" in '
                    f"[data.columns.{toml_key(name)}]."
                )
            if odd := sorted(set(found) ^ set(known)):
                self.notes.append(
                    f"Column {name!r} has {first_few(odd, 4, repr)} in only one of the waves "
                    f"{first} and {wave}. If their codes differ, give them `labels`."
                )
        if parts[first].info.kind != "ordered":
            return levels
        orders = ([levels.index(level) for level in each] for each in own.values())
        order = joint_order(orders, range(len(levels)))
        if order is None and None in map(as_number, levels):
            raise InputError(
                f"The waves do not agree on one order of the levels of {name!r}. List them as "
                f"`levels` in [data.columns.{toml_key(name)}]."
            )
        return levels if order is None else [levels[at] for at in order]


def _refuse_merged_codes(name: str, parts: dict[str, Values], rows: int) -> None:
    """As within one file, 1.1 in one wave and 1.10 in another could be two codes."""
    wave_of = {text.replace(",", "."): wave for wave, each in parts.items() for text in each.texts}
    numbers = {text: number for text in wave_of if (number := as_number(text)) is not None}
    uses = Counter(numbers.values())
    twins = sorted((text for text in numbers if uses[numbers[text]] > 1), key=numbers.__getitem__)
    if len({wave_of[text] for text in twins}) > 1 and looks_like_codes(twins, numbers, rows):
        one, other = (f"{text!r} in wave {wave_of[text]!r}" for text in twins[:2])
        raise InputError(
            f"Column {name!r} has {one} and {other}, which are one number but could be two codes. "
            f'In [data.columns.{toml_key(name)}], set type = "categorical" or type = "numeric".'
        )


def _recode(name: str, wave: str) -> str:
    return (
        "Say what each code means, with `labels` in "
        f"[data.waves.{toml_key(wave)}.columns.{toml_key(name)}]."
    )


@contextmanager
def naming_wave(wave: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Wave {wave!r}: {error}{advice}") from None


@contextmanager
def open_waves(data: DataSpec, wanted: Sequence[str], opener: Opener) -> Iterator[WaveFiles]:
    with ExitStack() as stack:
        tables = {}
        for wave, spec in data.waves.items():
            names = spec.own_names(wanted)
            with naming_wave(wave):
                tables[wave] = stack.enter_context(opener(spec.path, spec.reading(data), names))
        yield WaveFiles(data, tables)
