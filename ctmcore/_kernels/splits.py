"""Tests and cuts for one covariate, from the sums of whitened pseudo-responses in its bins.

The pseudo-responses have mean 0 and identity covariance. So the quadratic statistic of a group
of m out of n rows, with sum S, is |S|² (n − 1) / (m (n − m)).
"""

import math
from typing import NamedTuple

import numpy as np

from ctmcore._kernels.jit import helper, inlined
from ctmcore._kernels.lanes import (
    LANES,
    add_scaled,
    aligned_zeros,
    clear,
    dot,
    fused,
    inner,
    load,
    plus,
    set_scaled,
    store,
    store_half,
    zeros,
)
from ctmcore._kernels.nodes import MISSING_LEFT, MISSING_RIGHT

# A challenger must win by more than rounding, so that ties fall the same way in any units.
TIE = 1 + 1e-9
_POWER_STEPS = 12
_COPIES, _FEW_BINS = 4, 8
_RUNNING, _OTHER = 0, 1


class Histogram(NamedTuple):
    """`totals` and `counts` go by bin and are zero between uses. The rest go by occupied bin."""

    totals: np.ndarray
    counts: np.ndarray
    bins: np.ndarray
    sizes: np.ndarray
    sums: np.ndarray
    order: np.ndarray
    keys: np.ndarray
    right: np.ndarray
    scratch: np.ndarray


class Cut(NamedTuple):
    """The best cut, with the number of cuts tried and their span in log odds."""

    statistic: float
    position: int
    rule: int
    n_left: int
    tried: int
    span: float


def histogram(most_bins: int, width: int) -> Histogram:
    most_bins = max(most_bins, _COPIES * _FEW_BINS)
    return Histogram(
        aligned_zeros(most_bins, width),
        np.zeros(most_bins, np.int32),
        np.zeros(most_bins + 1, np.intp),
        np.zeros(most_bins, np.intp),
        aligned_zeros(most_bins, width),
        np.zeros(most_bins, np.intp),
        np.zeros(most_bins),
        np.zeros(most_bins, np.bool_),
        aligned_zeros(2, width),
    )


@helper
def fill(
    hist: Histogram,
    codes: np.ndarray,
    n_bins: int,
    weights: np.ndarray,
    units: np.ndarray,
    white: np.ndarray,
    size: int,
) -> int:
    """Sum the `size` pseudo-responses by the bins in `codes`. Returns how many are occupied."""
    totals, counts, bins = hist.totals, hist.counts, hist.bins
    # Adding to the same bin twice in a row waits for memory, so a few bins get several copies.
    copies = _COPIES if n_bins <= _FEW_BINS and len(codes) > 16 * n_bins else 1
    _add_rows(totals, counts, (codes, weights, units), white, n_bins * (copies > 1), size)
    for copy in range(n_bins * copies - 1, n_bins - 1, -1):
        add_scaled(totals, copy - n_bins, 1.0, totals, copy)
        counts[copy - n_bins] += counts[copy]
        clear(totals, copy)
        counts[copy] = 0
    occupied = 0
    for code in range(n_bins):
        bins[np.uintp(occupied)] = code
        occupied += counts[code] > 0
    for k in range(occupied):
        code = np.uintp(bins[k])
        hist.sizes[k], hist.order[k], counts[code] = counts[code], k, 0
    for column in range(0, totals.shape[1], LANES):
        mean = load(white, len(white) - 1, column)
        for k in range(occupied):
            code = np.uintp(bins[k])
            total = load(totals, code, column)
            store(hist.sums, k, column, fused(-1.0 * hist.sizes[k], mean, total))
            store(totals, code, column, zeros())
    return occupied


@helper
def _add_rows(
    totals: np.ndarray,
    counts: np.ndarray,
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    white: np.ndarray,
    spacing: int,
    size: int,
) -> None:
    """The hottest loop of all. It is kept apart so that it has the registers to itself.

    The copies of a bin are `spacing` apart. In the first two branches the width is a constant.
    """
    if totals.shape[1] == white.shape[1] == LANES:
        if size <= LANES // 2:
            _add_lanes(totals, counts, rows, white, spacing, 0, True)
        else:
            _add_lanes(totals, counts, rows, white, spacing, 0, False)
    else:
        for column in range(0, size, LANES):
            _add_lanes(totals, counts, rows, white, spacing, column, False)


@inlined
def _add_lanes(
    totals: np.ndarray,
    counts: np.ndarray,
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    white: np.ndarray,
    spacing: int,
    column: int,
    half: bool,
) -> None:
    codes, weights, units = rows
    for i in range(len(codes)):
        slot = np.uintp(codes[i] + (i & (_COPIES - 1)) * spacing)
        response = load(white, np.uint32(units[i]), column)
        total = fused(weights[i], response, load(totals, slot, column))
        if half:
            store_half(totals, slot, column, total)
        else:
            store(totals, slot, column, total)
        counts[slot] += column == 0


@inlined
def _two_sample(square: float, n_left: int, n: int) -> float:
    return square * (n - 1) / (float(n_left) * (n - n_left))


@helper
def level_statistic(hist: Histogram, occupied: int, n: int) -> float:
    """The quadratic form of the level indicators."""
    total = 0.0
    for k in range(occupied):
        total += dot(hist.sums, k, hist.sums, k) / hist.sizes[k]
    return total * (n - 1) / n


@helper
def trend_statistic(
    hist: Histogram, occupied: int, n: int, values: np.ndarray
) -> tuple[float, int]:
    """The quadratic form of the value and of being missing, and how many of the two vary."""
    first = 1 if hist.bins[0] == 0 else 0
    total, varying, n_present = 0.0, first, n - first * hist.sizes[0]
    if first:
        total = _two_sample(dot(hist.sums, 0, hist.sums, 0), hist.sizes[0], n)
    if occupied - first > 1:
        mean = spread = 0.0
        for k in range(first, occupied):
            mean += values[hist.bins[k]] * hist.sizes[k] / n_present
        clear(hist.scratch, _RUNNING)
        for k in range(first, occupied):
            deviation = values[hist.bins[k]] - mean
            spread += deviation * deviation * hist.sizes[k]
            add_scaled(hist.scratch, _RUNNING, deviation, hist.sums, k)
        total += dot(hist.scratch, _RUNNING, hist.scratch, _RUNNING) / spread * (n - 1) / n
        varying += 1
    return total, varying


@helper
def best_cut(hist: Histogram, occupied: int, n: int, min_leaf: int, missing: bool) -> Cut:
    """Cut the bins, taken in `hist.order`, after some position.

    If the first bin holds the `missing` values, it is also tried on the right.
    """
    best, position, rule, best_left = 0.0, -1, MISSING_LEFT, 0
    tried, span, squares = 0, 0.0, hist.keys
    for side in range(1 + missing):
        order = hist.order[side : occupied - 1]
        for column in range(0, hist.sums.shape[1], LANES):
            running = zeros()
            for k in range(len(order)):
                running = plus(running, load(hist.sums, order[k], column))
                squares[k] = inner(running, running) + (squares[k] if column else 0.0)
        n_left, fewest, most, top = 0, 0, 0, 0.0
        for k in range(len(order)):
            n_left += hist.sizes[np.uintp(order[k])]
            if n_left < min_leaf:
                squares[k] = 0.0
                continue
            if n - n_left < min_leaf:
                break
            tried, most, fewest = tried + 1, n_left, fewest if fewest else n_left
            squares[k] = _two_sample(squares[k], n_left, n)
            top = max(top, squares[k])
        # A branch on each new record could not be predicted, so the best cut is looked for again.
        if top > best * TIE:
            best, rule, best_left = top, side, 0
            for k in range(len(order)):
                position, best_left = k + side, best_left + hist.sizes[np.uintp(order[k])]
                if squares[k] * TIE >= top:
                    break
        if most > fewest:
            span += math.log(most / (n - most) * (n - fewest) / fewest)
    if not missing and 2 * best_left < n:
        rule = MISSING_RIGHT  # Missing values met later follow the majority.
    return Cut(best, position, rule, best_left, tried, span)


@helper
def best_partition(
    hist: Histogram, occupied: int, n: int, min_leaf: int, exhaustive_levels: int
) -> int:
    """Part unordered levels in `hist.right`. Returns the rows on the left, or 0 if none fits."""
    if occupied - (hist.bins[0] == 0) <= exhaustive_levels:
        return _try_all_partitions(hist, occupied, n, min_leaf)
    _order_levels(hist, occupied)
    cut = best_cut(hist, occupied, n, min_leaf, np.bool_(False))
    for k in range(occupied):
        hist.right[hist.order[k]] = k > cut.position
    return cut.n_left


@helper
def _try_all_partitions(hist: Histogram, occupied: int, n: int, min_leaf: int) -> int:
    """In Gray code order, each partition differs from the last by one level."""
    clear(hist.scratch, _RUNNING)
    best, best_set, best_left, members, n_right = 0.0, 0, 0, 0, 0
    for step in range(1, 1 << (occupied - 1)):
        k = 1
        while not (step >> (k - 1)) & 1:
            k += 1
        members ^= 1 << k
        sign = 1 if (members >> k) & 1 else -1
        add_scaled(hist.scratch, _RUNNING, 1.0 * sign, hist.sums, k)
        n_right += sign * hist.sizes[k]
        if min_leaf <= n_right <= n - min_leaf:
            statistic = _two_sample(dot(hist.scratch, _RUNNING, hist.scratch, _RUNNING), n_right, n)
            if statistic > best * TIE:
                best, best_set, best_left = statistic, members, n - n_right
    for k in range(occupied):
        hist.right[k] = (best_set >> k) & 1
    return best_left


@helper
def _order_levels(hist: Histogram, occupied: int) -> None:
    """Sort the levels by their mean along the leading direction, found by power iteration."""
    sums, scratch = hist.sums, hist.scratch
    largest, start = 0.0, 0
    for k in range(occupied):
        strength = dot(sums, k, sums, k) / hist.sizes[k]
        if strength > largest * TIE:
            largest, start = strength, k
    set_scaled(scratch, _OTHER, 1.0, sums, start)
    for _ in range(_POWER_STEPS):
        scale = 1 / math.sqrt(dot(scratch, _OTHER, scratch, _OTHER) + 1e-300)
        set_scaled(scratch, _RUNNING, scale, scratch, _OTHER)
        clear(scratch, _OTHER)
        for k in range(occupied):
            hist.keys[k] = dot(sums, k, scratch, _RUNNING) / hist.sizes[k]
            add_scaled(scratch, _OTHER, hist.keys[k], sums, k)
    gap = occupied
    while gap > 1:  # Shell sort, which needs no memory.
        gap = max(gap * 5 // 11, 1)
        for k in range(gap, occupied):
            moving = hist.order[k]
            while k >= gap and hist.keys[hist.order[k - gap]] > hist.keys[moving] + 1e-9:
                hist.order[k] = hist.order[k - gap]
                k -= gap
            hist.order[k] = moving
