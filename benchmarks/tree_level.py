"""How often a tree splits on noise at alpha = 5%, and how often it finds a weak signal.

python -m benchmarks.tree_level [--repeats 1000]
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measuring import show
from ctmcore import Response, TransformationTree

Data = tuple[pd.DataFrame, Any, np.ndarray | None, np.ndarray | None]


def covariates(rng: np.random.Generator, cluster: np.ndarray) -> pd.DataFrame:
    """A number and a factor that describe the cluster, and two that describe the row."""
    n, count = len(cluster), cluster.max() + 1
    return pd.DataFrame(
        {
            "size": rng.normal(size=count)[cluster],
            "region": pd.Categorical(rng.integers(4, size=count)[cluster]),
            "age": rng.uniform(size=n),
            "job": pd.Categorical(rng.integers(5, size=n)),
        }
    )


def clustered(rng: np.random.Generator, count: int, rows: int, signal: float = 0) -> Data:
    """Clusters of uneven sizes, which hold a third of the variance."""
    cluster = np.repeat(np.arange(count), rng.integers(rows // 2, 3 * rows // 2 + 1, count))
    X = covariates(rng, cluster)
    y = np.sqrt(0.5) * rng.normal(size=count)[cluster] + rng.normal(size=len(X))
    return X, y + signal * X["size"], None, cluster


def censored_clusters(rng: np.random.Generator) -> Data:
    X, y, _, cluster = clustered(rng, 40, 25)
    end = rng.normal(0.5, 1, len(X))
    return X, Response.right_censored(10 + np.minimum(y, end), y <= end), None, cluster


def survey(rng: np.random.Generator) -> Data:
    """Two clusters from each of 30 strata, with weights that vary between and within strata."""
    X, y, _, cluster = clustered(rng, 60, 25)
    weights = rng.lognormal(0, 0.5, 30)[cluster // 2] * rng.lognormal(0, 0.5, len(X))
    return X, y + 0.4 * rng.normal(size=30)[cluster // 2], weights, cluster


def oversampled(rng: np.random.Generator, rows: int = 1000, signal: float = 0) -> Data:
    """No clusters, but weights that depend on the covariates."""
    X = covariates(rng, np.arange(rows))
    weights = np.where(X["job"] == 0, 6, 1) * np.exp(X["size"].to_numpy() / 2)
    return X, rng.normal(signal * X["size"]), weights, None


def levels(rng: np.random.Generator, count: int, skewed: bool = False, signal: float = 0) -> Data:
    """One factor on 1,000 independent rows. If `skewed`, so are the response and the sizes."""
    shares = 1 / np.arange(1, count + 1) ** float(skewed)
    level = rng.choice(count, 1000, p=shares / shares.sum())
    y = rng.normal(signal * rng.normal(size=count)[level])
    return pd.DataFrame({"district": pd.Categorical(level)}), np.exp(y) if skewed else y, None, None


CASES: dict[str, Callable[[np.random.Generator], Data]] = {
    "10 clusters of 100": partial(clustered, count=10, rows=100),
    "40 clusters of 25": partial(clustered, count=40, rows=25),
    "250 clusters of 4": partial(clustered, count=250, rows=4),
    "40 clusters, censored": censored_clusters,
    "survey of 30 strata": survey,
    "unequal weights": oversampled,
    "unequal weights, 400 rows": partial(oversampled, rows=400),
    "412 levels": partial(levels, count=412),
    "412 levels, skewed": partial(levels, count=412, skewed=True),
    "100 levels": partial(levels, count=100),
    "25 levels": partial(levels, count=25),
    "signal: 40 clusters": partial(clustered, count=40, rows=25, signal=0.5),
    "signal: unequal weights": partial(oversampled, signal=0.3),
    "signal: 100 levels": partial(levels, count=100, signal=0.5),
}
TREES = {
    "linear": TransformationTree(max_depth=1),
    "max": TransformationTree(max_depth=1, split_test="max"),
    "robust_tests=False": TransformationTree(max_depth=1, robust_tests=False),
}


def split_shares(case: str, repeats: int) -> pd.Series:
    splits = []
    for seed in range(repeats):
        data = CASES[case](np.random.default_rng(seed))
        splits.append([len(tree.fit(*data).model_.leaf_nodes) > 1 for tree in TREES.values()])
    return pd.Series(np.mean(splits, axis=0), list(TREES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000)
    repeats = parser.parse_args().repeats
    table = pd.DataFrame({case: split_shares(case, repeats) for case in CASES}).T
    show("Share of trees that split", table)


if __name__ == "__main__":
    main()
