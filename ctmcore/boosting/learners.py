"""The base learners: ridge regressions of the gradient on tensor-product bases.

The response basis is orthonormal on the grid and its penalty is diagonal, with entries d_k. So
the normal matrix G ⊗ I + λ (P ⊗ I + I ⊗ diag(d)) of a term, where G = B_x' W B_x, is sparse.
The matrices of all terms are factored together, once, and one solve fits them all.
"""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.sparse.linalg import SuperLU, splu

from ctmcore.boosting.bases import TermBasis
from ctmcore.boosting.patterns import PatternDesign

_LOG_SMOOTHING_RANGE = (-20.0, 20.0)
_PARTS = 3
# Steps on other parts keep undoing a little of a part's fit, so it never counts as finished.
_LEAST_UNFITTED = 0.02


class Learners:
    """All terms' ridge regressions, for one set of weights.

    The unknowns are cells of an array [columns of the design, response functions].
    """

    def __init__(
        self,
        terms: Sequence[TermBasis],
        smoothing: np.ndarray,
        roughness: np.ndarray,
        patterns: PatternDesign,
    ) -> None:
        self._cells, self._starts = _cells(terms, len(roughness))
        self._gram, penalty = _matrices(terms, roughness, patterns)
        self._penalty = sparse.diags_array(np.repeat(smoothing, np.diff(self._starts))) @ penalty
        self._factors = _factor(self._gram + self._penalty)

    def best(self, gradient: np.ndarray) -> tuple[int, np.ndarray]:
        """The term that is chosen for this gradient, and its coefficients in the same shape."""
        target = gradient.ravel()[self._cells]
        solution = self._factors.solve(target)
        term, own = self._choose(target, solution)
        step = np.zeros(gradient.shape)
        step.ravel()[self._cells[own]] = solution[own]
        return term, step

    def norm(self, gradient: np.ndarray) -> float:
        """The size of a gradient, as far as the learners can fit it."""
        target = gradient.ravel()[self._cells]
        return float(np.sqrt(abs(np.sum(target * self._factors.solve(target)))))

    def _choose(self, target: np.ndarray, solution: np.ndarray) -> tuple[int, slice | np.ndarray]:
        """The term that leaves the least squared error, and which of the cells it changes."""
        # The fall in the sum of squares is 2 β'r − β'Gβ, and (G + λP) β = r.
        gains = solution * (target + self._penalty @ solution)
        term = int(np.argmax(np.add.reduceat(gains, self._starts[:-1])))
        return term, slice(*self._starts[term : term + 2])


class PartLearners(Learners):
    """Learners whose step changes one part of a term: its location, its spread or its shape.

    These are the constant of the response basis, the straight line, and the rest. A covariate that
    acts on one part then adds no noise to the others.

    A step goes to the part that lowers the risk most for each degree of freedom that it adds. With
    the hat matrix S and the rate ν, a part's step after m others adds ν tr(S (I − νS)^m). By the
    fall in risk alone, a strong part would be left half fitted once untouched noise promised more.
    """

    def __init__(
        self,
        terms: Sequence[TermBasis],
        smoothing: np.ndarray,
        roughness: np.ndarray,
        patterns: PatternDesign,
        rate: float,
    ) -> None:
        super().__init__(terms, smoothing, roughness, patterns)
        term = np.repeat(np.arange(len(terms)), np.diff(self._starts))
        within = np.minimum(self._cells % len(roughness), _PARTS - 1)
        parts, self._part = np.unique(_PARTS * term + within, return_inverse=True)
        self._terms = parts // _PARTS
        self._freedom, squares = (np.bincount(self._part, shares) for shares in self._traces())
        # One typical eigenvalue stands for all those of S, which would be costly to find.
        self._kept = np.clip(1 - rate * squares / self._freedom, 0, 1)
        self._unfitted = np.ones(len(parts))

    def _choose(self, target: np.ndarray, solution: np.ndarray) -> tuple[int, np.ndarray]:
        falls = np.bincount(self._part, solution * target)
        part = int(np.argmax(falls / (self._freedom * self._unfitted)))
        self._unfitted[part] = max(self._unfitted[part] * self._kept[part], _LEAST_UNFITTED)
        return int(self._terms[part]), self._part == part

    def _traces(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's share of tr(S) and of tr(S²).

        Multiplying G by 1 + ih multiplies the determinant, which is the product of the pivots, by
        det(I + ihS). The logarithm of that is ih tr(S) + h² tr(S²) / 2, up to higher powers of h.
        """
        h = 0.01
        real, turned = (
            factors.U.diagonal()[factors.perm_c]
            for factors in (self._factors, _factor(self._gram * (1 + 1j * h) + self._penalty))
        )
        change = np.log(turned / real)
        return change.imag / h, 2 * change.real / h**2


def smoothings(
    terms: Sequence[TermBasis], roughness: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Each term's λ, on the rows with these covariates and weights."""
    patterns = PatternDesign.collapse(terms, values, weights)
    gram, penalty = _matrices(terms, roughness, patterns)
    # As the real and the imaginary part, the two have their entries in the same places.
    both, starts = sparse.csc_array(gram + 1j * penalty), _cells(terms, len(roughness))[1]
    blocks = (both[first:end, first:end] for first, end in pairwise(starts))
    return np.array([_smoothing(term, block) for term, block in zip(terms, blocks, strict=True)])


def _smoothing(term: TermBasis, normal: sparse.csc_array) -> float:
    """The λ at which the trace of the term's hat matrix equals its degrees of freedom.

    `normal` comes as G + iP, and is overwritten.
    """
    gram, penalty = normal.data.real.copy(), normal.data.imag.copy()

    @cache
    def degrees_of_freedom(log_smoothing: float) -> float:
        # tr((G + λP)⁻¹ G) is the derivative of log det(sG + λP) at s = 1. A complex step gets
        # it from one sparse factorization, where the trace itself would need the dense inverse.
        step = 1e-10
        normal.data[:] = gram * (1 + 1j * step) + np.exp(log_smoothing) * penalty
        pivots = _factor(normal).U.diagonal()
        return float(np.sum(pivots.imag / pivots.real) / step)

    low, high = _LOG_SMOOTHING_RANGE
    # A term with fewer coefficients than degrees of freedom is all but unpenalized.
    wanted = min(term.df, 0.99 * degrees_of_freedom(low))
    if degrees_of_freedom(high) >= wanted:
        return float(np.exp(high))
    root = brentq(lambda at: np.log(degrees_of_freedom(at) / wanted), low, high, xtol=1e-10)
    return float(np.exp(root))


def _cells(terms: Sequence[TermBasis], functions: int) -> tuple[np.ndarray, np.ndarray]:
    """The unknowns' places in the flattened array, and where each term's start among them."""
    ranks = np.repeat([term.rank for term in terms], [term.size for term in terms])
    starts = np.cumsum([0, *(term.size * term.rank for term in terms)])
    return np.flatnonzero(np.arange(functions) < ranks[:, None]), starts


def _matrices(
    terms: Sequence[TermBasis], roughness: np.ndarray, patterns: PatternDesign
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The Gram matrices and the Kronecker-sum penalties of the tensor products, in blocks."""
    cells = _cells(terms, len(roughness))[0]
    along_covariates = sparse.block_diag([term.penalty() for term in terms])
    gram = sparse.kron(patterns.gram, sparse.eye_array(len(roughness)), format="csr")
    penalty = sparse.kronsum(sparse.diags_array(roughness), along_covariates, format="csr")
    return gram[cells][:, cells], penalty[cells][:, cells]


def _factor(matrix: sparse.sparray) -> SuperLU:
    """Factor a positive definite matrix, with pivots on its diagonal."""
    return splu(
        sparse.csc_array(matrix),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0.0,
        options={"SymmetricMode": True},
    )
