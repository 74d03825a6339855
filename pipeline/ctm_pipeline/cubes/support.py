"""What each cell of each cube rests on. With it, `ctm publish` needs no data file.

An atom is a group of rows that no cube tells apart. Every cell is a union of atoms, so atoms show
which cells add up to which others, also where two cubes use different columns.
"""

from collections.abc import Collection

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.dataset import Dataset
from ctmcore.data.columns import members_of
from ctmcore.data.designs import Design
from ctmcore.figures.patterns import is_factor
from ctmcore.figures.populations import cross

# A normal distribution's quartiles lie this many standard deviations apart.
_QUARTILES_APART = 1.349


def support(
    cubes: Collection[Cube], analysis: Analysis, dataset: Dataset, design: Design | None
) -> dict[str, xr.Dataset]:
    """Groups for results.zarr. In each, the cells of a cube lie along one dimension.

    `lowest` and `highest` are the responses with `rows_beyond_quantile` of the cell past them.
    """
    responses, beyond = dataset.response.known_ends, analysis.publish.rows_beyond_quantile
    atom, groups = _atoms([cube for cube in cubes if _describes_rows(cube, dataset)], dataset), {}
    _, first_rows, sizes = np.unique(atom, return_index=True, return_counts=True)
    units = _units(dataset, design)
    for cube in cubes:
        members, cells = _rows_behind(cube, dataset)
        rows = np.diff(members.indptr)
        psus = np.diff((members @ units).indptr)
        lowest, highest = _inner_range(members, responses, beyond)
        arrays = {"rows": np.minimum(rows, _rows_at(cube, dataset)), "psus": psus}
        arrays |= {"lowest": lowest, "highest": highest}
        group = xr.Dataset({name: ("cell", array[cells]) for name, array in arrays.items()})
        if _describes_rows(cube, dataset):
            atoms = members[:, first_rows]
            group = group.assign(atoms=("entry", atoms.indices), starts=("start", atoms.indptr))
        groups[f"support/{cube.name}"] = group
    groups["atoms"] = xr.Dataset({"rows": ("atom", sizes)}, attrs={"floor": _floor(responses)})
    return groups


def _describes_rows(cube: Cube, dataset: Dataset) -> bool:
    """A cube over every covariate, all of them factors, is a domain cube in all but name."""
    is_whole = set(cube.spec.over) == set(dataset.X) and bool(cube.axes)
    is_whole = is_whole and all(is_factor(dataset.X[column]) for column in cube.spec.over)
    return cube.spec.kind == "domain" or is_whole


def _atoms(cubes: list[Cube], dataset: Dataset) -> np.ndarray:
    """The number of each row's atom."""
    atom = np.zeros(len(dataset), dtype=np.int64)
    for axis in (axis for cube in cubes for axis in cube.axes):
        atom = pd.factorize(atom * (len(axis) + 1) + axis.locate(dataset) + 1)[0]
    return atom


def _rows_behind(cube: Cube, dataset: Dataset) -> tuple[sparse.csr_array, np.ndarray]:
    """Sets of rows (sets × rows of the data), and the number of each cell's set.

    A model is smooth along a numeric axis, so a cell that is no domain rests on all the rows that
    share its levels of the factors.
    """
    if cube.members is not None:
        return cube.members, np.arange(cube.size)
    factors = [axis for axis in cube.axes if is_factor(dataset.X[axis.column])]
    positions = [axis.locate(dataset) for axis in factors]
    members = cross(positions, tuple(map(len, factors)), np.ones(len(dataset), bool), False)
    shape = [len(axis) if axis in factors else 1 for axis in cube.axes]
    sets = np.arange(members.shape[0]).reshape(shape)
    return members, np.broadcast_to(sets, cube.request.shape).ravel()


def _rows_at(cube: Cube, dataset: Dataset) -> int:
    """The rows of the rarest level at which the cube holds a factor fixed."""
    fixed = {column: at for column, at in cube.at.items() if isinstance(at, str)}
    counts = (int((dataset.X[column] == at).sum()) for column, at in fixed.items())
    return min(counts, default=len(dataset))


def _units(dataset: Dataset, design: Design | None) -> sparse.csr_array:
    """Rows × PSUs. Where the data name no PSUs, replicate weights may show them."""
    units = own = np.arange(len(dataset))
    if (clusters := dataset.design.clusters()) is not None:
        units = clusters[dataset.design.analyzed]
    elif design is not None:
        units = np.where(design.units < 0, design.units.max() + 1 + own, design.units)
    return members_of(units, units.max() + 1).T.tocsr()


def _inner_range(members: sparse.csr_array, responses: np.ndarray, beyond: int) -> np.ndarray:
    """Two rows of limits, which are NaN for a cell with too few rows to have any."""
    starts, rows = members.indptr[:-1], np.diff(members.indptr)
    values = responses[members.indices]
    values = values[np.lexsort((values, np.repeat(np.arange(len(rows)), rows)))]
    places = np.where(rows > beyond, [starts + beyond, starts + rows - 1 - beyond], -1)
    return np.append(values, np.nan)[places]


def _floor(responses: np.ndarray) -> float:
    """The least size against which an error in the response's units is judged.

    Zero is an ordinary value of a z-score or a balance, and an estimate near it is no less
    precise than any other. Where a tenth of the responses are negative, the floor is their spread.
    """
    tenth, lower, upper = np.quantile(responses, [0.1, 0.25, 0.75])
    return float(upper - lower) / _QUARTILES_APART if tenth < 0 else 0.0
