"""A single tree on a table that no process holds.

Its *trunk* grows on a partition's worth of rows, down to nodes whose rows of the whole table fit in
one process. Each such node starts a *branch*, which grows on all of those rows as on a whole table.
A branch that is larger grows on as many rows as fit, and its leaves then take in all the others.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from ctmcore._kernels.newton import MAX_STEPS
from ctmcore._kernels.nodes import LEFT, START, STOP
from ctmcore.base.persistence import stored
from ctmcore.base.randomness import Purpose, bounded_rows, generator
from ctmcore.data.response import Response
from ctmcore.data.rows import Training
from ctmcore.data.sample import Sample
from ctmcore.estimators import arguments
from ctmcore.estimators.tree import TransformationTree, split_rules
from ctmcore.fitting.likelihood import Likelihood, Parameterization
from ctmcore.fitting.pooling import pool_rows, response_grid
from ctmcore.fitting.solver import Fit
from ctmcore.partitions.encoding import binned_like
from ctmcore.partitions.representatives import like_rows_together, representatives
from ctmcore.trees.binned import BinnedSample
from ctmcore.trees.bins import FOREST_BINS
from ctmcore.trees.flat_trees import Forest
from ctmcore.trees.growing import Grower, ScoreUnits
from ctmcore.trees.tree import FittedTree, fit_leaves

# Twice a forest's, because a leaf's distribution is not averaged with any other.
_GRID_POINTS = 256
_BACKGROUND_ROWS = 2_000
# The trunk only estimates a branch's rows, so it leaves room for this share to spare.
_SPARE = 0.2
_DEVIATIONS = 5


@stored("Trunk")
@dataclass(frozen=True, eq=False)
class Trunk:
    """The first nodes of a `tree`, with their `tests`. `depths` is −1 where they are cut off."""

    tree: Forest
    tests: np.ndarray
    depths: np.ndarray

    @property
    def ends(self) -> np.ndarray:
        """The node at which each branch starts."""
        return np.flatnonzero(self.tree.is_leaf & (self.depths >= 0))

    def branches(self, rows: BinnedSample) -> np.ndarray:
        return np.searchsorted(self.ends, self.tree.leaves(rows.codes)[0])


@stored("Branch")
@dataclass(frozen=True, eq=False)
class Branch:
    """All arrays go by node. Only the leaves have a `fit`, and `sizes` and `weights` above zero."""

    tree: Forest
    tests: np.ndarray
    fit: Fit
    sizes: np.ndarray
    weights: np.ndarray


@stored("TreePlan")
@dataclass(frozen=True, eq=False)
class TreePlan:
    """What the table's sample fixes. One process takes `most_rows` at a time.

    `background` holds a few of the sample's rows. A leaf whose own fit breaks down is pulled toward
    them, as it would be toward all rows.
    """

    estimator: TransformationTree
    background: BinnedSample
    parameterization: Parameterization
    incomplete: np.ndarray
    most_rows: int

    @classmethod
    def of(cls, estimator: TransformationTree, sample: Sample, most_rows: int) -> Self:
        shift = arguments.column_names(sample.features, estimator.shift)
        whole = BinnedSample.learn(sample, shift, FOREST_BINS)
        family = arguments.given_family(estimator, sample)
        pool = pool_rows(family, whole.response, whole.shift_matrix)
        few = sample.take(bounded_rows(len(sample), _BACKGROUND_ROWS, generator(0, Purpose.PILOT)))
        return cls(
            estimator,
            BinnedSample.encode(few, whole.bins, whole.shift),
            Likelihood(family, whole.shift, pool, whole.weights).parameterization,
            (whole.codes[:, : len(whole.bins.positions)] == 0).any(axis=0),
            most_rows,
        )

    def binned(self, rows: Training) -> BinnedSample:
        return binned_like(self.background, rows)

    def trunk(self, rows: Training, of: int) -> Trunk:
        """From rows that are a random share `of` so many."""
        sample = self.binned(rows)
        tree, tests = self._grown(sample, self._likelihood(sample), len(sample) / of, depth=0)
        stops = tree.is_leaf | (tree.sizes * (of / len(sample)) <= (1 - _SPARE) * self.most_rows)
        nodes, depths, level = tree.nodes.copy(), np.full(len(stops), -1), np.zeros(1, np.intp)
        nodes[stops, LEFT] = np.flatnonzero(stops)
        while len(level):
            depths[level] = depths.max() + 1
            level = (nodes[level[~stops[level]], LEFT, None] + np.arange(2)).ravel()
        return Trunk(replace(tree.without_rows(), nodes=nodes), tests, depths)

    def branch(
        self, depth: int, rows: Training, of: int, in_parts: Callable[[], Iterable[Training]]
    ) -> Branch:
        """From rows that are a random share `of` the branch's, which can be read `in_parts`."""
        sample = self.binned(rows)
        likelihood = self._likelihood(sample)
        tree, tests = self._grown(sample, likelihood, len(sample) / of, depth)
        if len(sample) == of:
            leaves, weights = tree.leaves(sample.codes)[0], _weights(rows)
            sizes = np.bincount(leaves, minlength=len(tree.nodes))
        else:
            likelihood, leaves, weights, sizes = self._represented(tree, in_parts(), of)
        # The background comes last. It alone has weight here, and so stands for all rows.
        background = np.append(np.zeros(len(leaves)), self.background.weights)
        cells, shape = (leaves, np.arange(len(leaves))), (len(tree.nodes), len(background))
        by_node = sparse.csr_array((weights, cells), shape)
        on_atoms = by_node[tree.is_leaf] @ likelihood.rows_to_atoms()
        own = fit_leaves(replace(likelihood, weights=background), on_atoms)
        fit = own[np.maximum(tree.is_leaf.cumsum() - 1, 0)]
        return Branch(tree.without_rows(), tests, fit, sizes, by_node.sum(axis=1))

    def grafted(self, trunk: Trunk, branches: Sequence[Branch]) -> FittedTree:
        """The whole tree. Each branch's root takes the place of the node at which it starts."""
        forest = Forest.concatenate([trunk.tree, *(branch.tree for branch in branches)])
        n_own, roots = len(trunk.depths), forest.roots[1:]
        sources, is_kept = np.arange(len(forest.nodes)), np.ones(len(forest.nodes), bool)
        is_kept[:n_own], is_kept[roots], sources[trunk.ends] = trunk.depths >= 0, False, roots
        numbers = is_kept.cumsum() - 1
        numbers[roots] = numbers[trunk.ends]
        sources = sources[is_kept]
        nodes = forest.nodes[sources]
        nodes[:, LEFT] = numbers[nodes[:, LEFT]]
        is_leaf = nodes[:, LEFT] == np.arange(len(nodes))

        def of_leaves(arrays: Iterable[np.ndarray]) -> np.ndarray:
            return np.concatenate(list(arrays))[sources[is_leaf] - n_own]

        nodes[:, START], nodes[is_leaf, STOP] = 0, of_leaves(each.sizes for each in branches)
        for node in np.flatnonzero(~is_leaf)[::-1]:
            left = nodes[node, LEFT]
            nodes[node, STOP] = nodes[left, STOP] + nodes[left + 1, STOP]
        fits, weights = [each.fit for each in branches], of_leaves(e.weights for e in branches)
        return FittedTree(
            self.background.bins,
            self.parameterization,
            replace(trunk.tree, nodes=nodes, level_sets=forest.level_sets),
            Fit(of_leaves(fit.coef for fit in fits), of_leaves(fit.status for fit in fits)),
            weights / weights.sum(),
            np.concatenate([trunk.tests, *(each.tests for each in branches)])[sources],
            self.incomplete,
        )

    def _grown(
        self, sample: BinnedSample, likelihood: Likelihood, share: float, depth: int
    ) -> tuple[Forest, np.ndarray]:
        """The subtree below a node of this `depth`, from a `share` of its rows."""
        rules = split_rules(self.estimator, sample)
        # A leaf of the sample must be large enough that its leaf of the table surely is.
        least = rules.min_samples_leaf * share
        least += _DEVIATIONS * math.sqrt(least * (1 - share))
        rules = replace(
            rules,
            min_samples_leaf=min(math.ceil(least), rules.min_samples_leaf),
            max_depth=None if rules.max_depth is None else rules.max_depth - depth,
        )
        covariates, units = sample.bins.covariates(sample.codes), ScoreUnits.of(likelihood)
        split_on = arguments.as_tuple(self.estimator.split_on)
        grower = Grower.for_likelihood(covariates, likelihood, units, rules, split_on, MAX_STEPS)
        return grower.grow_with_tests(np.arange(len(sample)))

    def _likelihood(self, sample: BinnedSample) -> Likelihood:
        return self._pooled([sample.response], [sample.shift_matrix], sample.weights)

    def _pooled(
        self, responses: list[Response], shifts: list[np.ndarray], weights: np.ndarray
    ) -> Likelihood:
        """That of some rows, followed by the background."""
        family, background = self.parameterization.family, self.background
        response = Response.joined([*responses, background.response])
        shift = np.concatenate([*shifts, background.shift_matrix])
        grid = response_grid(family, response, shift, None, _GRID_POINTS)
        pool = pool_rows(family, response, shift, grid=grid)
        return Likelihood(family, background.shift, pool, np.append(weights, background.weights))

    def _represented(
        self, tree: Forest, parts: Iterable[Training], of: int
    ) -> tuple[Likelihood, np.ndarray, np.ndarray, np.ndarray]:
        """The likelihood, leaves and weights of rows that stand for all, and each node's rows."""
        responses, shifts, leaves, weights = [], [], [], []
        sizes, rng = np.zeros(len(tree.nodes), np.intp), generator(0, Purpose.PARTITION)
        for part in parts:
            sample = self.binned(part)
            order = like_rows_together(*sample.response.bounds, sample.shift_matrix)
            leaf = tree.leaves(sample.codes)[0]
            most = math.ceil(self.most_rows * len(sample) / of / tree.is_leaf.sum())
            chosen, own = representatives(leaf[order], _weights(part)[order], most, rng)
            responses.append(sample.response[order[chosen]])
            shifts.append(sample.shift_matrix[order[chosen]])
            leaves.append(leaf[order[chosen]])
            weights.append(own)
            sizes += np.bincount(leaf, minlength=len(sizes))
        together = np.concatenate(weights)
        return self._pooled(responses, shifts, together), np.concatenate(leaves), together, sizes


def _weights(rows: Training) -> np.ndarray:
    """On the scale of the whole table."""
    return np.ones(len(rows.response)) if rows.weights is None else rows.weights
