"""A small table of a cube: some of its cells, and some of the figures in each."""

import math
from collections.abc import Callable, Iterator
from itertools import islice, pairwise

import numpy as np
import xarray as xr

from ctm_pipeline.report.parts import Cell, Table, formatter, level_name, percent, spread
from ctm_pipeline.report.study import Study

_MOST_ROWS = 24
_MOST_QUANTILES = 5
_MOST_THRESHOLDS = 4
_MARKS = {"†": "† Beyond the observed responses: an extrapolation.", "‡": "‡ Rests on few rows."}

Column = tuple[str, list[Cell | str]]


def cube_table(study: Study, cube: xr.Dataset) -> Table:
    axes = list(cube.attrs["axes"])
    numeric = [axis for axis in axes if cube[axis].dtype.kind in "iuf"]
    cells = math.prod(cube.sizes[axis] for axis in axes)
    most = {"quantile": _MOST_QUANTILES, "threshold": _MOST_THRESHOLDS, "term": 3}
    if cells > _MOST_ROWS / 2:
        factors = math.prod(cube.sizes[axis] for axis in axes if axis not in numeric)
        most |= dict.fromkeys(
            numeric, 7 if len(axes) == 1 else 5 if factors < 5 and len(numeric) < 2 else 3
        )
    shown = cube.isel(
        {dim: spread(cube.sizes[dim], n) for dim, n in most.items() if dim in cube.dims}
    )

    places = list(islice(np.ndindex(*(shown.sizes[axis] for axis in axes)), _MOST_ROWS))
    columns: list[Column] = []
    for depth, axis in enumerate(axes):
        # A level is written once for its run of rows.
        names = [level_name(shown[axis].values[place[depth]]) for place in places]
        repeats = [False] + [a[: depth + 1] == b[: depth + 1] for a, b in pairwise(places)]
        columns.append(
            (
                cube[axis].attrs["long_name"],
                [n * (not r) for n, r in zip(names, repeats, strict=True)],
            )
        )
    columns += _figures(study, shown, places)
    if "rows" in cube:
        columns.append(("Rows", [f"{shown['rows'].values[place]:,}" for place in places]))

    rows = list(zip(*(column for _, column in columns), strict=True))
    notes = [f"Quantiles of {study.response}." if "minus" not in cube.attrs else "Differences."]
    if study.is_ordinal and "minus" in cube.attrs:
        notes = ["Quantiles differ by this many levels."]
    if "value_lower" in cube:
        notes.append(f"Below each estimate is its {study.band} interval.")
    notes += [
        note
        for mark, note in _MARKS.items()
        if any(isinstance(cell, Cell) and mark in cell.text for row in rows for cell in row)
    ]
    if len(places) < cells or any(shown.sizes[dim] < cube.sizes[dim] for dim in shown.dims):
        notes.append("This is an excerpt; “ctm export” writes the whole table.")
    return Table([name for name, _ in columns], rows, " ".join(notes), keys=len(axes))


def _figures(study: Study, cube: xr.Dataset, places: list[tuple[int, ...]]) -> Iterator[Column]:
    def column(name: str, write: Callable[..., str], *last: int) -> list[Cell | str]:
        cells: list[Cell | str] = []
        for place in places:
            at = (*place, *last)
            text, band = write(cube[name].values[at]), ""
            if f"{name}_lower" in cube and text != "–":
                lower, upper = (
                    write(cube[f"{name}_{end}"].values[at]) for end in ("lower", "upper")
                )
                band = "no interval" if lower == "–" else f"{lower} to {upper}"
            if text != "–":
                text += "†" * bool(
                    name == "value" and "extrapolated" in cube and cube["extrapolated"].values[at]
                )
                text += "‡" * bool("thin" in cube and cube["thin"].values[place])
            cells.append(Cell(text, band))
        return cells

    is_level = cube["value"].dtype.kind not in "iuf"
    write: Callable[..., str] = (
        (lambda level: level or "–") if is_level else formatter(cube["value"])
    )
    for position, p in enumerate(cube["quantile"].values):
        yield "Median" if p == 0.5 else f"{100 * p:g}%", column("value", write, position)
    if "mean" in cube:
        yield "Mean", column("mean", formatter(cube["mean"]))
    for position, threshold in enumerate(cube["threshold"].values if "exceedance" in cube else ()):
        yield f"Above {level_name(threshold)}", column("exceedance", percent, position)
    for position, term in enumerate(cube["term"].values if "effect" in cube else ()):
        yield f"Shift: {term}", column("effect", formatter(cube["effect"]), position)
