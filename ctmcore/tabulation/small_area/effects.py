"""How far each area lies from what the covariates predict: a Fay–Herriot model of mean scores.

A group is an area or, in a table with further axes, a part of one. The mean score of a group is

    trend + the area's effect + the group's own effect + sampling error.

The trend is linear in the context, which is what the census says about the area as a whole. Its
slopes and both kinds of effect are normal. The effects' standard deviations have flat priors from
0 to 1, which is that of a score. The slopes' has a flat prior on its logarithm, since the context
often explains next to nothing. All three are averaged over rather than estimated, because an
estimate is often zero when areas are few, and intervals then collapse.

A small area is made of fewer villages or schools than a large one, and so tends to stray further.
The variance of the effects is therefore a power of the area's size, from 0 to −1 (Smith's law of
heterogeneity, 1938). That power is averaged over as well.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy import linalg, sparse, special

from ctmcore.data.columns import members_of

DRAWS = 400
_LEAST_DEVIATION = 0.004
_AREA_STEPS, _OTHER_STEPS = 48, 14
_POWERS = (np.arange(4) + 0.5) / 4


def deviations_tried(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Standard deviations from near 0 to 1, and the log of a flat prior's weight on each."""
    tried = np.geomspace(_LEAST_DEVIATION, 1, count)
    return tried, np.log(np.diff(tried, prepend=0))


def size_factors(sizes: np.ndarray) -> np.ndarray:
    """Powers × areas: what each power of its size does to an area's standard deviation."""
    logs = np.log(sizes, out=np.zeros(len(sizes)), where=sizes > 0)
    logs[sizes > 0] -= logs.sum() / max(np.count_nonzero(sizes), 1)
    return np.exp(-np.outer(_POWERS, logs) / 2)


@dataclass(frozen=True, eq=False)
class GroupSizes:
    """Each group's sampled `rows` and their `totals` of weight, and the sums of the squared shares
    `of_rows` and `of_clusters`. A row has so many `mates` in its cluster, on average."""

    rows: np.ndarray
    totals: np.ndarray
    of_rows: np.ndarray
    of_clusters: np.ndarray
    mates: float


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """The sample's rows: the number of each one's `group`, its `weight`, and its `cluster`.

    A cluster is the part of a PSU that lies in one group. There are `count` groups.
    """

    group: np.ndarray
    weights: np.ndarray
    cluster: np.ndarray
    count: int

    @cached_property
    def totals(self) -> np.ndarray:
        return np.bincount(self.group, self.weights, self.count)

    @cached_property
    def rows(self) -> np.ndarray:
        return np.bincount(self.group, minlength=self.count)

    @cached_property
    def averaging(self) -> sparse.csr_array:
        """Groups × rows: each row's share of its group's weight."""
        return sparse.csr_array(members_of(self.group, self.count) * self._shares)

    def noise(self, scores: np.ndarray) -> "Noise":
        """The variance of the scores within groups, by an analysis of variance with weights.

        A group's own few rows would give a wild estimate of its variance, so all groups share it.
        """
        weights, cluster, group = self.weights, self.cluster, self._group_of_cluster
        totals, squares = np.bincount(cluster, weights), np.bincount(cluster, weights**2)
        means = np.bincount(cluster, weights * scores) / totals
        df = np.sum(totals - squares / totals)
        has_pairs = len(totals) < len(weights)
        of_rows = weights @ (scores - means[cluster]) ** 2 / df if has_pairs else 0.0
        if len(totals) == np.count_nonzero(self.rows):  # No group has two clusters to compare.
            total = of_rows if has_pairs else float(np.cov(scores, aweights=weights))
            return Noise(self.sizes, max(total, _LEAST_DEVIATION**2), 0.0)
        between = totals @ (means - (self.averaging @ scores)[group]) ** 2
        from_rows = of_rows * np.sum(squares / totals - squares / self.totals[group])
        of_clusters = max(between - from_rows, 0) / np.sum(totals - totals**2 / self.totals[group])
        total = of_rows + of_clusters
        correlation = of_clusters / total if total else 0.0
        return Noise(self.sizes, max(total, _LEAST_DEVIATION**2), correlation)

    @cached_property
    def sizes(self) -> GroupSizes:
        of_clusters = np.bincount(self.cluster, self._shares) ** 2
        return GroupSizes(
            self.rows,
            self.totals,
            np.bincount(self.group, self._shares**2, self.count),
            np.bincount(self._group_of_cluster, of_clusters, self.count),
            np.bincount(self.cluster)[self.cluster].mean() - 1,
        )

    @cached_property
    def _shares(self) -> np.ndarray:
        return self.weights / self.totals[self.group]

    @cached_property
    def _group_of_cluster(self) -> np.ndarray:
        return self.group[np.unique(self.cluster, return_index=True)[1]]


@dataclass(frozen=True, eq=False)
class Noise:
    """One row's `variance` about its group's mean, and its `correlation` with its mates."""

    sizes: GroupSizes
    variance: float
    correlation: float

    @cached_property
    def independent(self) -> np.ndarray:
        """How many independent rows each group is worth."""
        sizes, correlation = self.sizes, self.correlation
        mixed = (1 - correlation) * sizes.of_rows + correlation * sizes.of_clusters
        return np.divide(1, mixed, out=np.zeros(len(mixed)), where=mixed > 0)

    @property
    def clustering(self) -> float:
        """The factor by which clusters raise the variance of a mean."""
        return 1 + self.correlation * self.sizes.mates

    def precisions(self, more: np.ndarray | float = 0.0) -> np.ndarray:
        """One over the variance of each group's mean, with `more` times a row's variance added."""
        return self.independent / (self.variance * (1 + more * self.independent))


@dataclass(frozen=True, eq=False)
class AreaModel:
    """`area` numbers each group's area. `fixed` and `context` (groups × terms) make the trend.

    The slopes of `fixed` are hardly shrunk. Those of `context` are shrunk as far as the data ask.
    `sizes` holds the units of each area, or 0 where they are not known.
    """

    area: np.ndarray
    fixed: np.ndarray
    context: np.ndarray
    sizes: np.ndarray

    def draws(
        self, means: np.ndarray, precisions: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draws × groups of the true mean scores, given the sample's. No sample has precision 0.

        Draws come in mirrored pairs, so that their mean has no error of simulation.
        """
        has_parts = self._sums.shape[0] < len(self.area)
        none = (np.zeros(1), np.zeros(1))
        grids = (
            deviations_tried(_AREA_STEPS),
            deviations_tried(_OTHER_STEPS) if has_parts else none,
            (deviations_tried(_OTHER_STEPS)[0], np.zeros(_OTHER_STEPS))
            if self.context.size
            else none,
        )
        areas, parts, slopes = (tried for tried, _ in grids)
        table = np.column_stack([self.fixed, self.context, means])
        fits = [
            _Fit(self, table, precisions, factors, of_areas, of_parts, slopes)
            for factors, of_areas, of_parts in product(size_factors(self.sizes), areas, parts)
        ]
        prior = np.sum(np.meshgrid(*(prior for _, prior in grids), indexing="ij"), 0).ravel()
        posterior = np.ravel([fit.log_likelihoods() for fit in fits]) + np.tile(prior, len(_POWERS))
        evenly = (np.arange(DRAWS // 2) + 0.5) / (DRAWS // 2)
        chosen = np.searchsorted(np.cumsum(special.softmax(posterior)), evenly)
        return np.vstack([fits[at // len(slopes)].pair(at % len(slopes), rng) for at in chosen])

    @cached_property
    def _sums(self) -> sparse.csr_array:
        return members_of(self.area, self.area.max() + 1)


@dataclass(frozen=True, eq=False)
class _Fit:
    """The model at one standard deviation of the areas' effects, and one of the groups' own.

    `table` holds the terms of the trend, and then the sample's means.
    """

    model: AreaModel
    table: np.ndarray
    precisions: np.ndarray
    by_size: np.ndarray
    of_areas: float
    of_parts: float
    of_slopes: np.ndarray

    def log_likelihoods(self) -> np.ndarray:
        """One for each standard deviation of the slopes, with the trend integrated out."""
        uncertainty = self._weights()[1]
        products, priors = self._products(), self._slope_variances()
        information = products[:-1, :-1] + np.eye(priors.shape[1]) / priors[:, None]
        explained = np.linalg.solve(information, products[:-1, -1:])[..., 0] @ products[:-1, -1]
        volume = np.log1p(self.of_parts**2 * self.precisions).sum()
        volume += np.log((self.of_areas * self.by_size) ** 2 / uncertainty).sum()
        volume += np.linalg.slogdet(information)[1] + np.log(priors).sum(axis=1)
        return (explained - products[-1, -1] - volume) / 2

    def pair(self, slopes: int, rng: np.random.Generator) -> np.ndarray:
        """Two mirrored draws: of the trend, then the areas' effects, and then the groups' own."""
        (weights, uncertainty), products = self._weights(), self._products()
        root = linalg.cholesky(products[:-1, :-1] + np.diag(1 / self._slope_variances()[slopes]))
        signs = np.array([1, -1])
        slope = linalg.cho_solve((root, False), products[:-1, -1:])
        slope = slope + linalg.solve_triangular(root, rng.standard_normal((len(root), 1))) * signs

        def effects(sums: np.ndarray, variances: np.ndarray) -> np.ndarray:
            errors = np.sqrt(variances) * rng.standard_normal(len(variances))
            return sums + errors[:, None] * signs

        means, found = self.table[:, -1:], self.table[:, :-1] @ slope
        pulls = self.model._sums @ (weights[:, None] * (means - found))
        found += effects(uncertainty[:, None] * pulls, uncertainty)[self.model.area]
        kept = self.of_parts**2 * weights
        return (found + effects(kept[:, None] * (means - found), self.of_parts**2 * (1 - kept))).T

    def _weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Each group's precision as a measure of its area, and the variance left in each area."""
        weights = self.precisions / (1 + self.of_parts**2 * self.precisions)
        return weights, 1 / (self.model._sums @ weights + (self.of_areas * self.by_size) ** -2)

    def _products(self) -> np.ndarray:
        """The cross products of the table's columns, over the covariance of the groups' means."""
        weights, uncertainty = self._weights()
        weighted = self.table * weights[:, None]
        by_area = self.model._sums @ weighted
        return self.table.T @ weighted - (by_area.T * uncertainty) @ by_area

    def _slope_variances(self) -> np.ndarray:
        is_fixed = np.arange(self.table.shape[1] - 1) < self.model.fixed.shape[1]
        return np.where(is_fixed, 1.0, self.of_slopes[:, None] ** 2)
