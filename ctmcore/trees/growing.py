"""The one grower of transformation trees, for single trees and forests."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctmcore._kernels import grow as kernels
from ctmcore._kernels import robust, scores, splits
from ctmcore._kernels.jit import as_input, as_just_called
from ctmcore._kernels.lanes import aligned_zeros, padded
from ctmcore._kernels.nodes import NODE_FIELDS
from ctmcore._kernels.rows import Bag, room_for_rows
from ctmcore.base.errors import InputError, suggestion
from ctmcore.data.columns import distinct_rows
from ctmcore.data.shift import ShiftTerms
from ctmcore.distributions.family import Family
from ctmcore.fitting.likelihood import Likelihood
from ctmcore.trees.flat_trees import Forest

_NO_LIMIT = 2**31


@dataclass(frozen=True, eq=False)
class Dependence:
    """How the rows were sampled: each row's cluster, and whether the rows are exchangeable.

    Rows are exchangeable if each is a cluster of its own, and all have the same weight.
    """

    clusters: np.ndarray
    exchangeable: bool

    @classmethod
    def of(cls, groups: np.ndarray | None, weights: np.ndarray) -> "Dependence":
        if groups is not None and groups.max() + 1 < len(groups):
            return cls(groups, False)
        return cls(np.arange(len(weights)), bool(np.ptp(weights) < 1e-12))


@dataclass(frozen=True)
class SplitRules:
    """`candidates` covariates are drawn at each node. An `alpha` of None never stops a split.

    With a `dependence`, p-values allow for it and for sparse levels. Without, they are only good
    for ranking the covariates, which is all that a forest asks of them.
    """

    min_samples_leaf: int
    candidates: int
    split_test: str = "max"
    max_depth: int | None = None
    alpha: float | None = None
    exhaustive_levels: int = 4
    dependence: Dependence | None = None

    @property
    def options(self) -> kernels.Options:
        return kernels.Options(
            int(self.min_samples_leaf),
            _NO_LIMIT if self.max_depth is None else int(self.max_depth),
            int(self.candidates),
            self.split_test == "max",
            np.inf if self.alpha is None or self.alpha >= 1 else float(np.log(self.alpha)),
            self.exhaustive_levels,
            as_input(self.dependence.clusters if self.dependence else [], np.int32),
            not self.dependence or self.dependence.exchangeable,
        )


@dataclass(frozen=True, eq=False)
class ScoreUnits:
    """A unit is a set of rows with the same terms in the likelihood, and so with the same score.

    `of_row` is each row's unit. Each unit has an `observed` atom, and a `truncation` atom or −1.
    """

    of_row: np.ndarray
    observed: np.ndarray
    truncation: np.ndarray

    @classmethod
    def of(cls, likelihood: Likelihood) -> "ScoreUnits":
        observed, truncation = likelihood.pool.nearest()
        if truncation.max() < 0:  # The atoms are the units, and need no search.
            atoms = np.arange(len(likelihood.pool.atoms.sign))
            return cls(observed, atoms, np.full(len(atoms), -1))
        first, inverse = distinct_rows([observed, truncation])
        return cls(inverse.astype(np.int32), observed[first], truncation[first])


class Grower:
    """Grows tree after tree in one workspace, so each thread needs its own."""

    def __init__(
        self,
        covariates: kernels.Covariates,
        model: scores.NodeModel,
        units: np.ndarray,
        weights: np.ndarray,
        start: np.ndarray,
        rules: SplitRules,
    ) -> None:
        self._covariates, self._model, self._options = covariates, model, rules.options
        self._units, self._weights = as_input(units, np.int32), as_input(weights)
        self._start, self._capacity, self._kernel = start, 0, kernels.grow

    @classmethod
    def for_likelihood(
        cls,
        covariates: kernels.Covariates,
        likelihood: Likelihood,
        units: ScoreUnits,
        rules: SplitRules,
        split_on: Sequence[str],
        newton_steps: int,
        drift: float = 0.0,
    ) -> "Grower":
        """Split on the scores of a model that is fitted in each node.

        A node whose rows are within `drift` standard deviations of an ancestor's keeps its scores,
        unless some are ignored: the others are free of those only where they were fitted.
        """
        chosen = chosen_scores(likelihood.family, likelihood.shift, split_on)
        # No split looks at the score of a term that only adjusts the fit.
        chosen = np.pad(chosen, (0, len(likelihood.design.bound) - len(chosen)))
        model = scores.NodeModel(
            likelihood.design,
            as_input(units.observed, np.int32),
            as_input(units.truncation, np.int32),
            as_input(np.argsort(chosen, kind="stable"), np.intp),
            int(np.sum(~chosen)),
            newton_steps,
            float(drift) if chosen.all() else 0.0,
        )
        start = likelihood.overall.coef[0]
        return cls(covariates, model, units.of_row, likelihood.weights, start, rules)

    def grow(self, rows: np.ndarray, seed: int) -> Forest:
        """A tree on these training rows, which may repeat."""
        return self._grow(rows, seed, record_tests=False)[0]

    def grow_with_tests(self, rows: np.ndarray) -> tuple[Forest, np.ndarray]:
        """Also nodes × covariates × (statistic, df, log p); df is 0 where nothing was tested."""
        tree, tests = self._grow(rows, 0, record_tests=True)
        return tree, tests[: len(tree.nodes)].copy()

    def _grow(self, rows: np.ndarray, seed: int, record_tests: bool) -> tuple[Forest, np.ndarray]:
        if len(rows) > self._capacity:
            self._allocate(len(rows))
        tree, clusters = self._tree, self._options.clusters
        if len(clusters):
            # A split keeps adjacent rows adjacent, so each node finds its clusters in runs.
            rows = rows[np.argsort(clusters[rows], kind="stable")]
        if record_tests:
            tree = tree._replace(tests=np.zeros((len(tree.nodes), *tree.tests.shape[1:])))
        tree.coef[0, : len(self._start)] = self._start
        in_bag = np.zeros((1, -(-len(self._weights) // 8)), np.uint8)
        bag = Bag(as_input(rows, np.int32), self._units, self._weights, in_bag[0], int(seed))
        n_nodes, sets_used = self._kernel(
            self._covariates, self._model, bag, self._options, tree, self._work
        )
        if self._kernel is kernels.grow:
            self._kernel = as_just_called(kernels.grow)
        splits = tree.nodes[:n_nodes].copy(), tree.level_sets[:sets_used].copy()
        by_leaf = tree.rows[: len(rows)].copy()
        return Forest(*splits, np.zeros(1, np.int32), by_leaf, in_bag), tree.tests

    def _allocate(self, n_rows: int) -> None:
        covariates, size = self._covariates, len(self._start)
        n_bins = np.diff(covariates.offsets)
        most_leaves = min(
            n_rows // self._options.min_leaf + 1, 2 ** min(self._options.max_depth, 31)
        )
        set_bytes = (n_bins[covariates.unordered].max(initial=0) + 7) // 8
        self._tree = kernels.Tree(
            np.zeros((2 * most_leaves, NODE_FIELDS), np.int32),
            np.zeros((most_leaves + 1) * set_bytes, np.uint8),
            np.empty(n_rows, np.int32),
            aligned_zeros(2 * most_leaves, padded(size)),
            np.zeros((0, len(n_bins), 3)),
        )
        n_units = len(self._model.observed)
        self._work = kernels.Workspace(
            room_for_rows(n_rows, covariates.words.shape[1]),
            scores.workspace(size, n_units, n_rows),
            splits.histogram(n_bins.max(), padded(size)),
            robust.workspace(n_bins.max(), padded(size), min(n_rows, len(self._options.clusters))),
            np.empty(len(n_bins), np.intp),
            np.empty(len(n_bins), np.intp),
            np.empty((most_leaves + 1, 2), np.intp),
            np.empty(1, np.uint64),
        )
        self._capacity = n_rows


def chosen_scores(family: Family, shift: ShiftTerms, split_on: Sequence[str]) -> np.ndarray:
    """Which of the solver's coefficients `split_on` names."""
    aliases = [{"all", "transformation", "location"}]
    aliases += [{"all", "transformation"}] * (family.size - 1)
    aliases += [{"all", "shift", *source} for source in shift.sources]
    wanted = set(split_on)
    known = set().union(*aliases)
    if not wanted or wanted - known:
        stranger = min(wanted - known, default="")
        raise InputError(
            f"split_on takes {', '.join(map(repr, sorted(known)))} for this model, not "
            f"{stranger!r}.{suggestion(stranger, known)}"
        )
    return np.array([bool(names & wanted) for names in aliases])
