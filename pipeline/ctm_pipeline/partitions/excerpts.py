"""How the columns of a large table are understood, found without holding them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctm_pipeline.tables import ColumnRequest, InputTable, Values

MOST_UNITS_AS_LEVELS = 2_000


class ManyUnits(Exception):
    """The column that is its argument names too many sampling units to list them."""


def excerpts(
    table: InputTable,
    requests: Mapping[str, ColumnRequest],
    most_levels: int,
    each: Callable[..., Iterable[Any]],
) -> dict[str, Values]:
    """Of each column, enough values to understand it as `InputTable.read` would.

    Beyond the first block, a column of categories is shown only the values that are new.
    `each(function, *given)` calls `function(*given, row_range)` on the table's ranges.
    """
    cells, rows = next(table.blocks(list(requests)))
    readers = table.readers(requests, cells)
    for name, reader in readers.items():
        reader.context.is_excerpt = True
        reader.add(cells[name], rows)
    undecided = [name for name, reader in readers.items() if not reader.is_numeric]
    seen = {name: _first_of_new(cells[name], pa.array([]))[1] for name in undecided}
    _check_units(requests, seen)
    for firsts in each(_first_cells, undecided, most_levels) if seen else ():
        for name, (found, rows) in ((n, one) for n in seen for one in firsts[n]):
            if readers[name].is_numeric:
                continue
            new, seen[name] = _first_of_new(found, seen[name])
            _check_units(requests, seen)
            if len(new):
                readers[name].add(found.take(new), rows[new])
            if len(seen[name]) > most_levels and not readers[name].is_numeric:
                raise readers[name].context.error(f"has more than {most_levels:,} levels.")
    return {name: table.finish(reader) for name, reader in readers.items()}


def _check_units(requests: Mapping[str, ColumnRequest], seen: Mapping[str, pa.Array]) -> None:
    for name, values in seen.items():
        if requests[name].names_units and len(values) > MOST_UNITS_AS_LEVELS:
            raise ManyUnits(name)


def _first_cells(names: list[str], most: int, table: InputTable) -> dict[str, list[tuple]]:
    """For each column, the cells in which a value first occurs, with their rows.

    A column is left once it has shown more than the `most` values that a factor may have.
    """
    seen: dict[str, pa.Array] = dict.fromkeys(names, pa.array([]))
    firsts: dict[str, list[tuple]] = {name: [] for name in names}
    for cells, rows in table.blocks(names):
        for name in (name for name in names if len(seen[name]) <= most):
            new, seen[name] = _first_of_new(cells[name], seen[name])
            if len(new):
                firsts[name].append((cells[name].take(new), rows[new]))
    return firsts


def _first_of_new(cells: pa.Array, seen: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Where each value that was not `seen` first occurs, and all values that are seen by then."""
    if pa.types.is_dictionary(cells.type):
        listed = cells.dictionary
        if listed.type == seen.type and not pc.is_in(listed, seen).false_count:
            return np.empty(0, np.intp), seen
        firsts = pc.index_in(cells.indices.unique(), cells.indices).to_numpy()
        new, seen = _first_of_new(cells.take(firsts).dictionary_decode(), seen)
        return firsts[new], seen
    # The files of one table may store a column in different types.
    seen = seen if seen.type == cells.type else cells[:0]
    distinct = cells.unique()
    new = distinct.filter(pc.invert(pc.is_in(distinct, seen)))
    firsts = pc.index_in(new, cells).to_numpy() if len(new) else np.empty(0, np.intp)
    return np.sort(firsts), pa.concat_arrays([seen, new])
