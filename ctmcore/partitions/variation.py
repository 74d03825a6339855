"""The variances of a table's totals, from sums that add up over its pieces.

A variance is a sum over the nodes of a `Hierarchy`, of each one's squared total times a factor: it
adds as a unit of one stage, and takes away as a group of the next. A piece adds up the squares of
its own nodes. Only the totals of the shared nodes travel.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from ctmcore.base.persistence import stored
from ctmcore.partitions.calibration import SummedCalibration
from ctmcore.partitions.hierarchy import DesignRows, Hierarchy, Level, Passes

# What is left of a sum of squares after this much has cancelled is rounding error.
_CANCELLED = 1e-12


class Products(NamedTuple):
    """Of some variables. Over a piece's own nodes: their signed and their `gross` squares, and
    their products with the `first` few and with the calibration's. `totals` are those that travel.
    """

    squares: np.ndarray
    gross: np.ndarray
    first: np.ndarray
    with_x: np.ndarray
    totals: Any


class Counts(NamedTuple):
    """Of some cells. See `Design` for the first four.

    For each stage: how many `units` its groups hold that have rows of the cell, and the sum of the
    factors of those groups whose lonely unit is `adjusted`.
    """

    df: np.ndarray
    psus: np.ndarray
    squared_totals: np.ndarray
    inflation: np.ndarray
    units: np.ndarray
    adjusted: np.ndarray


class _Nodes(NamedTuple):
    """A matrix from rows to the totals of some nodes, and a row of `factors` for each node."""

    matrix: sparse.csr_array
    factors: np.ndarray


@stored("Variation")
@dataclass(frozen=True, eq=False)
class Variation:
    """`of_x` holds the `Products` of the calibration's variables. `df` is that of all analyzed
    rows. It `has_adjusted` if a lonely unit of some stage is compared with the mean unit."""

    hierarchy: Hierarchy
    calibration: SummedCalibration | None
    of_x: Sequence[np.ndarray] = ()
    df: float = 0.0
    has_adjusted: bool = False

    @classmethod
    def of(cls, hierarchy: Hierarchy, is_calibrated: bool, passes: Passes) -> Self:
        counted = hierarchy.counted(passes)
        variation = cls(counted, SummedCalibration.of(counted, passes) if is_calibrated else None)
        sums = passes(variation._of_everyone)
        counts = variation.counts(*sums[:3])
        of_x = [_dense(each) for each in sums[3:]]
        has_adjusted = not is_calibrated and bool(counts.adjusted.any())
        return replace(variation, of_x=of_x, df=float(counts.df[0]), has_adjusted=has_adjusted)

    def covariances(self, sums: Products, is_jackknifed: bool) -> tuple[np.ndarray, np.ndarray]:
        """The variances of the totals, and their covariances with the first few."""
        (totals, factors), few = self._shared(sums, is_jackknifed), sums.first.shape[1]
        variances = sums.squares + totals.power(2) @ factors
        gross = sums.gross + totals.power(2) @ np.abs(factors)
        first = sums.first + (totals @ (totals[:few] * factors).T).toarray()
        if self.calibration is not None:
            slopes, own = self.calibration.slopes(self._calibrating(sums)), Products(*self.of_x)
            x = self._shared(own, is_jackknifed)[0]
            with_x = sums.with_x + (totals @ (x * factors).T).toarray()
            explained = slopes @ (own.first + (x @ (x * factors).T).toarray())
            variances += (slopes * (explained - 2 * with_x)).sum(axis=1)
            first += (explained - with_x) @ slopes[:few].T - slopes @ with_x[:few].T
        return np.where(variances < _CANCELLED * gross, 0, variances), first

    def of_adjusted(self, sums: Products) -> np.ndarray:
        """Variables × stages: the totals of the adjusted lonely units, times their factors."""
        start = len(self._empty.variance[1].factors)
        return sparse.csr_array(sums.totals)[:, start : start + len(self._empty.stages)].toarray()

    def counts(self, held: np.ndarray, squares: np.ndarray, totals: sparse.csr_array) -> Counts:
        """From the sums of `Piece.counts`."""
        factors = self._empty.counting[1].factors
        df, psus, uncertain, strata, others, *by_stage = (held + totals.sign() @ factors).T
        squares = squares + totals.power(2) @ factors[:, 2]
        is_averaged = self.hierarchy.lonely_psu == "average"
        inflation = strata / np.maximum(others, 1) if is_averaged else np.ones(len(df))
        psus = np.where(uncertain > 0, psus, np.inf)
        units, adjusted = (np.column_stack(by_stage[start::2]) for start in (0, 1))
        return Counts(df, psus, squares, inflation, units, adjusted)

    @property
    def variance_factor(self) -> float:
        """The `inflation` of the whole table."""
        is_averaged = self.hierarchy.lonely_psu == "average"
        return 1 / float(np.mean(~self._empty.stages[0].is_lonely)) if is_averaged else 1

    @cached_property
    def _empty(self) -> "Piece":
        return Piece(self, self.hierarchy.no_rows)

    def _calibrating(self, sums: Products) -> sparse.csr_array:
        start = len(self._empty.variance[1].factors) + len(self._empty.stages)
        return sparse.csr_array(sums.totals)[:, start:]

    def _shared(self, sums: Products, is_jackknifed: bool) -> tuple[sparse.csr_array, np.ndarray]:
        factors = self._empty.variance[1].factors[:, 0]
        totals = sparse.csr_array(sums.totals)[:, : len(factors)]
        if self.calibration is None or not (is_jackknifed or self.calibration.has_design_weights):
            return totals, factors
        moved = self.calibration.moved(self._calibrating(sums))
        own = self.calibration.factors(self._empty.stages[0])
        return sparse.hstack([totals, *moved], format="csr"), np.concatenate([factors, -own, own])

    def _of_everyone(self, rows: DesignRows) -> tuple:
        self.hierarchy.check(rows)
        piece = Piece(self, rows)
        counts = piece.counts(sparse.csr_array(np.ones((1, rows.analyzed))))
        if rows.x is None:
            return counts
        every = Piece(self, replace(rows, analyzed=len(rows.weights)))
        return *counts, *every.products(rows.x.T.tocsr(), rows.x.shape[1])


class Piece:
    """The sums of one piece. Variables have a value for each analyzed row or, with `ends` (ends ×
    those rows), for each end. A row's value is then the mean of its ends', with those weights."""

    def __init__(
        self, variation: Variation, rows: DesignRows, ends: sparse.csr_array | None = None
    ) -> None:
        self._calibration, self._rows, self._ends = variation.calibration, rows, ends
        self._levels = variation.hierarchy.levels(rows)
        self.stages = list(variation.hierarchy.stages(rows, self._levels))

    def products(self, values: np.ndarray | sparse.csr_array, few: int) -> Products:
        to_own, to_shared, x = self._to_totals
        totals, factors = values @ to_own, self.variance[0].factors[:, 0]
        squares = totals**2
        first = totals @ (totals[:few] * factors).T if few else np.zeros((totals.shape[0], 0))
        with_x = np.zeros((totals.shape[0], 0)) if x is None else totals @ x
        sums = squares @ factors, squares @ np.abs(factors), _dense(first), _dense(with_x)
        return Products(*sums, values @ to_shared)

    def counts(self, cells: sparse.csr_array) -> tuple:
        """`cells` is positive in each cell's rows."""
        (to_own, to_shared), factors = self._to_counts, self.counting[0].factors
        totals = cells @ to_own
        return totals.sign() @ factors, totals.power(2) @ factors[:, 2], cells @ to_shared

    @cached_property
    def variance(self) -> list[_Nodes]:
        """The piece's own nodes, and the shared ones."""
        factors = [np.zeros(len(level.parent)) for level in self._levels]
        for number, stage in enumerate(self.stages):
            factors[number] -= stage.factors * ~stage.is_adjusted / stage.sizes
            factors[number + 1] += stage.factors[self._levels[number + 1].parent]
        pairs = zip(self._levels, factors, strict=True)
        return self._nodes((level, True, own[:, None]) for level, own in pairs)

    @cached_property
    def counting(self) -> list[_Nodes]:
        """Their factors give each cell's df, its PSUs, the nodes that are not certain, its strata,
        those that are not lonely, and then the last two of the `Counts` for each stage in turn."""
        is_drawn = [
            stage.factors[level.nodes] != 0
            for stage, level in zip(self.stages, self._levels, strict=False)
        ]
        first_drawn, blocks = np.argmax(is_drawn, axis=0), []

        def add(level: Level, rows: Any, columns: dict[int, Any]) -> None:
            factors = np.zeros((len(level.parent), 5 + 2 * len(self.stages)), np.float64, "F")
            for column, values in columns.items():
                factors[:, column] = values
            blocks.append((level, rows, factors))

        for number, (groups, units) in enumerate(pairwise(self._levels)):
            stage, own = self.stages[number], first_drawn == number
            is_varied = stage.factors != 0
            is_fixed = stage.is_lonely & (stage.lonely_psu in ("remove", "certainty"))
            if not number or not self.stages[0].factors.all():
                psus = (is_varied & ~is_fixed)[units.parent]
                add(units, own, {0: 1, 1: psus, 2: is_varied[units.parent]})
                add(groups, own, {0: -1})
            held = {5 + 2 * number: stage.sizes, 6 + 2 * number: stage.factors * stage.is_adjusted}
            add(groups, True, held | ({} if number else {3: 1, 4: ~stage.is_lonely}))
        return self._nodes(blocks)

    @cached_property
    def _to_counts(self) -> list[sparse.csr_array]:
        return [self._from_values(each.matrix) for each in self.counting]

    @cached_property
    def _to_totals(self) -> tuple[sparse.csr_array, sparse.csr_array, sparse.csr_array | None]:
        """From values to the own nodes, and to all that travels; and those nodes' totals of x."""
        (own, shared), rows, x = self.variance, self._rows, None
        pairs = zip(self.stages, self._levels, strict=False)
        adjusted = [(each.factors * each.is_adjusted)[level.nodes] for each, level in pairs]
        travel = [shared.matrix, sparse.csr_array((np.array(adjusted) * rows.weights).T)]
        if self._calibration is not None:
            travel += self._calibration.columns(rows)
            x = sparse.csr_array((own.matrix.T @ rows.x) * own.factors)
        to_shared = sparse.hstack(travel, format="csr")
        return self._from_values(own.matrix), self._from_values(to_shared), x

    def _from_values(self, matrix: sparse.csr_array) -> sparse.csr_array:
        analyzed = matrix[: self._rows.analyzed]
        return analyzed if self._ends is None else self._ends @ analyzed

    def _nodes(self, blocks: Iterable[tuple[Level, Any, np.ndarray]]) -> list[_Nodes]:
        """Each block has a level, a mask of the rows that count, and its nodes' factors."""
        sides: tuple[list[_Nodes], ...] = [], []
        weights = self._rows.weights
        for level, counts, factors in blocks:
            is_shared = level.nodes < level.shared
            parts = (
                (~is_shared, level.shared, factors[level.shared :]),
                (is_shared, 0, factors[: level.shared]),
            )
            for side, (rows, start, own) in zip(sides, parts, strict=True):
                rows = rows & counts
                entries = weights[rows], level.nodes[rows] - start, np.append(0, rows.cumsum())
                side.append(_Nodes(sparse.csr_array(entries, (len(weights), len(own))), own))
        return [
            _Nodes(
                sparse.hstack([each.matrix for each in side], format="csr"),
                np.concatenate([each.factors for each in side]),
            )
            for side in sides
        ]


def _dense(array: Any) -> np.ndarray:
    return array.toarray() if sparse.issparse(array) else array
