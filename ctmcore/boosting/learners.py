"""The base learners: ridge regressions of the gradient on tensor-product bases.

The response basis is orthonormal on the grid and its penalty is diagonal, with entries d_k. So
the normal matrix G ⊗ I + λ (P ⊗ I + I ⊗ diag(d)) of a term, where G = B_x' W B_x, is sparse.
The matrices of all terms are factored together, once, and one solve fits them all.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.sparse.linalg import SuperLU, splu

from ctmcore.boosting.bases import TermBasis
from ctmcore.boosting.patterns import Patterns

_LOG_SMOOTHING_RANGE = (-20.0, 20.0)
_PARTS = 3


class Learners:
    """All terms' ridge regressions, for one set of weights.

    With `apart`, a step changes only a term's location (the constant of the response basis), its
    spread (the line) or its shape (the rest). A covariate that acts on one of them then adds no
    noise to the others.
    """

    def __init__(
        self,
        terms: Sequence[TermBasis],
        smoothing: np.ndarray,
        roughness: np.ndarray,
        patterns: Patterns,
        apart: bool = False,
    ) -> None:
        design, weights = patterns.design, patterns.weights
        normals, penalties, cells, parts = [], [], [], []
        for j, term in enumerate(terms):
            gram, penalty = _matrices(term, roughness, design.matrix(j), weights)
            penalties.append(smoothing[j] * penalty)
            normals.append(gram + penalties[-1])
            columns, functions = np.arange(*design.column_bounds[j : j + 2]), np.arange(term.rank)
            cells.append((columns[:, None] * len(roughness) + functions).ravel())
            parts.append(_PARTS * j + apart * np.tile(functions.clip(0, _PARTS - 1), len(columns)))
        self._factors = _factor(sparse.block_diag(normals))
        self._penalty = sparse.block_diag(penalties, format="csr")
        self._cells, part = np.concatenate(cells), np.concatenate(parts)
        self._order = np.argsort(part, kind="stable")
        self._parts, starts = np.unique(part[self._order], return_index=True)
        self._starts = np.append(starts, len(part))

    def best(self, gradient: np.ndarray) -> tuple[int, np.ndarray]:
        """The term that fits the gradient with the least squared error, and its coefficients.

        Both arrays are [columns of the design, response functions].
        """
        target = gradient.ravel()[self._cells]
        solution = self._factors.solve(target)
        # The fall in the sum of squares is 2 β'r − β'Gβ, and (G + λP) β = r.
        gains = solution * (target + self._penalty @ solution)
        best = int(np.argmax(np.add.reduceat(gains[self._order], self._starts[:-1])))
        own = self._order[slice(*self._starts[best : best + 2])]
        step = np.zeros(gradient.shape)
        step.ravel()[self._cells[own]] = solution[own]
        return int(self._parts[best]) // _PARTS, step


def smoothings(
    terms: Sequence[TermBasis], roughness: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Each term's λ, on the rows with these covariates and weights."""
    found = []
    for term in terms:
        patterns = Patterns.collapse([term], values, weights)
        found.append(_smoothing(term, roughness, patterns.design.matrix(0), patterns.weights))
    return np.array(found)


def _smoothing(
    term: TermBasis, roughness: np.ndarray, basis: sparse.csr_array, weights: np.ndarray
) -> float:
    """The λ at which the trace of the term's hat matrix equals its degrees of freedom."""
    gram, penalty = _matrices(term, roughness, basis, weights)

    def degrees_of_freedom(log_smoothing: float) -> float:
        # tr((G + λP)⁻¹ G) is the derivative of log det(sG + λP) at s = 1. A complex step gets
        # it from one sparse factorization, where the trace itself would need the dense inverse.
        step = 1e-10
        pivots = _factor(gram * (1 + 1j * step) + np.exp(log_smoothing) * penalty).U.diagonal()
        return float(np.sum(pivots.imag / pivots.real) / step)

    low, high = _LOG_SMOOTHING_RANGE
    # A term with fewer coefficients than degrees of freedom is all but unpenalized.
    wanted = min(term.df, 0.99 * degrees_of_freedom(low))
    if degrees_of_freedom(high) >= wanted:
        return float(np.exp(high))
    root = brentq(lambda at: np.log(degrees_of_freedom(at) / wanted), low, high, xtol=1e-10)
    return float(np.exp(root))


def _matrices(
    term: TermBasis, roughness: np.ndarray, basis: sparse.csr_array, weights: np.ndarray
) -> tuple[sparse.sparray, sparse.sparray]:
    """The Gram matrix and the Kronecker-sum penalty of the tensor product."""
    gram = basis.T @ (sparse.diags_array(weights) @ basis)
    return (
        sparse.kron(gram, sparse.eye_array(term.rank), format="csc"),
        sparse.kronsum(sparse.diags_array(roughness[: term.rank]), term.penalty(), format="csc"),
    )


def _factor(matrix: sparse.sparray) -> SuperLU:
    """Factor a positive definite matrix, with pivots on its diagonal."""
    return splu(
        sparse.csc_array(matrix),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0.0,
        options={"SymmetricMode": True},
    )
