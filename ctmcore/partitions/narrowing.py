"""Exact quantiles of a table that is too large for one process.

Its rows are pooled in groups of nearly equal responses; see `pooled_rows`. A figure is exact unless
it reads the CDF at a value inside a group. Each such reading, called a look, is noted while the
figures are computed. Those groups are then split and pooled again, until no look falls in one.

Here a cell is a combination of positions on the axes, so a margin is made of several cells.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from ctmcore.distributions.direct import DirectEstimates
from ctmcore.figures.sampled_cells import SampledCells
from ctmcore.partitions.pooled_rows import PooledRows
from ctmcore.tabulation.survey import Domains

# A pass aims at no more new groups than this, within the bounds on the pieces of one range.
_GROUPS = 20_000
_FEWEST_PIECES, _MOST_PIECES = 64, 1_024
_FARTHEST_SCORE = 4.5
# Rough cuts stop where a look is uncertain by this share of the square root of its cell's rows. Its
# CDF then errs by at most as much of a median's standard error.
_ROUGH_ROWS, _ROUGH_PIECES = 1 / 8, 8
# Without these bits, a single-precision number keeps its sign, its exponent and three digits.
_DROPPED_BITS = 14
_NONE = np.empty(0, np.int64)

Look = tuple[Any, np.ndarray, bool]
"""The cells' members, the value that was looked at in each cell, and whether it is a quantile."""


@dataclass(frozen=True, eq=False)
class Cuts:
    """Where responses are divided into groups: near `common` in all cells, at `values` in `cells`.

    A *range* is the part of one cell between two common cuts. A response that equals one of the
    `values` belongs to the group below it. Figures that rest on a grid or a model cannot be exact,
    and have many groups at each response. Their cuts are `is_rough`, and stop early.
    """

    common: np.ndarray
    cells: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    is_rough: bool = False

    @classmethod
    def first(cls, sample: np.ndarray, parts: int, is_rough: bool = False) -> Self:
        """At evenly spaced normal scores of a `sample`, so that the tails are cut finely.

        `parts` is how many groups there would be without any cut. Few values are all kept apart.
        """
        if 1 < len(distinct := np.unique(sample)) <= _pieces(parts):
            return cls(distinct[:-1] + np.diff(distinct) / 2, is_rough=is_rough)
        scores = np.linspace(-_FARTHEST_SCORE, _FARTHEST_SCORE, _pieces(parts))
        common = np.quantile(sample, special.ndtr(scores), method="inverted_cdf")
        return cls(common, is_rough=is_rough)

    def ranges(self, cell: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A number for each row's range, which rises with its cell and then with its response."""
        return cell * (len(self.common) + 1) + self._passed(y)

    def keys(self, cell: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        """The cells, and two columns that the rows of a cell share unless a cut divides them."""
        # Complex numbers are ordered by their real parts first.
        own = np.searchsorted(self._own, cell + 1j * y) if len(self.values) else np.zeros_like(cell)
        return [cell, self._passed(y), own]

    def narrowed(self, groups: PooledRows, looks: Iterable[Look]) -> tuple[Self, np.ndarray]:
        """More cuts, wherever a look fell inside a group; and the ranges that they divide.

        The first column of the groups' keys must be their cell.
        """
        found = [_inside(look, groups, self.is_rough) for look in looks]
        group, at, low, high = map(np.concatenate, zip(*found, (_NONE,) * 4, strict=True))
        if not len(group):
            return self, _NONE
        cell = groups.keys[group, 0]
        inside = pd.DataFrame({"cell": cell, "at": at, "low": low, "high": high})
        ends = inside.groupby(["cell", "at"]).agg({"low": "min", "high": "max"})
        spans, count = ends.reset_index("at"), len(np.unique(group))
        steps = np.linspace(0, 1, _ROUGH_PIECES if self.is_rough else _pieces(count), False)
        low, high, at = (spans[[name]].to_numpy() for name in ("low", "high", "at"))
        values = np.hstack([at, np.nextafter(at, -np.inf), low + (high - low) * steps])
        cell = spans.index.to_numpy()
        cells = np.append(self.cells, cell.repeat(values.shape[1]))
        cuts = replace(self, cells=cells, values=np.append(self.values, values))
        return cuts, np.unique(self.ranges(cell, at[:, 0]))

    def _passed(self, y: np.ndarray) -> np.ndarray:
        """To look up the leading bits of a number is many times faster than to search the cuts."""
        with np.errstate(over="ignore"):
            bits = (y - self._middle).astype(np.float32).view(np.uint32)
        return self._by_bits.take(bits >> _DROPPED_BITS)

    @property
    def _middle(self) -> float:
        return float(self.common[len(self.common) // 2])

    @cached_property
    def _by_bits(self) -> np.ndarray:
        bits = np.arange(2 ** (32 - _DROPPED_BITS), dtype=np.uint32) << _DROPPED_BITS
        with np.errstate(invalid="ignore", over="ignore"):
            cuts = (self.common - self._middle).astype(np.float32)
            return np.searchsorted(cuts, bits.view(np.float32)).astype(np.int16)

    @cached_property
    def _own(self) -> np.ndarray:
        return np.unique(self.cells + 1j * self.values)


def looks_of(survey: Domains, read: Callable[[Domains], Any]) -> list[Look]:
    """Those that it takes to `read` some figures and their intervals off a survey."""
    looks: list[Look] = []

    def watch(cells: SampledCells) -> SampledCells:
        plain = cells.plain.steps
        given = plain.family, plain.values, plain.weights, plain.followed_until
        # A censored row makes no step.
        members = cells.members.multiply(~np.isnan(survey.response.values)).tocsr()
        members.eliminate_zeros()
        steps = _WatchedSteps(*given, members=members, looks=looks)
        return replace(cells, plain=replace(cells.plain, distributions=steps))

    read(replace(survey, watch=watch))
    return looks


def _pieces(parts: int) -> int:
    return int(np.clip(_GROUPS // parts, _FEWEST_PIECES, _MOST_PIECES))


def _inside(look: Look, groups: PooledRows, is_rough: bool) -> tuple[np.ndarray, ...]:
    """The groups that a value falls into, each with that value and the span that is to be cut."""
    members, values, is_quantile = look
    entries = members.tocoo()
    group, at = groups.of_ends[entries.col], values[entries.row]
    low, high = groups.low[group], groups.high[group]
    # A quantile on a group's upper end may belong anywhere in the group.
    is_inside = (low < high) & (low <= at) & ((at <= high) if is_quantile else (at < high))
    if is_rough:
        # All groups around a look are cut alike. Or the look would pass from one to the next.
        least, most = np.full((2, len(values)), [[np.inf], [-np.inf]])
        np.minimum.at(least, entries.row[is_inside], low[is_inside])
        np.maximum.at(most, entries.row[is_inside], high[is_inside])
        is_inside = (low < high) & (low <= most[entries.row]) & (least[entries.row] <= high)
        np.minimum.at(least, entries.row[is_inside], low[is_inside])
        np.maximum.at(most, entries.row[is_inside], high[is_inside])
        low, high = least[entries.row], most[entries.row]
        rows = groups.end_rows[entries.col]
        inside, every = (np.bincount(entries.row, n, len(values)) for n in (rows * is_inside, rows))
        is_inside &= (inside > _ROUGH_ROWS * np.sqrt(every))[entries.row]
    return group[is_inside], at[is_inside], low[is_inside], high[is_inside]


@dataclass(frozen=True, eq=False, kw_only=True)
class _WatchedSteps(DirectEstimates):
    """Notes every value at which its CDF is read or inverted."""

    members: Any
    looks: list[Look]

    def invert(self, u: np.ndarray) -> np.ndarray:
        quantiles = super().invert(u)
        self.looks.append((self.members, quantiles, True))
        return quantiles

    def sf(self, v: Any) -> np.ndarray:
        for value in self.family.numbers(v):
            self.looks.append((self.members, np.full(len(self), value), False))
        return super().sf(v)

    def where_known(self, upto: Any, figures: np.ndarray) -> np.ndarray:
        self.looks.append((self.members, np.full(len(self), upto), False))
        return super().where_known(upto, figures)
