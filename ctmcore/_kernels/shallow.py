"""Shallow least-squares trees, of which a centering grows thousands.

They are laid out as in `nodes`. A row's weighted residual and a count of 1 share one integer, so
that a histogram takes a single addition for each row, and its sums are exact.
"""

import math
from typing import NamedTuple

import numpy as np

from ctmcore._kernels.draws import random_below
from ctmcore._kernels.jit import helper, inlined
from ctmcore._kernels.lanes import opaque
from ctmcore._kernels.nodes import (
    CUT,
    FEATURE,
    LEAF_CUT,
    LEFT,
    LEVEL_SET,
    MISSING_LEFT,
    MISSING_RIGHT,
    RULE,
    START,
    STOP,
    Trees,
    goes_right,
)

COUNT_BITS = 20
_COUNT = 2**COUNT_BITS - 1
COPIES = 4
_FEWEST_SLOTS, _ROWS_PER_SLOT = 8, 32
_LEVELS_PER_WORD = 32


class Columns(NamedTuple):
    """Bin numbers, covariates × rows. `n_bins` counts each covariate's bin 0, for missing."""

    codes: np.ndarray
    n_bins: np.ndarray
    unordered: np.ndarray


class Shape(NamedTuple):
    depth: int
    leaf: int
    candidates: int


class Workspace(NamedTuple):
    """`ids` and `packed` have two copies of the in-bag rows: each split moves rows to the other.

    `totals` (copies × bins) is zero between uses.
    """

    ids: np.ndarray
    packed: np.ndarray
    totals: np.ndarray
    sums: np.ndarray
    features: np.ndarray
    random: np.ndarray


@helper
def grow(
    columns: Columns, shape: Shape, trees: Trees, root: int, sets_used: int, work: Workspace
) -> tuple[int, int]:
    """Grow on the first copy of the rows, level by level. Returns the nodes and set bytes used."""
    nodes, n_nodes, depth, level_end = trees.nodes, root + 1, 0, root + 1
    nodes[root, START], nodes[root, STOP] = 0, work.ids.shape[1]
    number = root
    while number < n_nodes:
        if number == level_end:
            depth, level_end = depth + 1, n_nodes
        node, here = nodes[number], depth % 2
        start, stop = node[START], node[STOP]
        ids, packed = work.ids[here, start:stop], work.packed[here, start:stop]
        level_set = trees.level_sets[sets_used:]
        may_split = depth < shape.depth and len(ids) >= 2 * shape.leaf
        if may_split and _choose_split(columns, shape, ids, packed, node, level_set, work):
            if node[RULE] == LEVEL_SET:
                node[CUT] = sets_used
                sets_used += (columns.n_bins[node[FEATURE]] + 7) // 8
            to = work.ids[1 - here, start:stop], work.packed[1 - here, start:stop]
            codes = columns.codes[node[FEATURE]]
            middle = start + _partition(codes, node, trees.level_sets, ids, packed, *to)
            nodes[n_nodes, START], nodes[n_nodes, STOP] = start, middle
            nodes[n_nodes + 1, START], nodes[n_nodes + 1, STOP] = middle, stop
            node[LEFT] = n_nodes
            n_nodes += 2
        else:
            node[FEATURE], node[CUT], node[RULE], node[LEFT] = 0, LEAF_CUT, MISSING_LEFT, number
            for i in range(len(ids) * here):  # All leaves end up in the first copy.
                work.ids[0, np.uintp(start + i)] = ids[i]
        number += 1
    return n_nodes, sets_used


@helper
def _choose_split(
    columns: Columns,
    shape: Shape,
    ids: np.ndarray,
    packed: np.ndarray,
    node: np.ndarray,
    level_set: np.ndarray,
    work: Workspace,
) -> bool:
    """Write into `node` the split that most lowers the sum of squares.

    Candidates are drawn beyond their number until one can be cut.
    """
    n, total, squares, features = len(ids), 0, 0, work.features
    for i in range(n):
        value = packed[i] >> COUNT_BITS
        total, squares = total + value, squares + (value * value >> COUNT_BITS)
    mean, best = total / n, -np.inf
    variance = squares / n * 2**COUNT_BITS - mean * mean
    for drawn in range(len(features)):
        if drawn >= shape.candidates and best > -np.inf:
            break
        other = drawn + random_below(work.random, len(features) - drawn)
        features[drawn], features[other] = features[other], features[drawn]
        feature = features[drawn]
        n_bins, unordered = columns.n_bins[feature], columns.unordered[feature]
        # Few rows need few cuts. Neighboring bins then share a slot, from a random offset on, so
        # that the trees' steps fall in different places and add up to a smoother function.
        shift = 0
        while not unordered and n_bins >> shift + 1 >= max(n // _ROWS_PER_SLOT, _FEWEST_SLOTS):
            shift += 1
        offset = random_below(work.random, 1 << shift)
        sums = work.sums[: (n_bins - 2 + offset >> shift) + 2]
        _fill(columns.codes[feature], shift, offset, ids, packed, work.totals, sums)
        if unordered:
            gain, n_right, levels = _part_levels(sums, mean, n, shape.leaf)
            # By chance, each further level gains the square of a mean absolute deviation.
            merit = gain - 2 / math.pi * variance * (levels - 2)
            if gain and merit > best:
                best, node[FEATURE], node[RULE] = merit, feature, LEVEL_SET
                _write_level_set(sums, mean, 2 * n_right > n, level_set)
        else:
            gain, halves, rule = _best_cut(sums, mean, n, shape.leaf)
            if gain and gain > best:
                best, node[FEATURE], node[RULE] = gain, feature, rule
                node[CUT] = (halves << shift) // 2 - offset if halves else 0
    return best > -np.inf


@helper
def _fill(
    codes: np.ndarray,
    shift: int,
    offset: int,
    ids: np.ndarray,
    packed: np.ndarray,
    totals: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the rows into `sums` by slot. Adding to one number twice in a row waits for memory."""
    ahead, whole = (1 << shift) - 1 + offset, len(ids) - len(ids) % COPIES
    if shift:
        for first in range(0, whole, COPIES):
            for copy in range(COPIES):
                i = np.uintp(first + copy)
                code = codes[ids[i]]
                totals[copy, np.uintp(code + ahead >> shift if code else 0)] += packed[i]
    else:
        for first in range(0, whole, COPIES):
            for copy in range(COPIES):
                i = np.uintp(first + copy)
                totals[copy, codes[ids[i]]] += packed[i]
    for i in range(np.uintp(whole), np.uintp(len(ids))):
        code = codes[ids[i]]
        totals[0, np.uintp(code + ahead >> shift if code else 0)] += packed[i]
    slot = 0
    while slot < len(sums):
        total = 0
        for copy in range(COPIES):
            total += totals[copy, np.uintp(slot)]
            totals[copy, np.uintp(slot)] = 0
        sums[np.uintp(slot)] = total
        slot = opaque(slot + 1)


@inlined
def _excess(group: int, mean: float) -> float:
    """The sum of a group's residuals, each less the node's `mean`."""
    return (group >> COUNT_BITS) - (group & _COUNT) * mean


@inlined
def _gain(group: int, mean: float, n: int, leaf: int) -> float:
    """The fall in the sum of squares from parting a group from the other rows, if it may be."""
    size = group & _COUNT
    gain = _excess(group, mean) ** 2 * n / (size * (n - size))
    return gain if min(size, n - size) >= leaf else 0.0


@inlined
def _best_cut(sums: np.ndarray, mean: float, n: int, leaf: int) -> tuple[float, int, int]:
    """The gain, twice the last slot on the left, and the rule."""
    best, position, rule, size = 0.0, 0, MISSING_LEFT, 0
    for side in range(2 if sums[0] else 1):
        left = 0
        for slot in range(np.uintp(side), np.uintp(len(sums) - 1)):
            left += sums[slot]
            gain = _gain(left, mean, n, leaf)
            if gain > best:
                best, position, rule, size = gain, np.intp(slot), side, left & _COUNT
    last = position  # The cut goes to the middle of any empty slots.
    while position and last + 1 < len(sums) and sums[last + 1] == 0:
        last += 1
    if not sums[0] and 2 * size < n:
        rule = MISSING_RIGHT  # Missing values met later follow the majority.
    return best, position + last, rule


@inlined
def _part_levels(sums: np.ndarray, mean: float, n: int, leaf: int) -> tuple[float, int, int]:
    """Levels above the mean go right. Returns the gain, their rows, and the levels present."""
    right = levels = 0
    for group in sums:
        right += group * (_excess(group, mean) > 0)
        levels += group != 0
    return _gain(right, mean, n, leaf), right & _COUNT, levels


@helper
def _write_level_set(sums: np.ndarray, mean: float, right_is_larger: bool, out: np.ndarray) -> None:
    """Levels that the node has not seen follow the majority."""
    for level in range(len(sums)):
        right = _excess(sums[level], mean) > 0 if sums[level] else right_is_larger
        out[level >> 3] = (out[level >> 3] if level & 7 else 0) | right << (level & 7)


@helper
def _partition(
    codes: np.ndarray,
    node: np.ndarray,
    level_sets: np.ndarray,
    ids: np.ndarray,
    packed: np.ndarray,
    to_ids: np.ndarray,
    to_packed: np.ndarray,
) -> int:
    """Move the rows, filling from both ends. Returns how many went left."""
    rule, cut, left, right = node[RULE], node[CUT], 0, len(ids) - 1
    for i in range(len(ids)):
        row, value = ids[i], packed[i]
        side = opaque(goes_right(rule, cut, level_sets, codes[row]))
        to = np.uintp(left + (-side & (right - left)))
        left, right = left + 1 - side, right - side
        to_ids[to], to_packed[to] = row, value
    return left


@helper
def add_tree(
    columns: Columns,
    first: int,
    trees: Trees,
    root: int,
    values: np.ndarray,
    sign: float,
    at: np.ndarray,
    total: np.ndarray,
) -> None:
    """Add `sign` times the value of each row's leaf to `total`, for the rows from `first` on.

    Each split looks at all rows, and moves those that are `at` its node. With few splits that is
    far quicker than following rows, because the processor takes dozens of them at a time.
    """
    n, number, last = len(total), root, root
    for i in range(n):
        at[i] = 0
    while number <= last:
        node = trees.nodes[number]
        if node[LEFT] != number:
            last, rule, cut = max(last, node[LEFT] + 1), node[RULE], node[CUT]
            codes, n_bins = columns.codes[node[FEATURE], first:], columns.n_bins[node[FEATURE]]
            here, left = np.uint16(number - root), np.uint16(node[LEFT] - root)
            if rule != LEVEL_SET:
                lower, least = np.uint16(rule), np.uint16(cut + 1 - rule)
                for i in range(n):
                    child = np.uint16(left + np.uint16(np.uint16(codes[i] - lower) >= least))
                    at[i] = child if at[i] == here else at[i]
            elif n_bins <= _LEVELS_PER_WORD:
                word = np.uint32(0)
                for byte in range((n_bins + 7) // 8):
                    word = np.uint32(word | trees.level_sets[cut + byte] << 8 * byte)
                for i in range(n):
                    child = np.uint16(left + np.uint16(word >> np.uint32(codes[i] & 31) & 1))
                    at[i] = child if at[i] == here else at[i]
            else:
                for i in range(n):
                    child = np.uint16(left + goes_right(rule, cut, trees.level_sets, codes[i]))
                    at[i] = child if at[i] == here else at[i]
        number += 1
    own = values[root:]
    for i in range(n):
        total[i] += sign * own[at[i]]
