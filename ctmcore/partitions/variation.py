"""The variances of a table's totals, from sums that add up over its pieces.

A variance is a sum over the nodes of a `Hierarchy`, of each one's squared total times a factor: it
adds as a unit of one stage, and takes away as a group of the next. A piece adds up the squares of
its own nodes. Only the totals of the shared nodes travel.
"""

from collections.abc import Callable, Iterable, Sequence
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
    """Pairs of arrays, each of which adds a row's weight to one node; and the nodes' `factors`."""

    entries: list[tuple[np.ndarray, np.ndarray]]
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
        df, psus, uncertain, strata, others, *by_stage = (
            held + _applied(_is_held, totals) @ factors
        ).T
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
        squares = _applied(np.square, totals)
        first = totals @ (totals[:few] * factors).T if few else np.zeros((totals.shape[0], 0))
        with_x = np.zeros((totals.shape[0], 0)) if x is None else totals @ x
        sums = squares @ factors, squares @ np.abs(factors), _dense(first), _dense(with_x)
        return Products(*sums, values @ to_shared)

    def counts(self, cells: sparse.csr_array) -> tuple:
        """`cells` has one sign in all rows of a cell, and is 0 in the others."""
        (to_own, to_shared), factors = self._to_counts, self.counting[0].factors
        totals = cells @ to_own
        held, squares = (_applied(each, totals) for each in (_is_held, np.square))
        return held @ factors, squares @ factors[:, 2], cells @ to_shared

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
        has_certain = not self.stages[0].factors.all()

        def add(level: Level, rows: Any, columns: dict[int, Any]) -> None:
            factors = np.zeros((len(level.parent), 5 + 2 * len(self.stages)), np.float64, "F")
            for column, values in columns.items():
                factors[:, column] = values
            blocks.append((level, rows, factors))

        for number, (groups, units) in enumerate(pairwise(self._levels)):
            stage, own = self.stages[number], first_drawn == number
            is_varied = stage.factors != 0
            is_fixed = stage.is_lonely & (stage.lonely_psu in ("remove", "certainty"))
            held: dict[int, Any] = {5 + 2 * number: stage.sizes}
            held[6 + 2 * number] = stage.factors * stage.is_adjusted
            if not number:
                held |= {0: 0 if has_certain else -1, 3: 1, 4: ~stage.is_lonely}
            add(groups, True, held)
            if has_certain:
                add(groups, own, {0: -1})
            if has_certain or not number:
                psus = (is_varied & ~is_fixed)[units.parent]
                add(units, own, {0: 1, 1: psus, 2: is_varied[units.parent]})
        return self._nodes(blocks)

    @cached_property
    def _to_counts(self) -> list[sparse.csr_array]:
        return [self._matrix(entries, len(factors)) for entries, factors in self.counting]

    @cached_property
    def _to_totals(self) -> tuple[sparse.csr_array, sparse.csr_array, sparse.csr_array | None]:
        """From values to the own nodes, and to all that travels; and those nodes' totals of x."""
        (own, shared), rows, start = self.variance, self._rows, len(self.variance[1].factors)
        entries = list(shared.entries)
        for number, (stage, groups) in enumerate(zip(self.stages, self._levels, strict=False)):
            if stage.is_adjusted.any():
                weights = (stage.factors * stage.is_adjusted)[groups.nodes] * rows.weights
                entries.append((np.full(len(weights), start + number), weights))
        to_own = self._matrix(own.entries, len(own.factors))
        to_shared = self._matrix(entries, start + len(self.stages))
        if self._calibration is None:
            return to_own, to_shared, None
        columns = [each[: rows.analyzed] for each in self._calibration.columns(rows)]
        columns = columns if self._ends is None else [self._ends @ each for each in columns]
        by_row = _spread(
            own.entries, sparse.eye_array(len(rows.weights), format="csr"), to_own.shape[1]
        )
        x = sparse.csr_array((by_row.T.tocsr() @ rows.x) * own.factors)
        return to_own, sparse.hstack([to_shared, *columns], format="csr"), x

    def _matrix(self, entries: Sequence[tuple], nodes: int) -> sparse.csr_array:
        ends = self._ends
        if ends is None:
            ends = sparse.eye_array(self._rows.analyzed, format="csr")
        return _spread(entries, ends, nodes)

    def _nodes(self, blocks: Iterable[tuple[Level, Any, np.ndarray]]) -> list[_Nodes]:
        """Each block has a level, a mask of the rows that count, and its nodes' factors."""
        sides: list[tuple[list, list]] = [([], []), ([], [])]
        for level, counts, factors in blocks:
            spans = (level.shared, len(factors)), (0, level.shared)
            for (entries, earlier), (start, stop) in zip(sides, spans, strict=True):
                is_in = counts & (start <= level.nodes) & (level.nodes < stop)
                if is_in.any():
                    nodes = (level.nodes - start) * is_in + sum(map(len, earlier))
                    entries.append((nodes, self._rows.weights * is_in))
                earlier.append(factors[start:stop])
        return [_Nodes(entries, np.concatenate(factors)) for entries, factors in sides]


def _spread(entries: Sequence[tuple], shares: sparse.csr_array, nodes: int) -> sparse.csr_array:
    """`shares` times the matrix of `_Nodes`. A later product adds the entries that coincide."""
    places, weights = (np.empty((shares.nnz, len(entries)), each) for each in (np.int32, float))
    for number, (own_nodes, own_weights) in enumerate(entries):
        places[:, number] = own_nodes.take(shares.indices)
        weights[:, number] = own_weights.take(shares.indices) * shares.data
    starts = shares.indptr.astype(np.int32) * len(entries)
    return sparse.csr_array((weights.ravel(), places.ravel(), starts), (shares.shape[0], nodes))


def _applied(function: Callable[[np.ndarray], np.ndarray], array: Any) -> Any:
    """To each entry of a product. SciPy's own methods would first sort them."""
    if not sparse.issparse(array):
        return function(array)
    return sparse.csr_array((function(array.data), array.indices, array.indptr), array.shape)


def _is_held(totals: np.ndarray) -> np.ndarray:
    return (totals != 0).astype(float)


def _dense(array: Any) -> np.ndarray:
    return array.toarray() if sparse.issparse(array) else array
