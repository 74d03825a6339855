"""The transformation tree as an estimator."""

from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ctmcore.base.persistence import stored
from ctmcore.data.features import Features
from ctmcore.data.sample import Sample
from ctmcore.distributions.distribution import Distribution
from ctmcore.distributions.family import Family
from ctmcore.distributions.spikes import warn_of_spikes
from ctmcore.estimators import arguments
from ctmcore.estimators.base import DistributionEstimator, Traits
from ctmcore.trees import tree_tables
from ctmcore.trees.binned import BinnedSample, shift_terms
from ctmcore.trees.bins import TREE_BINS
from ctmcore.trees.growing import Dependence, SplitRules, chosen_scores
from ctmcore.trees.tree import EXHAUSTIVE_LEVELS, FittedTree


@stored("TransformationTree")
class TransformationTree(DistributionEstimator):
    """A tree that splits where the distribution of the response changes, in any way.

    Parameters
    ----------
    alpha : float
        A node is split if a covariate's Bonferroni-corrected p-value is no larger.
    min_samples_leaf : int
        The fewest rows in a leaf, whatever their weights.
    max_depth : int, optional
    split_test : "linear" or "max"
        Test for a trend in the covariate, or for the best of all cuts, which also finds U shapes.
    shift : column name or list of them, optional
        Columns whose effects each node fits. They are not split on.
    split_on : str or list of them
        The scores that splits look at: "all", "transformation", "location", "shift", or the names
        of shift columns.
    link, degree, support, log, marginal, bounds
        The family, as in `TransformationModel`.
    unseen : "error" or "missing"
        What a level that was not seen in training counts as.
    robust_tests : bool
        Whether p-values allow for `groups`, unequal weights and factors with few rows in their
        levels. If not, all are those of the permutation test's chi-square approximation.
    """

    traits = Traits()
    added_arguments = arguments.WITHOUT_SCALE | {"robust_tests": False}
    _allowed: ClassVar[dict[str, arguments.Allowed]] = {
        **DistributionEstimator._allowed,
        **arguments.FAMILY,
        **arguments.SCALE,
        **arguments.SPLITTING,
        "alpha": arguments.SHARE,
        "robust_tests": arguments.BOOLEAN,
    }
    model_: FittedTree

    def __init__(
        self,
        *,
        alpha: float = 0.05,
        min_samples_leaf: int = 25,
        max_depth: int | None = None,
        split_test: str = "linear",
        shift: Any = None,
        split_on: Any = "all",
        link: str = "normal",
        degree: int = 5,
        support: tuple[float, float] | None = None,
        log: bool = False,
        unseen: str = "error",
        marginal: bool = False,
        bounds: Any = "auto",
        robust_tests: bool = True,
    ) -> None:
        self.alpha = alpha
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.split_test = split_test
        self.shift = shift
        self.split_on = split_on
        self.link = link
        self.degree = degree
        self.support = support
        self.log = log
        self.marginal = marginal
        self.bounds = bounds
        self.unseen = unseen
        self.robust_tests = robust_tests

    def apply(self, X: Any) -> np.ndarray:
        """The node number of each row's leaf."""
        values = self.encode(X)
        return self.model_.apply(values)

    def tests(self, node: int = 0) -> pd.DataFrame:
        """Each covariate's test in a node. `p_value` has Bonferroni's correction."""
        return tree_tables.node_tests(*self._fitted(), node)

    def rules(self) -> str:
        """The tree as text, with sizes and p-values."""
        return tree_tables.rules_text(*self._fitted())

    def nodes(self) -> pd.DataFrame:
        """Every node, depth first: its parent, the condition that leads to it, and its split."""
        return tree_tables.node_table(*self._fitted())

    def leaves(self) -> pd.DataFrame:
        """Every leaf, with its rule, size, three quantiles and any effects."""
        return tree_tables.leaf_table(*self._fitted())

    def leaf_distribution(self) -> Distribution:
        """The distributions in the order of `leaves()`.

        Numeric shift terms are at their means, and factors at their first levels.
        """
        return self._fitted()[0].leaf_distribution()

    def plan(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Sample:
        """The checked rows, for a caller that grows the tree itself."""
        sample = self._sample(X, y, sample_weight, groups)
        warn_of_spikes(sample.response, sample.weights, arguments.given_family(self, sample).spikes)
        return sample

    def assemble(self, plan: Sample, model: FittedTree) -> Self:
        """A fitted copy, from a plan and the tree that was grown."""
        return copy(self)._adopt(plan, model)._hold_out(plan)

    def _fitted(self) -> tuple[FittedTree, Features]:
        check_is_fitted(self)
        return self.model_, self.features_

    def _importances(self) -> np.ndarray:
        return tree_tables.split_statistics(*self._fitted())

    def _check(self, sample: Sample) -> None:
        shift = shift_terms(sample, arguments.column_names(sample.features, self.shift))
        family = arguments.given_family(self, sample)
        chosen_scores(family, shift, arguments.as_tuple(self.split_on))

    @property
    def family_(self) -> Family:
        return self.model_.parameterization.family

    def _fit(self, sample: Sample) -> FittedTree:
        shift = arguments.column_names(sample.features, self.shift)
        binned = BinnedSample.learn(sample.stacked, shift, TREE_BINS)
        return self._grow(binned, sample)

    def _refit(self, sample: Sample, replicate: int) -> FittedTree:
        bins, shift = self.model_.bins, self.model_.parameterization.shift
        return self._grow(BinnedSample.encode(sample.stacked, bins, shift), sample)

    def _grow(self, sample: BinnedSample, given: Sample) -> FittedTree:
        family = arguments.given_family(self, given.stacked)
        rules = split_rules(self, sample, copies=len(given.stack or [given]))
        return FittedTree.grow(sample, family, rules, arguments.as_tuple(self.split_on))


def split_rules(tree: TransformationTree, sample: BinnedSample, copies: int = 1) -> SplitRules:
    """Over several imputations, a leaf holds as many persons, and a person is one cluster."""
    return SplitRules(
        tree.min_samples_leaf * copies,
        len(sample.bins.positions),
        tree.split_test,
        tree.max_depth,
        tree.alpha,
        EXHAUSTIVE_LEVELS,
        Dependence.of(sample.groups, sample.weights) if tree.robust_tests or copies > 1 else None,
    )
