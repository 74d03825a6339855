"""Finding the header of a table, and a column in it, however people typed them."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache

from ctmcore.base.errors import InputError, nearest_or_choices

ROWS_SEARCHED = 200


def tidy_name(name: str) -> str:
    visible = re.sub("[\ufeff\u200b]", "", unicodedata.normalize("NFC", name))
    return " ".join(visible.split()).strip('"')


@lru_cache(maxsize=2**12)
def fold(name: str) -> str:
    """Equal for names that differ only in letter case, spacing or how accents are encoded."""
    return tidy_name(name.replace("_", " ")).casefold()


def count_matches(row: Sequence[str], wanted: Sequence[str]) -> int:
    return len(set(map(fold, row)) & set(map(fold, wanted)))


def count_filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def find_header(rows: Sequence[Sequence[str]], wanted: Sequence[str]) -> int:
    """The row that names most of the wanted columns; among equals, the first that is no title."""
    widest = max(map(count_filled, rows))
    return max(
        range(len(rows)),
        key=lambda i: (count_matches(rows[i], wanted), 2 * count_filled(rows[i]) > widest, -i),
    )


def choose_table(
    headers: Mapping[str, list[str]], named: str | None, wanted: Sequence[str], file: str, what: str
) -> str:
    """Of a file's sheets or data sets, the one `named`, or that with most of the wanted columns."""
    if not headers:
        raise InputError(f"{file} is empty.")
    if named is not None and named not in headers:
        raise InputError(f"{file} has no {what} {named!r}. {nearest_or_choices(named, headers)}")
    matches = {title: count_matches(names, wanted) for title, names in headers.items()}
    best = [title for title in headers if matches[title] == max(matches.values())]
    if len(best) > 1 and named is None:
        raise InputError(
            f"{file} has several {what}s that could be the table: "
            f"{', '.join(map(repr, best))}. Set `sheet` in [data]."
        )
    return named or best[0]


def find_column(name: str, names: Sequence[str], file: str) -> int | None:
    """The position of a column. An exact match wins over one in another letter case."""
    for normal in (tidy_name, fold):
        found = [i for i, each in enumerate(names) if normal(each) == normal(name)]
        if len(found) > 1:
            raise InputError(
                f"{file}: columns {found[0] + 1} and {found[1] + 1} are both called {name!r}. "
                "Rename one of them."
            )
        if found:
            return found[0]
    return None
