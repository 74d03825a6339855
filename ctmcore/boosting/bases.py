"""Bases and penalties along the covariates, fixed on the training data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline

from ctmcore._kernels.boosting import Rows, add_rows
from ctmcore._kernels.jit import as_input
from ctmcore.base.errors import InputError, refuse_rows
from ctmcore.base.persistence import stored
from ctmcore.boosting.terms import TRANSFORMS, ColumnTerm, Graph, Linear, NumericTerm, Spline
from ctmcore.data.columns import level_codes
from ctmcore.data.features import Column, Features

# Penalties are scaled so that their gentlest curvature, or a typical level, costs 1. What they
# leave free costs this little, so that a term can be given any degrees of freedom.
RIDGE = 0.02


@stored("boosting.Margin")
@dataclass(frozen=True, eq=False)
class Margin:
    """A basis in one covariate: B-splines on `knots`, levels joined by `edges`, or else a line.

    Its last function indicates a missing value. If training had none, that function takes the
    average of the others' coefficients, with the weights `average`.
    """

    position: int
    name: str
    size: int
    transform: str | None = None
    center: float = 0.0
    scale: float = 1.0
    knots: np.ndarray | None = None
    edges: np.ndarray | None = None
    average: np.ndarray | None = None

    @classmethod
    def learn(cls, term: ColumnTerm, features: Features, values: np.ndarray) -> "Margin":
        position = features.position(term.column)
        column = features.columns[position]
        if isinstance(term, NumericTerm):
            margin = _numeric_margin(term, column, position, values[:, position])
        else:
            margin = cls(position, column.name, len(column.levels) + 1, edges=_edges(term, column))
        if np.isnan(values[:, position]).any():
            return margin
        rows = margin.rows(values)
        totals = np.bincount(rows.columns.ravel(), rows.values.ravel(), margin.size)
        return replace(margin, average=totals / len(values))

    def rows(self, values: np.ndarray) -> Rows:
        missing = np.isnan(values[:, self.position])
        x = np.where(missing, 0.0, self.standardized(values[:, self.position]))
        if self.edges is not None:
            columns, entries = x.astype(np.int32)[:, None], np.ones((len(x), 1))
        elif self.knots is None:
            columns, entries = np.tile([0, 1], (len(x), 1)), np.column_stack([np.ones(len(x)), x])
        else:
            columns, entries = _b_splines(x, self.knots)
        columns[missing], entries[missing] = self.size - 1, 0.0
        entries[missing, 0] = 1.0
        return Rows(columns, entries)

    def standardized(self, x: np.ndarray) -> np.ndarray:
        if self.transform is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                transformed = TRANSFORMS[self.transform](x)
            refuse_rows(
                ~np.isfinite(transformed) & ~np.isnan(x),
                f"Column {self.name!r} has values too low for the transform {self.transform!r}",
            )
            x = transformed
        return (x - self.center) / self.scale

    @cached_property
    def penalty(self) -> sparse.sparray:
        size = self.size - 1
        if self.knots is not None:
            differences = np.diff(np.eye(size), 2, axis=0)
            curvature = differences.T @ differences
            rough = sparse.csr_array(curvature / np.linalg.eigvalsh(curvature)[2])
        elif self.edges is None:
            rough = sparse.csr_array((size, size))
        else:
            rough = _laplacian(self.edges, size)
        return sparse.block_diag([rough + RIDGE * sparse.eye_array(size), sparse.eye_array(1)])


@stored("boosting.TermBasis")
@dataclass(frozen=True, eq=False)
class TermBasis:
    """The product of the margins, times the first `rank` functions of the response basis."""

    name: str
    margins: tuple[Margin, ...]
    rank: int
    df: float

    @property
    def size(self) -> int:
        return math.prod(margin.size for margin in self.margins)

    def rows(self, values: np.ndarray) -> Rows:
        """The Kronecker product of the margins' bases, row by row."""
        n = len(values)
        columns, entries = np.zeros((n, 1), dtype=np.int32), np.ones((n, 1))
        for margin in self.margins:
            part = margin.rows(values)
            shape = n, columns.shape[1] * part.columns.shape[1]
            columns = (columns[:, :, None] * margin.size + part.columns[:, None, :]).reshape(shape)
            entries = (entries[:, :, None] * part.values[:, None, :]).reshape(shape)
        return Rows(columns.astype(np.int32), entries)

    def penalty(self) -> sparse.sparray:
        if not self.margins:
            return RIDGE * sparse.eye_array(1)
        penalties = [margin.penalty for margin in self.margins]
        return reduce(lambda slow, fast: sparse.kronsum(fast, slow), penalties)

    def completed(self, coefficients: np.ndarray) -> np.ndarray:
        """The term's coefficients, with those for missing values that training did not have."""
        table = coefficients.reshape(*(margin.size for margin in self.margins), -1).copy()
        for axis, margin in enumerate(self.margins):
            if margin.average is not None:
                along = np.moveaxis(table, axis, 0)
                along[-1] = np.einsum("i,i...->...", margin.average, along)
        return table.reshape(coefficients.shape)


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """All terms' bases side by side. Term j has the slots and columns from bound j to j + 1."""

    rows: Rows
    slot_bounds: np.ndarray
    column_bounds: np.ndarray

    @classmethod
    def of(cls, terms: Sequence[TermBasis], values: np.ndarray) -> "DesignMatrix":
        widths = [term.rows(values[:0]).columns.shape[1] for term in terms]
        slots, bounds = np.cumsum([0, *widths]), np.cumsum([0, *(term.size for term in terms)])
        columns = np.empty((len(values), slots[-1]), dtype=np.int32)
        entries = np.empty(columns.shape)
        for j, term in enumerate(terms):
            part, own = term.rows(values), slice(*slots[j : j + 2])
            columns[:, own], entries[:, own] = part.columns + bounds[j], part.values
        return cls(Rows(as_input(columns, np.int32), as_input(entries)), slots, bounds)

    def slots(self, term: int | None = None) -> tuple[int, int]:
        """The first slot of a term, or of all, and the one past its last."""
        ends = self.slot_bounds[[0, -1] if term is None else [term, term + 1]]
        return int(ends[0]), int(ends[1])

    def times(self, coefficients: np.ndarray, term: int | None = None) -> np.ndarray:
        """The product of the bases, or of one term's alone, with the coefficients of all."""
        product = np.zeros((len(self.rows.columns), coefficients.shape[1]))
        add_rows(product, self.rows, *self.slots(term), as_input(coefficients))
        return product

    def columns(self, term: int) -> slice:
        return slice(*self.column_bounds[term : term + 2])

    def take(self, rows: np.ndarray) -> "DesignMatrix":
        columns, entries = self.rows.columns[rows], self.rows.values[rows]
        return replace(self, rows=Rows(as_input(columns, np.int32), as_input(entries)))

    @cached_property
    def whole(self) -> sparse.csr_array:
        """All terms' bases as one matrix, which shares the memory of `rows`."""
        columns, entries = self.rows
        kind = np.int32 if columns.size <= np.iinfo(np.int32).max else np.int64
        starts = np.arange(len(columns) + 1, dtype=kind) * columns.shape[1]
        shape = len(columns), self.column_bounds[-1]
        return sparse.csr_array((entries.ravel(), columns.ravel(), starts), shape=shape)

    def matrix(self, term: int) -> sparse.csr_array:
        """One term's basis B_x."""
        slots, own = slice(*self.slots(term)), self.columns(term)
        columns, entries = self.rows.columns[:, slots] - own.start, self.rows.values[:, slots]
        starts = np.arange(len(columns) + 1) * columns.shape[1]
        shape = len(columns), own.stop - own.start
        return sparse.csr_array((entries.flatten(), columns.ravel(), starts), shape=shape)


def _numeric_margin(term: NumericTerm, column: Column, position: int, x: np.ndarray) -> Margin:
    if column.kind != "numeric":
        raise InputError(f"{term!r} needs numbers, but the column has levels. Use Factor")
    margin = Margin(position, column.name, 3, term.transform)
    x = margin.standardized(x)
    x = x[~np.isnan(x)]
    if not len(x) or np.ptp(x) == 0:
        return replace(margin, center=float(x[0]) if len(x) else 0.0)
    margin = replace(margin, center=float(x.mean()), scale=float(x.std()))
    if isinstance(term, Linear):
        return margin
    assert isinstance(term, Spline)
    knots = _knots((x - margin.center) / margin.scale, term.knots)
    return replace(margin, size=len(knots) - 3, knots=knots)


def _knots(x: np.ndarray, inner: int) -> np.ndarray:
    """Knots spaced by a blend of distance and rank, and continued evenly past both ends.

    Even spacing would leave a skewed covariate with one piece for most of its rows.
    """
    distinct, counts = np.unique(x, return_counts=True)
    rank = np.cumsum(counts) - counts / 2
    place = (distinct - distinct[0]) / np.ptp(distinct) + (rank - rank[0]) / np.ptp(rank)
    breaks = np.interp(np.linspace(0, 2, min(inner + 2, len(distinct))), place, distinct)
    steps = np.arange(1, 4)
    before = breaks[0] - (breaks[1] - breaks[0]) * steps[::-1]
    return np.concatenate([before, breaks, breaks[-1] + (breaks[-1] - breaks[-2]) * steps])


def _b_splines(x: np.ndarray, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not len(x):
        return np.empty((0, 4), dtype=np.int32), np.empty((0, 4))
    matrix = BSpline.design_matrix(np.clip(x, knots[3], knots[-4]), knots, 3)
    return matrix.indices.reshape(-1, 4), matrix.data.reshape(-1, 4)


def _edges(term: ColumnTerm, column: Column) -> np.ndarray:
    """Distinct pairs of level codes."""
    if isinstance(term, Graph):
        ends = [level_codes(list(side), column.levels)[0] for side in zip(*term.edges, strict=True)]
        pairs = np.sort(np.column_stack(ends).astype(np.int32), axis=1)
        return np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0)
    chain = np.arange(len(column.levels) - 1 if column.kind == "ordered" else 0, dtype=np.int32)
    return np.column_stack([chain, chain + 1])


def _laplacian(edges: np.ndarray, size: int) -> sparse.sparray:
    """Squared differences between neighbors. A level without any is shrunk toward zero."""
    adjacent = sparse.coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(size, size))
    degree = np.bincount(edges.ravel(), minlength=size)
    typical = degree[degree > 0].mean() if len(edges) else 1.0
    diagonal = sparse.diags_array(np.where(degree > 0, degree, typical))
    return (diagonal - adjacent - adjacent.T) / typical
