"""Small tables of a cube: some of its cells, and some of the figures in each."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import xarray as xr

from ctm_pipeline.report.parts import Cell, Table, formatter, percent, round_positions, spread
from ctm_pipeline.report.study import Study
from ctmcore.base.formatting import level_name
from ctmcore.figures.statistics import Statistic, statistics_among

_MOST_ROWS = 24
_ENDS_SHOWN = 6
_MOST_OF = {"quantile": 5, "threshold": 4, "term": 3}
_CHARACTERS_ACROSS = 105
_MARKS = {
    "†": "† Beyond the observed responses: an extrapolation.",
    "‡": "‡ Rests on few rows.",
    "§": "§ Differs from the direct estimate by more than chance.",
}

Place = tuple[int, ...]


@dataclass(frozen=True)
class _Column:
    name: str
    cells: list[Cell]

    @property
    def width(self) -> float:
        """In characters, with its margins. Intervals are set in smaller type."""
        texts = (max(len(cell.text), 0.85 * len(cell.below)) for cell in self.cells)
        return 2.5 + max([*texts, *map(len, self.name.split())])


def cube_tables(study: Study, cube: xr.Dataset) -> Iterator[Table]:
    """One table, or several where the figures would not fit side by side."""
    axes = list(cube.attrs["axes"])
    shown = _excerpt(cube, axes)
    ranked = _ends(shown, axes)
    shown = shown if ranked is None else ranked
    places = list(islice(np.ndindex(*(shown.sizes[axis] for axis in axes)), _MOST_ROWS))
    keys = [_axis_column(shown[axis], depth, places) for depth, axis in enumerate(axes)]
    quantiles: list[_Column] = []
    others: list[_Column] = []
    for statistic in statistics_among(cube.data_vars):
        columns = quantiles if statistic.unit == "response" else others
        columns += _figures(study, shown, statistic, places)
    rows = list(_sizes(shown, places))

    is_contrast = "minus" in cube.attrs
    subject = f"{'Differences in quantiles' if is_contrast else 'Quantiles'} of {study.response}."
    notes = [f"Below each estimate is its {study.band} interval."] * ("band_status" in cube)
    if is_contrast and any(each.unit == "share" for each in statistics_among(cube.data_vars)):
        notes.append("Probabilities differ by percentage points.")
    if ranked is not None:
        notes.append(f"Shown are the {_ENDS_SHOWN} lowest and the {_ENDS_SHOWN} highest.")
    cells = math.prod(cube.sizes[axis] for axis in axes)
    if len(places) < cells or shown.sizes != cube.sizes:
        notes.append("This is an excerpt; “ctm export” writes the whole table.")

    room = _CHARACTERS_ACROSS - sum(each.width for each in (*keys, *rows))
    if sum(each.width for each in (*quantiles, *others)) <= room:
        tables = [[*quantiles, *others]]
    else:
        tables = [*filter(None, [quantiles]), *_packed(others, room)]
    for number, columns in enumerate(tables):
        yield _table(keys, [*columns, *rows], [subject] * (number == 0 and bool(quantiles)) + notes)


def cube_formatter(cube: xr.Dataset, statistic: type[Statistic]) -> Callable[[Any], str]:
    """Means are written like the quantiles beside them, and differences like their bands."""
    if cube[statistic.variable].dtype.kind not in "iuf":
        return lambda level: level or "–"
    if statistic.unit == "share":
        return percent
    names = ["value"] * (statistic.unit == "response") + [statistic.variable]
    names = list(dict.fromkeys(names))
    if "minus" in cube.attrs:
        names = [f"{name}_upper" if f"{name}_upper" in cube else name for name in names]
    return formatter(np.concatenate([cube[name].values.ravel() for name in names]))


def _packed(columns: list[_Column], room: float) -> list[list[_Column]]:
    """The columns in their order, in as few tables as the room across allows."""
    tables: list[list[_Column]] = []
    for column in columns:
        if not tables or sum(each.width for each in (*tables[-1], column)) > room:
            tables.append([])
        tables[-1].append(column)
    return tables


def _table(keys: list[_Column], figures: list[_Column], notes: list[str]) -> Table:
    text = "".join(cell.text for column in figures for cell in column.cells)
    caption = " ".join([*notes, *(note for mark, note in _MARKS.items() if mark in text)])
    columns = [[cell.text for cell in key.cells] for key in keys]
    rows = list(zip(*columns, *(column.cells for column in figures), strict=True))
    return Table([column.name for column in (*keys, *figures)], rows, caption, keys=len(keys))


def _excerpt(cube: xr.Dataset, axes: list[str]) -> xr.Dataset:
    chosen = {dim: spread(cube.sizes[dim], n) for dim, n in _MOST_OF.items() if dim in cube.dims}
    numeric = [axis for axis in axes if cube[axis].dtype.kind in "iuf"]
    groups = math.prod(cube.sizes[axis] for axis in axes if axis not in numeric)
    most = int(
        np.clip((_MOST_ROWS / groups) ** (1 / max(len(numeric), 1)), 3, 11 if groups == 1 else 7)
    )
    return cube.isel(chosen | {axis: round_positions(cube[axis].values, most) for axis in numeric})


def _ends(cube: xr.Dataset, axes: list[str]) -> xr.Dataset | None:
    """Of one factor with many levels, those with the lowest and the highest middle quantile."""
    is_long = len(axes) == 1 and cube.sizes[axes[0]] > _MOST_ROWS
    if not is_long or "value" not in cube or cube["value"].dtype.kind != "f":
        return None
    middle = cube["value"].values[:, cube.sizes["quantile"] // 2]
    order = np.argsort(middle, kind="stable")[: np.count_nonzero(~np.isnan(middle))]
    if len(order) < 2 * _ENDS_SHOWN:
        return None
    return cube.isel({axes[0]: [*order[:_ENDS_SHOWN], *order[-_ENDS_SHOWN:]]})


def _axis_column(axis: xr.DataArray, depth: int, places: list[Place]) -> _Column:
    """A level is written once for its run of rows."""
    cells = []
    for before, place in zip([(), *places], places, strict=False):
        is_new = before[: depth + 1] != place[: depth + 1]
        cells.append(Cell(level_name(axis.values[place[depth]]) if is_new else ""))
    return _Column(axis.attrs["long_name"], cells)


def _figures(
    study: Study, cube: xr.Dataset, statistic: type[Statistic], places: list[Place]
) -> Iterator[_Column]:
    write, name = cube_formatter(cube, statistic), statistic.variable
    for position, point in enumerate(cube[statistic.dim].values if statistic.dim else [None]):
        heading, last = statistic.heading(point), [position] * bool(statistic.dim)
        if study.is_survival and statistic.dim == "threshold":
            heading = f"Survival at {level_name(point)}"
        yield _Column(heading, [_cell(cube, name, write, place, *last) for place in places])


def _sizes(cube: xr.Dataset, places: list[Place]) -> Iterator[_Column]:
    """A domain's rows. A contrast has none of its own, but is thin if either side is."""
    if "thin" not in cube:
        return
    marks = ["‡ " if cube["thin"].values[place] else "" for place in places]
    if "rows" in cube:
        counts = (f"{cube['rows'].values[place]:,}" for place in places)
        yield _Column("Rows", [Cell(mark + n) for mark, n in zip(marks, counts, strict=True)])
    elif any(marks):
        yield _Column("", [Cell(mark) for mark in marks])
    if "design_effect" in cube and "intervals" in cube.attrs:
        effects = (cube["design_effect"].values[place] for place in places)
        yield _Column("Design effect", [Cell("–" if np.isnan(e) else f"{e:.1f}") for e in effects])


def _cell(cube: xr.Dataset, name: str, write: Callable[..., str], place: Place, *last: int) -> Cell:
    at = (*place, *last)
    text, band = write(cube[name].values[at]), ""
    if text == "–":
        return Cell(text)
    if f"{name}_lower" in cube:
        lower, upper = (write(cube[f"{name}_{end}"].values[at]) for end in ("lower", "upper"))
        band = "no interval" if lower == "–" else f"{lower} to {upper}"
    if name == "value" and "extrapolated" in cube and cube["extrapolated"].values[at]:
        text += "†"
    differs = f"{name}_differs" in cube and bool(cube[f"{name}_differs"].values[at])
    return Cell(text + "§" * differs, band, differs)
