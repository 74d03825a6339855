"""The jackknife of a calibrated total, in closed form.

A PSU pulls the calibration's regression toward itself, so its residuals r are too small. That
matters where PSUs are few or of unequal size. The jackknife leaves out PSU j, scales up the other
n − 1 of its stratum, and calibrates again. The total then changes by −n / (n − 1) times

    (t_j − t̄) + λ_j' (s_j − s̄)

Here t is a PSU's sum of w r, s its sum of q x r with the regression's weights q, and a bar is the
mean over the stratum. λ_j are the coefficients that calibrate the replicate. Linearization keeps
the first term, and this module gives the second.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from ctmcore.data.columns import members_of
from ctmcore.survey.stages import SamplingStage

# Leverages add up to the number of totals, so those of any further PSUs are small.
MOST_PSUS = 200
# A replicate that has lost all rows of some level keeps this trace of them, and stays solvable.
_TRACE = 1e-3
# The levels of each factor add up to the constant. Any solution serves, and this picks one.
_RIDGE = 1e-10
_NUMBERS_AT_ONCE = 1_000_000


@dataclass(frozen=True, eq=False)
class JackknifeTerms:
    """`to_sums` turns the rows' values into s for some PSUs and then for their strata, and
    `to_terms` turns those into a term for each unit of the design."""

    to_sums: sparse.csr_array
    to_terms: sparse.csr_array

    @classmethod
    def build(
        cls,
        stages: Sequence[SamplingStage],
        x: sparse.csr_array,
        qx: sparse.csr_array,
        weights: np.ndarray,
        leverages: np.ndarray,
    ) -> Self:
        """For the PSUs of most leverage. `x` is rows × variables, and `qx` is that times q."""
        first = stages[0]
        is_varied = first.by_unit((first.sizes > 1) & (first.variability > 0))
        psus = np.argsort(-np.bincount(first.units, leverages), kind="stable")
        psus = psus[is_varied[psus]][:MOST_PSUS]
        strata, stratum = np.unique(
            first.by_unit(np.arange(len(first.sizes)))[psus], return_inverse=True
        )
        members = sparse.vstack(
            [
                members_of(first.units, len(is_varied))[psus],
                members_of(first.groups, len(first.sizes))[strata],
            ],
            format="csr",
        )
        to_sums = apart(qx, members)
        totals, products = (members * weights @ x).toarray(), sparse.csr_array(to_sums.T @ x)
        terms = terms_of_sums(totals, products, (x.T @ qx).toarray(), stratum, first.sizes[strata])
        units = sum(int(stage.sizes.sum()) for stage in stages)
        return cls(to_sums, sparse.csr_array(terms @ members_of(psus, units).T))

    def of(self, values: sparse.csr_array, rows: np.ndarray | slice) -> sparse.csr_array:
        """The terms of each row of `values`, which has a column for each of the sample's `rows`."""
        return values @ self.to_sums[rows] @ self.to_terms


def terms_of_sums(
    totals: np.ndarray,
    products: sparse.csr_array,
    whole: np.ndarray,
    stratum: np.ndarray,
    sizes: np.ndarray,
) -> sparse.csr_array:
    """The matrix that turns s, for some PSUs and then for their strata, into the PSUs' terms.

    `totals` holds the sums of w x in that order, and `products` those of q x x', of which `whole`
    is the sum over the sample. Each PSU has its `stratum`, among those whose `sizes` are given.
    """
    width = len(whole)
    ridge = np.diag(np.where(whole.diagonal() > 0, _RIDGE * whole.diagonal(), 1))
    # For each PSU, where its own sums and its stratum's lie.
    own, shared = np.arange(len(stratum)), len(stratum) + stratum
    places = np.stack([own, shared])[:, :, None] * width + np.arange(width)
    n = sizes[stratum][:, None]
    missing, coefficients = (n * totals[own] - totals[shared]) / (n - 1), np.empty(places[0].shape)
    for some in np.array_split(own, 1 + len(own) * width**2 // _NUMBERS_AT_ONCE):
        of_psus, of_strata = (
            products[at[some].ravel()].toarray().reshape(-1, width, width) for at in places
        )
        lost = (n[some, None] * of_psus - of_strata) / (n[some, None] - 1)
        left = whole + ridge - (1 - _TRACE) * lost
        coefficients[some] = np.linalg.solve(left, missing[some, :, None])[:, :, 0]
    entries = np.append(coefficients, -coefficients / n)
    columns = np.broadcast_to(own[:, None], places.shape)
    return sparse.csr_array((entries, (places.ravel(), columns.ravel())), (totals.size, len(own)))


def apart(matrix: sparse.csr_array, members: sparse.csr_array) -> sparse.csr_array:
    """The matrix with its columns repeated for each group, and filled only in the group's rows."""
    group, row = members.tocoo().coords
    entries, width = matrix[row].tocoo(), matrix.shape[1]
    places = row[entries.row], group[entries.row].astype(np.int64) * width + entries.col
    return sparse.csr_array((entries.data, places), (matrix.shape[0], members.shape[0] * width))
