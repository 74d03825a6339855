"""The rules of [publish]: for each figure of each cube, whether it is withheld and why."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import product

import numpy as np
import xarray as xr
from scipy import sparse

from ctm_pipeline.base.variables import DIRECT
from ctm_pipeline.publication.complements import complements, small_remainders
from ctm_pipeline.results.reliability import numbers_of, rests_on_model, variation
from ctm_pipeline.results.results import Results
from ctmcore.base.errors import InputError
from ctmcore.figures.statistics import Statistic, statistics_among

MAX_PUBLISHED_CELLS = 100_000

# Figures that rest on the rows to one side of a line, with the variables that give those rows'
# share. The first that a cube has is used: a poverty gap is never above the poverty rate.
_SHARES_OF_ROWS = {
    "exceedance": ("exceedance",),
    "poverty_rate": ("poverty_rate",),
    "poverty_gap": ("poverty_rate", "poverty_gap"),
}
# A total is a mean times a size, so any two of these give the third. In each triple, if the first
# figure is withheld and the second is published, then the third is withheld.
_PRODUCTS = (
    ("mean", "total", "total"),
    ("total", "mean", "population_size"),
    ("population_size", "mean", "total"),
)


class Reason(IntEnum):
    """Why a figure is withheld. The first reason that applies is the one that is kept."""

    NONE = 0
    FEW_ROWS = 1
    FEW_PSUS = 2
    COMPLEMENT = 3
    NO_ESTIMATE = 4
    TAIL = 5
    IMPRECISE = 6


@dataclass(eq=False)
class Cells:
    """The cells of one cube in a flat list, with the reason that withholds each as a whole."""

    cube: xr.Dataset
    support: xr.Dataset
    atom_count: int
    reasons: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.reasons = np.zeros(self.support.sizes["cell"], dtype=np.uint8)

    @cached_property
    def atoms(self) -> sparse.csr_array | None:
        """Cells × atoms, if the figures are those of the rows in each cell."""
        if "atoms" not in self.support:
            return None
        atoms, starts = self.support["atoms"].values, self.support["starts"].values
        shape = len(self.reasons), self.atom_count
        return sparse.csr_array((np.ones(len(atoms)), atoms, starts), shape)

    def tables(self) -> Iterator[sparse.csr_array]:
        """The inner cells, and each kind of margin: sets of cells that do not overlap."""
        assert self.atoms is not None
        shape = [self.cube.sizes[axis] for axis in self.cube.attrs["axes"]]
        numbers = np.arange(len(self.reasons)).reshape(shape)
        parts = (
            [slice(-1), slice(-1, None)] if self.cube.attrs["cube"]["margins"] else [slice(None)]
        )
        for chosen in product(parts, repeat=len(shape)):
            yield self.atoms[np.ravel(numbers[chosen])]

    def flat(self, array: xr.DataArray) -> np.ndarray:
        """Cells × points, such as the probabilities of quantiles."""
        return array.values.reshape(len(self.reasons), -1)

    def is_inner(self, values: np.ndarray) -> np.ndarray:
        """Whether enough of the cell's rows lie at or beyond each value, on both sides."""
        lowest, highest = (self.support[end].values[:, None] for end in ("lowest", "highest"))
        return (lowest <= values) & (values <= highest)

    def straddles(self, horizon: float) -> np.ndarray:
        """Whether enough of the cell's rows lie below the horizon, and enough reach it.

        Only the rows below set a restricted mean apart from the horizon, and only those above set
        it apart from the mean.
        """
        return self.is_inner(np.array(horizon)) & (self.support["lowest"].values[:, None] < horizon)


@dataclass(eq=False)
class Figure:
    """One variable of a cube, with a reason for each cell and point."""

    cells: Cells
    statistic: type[Statistic]
    estimator: str
    reasons: np.ndarray


@dataclass(frozen=True)
class Decision:
    """`reasons` and `has_interval` have the shape of the cube's variable."""

    reasons: xr.DataArray
    has_interval: xr.DataArray


def decide(results: Results) -> dict[str, dict[str, Decision]]:
    """By the name of the cube, then of the variable."""
    rows = results.groups["atoms"]["rows"].values
    cubes = {name: _cells(results, name, len(rows)) for name in results.cubes}
    if (count := sum(len(cells.reasons) for cells in cubes.values())) > MAX_PUBLISHED_CELLS:
        raise InputError(
            f"The run has {count:,} cells, and a publication holds at most "
            f"{MAX_PUBLISHED_CELLS:,}. Publish an analysis with fewer or smaller cubes."
        )
    _protect_cells(list(cubes.values()), rows, results.analysis.publish.min_rows)
    figures = {name: dict(_figures(results, cells)) for name, cells in cubes.items()}
    _protect_figures(list(figures.values()), rows)
    return {name: dict(_decisions(own)) for name, own in figures.items()}


def _cells(results: Results, name: str, atom_count: int) -> Cells:
    rules, support = results.analysis.publish, results.groups[f"support/{name}"]
    cells = Cells(results.cubes[name], support, atom_count)
    _add(cells.reasons, support["rows"].values < rules.min_rows, Reason.FEW_ROWS)
    _add(cells.reasons, support["psus"].values < rules.min_psus, Reason.FEW_PSUS)
    return cells


def _protect_cells(cubes: list[Cells], rows: np.ndarray, least: int) -> None:
    """All cubes count together, since every estimator comes close to the direct one."""
    cubes = [cells for cells in cubes if cells.atoms is not None]
    if cubes:
        tables = [table for cells in cubes for table in cells.tables()]
        columns = [(cells, cells.reasons) for cells in cubes]
        _protect(columns, rows, small_remainders(tables, rows, least))


def _figures(results: Results, cells: Cells) -> Iterator[tuple[str, Figure]]:
    cube = cells.cube
    # A survey bootstrap's band surrounds the direct estimate too, and so gives that away. The
    # direct estimate is never printed, but the band is published only if it could be.
    shows_direct = cube.attrs.get("bootstrap", {}).get("kind", "parametric") != "parametric"
    for statistic in statistics_among(cube.data_vars):
        estimators = {"": cube.attrs["estimator"]}
        if shows_direct and cube.attrs["kind"] == "domain" and statistic.variable + DIRECT in cube:
            estimators[DIRECT] = "direct"
        for ending, estimator in estimators.items():
            reasons = _own_reasons(results, cells, statistic, ending, estimator)
            yield statistic.variable + ending, Figure(cells, statistic, estimator, reasons)


def _own_reasons(
    results: Results, cells: Cells, statistic: type[Statistic], ending: str, estimator: str
) -> np.ndarray:
    """Why each figure is withheld on its own account. `ending` is "" or that of a direct figure."""
    rules, cube = results.analysis.publish, cells.cube
    values = cells.flat(numbers_of(cube, statistic.variable + ending))
    reasons = np.repeat(cells.reasons[:, None], values.shape[1], axis=1)
    _add(reasons, ~np.isfinite(values), Reason.NO_ESTIMATE)

    def is_in_tail(share: np.ndarray) -> np.ndarray:
        beyond = cells.support["rows"].values[:, None] * np.minimum(share, 1 - share)
        return beyond.round(6) < rules.rows_beyond_quantile

    if statistic.dim == "quantile":
        _add(reasons, is_in_tail(cube["quantile"].values) | ~cells.is_inner(values), Reason.TAIL)
    elif statistic.name in _SHARES_OF_ROWS and not rests_on_model(estimator):
        share = next(name for name in _SHARES_OF_ROWS[statistic.name] if name in cube)
        _add(reasons, is_in_tail(cells.flat(cube[share + ending])), Reason.TAIL)
    elif statistic.name == "restricted_mean" and not rests_on_model(estimator):
        _add(reasons, ~cells.straddles(cube.attrs["cube"]["horizon"]), Reason.TAIL)
    cv = cells.flat(variation(results, cube, statistic, ending))
    _add(reasons, cv > rules.max_cv, Reason.IMPRECISE)
    return reasons


def _protect_figures(cubes: list[dict[str, Figure]], rows: np.ndarray) -> None:
    """Protect the figures that are withheld although their cells are not."""
    alike = defaultdict(list)
    for figures in cubes:
        for figure in figures.values():
            cells, dim, name = figure.cells, figure.statistic.dim, figure.statistic.name
            name = "mean" if name == "total" and "mean" not in figures else name
            if cells.atoms is not None and dim != "quantile":  # Quantiles do not add up.
                for column, point in enumerate(cells.cube[dim].values if dim else [None]):
                    alike[figure.estimator, name, point].append((cells, figure.reasons[:, column]))

    def withheld() -> int:
        return sum(int(np.count_nonzero(each.reasons)) for own in cubes for each in own.values())

    before = -1
    while before < (before := withheld()):
        for figures, names, ending in product(cubes, _PRODUCTS, ("", DIRECT)):
            if all(name + ending in figures for name in names):
                first, second, third = (figures[name + ending].reasons for name in names)
                _add(third, _is_secret(first) & (second == Reason.NONE), Reason.COMPLEMENT)
        for columns in alike.values():
            if any(
                (_is_secret(reasons) & (cells.reasons == 0)).any() for cells, reasons in columns
            ):
                _protect(columns, rows)


def _protect(
    columns: list[tuple[Cells, np.ndarray]], rows: np.ndarray, *others: sparse.csr_array
) -> None:
    """Withhold further figures, so that the secrets and the sets in `others` cannot be derived.

    Each of the `columns` is a cube's cells with one reason for each, which is changed in place.
    """
    atoms = sparse.vstack([cells.atoms for cells, _ in columns], format="csr")
    reasons = np.concatenate([own for _, own in columns])
    secrets = sparse.vstack([*others, atoms[_is_secret(reasons)]], format="csr")
    is_complement = reasons == Reason.NONE
    is_complement[reasons == Reason.NONE] = complements(atoms[is_complement], secrets, rows)
    ends = np.cumsum([len(own) for _, own in columns])
    for (_, own), part in zip(columns, np.split(is_complement, ends[:-1]), strict=True):
        _add(own, part, Reason.COMPLEMENT)


def _decisions(figures: dict[str, Figure]) -> Iterator[tuple[str, Decision]]:
    for variable, figure in figures.items():
        if variable.endswith(DIRECT):
            continue
        cells, has_interval = figure.cells, figure.reasons == Reason.NONE
        if direct := figures.get(variable + DIRECT):
            has_interval &= ~_is_secret(direct.reasons)
        if figure.statistic.dim == "quantile" and figure.estimator != "model":
            # Each end is a quantile too. The standard error and one end would give the other.
            for end in ("lower", "upper"):
                has_interval &= cells.is_inner(cells.flat(numbers_of(cells.cube, f"value_{end}")))
        like = numbers_of(cells.cube, variable)
        arrays = (
            like.copy(data=each.reshape(like.shape)) for each in (figure.reasons, has_interval)
        )
        yield variable, Decision(*arrays)


def _is_secret(reasons: np.ndarray) -> np.ndarray:
    """A secret is a figure that exists and is withheld."""
    return (reasons != Reason.NONE) & (reasons != Reason.NO_ESTIMATE)


def _add(reasons: np.ndarray, applies: np.ndarray, reason: Reason) -> None:
    reasons[applies & (reasons == Reason.NONE)] = reason
