"""From [cubes.NAME] and the data to a Cube, refusing what cannot be computed."""

from collections.abc import Sequence
from math import isfinite, prod
from typing import Any

import numpy as np
import pandas as pd

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.analysis.cubes import MAX_CELLS, MAX_FIGURES, MAX_QUERIES, CubeSpec
from ctm_pipeline.base.section import nearest_or_choices
from ctm_pipeline.base.variables import axis_names
from ctm_pipeline.cubes.axes import Axis, typed_value
from ctm_pipeline.cubes.cube import Contrast, Cube
from ctm_pipeline.cubes.figures import Request
from ctm_pipeline.dataset import Dataset
from ctm_pipeline.tables import ColumnInfo
from ctmcore.base.errors import InputError
from ctmcore.figures.patterns import Patterns, typical_value

# Unless `rows` is given, a cube's cells share this many queries, within the bounds for one cell.
QUERY_BUDGET = {"partial": 100_000, "domain": 200_000}
FEWEST_ROWS = 100
MOST_PARTIAL_ROWS = 1_000
MAX_STORED_QUERIES = 250_000


def resolve_cubes(analysis: Analysis, dataset: Dataset) -> dict[str, Cube]:
    cubes: dict[str, Cube] = {}
    for name, spec in analysis.cubes.items():
        try:
            if name.casefold() in map(str.casefold, cubes):
                raise InputError("some file systems cannot tell its name from another cube's")
            if spec.store_weights:
                analysis.model.require_row_weights()
            cubes[name] = _resolve(name, analysis, dataset)
        except InputError as error:
            raise InputError(f"[cubes.{name}]: {error}") from None
    return cubes


def _resolve(name: str, analysis: Analysis, dataset: Dataset) -> Cube:
    spec = analysis.cubes[name]
    names = axis_names(list(spec.over))
    axes = tuple(
        Axis.resolve(axis_name, column, axis, dataset)
        for axis_name, (column, axis) in zip(names, spec.over.items(), strict=True)
    )
    request = _request(spec, analysis, dataset)
    size = prod(len(axis) for axis in axes)
    _refuse_beyond(size, MAX_CELLS, "cells", "Take fewer axes or larger steps")
    figures = size * (len(request.quantiles) + len(request.thresholds))
    _refuse_beyond(figures, MAX_FIGURES, "figures", "Take fewer cells, quantiles or thresholds")

    weights = dataset.row_weights
    at = {column: typed_value(column, given, dataset) for column, given in spec.at.items()}
    free = [column for column in dataset.X if column not in spec.over and column not in at]
    if spec.kind == "profile":
        at |= {column: typical_value(dataset.X[column], weights) for column in free}
        free = []

    cell_of = _domains(axes, dataset.X) if spec.kind == "domain" else None
    if cell_of is None:
        patterns = Patterns.find(dataset.X[free], np.zeros(len(dataset), dtype=np.int8))
        most = int(np.clip(QUERY_BUDGET["partial"] // size, FEWEST_ROWS, MOST_PARTIAL_ROWS))
    else:
        patterns = Patterns.find(dataset.X, cell_of)
        most = _domain_rows(patterns)
    sample = patterns.bounded(spec.rows or most, weights)
    if cell_of is None:
        starts = np.arange(size + 1) * len(sample)
    else:
        starts = np.searchsorted(sample.cell, np.arange(size + 1))
    _refuse_beyond(starts[-1], MAX_QUERIES, "rows to predict", "Take fewer cells or `rows`")
    if spec.store_weights:
        advice = "Take fewer cells or `rows`, or leave out store_weights"
        _refuse_beyond(starts[-1], MAX_STORED_QUERIES, "rows of weights to store", advice)

    base = dataset.X.take(sample.first).reset_index(drop=True)
    for column, value in at.items():
        base[column] = pd.Series([value] * len(base), dtype=base[column].dtype)
    return Cube(
        name=name,
        spec=spec,
        axes=axes,
        request=request,
        contrasts=tuple(_contrast(contrast, spec, axes, dataset) for contrast in spec.contrasts),
        base=base,
        pool=sample.pool,
        base_weights=sample.pool @ weights,
        starts=starts,
        at=at,
        is_sampled=len(sample) < len(patterns),
        is_ordinal=dataset.response.kind == "ordinal",
        cell_of=cell_of,
    )


def _request(spec: CubeSpec, analysis: Analysis, dataset: Dataset) -> Request:
    response, info = dataset.response, dataset.columns[analysis.data.response.name]
    if response.levels and spec.mean:
        raise InputError("an ordinal response has no mean; its exceedances describe it in full")
    # The mean of right-censored times rests on a tail that nobody has seen.
    mean = bool(np.isfinite(response.upper).all()) if spec.mean is None else spec.mean
    thresholds = typed_thresholds(spec.thresholds, info) or response.levels[:-1]
    # Effects that are the same in every cell have their own table.
    effects = analysis.model.traits.varying_effects
    return Request(spec.quantiles, thresholds, mean and not response.levels, effects)


def typed_thresholds(thresholds: Sequence[Any], response: ColumnInfo) -> tuple:
    """Thresholds as numbers or, for an ordinal response, as its levels."""
    return tuple(_threshold(given, response) for given in thresholds)


def _threshold(given: Any, response: ColumnInfo) -> str | float:
    if not response.is_factor:
        if isinstance(given, str | bool) or not isfinite(given):
            raise InputError(f"the response is numeric, and the threshold {given!r} is no number")
        return float(given)
    if (level := response.level(given)) is None:
        hint = nearest_or_choices(str(given), response.levels)
        raise InputError(f"the threshold {given!r} is not a level of the response. {hint}")
    return level


def _refuse_beyond(count: int, limit: int, what: str, advice: str) -> None:
    if count > limit:
        raise InputError(f"it has {count:,} {what}, and the limit is {limit:,}. {advice}.")


def _domains(axes: tuple[Axis, ...], X: pd.DataFrame) -> np.ndarray:
    """Each row's cell; -1 if it lies in none."""
    cell = np.zeros(len(X), dtype=np.int64)
    for axis in axes:
        position = axis.locate(X[axis.column])
        cell = np.where((cell >= 0) & (position >= 0), cell * len(axis) + position, -1)
    if not (cell >= 0).any():
        raise InputError("no row of the data lies in any of its cells")
    return cell


def _domain_rows(patterns: Patterns) -> int:
    """The largest bound on one cell that keeps the cube within its budget."""
    counts = np.sort(np.unique(patterns.cell, return_counts=True)[1])
    left = QUERY_BUDGET["domain"] - (np.cumsum(counts) - counts)
    even_shares = left // np.arange(len(counts), 0, -1)
    return max(FEWEST_ROWS, int(even_shares.max()))


def _contrast(name: str, spec: CubeSpec, axes: tuple[Axis, ...], dataset: Dataset) -> Contrast:
    ((column, values),) = spec.contrasts[name].items()
    number = list(spec.over).index(column)
    first, second = (axes[number].position(given, dataset) for given in values)
    if first == second:
        raise InputError(f"the contrast {name!r} compares {values[0]!r} with itself")
    return Contrast(name, number, first, second)
