"""Rows with equal covariates share their transformation. Each such set of rows is a pattern."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
from scipy import sparse

from ctmcore._kernels.boosting import add_rows
from ctmcore._kernels.jit import as_input
from ctmcore._kernels.lanes import aligned_zeros, padded
from ctmcore.boosting.bases import DesignMatrix, TermBasis
from ctmcore.data.columns import distinct_rows

# B'WB grows with the square of the terms, and each fold keeps its own. This many entries are 24 MB.
_MOST_PRODUCTS = 2_000_000
# In a product, one entry of a sparse matrix costs as much as so many of a dense one.
_DENSE_WORTH = 8


@dataclass(frozen=True, eq=False)
class PatternDesign:
    """The design of the patterns, with each row's pattern and its share of the weight.

    If its rows are those of some `parts`, which have the given shares of the weight, its cross
    products are sums of theirs. The folds of a cross-validation thus share that work.
    """

    design: DesignMatrix
    of_row: np.ndarray
    shares: np.ndarray
    parts: tuple[tuple[float, "PatternDesign"], ...] = ()

    @classmethod
    def collapse(
        cls, terms: Sequence[TermBasis], values: np.ndarray, weights: np.ndarray
    ) -> "PatternDesign":
        used = sorted({margin.position for term in terms for margin in term.margins})
        # No value is infinite, so that can stand for a missing one.
        columns = [np.nan_to_num(values[:, position], nan=np.inf) for position in used]
        examples, pattern = distinct_rows(columns or [np.zeros(len(values))])
        return cls(DesignMatrix.of(terms, values[examples]), pattern, weights / weights.sum())

    def __len__(self) -> int:
        return len(self.design.rows.columns)

    @cached_property
    def weights(self) -> np.ndarray:
        """Each pattern's share of the weight."""
        return np.bincount(self.of_row, self.shares)

    @cached_property
    def gram(self) -> sparse.sparray:
        """The blocks of B'WB in which a term meets itself."""
        if self.parts:
            return _total(share * part.gram for share, part in self.parts)
        rows, slots = self.design.rows, self.design.slot_bounds
        # With a row for each pattern and term, no product joins two terms.
        starts = np.r_[0, (np.arange(len(self))[:, None] * slots[-1] + slots[1:]).ravel()]
        shape = len(starts) - 1, self.design.column_bounds[-1]
        plain, weighted = (
            sparse.csr_array((values.ravel(), rows.columns.ravel(), starts), shape)
            for values in (rows.values, rows.values * self.weights[:, None])
        )
        return plain.T @ weighted

    @cached_property
    def keeps_products(self) -> bool:
        """Whether B'WB is small, or smaller than B. It then saves `cross_times` its pass."""
        sizes, slots = np.diff(self.design.column_bounds), np.diff(self.design.slot_bounds)
        entries = np.minimum(np.outer(sizes, sizes), len(self) * np.outer(slots, slots)).sum()
        return bool(entries <= max(_MOST_PRODUCTS, len(self) * slots.sum() / 4))

    def cross_times(self, term: int, coefficients: np.ndarray) -> np.ndarray:
        """One term's columns of B'WB, times its own `coefficients`."""
        if self.keeps_products:
            return self._cross(term) @ coefficients
        return self.design.whole.T @ (self._weighted(term) @ coefficients)

    def _cross(self, term: int) -> sparse.sparray:
        if term not in self._crosses:
            self._crosses[term] = (
                _total(share * part._cross(term) for share, part in self.parts)
                if self.parts
                else self._own_cross(self._weighted(term))
            )
        return self._crosses[term]

    def _own_cross(self, weighted: sparse.csr_array) -> sparse.csr_array:
        if weighted.shape[0] * weighted.shape[1] <= _DENSE_WORTH * weighted.nnz:
            return sparse.csr_array(self.design.whole.T @ weighted.toarray())
        return (weighted.T.tocsr() @ self.design.whole).T.tocsr()

    @cached_property
    def _crosses(self) -> dict[int, sparse.sparray]:
        return {}

    def _weighted(self, term: int) -> sparse.csr_array:
        basis = self.design.matrix(term)
        basis.data *= np.repeat(self.weights, np.diff(basis.indptr))
        return basis

    def within(self, rows: np.ndarray) -> "PatternDesign":
        """That of some rows. If the others have no weight, the `parts` stay the same."""
        used, pattern = np.unique(self.of_row[rows], return_inverse=True)
        shares, parts = self.shares[rows], () if self.shares[~rows].any() else self.parts
        return PatternDesign(self.design.take(used), pattern, shares / shares.sum(), parts)

    def add(self, state: np.ndarray, term: int | None, step: np.ndarray) -> None:
        """Add a step of one term, or of all, to `state`: the coefficients of each pattern."""
        add_rows(state, self.design.rows, *self.design.slots(term), as_input(step))


class FoldedPatterns:
    """The rows of `everyone`, divided by the number of their `fold`."""

    def __init__(self, everyone: PatternDesign, fold: np.ndarray) -> None:
        self.everyone, self.fold = everyone, fold
        self.shares = np.bincount(fold, everyone.shares)
        self.parts = [everyone.within(fold == number) for number in range(len(self.shares))]

    def without(self, number: int) -> PatternDesign:
        """Everyone, with no weight for this fold."""
        others = [other for other in range(len(self.parts)) if other != number]
        total = self.shares[others].sum()
        parts = tuple((float(self.shares[other] / total), self.parts[other]) for other in others)
        shares = np.where(self.fold == number, 0.0, self.everyone.shares / total)
        return replace(self.everyone, shares=shares, parts=parts)


def _total(matrices: Iterable[sparse.sparray]) -> sparse.sparray:
    return reduce(operator.add, matrices)


def widened(matrix: np.ndarray) -> np.ndarray:
    """A copy with the columns of zeros that vector arithmetic needs."""
    wide = aligned_zeros(len(matrix), padded(matrix.shape[1]))
    wide[:, : matrix.shape[1]] = matrix
    return wide
