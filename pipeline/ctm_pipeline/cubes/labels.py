"""A cube's arrays as labelled datasets, with what a reader needs in order to trust each cell."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from ctm_pipeline.base.variables import FIGURES, MEANINGS
from ctm_pipeline.cubes.axes import Axis
from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.cubes.figures import FLAGS, Arrays
from ctm_pipeline.dataset import Dataset
from ctmcore.data.response import Response

EMPTY = "no rows of the data lie in this cell"
THIN = "the effective sample size is below {:g}"

# A few flagged fits among many hardly move a cell. `flagged` counts them all the same.
_NOTABLE_SHARE = 0.05
_TRAILING = {**FIGURES, "extrapolated": ("quantile",), "flagged": ("flag",)}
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
    if cube.cell_of is not None:
        arrays |= _domain_sizes(cube, cube.cell_of, dataset)
        attributes["rows_in_no_cell"] = int(np.count_nonzero(cube.cell_of < 0))

    labels = {
        "quantile": np.array(cube.request.quantiles),
        "threshold": np.array(cube.request.thresholds, dtype=object if cube.is_ordinal else float),
        "term": np.array(terms, dtype=object),
        "flag": np.array(FLAGS, dtype=object),
    }
    groups = {cube.path: _dataset(arrays, cube.axes, labels, attributes)}
    figures = cube.figures(arrays)
    for contrast in cube.contrasts:
        path, axis = cube.contrast_path(contrast), cube.axes[contrast.axis]
        differences = {name: array for (group, name), array in figures.items() if group == path}
        if "thin" in arrays:
            pair = [contrast.first, contrast.second]
            rows, thin = (arrays[name].take(pair, contrast.axis) for name in ("rows", "thin"))
            differences["rows"] = np.asarray(rows.sum(contrast.axis))
            differences |= _doubts(cube, rows.min(contrast.axis) == 0, thin.any(contrast.axis))
        level, minus = axis.values[[contrast.first, contrast.second]].tolist()
        about = attributes | {"column": axis.column, "level": level, "minus": minus}
        others = tuple(other for other in cube.axes if other is not axis)
        groups[path] = _dataset(differences, others, labels, about)
    return groups


def with_levels(cube: xr.Dataset, levels: tuple) -> xr.Dataset:
    """An ordinal cube whose quantiles are levels; their positions move to `code`."""
    names = [str(name) for name in cube.data_vars if str(name).split("_")[0] == "value"]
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
    dataset = xr.Dataset(
        {
            name: ([*dims, *_TRAILING.get(name, ())], array, {"long_name": MEANINGS[name]})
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


def _domain_sizes(cube: Cube, cell_of: np.ndarray, dataset: Dataset) -> Arrays:
    inside = cell_of >= 0
    weights = dataset.row_weights[inside] / dataset.row_weights.max()
    rows, total, squares = (
        np.bincount(cell_of[inside], summed, cube.size).reshape(cube.shape)
        for summed in (None, weights, weights**2)
    )
    effective = np.divide(total**2, squares, out=np.zeros(cube.shape), where=rows > 0)
    doubts = _doubts(cube, rows == 0, effective < cube.spec.min_rows)
    return {"rows": rows, "effective_rows": effective, **doubts}


def _doubts(cube: Cube, is_empty: Any, is_thin: Any) -> Arrays:
    reason = np.where(is_empty, EMPTY, np.where(is_thin, THIN.format(cube.spec.min_rows), ""))
    return {"thin": np.asarray(is_thin | is_empty), "reason": reason.astype(object)}
