"""A single transformation tree: significance tests decide its splits, and each leaf has a fit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ctmcore._kernels.newton import MAX_STEPS
from ctmcore.base.persistence import stored
from ctmcore.distributions.distribution import Distribution, Status
from ctmcore.distributions.family import Family
from ctmcore.fitting.likelihood import DEFAULT_PULL, Likelihood, Parameterization
from ctmcore.fitting.pooling import pool_rows
from ctmcore.fitting.solver import Fit
from ctmcore.trees.binned import BinnedSample
from ctmcore.trees.bins import Bins
from ctmcore.trees.flat_trees import Forest
from ctmcore.trees.growing import Grower, ScoreUnits, SplitRules

EXHAUSTIVE_LEVELS = 10
_UNRELIABLE = Status.NOT_CONVERGED | Status.TOO_LITTLE_DATA | Status.FLAT_TAIL


@stored("FittedTree")
@dataclass(frozen=True, eq=False)
class FittedTree:
    """`fit` and `weight_shares` go by leaf, in the order of the node numbers.

    `tests` is nodes × binned covariates × (statistic, df, log p). `incomplete` marks the binned
    covariates that had missing values.
    """

    bins: Bins
    parameterization: Parameterization
    tree: Forest
    fit: Fit
    weight_shares: np.ndarray
    tests: np.ndarray
    incomplete: np.ndarray

    @classmethod
    def grow(
        cls, sample: BinnedSample, family: Family, rules: SplitRules, split_on: Sequence[str]
    ) -> "FittedTree":
        pool = pool_rows(family, sample.response, sample.shift_matrix)
        likelihood = Likelihood(family, sample.shift, pool, sample.weights)
        covariates, units = sample.bins.covariates(sample.codes), ScoreUnits.of(likelihood)
        grower = Grower.for_likelihood(covariates, likelihood, units, rules, split_on, MAX_STEPS)
        tree, tests = grower.grow_with_tests(np.arange(len(sample)))
        weights = np.bincount(tree.leaves(sample.codes)[0], sample.weights, len(tree.nodes))
        leaves = np.flatnonzero(tree.is_leaf)[None, :]
        on_atoms = tree.weights(leaves, pool.members, likelihood.shares, len(pool.atoms.sign))
        return cls(
            sample.bins,
            likelihood.parameterization,
            tree.without_rows(),
            fit_leaves(likelihood, on_atoms),
            weights[tree.is_leaf] / weights.sum(),
            tests,
            (sample.codes[:, : len(sample.bins.positions)] == 0).any(axis=0),
        )

    @property
    def leaf_nodes(self) -> np.ndarray:
        return np.flatnonzero(self.tree.is_leaf)

    def apply(self, values: np.ndarray) -> np.ndarray:
        return self.tree.leaves(self.bins.codes(values))[0]

    def predict(self, values: np.ndarray) -> Distribution:
        fit = self.fit[np.searchsorted(self.leaf_nodes, self.apply(values))]
        return self.parameterization.distribution(fit, self.parameterization.shift.matrix(values))

    def leaf_distribution(self) -> Distribution:
        return _at_reference(self.parameterization, self.fit)


def fit_leaves(likelihood: Likelihood, weights: sparse.csr_array) -> Fit:
    """Plain maximum likelihood, with a slight pull toward all rows only where that breaks down.

    `weights` is leaves × atoms.
    """
    fit = likelihood.local_fits(weights, pull=0.0)
    again = np.flatnonzero(_at_reference(likelihood.parameterization, fit).status & _UNRELIABLE)
    if len(again):
        pulled = likelihood.local_fits(weights[again], DEFAULT_PULL)
        fit.coef[again], fit.status[again] = pulled.coef, pulled.status
    return fit


def _at_reference(parameterization: Parameterization, fit: Fit) -> Distribution:
    """With numeric shift terms at their means, and factors at their first levels."""
    shift = np.zeros((len(fit.coef), len(parameterization.shift.names)))
    return parameterization.distribution(fit, shift)
