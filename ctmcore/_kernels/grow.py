"""Grow one tree, depth first."""

import math
from typing import NamedTuple

import numpy as np

from ctmcore._kernels import pvalues, robust, scores, splits
from ctmcore._kernels.draws import random_below
from ctmcore._kernels.jit import helper, inlined, kernel
from ctmcore._kernels.lanes import set_scaled
from ctmcore._kernels.nodes import (
    CUT,
    FEATURE,
    LEAF_CUT,
    LEFT,
    LEVEL_SET,
    MISSING_LEFT,
    RULE,
    START,
    STOP,
)
from ctmcore._kernels.rows import Bag, Rows, gather, partition

_ROBUST_CUTS = 6


class Covariates(NamedTuple):
    """`words` is the uint16 bin numbers, rows × covariates, seen as uint64 for copying.

    A covariate's bins are offsets[j] to offsets[j + 1] in `values`, which the linear test uses.
    """

    words: np.ndarray
    unordered: np.ndarray
    offsets: np.ndarray
    values: np.ndarray


class Options(NamedTuple):
    """Given each training row's cluster, the tests of sparse factors take `robust` p-values.

    So do all other tests, unless the rows are `exchangeable`.
    """

    min_leaf: int
    max_depth: int
    candidates: int
    max_test: bool
    log_alpha: float
    exhaustive_levels: int
    clusters: np.ndarray
    exchangeable: bool


class Tree(NamedTuple):
    """The output. `tests` (nodes × covariates × statistic, df, log p) may have no rows.

    coef[0] comes in as the starting point.
    """

    nodes: np.ndarray
    level_sets: np.ndarray
    rows: np.ndarray
    coef: np.ndarray
    tests: np.ndarray


class Workspace(NamedTuple):
    """Nodes are grown from left to right. A covariate that is constant in one of them is known to
    stay so in all that start before `constant_until`, which are its descendants."""

    rows: Rows
    scores: scores.Workspace
    histogram: splits.Histogram
    robust: robust.Workspace
    features: np.ndarray
    constant_until: np.ndarray
    stack: np.ndarray
    random: np.ndarray


class Node(NamedTuple):
    """The node in hand. `sets_used` is where its level set would go.

    Its `rank` pseudo-responses have this `variance` on average.
    """

    number: int
    ids: np.ndarray
    codes: np.ndarray
    units: np.ndarray
    weights: np.ndarray
    rank: int
    variance: float
    sets_used: int


@kernel
def grow(
    covariates: Covariates,
    model: scores.NodeModel,
    bag: Bag,
    options: Options,
    tree: Tree,
    work: Workspace,
) -> tuple[int, int]:
    """Returns how much of `tree.nodes` and of `tree.level_sets` is used."""
    rows, nodes, stack = work.rows, tree.nodes, work.stack
    half = len(rows.ids) // 2
    gather(covariates.words, bag, rows)
    for j in range(len(work.features)):
        work.features[j], work.constant_until[j] = j, 0
    work.random[0] = bag.seed
    nodes[0, START], nodes[0, STOP] = 0, len(bag.ids)
    stack[0, 0] = stack[0, 1] = 0
    n_nodes, waiting, sets_used = 1, 1, 0
    rank = fitted_until = 0  # Nodes that start before this descend from the last one fitted.
    while waiting:
        waiting -= 1
        number, depth = stack[waiting, 0], stack[waiting, 1]
        start, stop, here = nodes[number, START], nodes[number, STOP], depth % 2 * half
        first, last = here + start, here + stop
        may_split = stop - start >= 2 * options.min_leaf and depth < options.max_depth
        found = False
        if may_split or len(tree.tests):
            ids, codes = rows.ids[first:last], rows.codes[first:last]
            units, weights = rows.units[first:last], rows.weights[first:last]
            variance = 0.0
            if start < fitted_until and model.drift:
                variance = scores.inherited(units, weights, rank, model.drift, work.scores.white)
            if not variance:
                rank = scores.whitened_scores(model, units, weights, tree.coef, number, work.scores)
                variance, fitted_until = 1.0, stop
            node = Node(number, ids, codes, units, weights, rank, variance, sets_used)
            found = rank > 0 and _choose_split(covariates, options, node, tree, work)
        if not (found and may_split):
            nodes[number, FEATURE], nodes[number, CUT] = 0, LEAF_CUT
            nodes[number, RULE], nodes[number, LEFT] = MISSING_LEFT, number
            for position in range(np.uintp(start), np.uintp(stop)):
                tree.rows[position] = rows.ids[np.uintp(here) + position]
            continue
        if nodes[number, RULE] == LEVEL_SET:
            sets_used += (_n_bins(covariates, nodes[number, FEATURE]) + 7) // 8
        target = half - here + start
        middle = start + partition(rows, first, last, target, nodes[number], tree.level_sets)
        nodes[number, LEFT] = n_nodes
        for side in (1, 0):
            child = n_nodes + side
            nodes[child, START], nodes[child, STOP] = (middle, stop) if side else (start, middle)
            set_scaled(tree.coef, child, 1.0, tree.coef, number)
            stack[waiting, 0], stack[waiting, 1] = child, depth + 1
            waiting += 1
        n_nodes += 2
    return n_nodes, sets_used


@inlined
def _n_bins(covariates: Covariates, feature: int) -> int:
    return covariates.offsets[feature + 1] - covariates.offsets[feature]


@helper
def _choose_split(
    covariates: Covariates, options: Options, node: Node, tree: Tree, work: Workspace
) -> bool:
    """Write the split of the most significant candidate that can be cut into the node.

    Candidates are drawn beyond their number until one can be cut.
    """
    features, hist, n = work.features, work.histogram, len(node.weights)
    best, tested, white, size = np.inf, 0, work.scores.white, len(work.scores.whitener)
    for drawn in range(len(features)):
        if drawn >= options.candidates and best < np.inf:
            break
        if options.candidates < len(features):
            other = drawn + random_below(work.random, len(features) - drawn)
            features[drawn], features[other] = features[other], features[drawn]
        feature = features[drawn]
        if tree.nodes[node.number, START] < work.constant_until[feature]:
            continue
        n_bins, codes = _n_bins(covariates, feature), node.codes[:, feature]
        occupied = splits.fill(hist, codes, n_bins, node.weights, node.units, white, size)
        if occupied < 2:
            work.constant_until[feature] = tree.nodes[node.number, STOP]
            continue
        unordered, missing = covariates.unordered[feature], hist.bins[0] == 0
        cut = splits.Cut(0.0, -1, 0, 0, 0, 0.0)
        if unordered:
            statistic, varying = splits.level_statistic(hist, occupied, n), occupied - 1
        elif options.max_test:
            cut = splits.best_cut(hist, occupied, n, options.min_leaf, missing)
            statistic, varying = cut.statistic, 1
        else:
            values = covariates.values[covariates.offsets[feature] :]
            statistic, varying = splits.trend_statistic(hist, occupied, n, values)
        statistic, df = statistic / node.variance, float(varying * node.rank)
        log_p = pvalues.maximum_over_cuts(statistic, df, cut.tried, cut.span)
        if len(options.clusters):
            is_sparse = unordered and robust.is_sparse(hist, occupied)
            if is_sparse or not options.exchangeable:
                checked = _robust_test(covariates, options, node, feature, occupied, cut, work)
                # A variance from a few clusters can be too small by chance. So the usual p-value
                # is a floor, unless sparse levels have made it meaningless.
                log_p = checked if is_sparse else max(checked, log_p)
        tested += 1
        if len(tree.tests):
            record = tree.tests[node.number, feature]
            record[0], record[1], record[2] = statistic, df, log_p
        if log_p + 1e-9 * (1 - log_p) >= best:
            continue
        if unordered:
            n_left = splits.best_partition(
                hist, occupied, n, options.min_leaf, options.exhaustive_levels
            )
            if not n_left:
                continue
            _write_level_set(hist, occupied, n_bins, 2 * n_left < n, node, tree)
        else:
            if not options.max_test:
                cut = splits.best_cut(hist, occupied, n, options.min_leaf, missing)
            if not cut.n_left:
                continue
            _write_cut(hist, cut, node, tree)
        tree.nodes[node.number, FEATURE], best = feature, log_p
    return best < np.inf and best + math.log(tested) <= options.log_alpha


@helper
def _robust_test(
    covariates: Covariates,
    options: Options,
    node: Node,
    feature: int,
    occupied: int,
    cut: splits.Cut,
    work: Workspace,
) -> float:
    """The log p-value of the covariate whose sums are in `work.histogram`.

    The best cut may owe its statistic to a few clusters or heavy rows at one end, which are little
    evidence. So the test of the maximum also looks at some evenly spaced cuts.
    """
    hist, contrasts, codes = work.histogram, work.robust.contrasts, node.codes[:, feature]
    total = robust.weigh_bins(contrasts, hist, occupied, codes, node.weights)
    log_p = 0.0
    for trial in range(_ROBUST_CUTS if cut.tried > 1 else 1):
        if covariates.unordered[feature]:
            n_contrasts = robust.level_contrasts(contrasts, hist, occupied, total)
        elif options.max_test:
            rows = trial * len(codes) // _ROBUST_CUTS if trial else cut.n_left
            n_contrasts = robust.cut_contrast(contrasts, hist, occupied, cut.rule, rows)
        else:
            values = covariates.values[covariates.offsets[feature] :]
            n_contrasts = robust.trend_contrasts(contrasts, hist, occupied, values)
        n_clusters = robust.sum_clusters(
            work.robust,
            options.clusters,
            node.ids,
            codes,
            node.weights,
            node.units,
            work.scores.white,
        )
        statistic, df = robust.chi_square_equivalent(work.robust, n_clusters, n_contrasts, total)
        log_p = min(log_p, pvalues.maximum_over_cuts(statistic, df, cut.tried, cut.span))
    return log_p


@inlined
def _write_cut(hist: splits.Histogram, cut: splits.Cut, node: Node, tree: Tree) -> None:
    """Cut in the middle of the empty bins, unless the cut parts missing from present."""
    below, above = hist.bins[cut.position], hist.bins[cut.position + 1]
    tree.nodes[node.number, CUT] = (below + above - 1) // 2 if below else 0
    tree.nodes[node.number, RULE] = cut.rule


@helper
def _write_level_set(
    hist: splits.Histogram,
    occupied: int,
    n_bins: int,
    right_is_larger: bool,
    node: Node,
    tree: Tree,
) -> None:
    """Levels that the node has not seen follow the majority."""
    for byte in range((n_bins + 7) // 8):
        tree.level_sets[node.sets_used + byte] = 255 * right_is_larger
    for k in range(occupied):
        if hist.right[k] != right_is_larger:
            tree.level_sets[node.sets_used + (hist.bins[k] >> 3)] ^= 1 << (hist.bins[k] & 7)
    tree.nodes[node.number, CUT], tree.nodes[node.number, RULE] = node.sets_used, LEVEL_SET
