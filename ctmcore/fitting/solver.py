"""Maximum likelihood under given weights: one fit, or one for each row of a weight matrix."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ctmcore._kernels import likelihood, newton
from ctmcore._kernels.jit import as_input
from ctmcore._kernels.lanes import aligned_zeros
from ctmcore._kernels.likelihood import Design, Terms
from ctmcore._kernels.products import products
from ctmcore.base.persistence import stored
from ctmcore.distributions.distribution import Status


@stored("Fit")
@dataclass(frozen=True, eq=False)
class Fit:
    """The solver's coefficients, fits × size, with each fit's `Status` flags."""

    coef: np.ndarray
    status: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Fit":
        return Fit(self.coef[rows], self.status[rows])


class Derivatives(NamedTuple):
    """`information` is minus the Hessian. `scores` holds each atom's unweighted gradient."""

    value: float
    gradient: np.ndarray
    information: np.ndarray
    scores: np.ndarray


def neighborhoods(weights: sparse.csr_array) -> newton.Neighborhoods:
    return newton.Neighborhoods(
        as_input(weights.indptr, np.int64),
        as_input(weights.indices, np.int32),
        as_input(weights.data),
    )


def maximize(
    design: Design,
    weights: sparse.csr_array,
    start: np.ndarray,
    prior: np.ndarray | None = None,
    moments: tuple[float, ...] = (),
    tolerance: float = newton.GAIN_TOLERANCE,
) -> Fit:
    """Fit each row of `weights` (fits × atoms), with the atom weights `prior` added to each.

    Given the `moments` (mean, standard deviation) of h(y) at `start`, each fit starts closer.
    A fit stops after a step that promised less than the `tolerance` in mean log-likelihood.
    """
    n_fits, size = weights.shape[0], len(design.bound)
    prior = np.zeros(len(design.kind)) if prior is None else prior
    atoms = np.flatnonzero(prior)
    slots = np.full(len(prior), -1, np.int32)
    slots[atoms] = np.arange(len(atoms))
    coef = aligned_zeros(n_fits, design.first.shape[1])
    coef[:, :size] = start
    converged = np.zeros(n_fits, np.bool_)
    newton.maximize_each(
        design,
        neighborhoods(weights),
        Terms(as_input(atoms, np.int32), as_input(prior[atoms])),
        slots,
        as_input(moments),
        coef,
        converged,
        newton.workspace(size, len(atoms) + np.diff(weights.indptr).max(initial=0), tolerance),
    )
    status = np.where(converged, Status.OK, Status.NOT_CONVERGED).astype(np.uint8)
    return Fit(coef[:, :size].copy(), status)


def derivatives(design: Design, weights: np.ndarray, coef: np.ndarray) -> Derivatives:
    """The weighted log-likelihood of all atoms on the working scale, and its derivatives."""
    size, width = len(coef), design.first.shape[1]
    point, batch = aligned_zeros(1, width), products(size)
    table = np.empty((len(weights), likelihood.TABLE_COLUMNS))
    scores = aligned_zeros(len(weights), width)
    point[0, :size] = coef
    terms = Terms(np.arange(len(weights), dtype=np.int32), np.array(weights, dtype=float))
    value = likelihood.derivatives(design, terms, point, table, batch, scores)
    out = batch.total
    return Derivatives(value, out[size, :size], out[:size, :size], scores[:, :size])
