"""A cube's arrays as labelled datasets, with what a reader needs in order to trust each cell."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from ctm_pipeline.base.variables import MEANINGS, estimate_of
from ctm_pipeline.cubes.axes import Axis
from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.dataset import Dataset
from ctmcore.data.response import Response
from ctmcore.distributions.distribution import FLAGS
from ctmcore.figures.request import Arrays
from ctmcore.figures.statistics import statistics_among

EMPTY = "no rows of the data lie in this cell"
THIN = "the effective sample size is below {:g}"

# A few flagged fits among many hardly move a cell. `flagged` counts them all the same.
_NOTABLE_SHARE = 0.05
_TRAILING = {"extrapolated": "quantile", "flagged": "flag"}
_FLAG_WORDS = {
    "not_converged": "rest on fits that did not converge",
    "too_little_data": "rest on fits with too little data",
    "extrapolated": "rest on fits that extrapolate, to covariates outside the data or with much "
    "probability beyond the observed responses",
    "effect_unidentified": "rest on fits in which a shift term does not vary",
    "flat_tail": "rest on fits with a flat tail, whose outer quantiles and mean are unreliable",
}


def labelled(
    cube: Cube, arrays: Arrays, terms: tuple[str, ...], dataset: Dataset
) -> dict[str, xr.Dataset]:
    """The cube and its contrasts, by their paths in results.zarr."""
    arrays = arrays | {"extrapolated": _extrapolated(arrays["value"], dataset.response)}
    attributes: dict[str, Any] = {"kind": cube.spec.kind}
    if cube.at:
        attributes["at"] = {name: None if at != at else at for name, at in cube.at.items()}
    if cube.spec.kind != "profile":
        attributes["rows_averaged"] = int(arrays["fits"].max())
        attributes["rows_sampled"] = cube.is_sampled
    if cube.members is not None:
        arrays |= _domain_sizes(cube, cube.members, dataset)
        attributes["rows_in_no_cell"] = int(np.count_nonzero(cube.members.sum(axis=0) == 0))

    points = {each.dim: each.points for each in cube.request.statistics if each.dim}
    labels = {
        dim: np.array(values, dtype=object if any(isinstance(v, str) for v in values) else float)
        for dim, values in (points | {"term": terms, "flag": FLAGS}).items()
    }
    groups = {cube.path(): _dataset(arrays, cube.axes, labels, attributes)}
    figures = cube.request.figures(arrays)
    for contrast in cube.request.contrasts:
        axis = cube.axes[contrast.axis]
        differences = {
            name: array for (group, name), array in figures.items() if group == contrast.name
        }
        if "thin" in arrays:
            rows, thin = (contrast.sides(arrays[name]) for name in ("rows", "thin"))
            differences["rows"] = np.asarray(rows.sum(axis=0))
            differences |= _doubts(cube, rows.min(axis=0) == 0, thin.any(axis=0))
        level, minus = axis.values[[contrast.first, contrast.second]].tolist()
        about = attributes | {"column": axis.column, "level": level, "minus": minus}
        others = tuple(other for other in cube.axes if other is not axis)
        groups[cube.path(contrast.name)] = _dataset(differences, others, labels, about)
    return groups


def with_levels(cube: xr.Dataset, levels: tuple) -> xr.Dataset:
    """An ordinal cube whose quantiles are levels; their positions move to `code`."""
    names = [str(name) for name in cube.data_vars if estimate_of(name) == "value"]
    cube = cube.rename({name: name.replace("value", "code") for name in names})
    choices = np.array([*levels, ""], dtype=object)
    for name in names:
        if name != "value_se":
            codes = cube[name.replace("value", "code")]
            # A band between two levels is widened to hold both.
            whole = np.floor(codes.values) if name.endswith("lower") else np.ceil(codes.values)
            positions = np.nan_to_num(whole.clip(0, len(levels) - 1), nan=-1).astype(int)
            cube[name] = (codes.dims, choices[positions], dict(codes.attrs))
    cube["code"].attrs["long_name"] = MEANINGS["code"]
    return cube[sorted(cube.data_vars, key=lambda name: name not in names)]


def cautions(name: str, cube: xr.Dataset) -> Iterator[str]:
    """What a reader of this cube should be told."""
    is_notable = cube["flagged"] > _NOTABLE_SHARE * cube["fits"]
    counts = {
        words: np.count_nonzero(is_notable.sel(flag=flag)) for flag, words in _FLAG_WORDS.items()
    }
    beyond = np.count_nonzero(cube["extrapolated"].any("quantile"))
    counts["have a quantile beyond the observed responses, which is an extrapolation"] = beyond
    if "mean" in cube:
        counts["have a tail too heavy for a finite mean"] = np.count_nonzero(np.isinf(cube["mean"]))
    if "rows" in cube:
        empty = np.count_nonzero(cube["rows"] == 0)
        counts["hold no rows, and so have no estimate"] = empty
        counts["are thin, with few effective rows"] = np.count_nonzero(cube["thin"]) - empty
    for words, count in counts.items():
        if count:
            yield f"Cube {name}: {count:,} of {cube['fits'].size:,} cells {words}."
    if outside := cube.attrs.get("rows_in_no_cell"):
        yield f"Cube {name}: {outside:,} rows lie in no cell; a value is missing or off its axis."


def _dataset(
    arrays: Arrays, axes: tuple[Axis, ...], labels: Arrays, attributes: dict[str, Any]
) -> xr.Dataset:
    dims = [axis.name for axis in axes]
    statistics = statistics_among(arrays)
    trailing = _TRAILING | {each.variable: each.dim for each in statistics if each.dim}
    meanings = MEANINGS | {each.variable: each.meaning for each in statistics}
    dataset = xr.Dataset(
        {
            name: (
                [*dims, *filter(None, [trailing.get(name)])],
                array,
                {"long_name": meanings[name]},
            )
            for name, array in arrays.items()
        },
        attrs={"axes": dims, **attributes},
    )
    for axis in axes:
        about = {"column": axis.column, "long_name": axis.label}
        dataset.coords[axis.name] = (axis.name, axis.values, about)
        if axis.breaks is not None:
            dataset.coords[f"{axis.name}_from"] = (axis.name, axis.breaks[:-1])
            dataset.coords[f"{axis.name}_to"] = (axis.name, axis.breaks[1:])
    return dataset.assign_coords({name: labels[name] for name in labels if name in dataset.dims})


def _extrapolated(quantiles: np.ndarray, response: Response) -> np.ndarray:
    if response.kind == "ordinal":
        return np.zeros(quantiles.shape, dtype=bool)
    least, most = response.range
    return (quantiles < least) | (quantiles > most)


def _domain_sizes(cube: Cube, members: sparse.csr_array, dataset: Dataset) -> Arrays:
    shape, weights = cube.request.shape, dataset.row_weights / dataset.row_weights.max()
    rows = np.diff(members.indptr).astype(np.int64).reshape(shape)
    total, squares = ((members @ summed).reshape(shape) for summed in (weights, weights**2))
    effective = np.divide(total**2, squares, out=np.zeros(shape), where=rows > 0)
    doubts = _doubts(cube, rows == 0, effective < cube.spec.min_rows)
    return {"rows": rows, "effective_rows": effective, **doubts}


def _doubts(cube: Cube, is_empty: Any, is_thin: Any) -> Arrays:
    reason = np.where(is_empty, EMPTY, np.where(is_thin, THIN.format(cube.spec.min_rows), ""))
    return {"thin": np.asarray(is_thin | is_empty), "reason": reason.astype(object)}
