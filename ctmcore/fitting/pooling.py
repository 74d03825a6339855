"""Merging rows that have the same likelihood term. Each merged term is called an atom.

A local fit then touches a few atoms instead of thousands of rows.
"""

from typing import NamedTuple

import numpy as np

from ctmcore._kernels.search import count_below
from ctmcore.data.columns import distinct_rows
from ctmcore.data.response import Response
from ctmcore.distributions.family import Family
from ctmcore.fitting.design import Atoms

GRID_POINTS = 128
_EVEN_TAIL = 0.005
# About a quarter of the residuals' standard deviation, as a share of the support. Saved forests
# pool their rows again when they are opened, so a change here needs a stored setting.
_NARROW_SPIKE = 1 / 16

Ends = tuple[np.ndarray, np.ndarray]


class Pool(NamedTuple):
    """Row i is the sum over k of shares[i, k] times the atom members[i, k].

    A row's observation, and then any truncation, take one column each, or two if `gridded`.
    `spikes` gives the value of the spike that each atom stands for, and NaN for the other atoms.
    """

    atoms: Atoms
    members: np.ndarray
    shares: np.ndarray
    gridded: bool
    spikes: np.ndarray

    def nearest(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest observed atom, and its truncation atom or −1."""
        members, shares = self.members, self.shares
        if self.gridded:
            # The margin keeps a value midway between two points on one side in any units.
            members = np.where(shares[:, 1::2] > 0.500001, members[:, 1::2], members[:, ::2])
            shares = shares[:, ::2] + shares[:, 1::2]
        if members.shape[1] == 1:
            return members[:, 0], np.full(len(members), -1)
        return members[:, 0], np.where(shares[:, 1] > 0, members[:, 1], -1)


def response_grid(
    family: Family,
    response: Response,
    shift: np.ndarray,
    location: np.ndarray | None,
    size: int,
    even_tail: float | None = None,
) -> np.ndarray:
    """About `size` points of the working scale for `pool_rows`, or none if no grid would help.

    Half of the points lie at quantiles, and half are evenly spaced. In the share `even_tail` of
    each tail the points are single values, so that a wild value stretches nothing.
    """
    if family.discrete or shift.shape[1]:
        return np.empty(0)
    ends, movable = _working_ends(family, response, location)
    points = np.concatenate([_finite_end(low, high)[movable] for low, high in ends])
    ordered = np.sort(points[np.isfinite(points)])
    n = len(ordered)
    if np.count_nonzero(np.diff(ordered)) < size:
        return np.empty(0)
    tail = int((even_tail or _EVEN_TAIL) * n) + 2
    outer = np.append(2 ** np.arange(tail.bit_length()) - 1, tail)
    inner = np.arange(1, size // 2 - 4) * (n - 1) // (size // 2 - 4)
    even = np.linspace(ordered[tail], ordered[-1 - tail], size // 2 - 4)[1:-1]
    return np.unique(np.concatenate([ordered[outer], ordered[-1 - outer], ordered[inner], even]))


def pool_rows(
    family: Family,
    response: Response,
    shift: np.ndarray,
    *,
    location: np.ndarray | None = None,
    strata: np.ndarray | None = None,
    grid: np.ndarray | None = None,
) -> Pool:
    """Merge equal rows. With a `grid`, a value is first shared between the two nearest points."""
    ends, movable = _working_ends(family, response, location)
    strata = np.zeros(len(response), np.int32) if strata is None else strata
    grid = grid if grid is not None and len(grid) else None
    step = None if location is None else _NARROW_SPIKE * np.ptp(family.knots)
    on_spikes = np.where(family.on_spike(response), response.upper, np.nan)
    if grid is None or response.is_truncated:
        return _pooled(ends, movable, on_spikes, shift, strata, grid, step)
    # Of the rows that have the same two atoms, only the first needs to be searched for.
    ((low, high),) = ends
    alike, fraction = _first_alike(grid, low, high, is_centered=location is not None)
    rows = np.flatnonzero(alike == np.arange(len(alike)))
    own = movable[rows], on_spikes[rows], shift[rows], strata[rows]
    pool = _pooled([(low[rows], high[rows])], *own, grid, step)
    members, shares = np.empty((len(low), 2), np.int32), np.column_stack([1 - fraction, fraction])
    members[rows], shares[rows] = pool.members, pool.shares
    return pool._replace(members=members.take(alike, axis=0), shares=shares)


def _first_alike(
    grid: np.ndarray, low: np.ndarray, high: np.ndarray, is_centered: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The first row that has each row's atoms, and the share of the later atom.

    Intervals, points beyond the grid, and the spikes of a centered response stand for themselves.
    """
    point, numbers = _finite_end(low, high), np.arange(len(low))
    cell = count_below(grid[1:-1], point)
    fraction = (point - grid.take(cell)) / np.diff(grid).take(cell)
    open_below, open_above = np.isinf(low), np.isinf(high)
    is_point = (fraction > 0) & (fraction <= 1) & (point <= grid[-1])
    is_point &= (low == high) | ((open_below | open_above) & (not is_centered))
    kinds = 8 * cell + (fraction == 1) + np.int8(2) * open_below + np.int8(4) * open_above
    first = np.full(8 * len(grid), len(low))
    np.minimum.at(first, kinds, np.where(is_point, numbers, len(low)))
    return np.where(is_point, first.take(kinds), numbers), fraction


def _pooled(
    ends: list[Ends],
    movable: np.ndarray,
    on_spikes: np.ndarray,
    shift: np.ndarray,
    strata: np.ndarray,
    grid: np.ndarray | None,
    coarse_step: float | None,
) -> Pool:
    """`on_spikes` holds the responses that lie on a spike, and NaN for the others."""
    used = [np.isfinite(low) | np.isfinite(high) for low, high in ends]
    if grid is not None:
        # A grid that comes from a sample may not reach every row. The others keep their own atoms.
        for (low, high), is_used in zip(ends, used, strict=True):
            point = _finite_end(low, high)
            movable = movable & (((grid[0] <= point) & (point <= grid[-1])) | ~is_used)
    columns: list[tuple[np.ndarray, np.ndarray, np.ndarray, float]] = []
    for part, ((low, high), sign) in enumerate(zip(ends, (1.0, -1.0), strict=False)):
        if grid is None:
            columns.append((low, high, used[part].astype(float), sign))
            continue
        moves = movable & used[part]
        before, after, fraction = _neighbors(grid, low, high, moves, coarse_step)
        # A spike's interval keeps its width, in single precision so that its rows agree on it.
        is_closed = moves & np.isfinite(low) & np.isfinite(high)
        width = np.subtract(high, low, out=np.zeros(len(low)), where=is_closed).astype(np.float32)
        for target, share in ((before, used[part] - fraction), (after, fraction)):
            moved_low = np.where(moves & np.isfinite(low), target, low)
            moved_high = np.where(moves & np.isfinite(high), target + width, high)
            columns.append((moved_low, moved_high, share, sign))
    atoms, members, shares = _distinct_atoms(columns, shift, strata, gridded=grid is not None)
    spikes = np.full(len(atoms.sign), np.nan)
    for column in range(1 if grid is None else 2):
        rows = ~np.isnan(on_spikes) & (shares[:, column] > 0)
        spikes[members[rows, column]] = on_spikes[rows]
    spikes[atoms.lower == atoms.upper] = np.nan  # A narrow spike shares these with other values.
    return Pool(atoms, members, shares, grid is not None, spikes)


def _working_ends(
    family: Family, response: Response, location: np.ndarray | None
) -> tuple[list[Ends], np.ndarray]:
    """The ends of each row's observation and of any truncation window; and which rows may move.

    Only rows that are described by single points go onto a grid. If an interval were kept and its
    truncation moved, the ratio of their probabilities could exceed 1, and the likelihood would have
    no maximum. Centered rows are never truncated, so their spikes may move as well.
    """
    parts = [response.bounds, response.window] if response.is_truncated else [response.bounds]
    ends = [family.working_ends(low, high) for low, high in parts]
    movable = np.all([(low == high) | np.isinf(low) | np.isinf(high) for low, high in ends], axis=0)
    if location is None:
        return ends, movable
    on_spike, (low, high) = family.on_spike(response), ends[0]
    if on_spike.any():
        # A narrow interval says nearly the same as its middle, which needs no atoms of its own.
        is_narrow = on_spike & (high - low < _NARROW_SPIKE * np.ptp(family.knots))
        low[is_narrow] = high[is_narrow] = (low[is_narrow] + high[is_narrow]) / 2
    return [(low - location, high - location) for low, high in ends], movable | on_spike


def _neighbors(
    grid: np.ndarray, low: np.ndarray, high: np.ndarray, moves: np.ndarray, step: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The grid points before and after each row that `moves`, and the share of the one after.

    Each wide spike of a centered response needs atoms of its own, so these go onto a coarser grid,
    with an even `step`.
    """
    point = _finite_end(low, high)
    cell = count_below(grid[1:-1], point)
    before, after = grid[cell], grid[cell + 1]
    if step is not None:
        is_wide = moves & (low < high)
        steps = np.floor(point[is_wide] / step)
        before[is_wide], after[is_wide] = steps * step, (steps + 1) * step
        point[is_wide] = point[is_wide].clip(before[is_wide], after[is_wide])
    return before, after, np.where(moves, (point - before) / (after - before), 0.0)


def _finite_end(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(low), low, high)


def _distinct_atoms(
    columns: list[tuple[np.ndarray, np.ndarray, np.ndarray, float]],
    shift: np.ndarray,
    strata: np.ndarray,
    gridded: bool,
) -> tuple[Atoms, np.ndarray, np.ndarray]:
    members = np.zeros((len(strata), len(columns)), np.int32)
    found, count = [], 0
    for k, (low, high, share, sign) in enumerate(columns):
        rows = np.flatnonzero(share > 0)
        first, inverse = distinct_rows(key[rows] for key in (low, high, strata, *shift.T))
        members[rows, k] = count + inverse
        count += len(first)
        first = rows[first]
        signs = np.full(len(first), sign)
        found.append(Atoms(low[first], high[first], signs, shift[first], strata[first]))
    atoms = Atoms(*map(np.concatenate, zip(*found, strict=True)))
    if gridded:  # Neighboring columns share their grid points.
        first, inverse = distinct_rows(atoms[:3])
        atoms, members = Atoms(*(field[first] for field in atoms)), inverse[members]
    shares = np.column_stack([share for _, _, share, _ in columns])
    return atoms, members.astype(np.int32), shares
