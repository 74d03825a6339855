"""Compiling the kernels ahead of need."""

import os

import numpy as np

from ctmcore._kernels import cache
from ctmcore.estimators.forest import TransformationForest
from ctmcore.estimators.linear import TransformationModel


def warm_up() -> None:
    """Compile every kernel, or load it from the cache, by fitting tiny models.

    Call it once before many processes start, so that they do not all compile at the same time.
    """
    y = np.linspace(0, 1, 600)
    X = np.cos(40 * y)[:, None]
    TransformationModel().fit(X, y)
    forest = TransformationForest(1, center=True, log=False, min_samples_leaf=5, random_state=0)
    distribution = forest.fit(X, y).predict_distribution(X)
    forest.weights(X[:1])  # Weights on this many rows have a kernel of their own.
    (trees,), codes = forest.model_.shards, forest.model_.plan.sample.codes
    trees.leaf_means(trees.leaves(codes), X, np.zeros(len(y), int))
    distribution.log_likelihood(y)
    distribution.average(np.ones((1, len(y)))).quantile(0.5)


def has_cached_kernels() -> bool:
    """Whether these kernels were compiled before, so that `warm_up` will probably be quick."""
    return any(os.path.isdir(folder) for folder in cache.FOLDERS)
