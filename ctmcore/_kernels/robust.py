"""The null distribution of a split statistic, estimated from the clusters of rows themselves.

The chi-square distribution of `splits` assumes that rows are exchangeable, and that each level of
a factor has many. Here only the clusters need be independent, and a cluster may be a single row.

A test has a few contrasts: functions of the covariate, centered and scaled under the sampling
weights. Cluster g contributes u_g, the sum over its rows of contrasts ⊗ pseudo-response. The
statistic is |Σ u_g|². Had the covariate no effect, each u_g could as well have the opposite sign.
Over all choices of signs, the statistic has the mean Σ |u_g|², and the variance 2 Σ (u_g · u_h)²
over the pairs g ≠ h. It is compared with a chi-square distribution that is moved and scaled to
match both, with Satterthwaite's degrees of freedom. This is Rao and Scott's second-order
correction, with no cluster counted against itself.
"""

import math
from typing import NamedTuple

import numpy as np

from ctmcore._kernels import splits
from ctmcore._kernels.jit import helper, inlined
from ctmcore._kernels.lanes import add_scaled, aligned_zeros, clear, dot
from ctmcore._kernels.nodes import MISSING_RIGHT

# Levels are sparse if the harmonic mean of their sizes is below the usual rule for a normal mean.
_SPARSE_ROWS = 30
# The scores of two clusters mirror each other, whatever the covariate.
_FEWEST_CLUSTERS = 3
# A bin has a value in two contrasts at most. For a factor, these are the bin's own indicator and
# the constant, whose square is subtracted to center the indicators.
_SHARED, _OWN = 0, 1


class Contrasts(NamedTuple):
    """By bin: the sampling weight, the number of its own contrast, and its two `values`.

    `signs` says for each contrast whether its square is added or subtracted.
    """

    weights: np.ndarray
    own: np.ndarray
    values: np.ndarray
    signs: np.ndarray


class Cells(NamedTuple):
    """A cell is the part of u_g that belongs to one contrast, where that is not zero.

    Cluster g has the cells `starts[g]:starts[g + 1]`. A contrast's cells form a chain, from its
    `last` one through each cell's `previous` one to −1.
    """

    sums: np.ndarray
    cluster: np.ndarray
    contrast: np.ndarray
    previous: np.ndarray
    starts: np.ndarray
    last: np.ndarray


class Workspace(NamedTuple):
    """`totals` and `met` go by contrast, and are zero between uses. `weights` go by cluster."""

    contrasts: Contrasts
    cells: Cells
    totals: np.ndarray
    met: np.ndarray
    partners: np.ndarray
    weights: np.ndarray


def workspace(most_bins: int, width: int, n_rows: int) -> Workspace:
    most = most_bins + 1
    cluster, contrast, previous = np.empty((3, 2 * n_rows), np.int32)
    starts, last = np.empty(n_rows + 1, np.intp), np.full(most, -1, np.intp)
    return Workspace(
        Contrasts(np.zeros(most), np.zeros(most, np.intp), np.zeros((most, 2)), np.ones(most)),
        Cells(aligned_zeros(2 * n_rows, width), cluster, contrast, previous, starts, last),
        aligned_zeros(most, width),
        np.zeros(most, np.bool_),
        np.empty(most, np.intp),
        np.empty(n_rows),
    )


@helper
def is_sparse(hist: splits.Histogram, occupied: int) -> bool:
    inverses = 0.0
    for k in range(occupied):
        inverses += 1 / hist.sizes[k]
    return occupied < _SPARSE_ROWS * inverses


@helper
def weigh_bins(
    out: Contrasts, hist: splits.Histogram, occupied: int, codes: np.ndarray, weights: np.ndarray
) -> float:
    """Sum the sampling weights by bin, and return their total. The contrasts start as zeros."""
    for k in range(occupied):
        code = hist.bins[k]
        out.weights[code] = out.values[code, _SHARED] = out.values[code, _OWN] = 0.0
        out.own[code] = 1
    out.signs[0], total = 1.0, 0.0
    for i in range(len(weights)):
        out.weights[codes[i]] += weights[i]
        total += weights[i]
    return total


@helper
def level_contrasts(out: Contrasts, hist: splits.Histogram, occupied: int, total: float) -> int:
    """An indicator of each level. Like the next two functions, this returns their number."""
    out.signs[0] = -1.0
    for k in range(occupied):
        code = hist.bins[k]
        out.own[code] = k + 1
        out.values[code, _SHARED] = 1 / math.sqrt(total)
        out.values[code, _OWN] = 1 / math.sqrt(out.weights[code])
    return occupied + 1


@helper
def trend_contrasts(
    out: Contrasts, hist: splits.Histogram, occupied: int, values: np.ndarray
) -> int:
    """The covariate's value, and an indicator of its being missing."""
    first = 1 if hist.bins[0] == 0 else 0
    for k in range(occupied):
        out.values[hist.bins[k], _SHARED] = k < first
        out.values[hist.bins[k], _OWN] = values[hist.bins[k]] - values[hist.bins[first]]
    _standardize(out, hist, 0, occupied, _SHARED)
    _standardize(out, hist, first, occupied, _OWN)
    out.values[0, _OWN] = 0.0
    return 2


@helper
def cut_contrast(
    out: Contrasts, hist: splits.Histogram, occupied: int, rule: int, rows: int
) -> int:
    """An indicator of the first bins that hold this many `rows`. Missing values follow `rule`."""
    for k in range(occupied):
        is_left = rows > 0 and (hist.bins[k] > 0 or rule != MISSING_RIGHT)
        out.values[hist.bins[k], _SHARED] = is_left
        rows -= is_left * hist.sizes[k]
    _standardize(out, hist, 0, occupied, _SHARED)
    return 1


@helper
def _standardize(out: Contrasts, hist: splits.Histogram, first: int, end: int, which: int) -> None:
    total = mean = squares = 0.0
    for code in hist.bins[first:end]:
        total += out.weights[code]
        mean += out.weights[code] * out.values[code, which]
    for code in hist.bins[first:end]:
        out.values[code, which] -= mean / total
        squares += out.weights[code] * out.values[code, which] ** 2
    for code in hist.bins[first:end]:
        out.values[code, which] *= 1 / math.sqrt(squares) if squares > 0 else 0.0


@helper
def sum_clusters(
    work: Workspace,
    clusters: np.ndarray,
    ids: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    units: np.ndarray,
    white: np.ndarray,
) -> int:
    """Fill the cells, and return the number of clusters. A cluster's rows must be adjacent."""
    cells, contrasts = work.cells, work.contrasts
    cluster, used = -1, 0
    for i in range(len(ids)):
        if i == 0 or clusters[ids[i]] != clusters[ids[i - 1]]:
            cluster += 1
            cells.starts[cluster], work.weights[cluster] = used, 0.0
        work.weights[cluster] += weights[i]
        for which in (_SHARED, _OWN):
            value, contrast = contrasts.values[codes[i], which], which * contrasts.own[codes[i]]
            if value == 0:
                continue
            if cells.last[contrast] < cells.starts[cluster]:
                clear(cells.sums, used)
                cells.cluster[used], cells.contrast[used] = cluster, contrast
                cells.previous[used], cells.last[contrast] = cells.last[contrast], used
                used += 1
            cell = cells.last[contrast]
            add_scaled(cells.sums, cell, value * weights[i], white, units[i])
            add_scaled(cells.sums, cell, -value, white, len(white) - 1)
    cells.starts[cluster + 1] = used
    return cluster + 1


@helper
def chi_square_equivalent(
    work: Workspace, n_clusters: int, n_contrasts: int, total: float
) -> tuple[float, float]:
    """A statistic and degrees of freedom whose chi-square tail is the test's p-value."""
    cells, signs = work.cells, work.contrasts.signs
    excess = mean = own_squares = 0.0
    for g in range(n_clusters):
        square = 0.0
        for cell in range(cells.starts[g], cells.starts[g + 1]):
            square += signs[cells.contrast[cell]] * dot(cells.sums, cell, cells.sums, cell)
            add_scaled(work.totals, cells.contrast[cell], 1.0, cells.sums, cell)
        mean, own_squares = mean + square, own_squares + square * square
        # The node's fit has absorbed a part of each cluster, as large as its share of the weight.
        excess -= square * total / (total - work.weights[g])
    for contrast in range(n_contrasts):
        excess += signs[contrast] * dot(work.totals, contrast, work.totals, contrast)
        clear(work.totals, contrast)
    squares = _squared_products(work, n_contrasts) - own_squares
    if n_clusters < _FEWEST_CLUSTERS or squares <= 1e-9 * own_squares:
        return 0.0, 1.0
    df = max((mean * mean - own_squares) / squares, 1.0)
    return max(df + excess * math.sqrt(df / squares), 0.0), df


@helper
def _squared_products(work: Workspace, n_contrasts: int) -> float:
    """Σ (u_g · u_h)² over all pairs, as the sum of squares of Σ u_g u_g', one row at a time.

    Only contrasts that share a cluster are visited. This uses up the chains of cells.
    """
    cells, signs, total = work.cells, work.contrasts.signs, 0.0
    for contrast in range(n_contrasts):
        for j in range(cells.sums.shape[1]):
            cell, found = cells.last[contrast], 0
            while cell >= 0:
                if cells.sums[cell, j] != 0:
                    found = _add_cluster(work, cells.cluster[cell], cells.sums[cell, j], found)
                cell = cells.previous[cell]
            for other in work.partners[:found]:
                total += (
                    signs[contrast] * signs[other] * dot(work.totals, other, work.totals, other)
                )
                clear(work.totals, other)
                work.met[other] = False
        cells.last[contrast] = -1
    return total


@inlined
def _add_cluster(work: Workspace, cluster: int, factor: float, found: int) -> int:
    """totals += factor · u_g. Returns how many contrasts `partners` then lists as changed."""
    cells = work.cells
    for cell in range(cells.starts[cluster], cells.starts[cluster + 1]):
        contrast = cells.contrast[cell]
        add_scaled(work.totals, contrast, factor, cells.sums, cell)
        if not work.met[contrast]:
            work.met[contrast], work.partners[found] = True, contrast
            found += 1
    return found
