"""What each cell of each cube rests on. With it, `ctm publish` needs no data file.

An atom is a group of rows that no cube tells apart. Every cell is a union of atoms, so atoms show
which cells add up to which others, also where two cubes use different columns. These atoms have
nothing to do with those of a likelihood.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ctm_pipeline.analysis.publish import PublishSpec
from ctm_pipeline.cubes.axes import Axis
from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.dataset import Dataset
from ctmcore.data.columns import distinct_rows, members_of
from ctmcore.figures.populations import cross

MAX_ATOMS = 250_000

# A normal distribution's quartiles lie this many standard deviations apart.
_QUARTILES_APART = 1.349


@dataclass(frozen=True, eq=False)
class Witnesses:
    """The few rows of each atom that the rules need: its extremes, and rows from several PSUs.

    `positions` holds the rows' positions on each axis, and `units` their PSUs. Within an atom,
    `counts` adds up to the number of rows that the atom has in the data.
    """

    positions: list[np.ndarray]
    responses: np.ndarray
    units: np.ndarray
    counts: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            [np.concatenate(each) for each in zip(*(p.positions for p in parts), strict=True)],
            np.concatenate([part.responses for part in parts]),
            np.concatenate([part.units for part in parts]),
            np.concatenate([part.counts for part in parts]),
        )

    @cached_property
    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        """The first row of each atom, and each row's atom."""
        return distinct_rows([np.zeros(len(self.counts), np.int8), *self.positions])

    def fewest(self, rules: PublishSpec) -> Self:
        """Of each atom, only the outermost responses and one row from each of a few PSUs."""
        (first, atom), order = self.atoms, np.argsort(self.responses)
        ranks = np.empty_like(atom)
        ranks[order] = _ranks_within(atom[order])
        is_kept = (
            np.minimum(ranks, np.bincount(atom)[atom] - 1 - ranks) <= rules.rows_beyond_quantile
        )
        in_new_unit = distinct_rows([atom, self.units])[0]
        is_kept[in_new_unit[_ranks_within(atom[in_new_unit]) < rules.min_psus]] = True
        # The first row of an atom is always kept, and stands for those that are not.
        counts = self.counts.copy()
        counts[first] += np.bincount(atom, self.counts * ~is_kept).astype(np.int64)
        positions = [each[is_kept] for each in self.positions]
        return type(self)(positions, self.responses[is_kept], self.units[is_kept], counts[is_kept])


def dividing_axes(cube: Cube, rules: PublishSpec) -> list[Axis]:
    """The axes along which cells rest on different rows.

    A model is smooth along a scale of numbers, so there a cell rests on all the rows that share its
    levels of the other axes.
    """
    if rules.exempts(cube.spec.estimator):
        return []
    if cube.spec.has_domains:
        return list(cube.axes)
    return [
        a for a in cube.axes if a.values.dtype == object or cube.spec.over[a.column] == "levels"
    ]


def support(
    cubes: Collection[Cube], rules: PublishSpec, dataset: Dataset, witnesses: Witnesses
) -> dict[str, xr.Dataset]:
    """Groups for results.zarr. `witnesses` has positions on each cube's `dividing_axes` in turn.

    In a cube's group, the cells lie along one dimension. `psus` is counted only up to `min_psus`.
    `lowest` and `highest` are the responses with `rows_beyond_quantile` of the cell past them.
    """
    groups = {"atoms": xr.Dataset(attrs={"floor": _floor(dataset.response.known_ends)})}
    first, atom = witnesses.atoms
    if len(first) > MAX_ATOMS:
        return groups
    groups["atoms"]["rows"] = ("atom", np.bincount(atom, witnesses.counts).astype(np.int64))
    unit = pd.factorize(witnesses.units)[0]
    units, positions = members_of(unit, unit.max() + 1).T.tocsr(), iter(witnesses.positions)
    for cube in cubes:
        axes = dividing_axes(cube, rules)
        own, shape = [next(positions) for _ in axes], tuple(map(len, axes))
        members = cross(own, shape, np.ones(len(atom), dtype=bool), cube.spec.margins)
        lowest, highest = _inner_range(members, witnesses.responses, rules.rows_beyond_quantile)
        by_set = {
            "rows": np.minimum(members @ witnesses.counts, _rows_at(cube, dataset)).astype(int),
            "psus": np.minimum(np.diff((members @ units).indptr), rules.min_psus),
            "lowest": lowest,
            "highest": highest,
        }
        sets = np.arange(members.shape[0]).reshape([len(a) if a in axes else 1 for a in cube.axes])
        cells = np.broadcast_to(sets, cube.request.shape).ravel()
        group = xr.Dataset({name: ("cell", array[cells]) for name, array in by_set.items()})
        if len(axes) == len(cube.axes) and _describes_rows(cube, dataset):
            atoms = members[:, first]
            group = group.assign(atoms=("entry", atoms.indices), starts=("start", atoms.indptr))
        groups[f"support/{cube.name}"] = group
    return groups


def _describes_rows(cube: Cube, dataset: Dataset) -> bool:
    """A cube over the levels of every covariate is a domain cube in all but name."""
    return cube.spec.has_domains or set(cube.spec.over) == set(dataset.X)


def _ranks_within(groups: np.ndarray) -> np.ndarray:
    return pd.Series(groups).groupby(groups, sort=False).cumcount().to_numpy()


def _rows_at(cube: Cube, dataset: Dataset) -> int:
    """The rows of the rarest level at which the cube holds a factor fixed."""
    summary = dataset.summary
    counts = (
        summary.level_counts[column][summary.columns[column].levels.index(at)]
        for column, at in cube.at.items()
        if isinstance(at, str)
    )
    return min(counts, default=summary.rows_used)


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
