"""A transformation forest as pure functions over blocks of trees and of queries.

Threads map these in `fitted_forest`, and a cluster maps the same ones. A `ForestPlan` fixes all
that must be the same everywhere.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from ctmcore.base.persistence import stored
from ctmcore.base.randomness import Purpose, generator
from ctmcore.data.columns import distinct_rows
from ctmcore.data.features import Features
from ctmcore.data.response import Response
from ctmcore.distributions.distribution import Distribution, Status
from ctmcore.distributions.family import Family
from ctmcore.distributions.scale import ResponseScale
from ctmcore.fitting.likelihood import Likelihood
from ctmcore.fitting.pooling import GRID_POINTS, pool_rows, response_grid
from ctmcore.fitting.solver import Fit
from ctmcore.forest.centering import Centering
from ctmcore.forest.settings import ForestSettings
from ctmcore.trees.binned import BinnedSample
from ctmcore.trees.bins import FOREST_BINS, Binning
from ctmcore.trees.flat_trees import Forest
from ctmcore.trees.growing import Grower, ScoreUnits, SplitRules

_NEWTON_STEPS, _DRIFT, _LEAF_TO_SEE_DRIFT = 1, 0.75, 10
_MOST_TREES_PER_SHARD = 25
_ROWS_PER_SHARD = 10_000_000
WEIGHTS_PER_BLOCK = 8_000_000
# With fewer rows, summing the leaves for each block of queries is quicker than keeping the sums.
_ROWS_WORTH_KEEPING = 50_000
_DONORS = 2**16
_MOST_DILUTION = 0.3
# Files without a grid were fitted with this tail share, so it must never change.
_EVEN_TAIL_OF_OLD_FILES = 0.005


def trees_per_shard(n_rows: int) -> int:
    return min(max(_ROWS_PER_SHARD // n_rows, 1), _MOST_TREES_PER_SHARD)


@dataclass(frozen=True, eq=False)
class Queries:
    """Rows to predict. Row i takes the fit at codes[inverse[i]]; the other arrays go by row."""

    codes: np.ndarray
    inverse: np.ndarray
    shift: np.ndarray
    location: np.ndarray | None
    outside: np.ndarray
    leave_out: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.inverse)


@stored("ForestPlan")
@dataclass(frozen=True, eq=False)
class ForestPlan:
    """The training rows with their family, bins, centering and settings.

    Rows are numbered among those of positive weight. `grid` holds the points that the responses
    are pooled onto, and is empty if they are used as they are.
    """

    sample: BinnedSample
    settings: ForestSettings
    family: Family
    centering: Centering | None = None
    grid_points: int = GRID_POINTS
    grid: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.grid is None:
            rows = self.response, self.sample.shift_matrix, self._location
            grid = response_grid(self.family, *rows, self.grid_points, _EVEN_TAIL_OF_OLD_FILES)
            object.__setattr__(self, "grid", grid)

    @classmethod
    def build(
        cls,
        sample: BinnedSample,
        settings: ForestSettings,
        centering: Centering | None,
        scale: ResponseScale | None,
        grid_points: int = GRID_POINTS,
    ) -> "ForestPlan":
        location = None if centering is None else centering.location
        family = Family.for_response(
            sample.response,
            settings.link,
            settings.degree,
            settings.support,
            settings.log,
            location,
            scale,
        )
        if location is not None:  # m(x) becomes one more covariate.
            binning, bins = Binning.numeric(location, FOREST_BINS), sample.bins
            codes = sample.codes.copy()
            codes[:, len(bins.positions)] = binning.codes(location)
            bins = replace(bins, binnings=(*bins.binnings, binning))
            sample = replace(sample, bins=bins, codes=codes)
        grid = response_grid(family, sample.response, sample.shift_matrix, location, grid_points)
        return cls(sample, settings, family, centering, grid_points, grid)

    def with_settings(self, **changes: Any) -> Self:
        """A copy that shares the likelihood, so the changes must leave the family as it is."""
        changed = copy(self)
        object.__setattr__(changed, "settings", replace(self.settings, **changes))
        vars(changed).pop("_in_nodes", None)
        return changed

    def base_fields(self) -> dict[str, Any]:
        """The arguments that make another kind of plan from this one."""
        return {field.name: getattr(self, field.name) for field in fields(ForestPlan)}

    @property
    def features(self) -> Features:
        return self.sample.features

    @property
    def response(self) -> Response:
        return self.sample.response

    @property
    def weights(self) -> np.ndarray:
        return self.sample.weights

    @property
    def used_names(self) -> list[str]:
        """The covariates that can affect a prediction: all but those that were screened out."""
        used = {*self.sample.bins.positions, *self.sample.shift.positions}
        return [name for position, name in enumerate(self.features.names) if position in used]

    def __len__(self) -> int:
        return len(self.sample)

    @property
    def _location(self) -> np.ndarray | None:
        return None if self.centering is None else self.centering.location

    @property
    def terms(self) -> np.ndarray:
        """The x of each training row in F(h(y) − x'β)."""
        return self.sample.shift_matrix

    @cached_property
    def likelihood(self) -> Likelihood:
        sample, location = self.sample, self._location
        pool = pool_rows(self.family, self.response, self.terms, location=location, grid=self.grid)
        return Likelihood(self.family, sample.shift, pool, sample.weights)

    @cached_property
    def _in_nodes(self) -> Likelihood:
        """What the trees' nodes fit. With fewer scores, the test of each is more powerful."""
        degree = self.settings.split_degree
        if degree is None or degree >= self.family.degree:
            return self.likelihood
        return replace(self.likelihood, family=replace(self.family, degree=degree))

    @cached_property
    def _units(self) -> ScoreUnits:
        return ScoreUnits.of(self.likelihood)

    @property
    def rows_to_draw_from(self) -> int:
        """How many rows a tree's subsample is drawn from."""
        return len(self)

    @property
    def _dilution(self) -> float:
        """About the share of the trees that never try a given covariate on the way to a leaf."""
        settings = self.settings
        untried = max(1 - settings.max_features / len(self.sample.bins.binnings), 0)
        # The average leaf is about 1.5 times the smallest, and the paths are of uneven length.
        leaves = settings.subsample * self.rows_to_draw_from / (1.5 * settings.min_samples_leaf)
        return min(1.5 * untried ** max(float(np.log2(leaves)), 1), _MOST_DILUTION)

    @property
    def shards(self) -> list[range]:
        """The tree numbers of each shard. Sums run in this order, whoever computes them."""
        total, size = self.settings.n_estimators, trees_per_shard(len(self))
        return [range(start, min(start + size, total)) for start in range(0, total, size)]

    @property
    def block_rows(self) -> int:
        """How many queries to take at once, so that their weights stay near 100 MB at most."""
        neighbors = 2 * self.settings.n_estimators * self.settings.min_samples_leaf
        per_query = min(neighbors, len(self.likelihood.pool.atoms.sign))
        return int(np.clip(WEIGHTS_PER_BLOCK // per_query, 64, 4_096))

    def held(self, shards: Sequence[Forest]) -> Sequence[Forest]:
        """What a fitted forest keeps of `shards`, a sequence that may read them on demand."""
        return tuple(shards)

    def grow(self, trees: range) -> Forest:
        """Grow the trees with these numbers."""
        sample, settings = self.sample, self.settings
        rules = SplitRules(
            settings.min_samples_leaf,
            settings.max_features,
            settings.split_test,
            settings.max_depth,
        )
        # A few rows cannot show a drift, and scores of effects or of censoring change with the fit.
        may_drift = settings.min_samples_leaf >= _LEAF_TO_SEE_DRIFT and not settings.shift
        grower = Grower.for_likelihood(
            sample.bins.covariates(sample.codes),
            self._in_nodes,
            self._units,
            rules,
            settings.split_on,
            _NEWTON_STEPS,
            _DRIFT if self.response.is_complete and may_drift else 0,
        )
        # Each tree has its own two places in one stream.
        seeds = generator(settings.seed, Purpose.TREE).integers(2**63, size=(trees.stop, 2))
        grown = []
        for number, (of_rows, of_splits) in zip(trees, seeds[trees].tolist(), strict=True):
            rows = sample.draw_rows(settings.subsample, settings.replace, of_rows)
            grown.append(self._tree(grower, rows, of_splits, number))
        return Forest.concatenate(grown)

    def _tree(self, grower: Grower, rows: np.ndarray, seed: int, number: int) -> Forest:
        return grower.grow(rows, seed)

    def queries(self, X: Any, unseen: str = "error") -> Queries:
        """The rows of a table as queries."""
        return self.encoded_queries(self.features.encode(X, unseen))

    def encoded_queries(self, values: np.ndarray) -> Queries:
        sample = self.sample
        codes, shift = sample.bins.codes(values), sample.shift.matrix(values)
        return self._distinct_queries(codes, shift, self.outside(values))

    def outside(self, values: np.ndarray) -> np.ndarray:
        """Which rows lie outside the training range of a covariate that the forest uses."""
        if self.settings.screen:
            values = np.where(np.isin(self.features.names, self.used_names), values, np.nan)
        return self.features.outside(values)

    def training_queries(self, rows: np.ndarray) -> Queries:
        """Training rows as if they were new, for in-sample figures."""
        codes, shift = self.sample.codes[rows], self.sample.shift_matrix[rows]
        return self._distinct_queries(codes, shift, np.zeros(len(codes), dtype=bool))

    def out_of_bag_queries(self, rows: np.ndarray, permute: str | None = None) -> Queries:
        """Training rows, each for the trees and the centering model that did not see it.

        The covariate `permute` is replaced by its value in a random other row.
        """
        sample, rows = self.sample, np.asarray(rows)
        codes, shift = sample.codes[rows], sample.shift_matrix[rows]
        location = None if self.centering is None else self.centering.location[rows]
        if permute is not None:
            position = self.features.position(permute)
            rng = generator(self.settings.seed, Purpose.IMPORTANCE, 0)
            donors = rng.integers(len(self), size=_DONORS)[rows % _DONORS]
            terms = [source == permute for source, _ in sample.shift.sources]
            shift[:, terms] = sample.shift_matrix[donors][:, terms]
            if position in sample.bins.positions:
                column = sample.bins.positions.index(position)
                codes[:, column] = sample.codes[donors, column]
                location = self.center(codes, rows)
        inside = np.zeros(len(rows), dtype=bool)
        return Queries(codes, np.arange(len(rows)), shift, location, inside, leave_out=rows)

    def shard_weights(
        self, forest: Forest, queries: Queries, by_row: bool = False
    ) -> sparse.csr_array:
        """One shard's part of the weights of the distinct queries, sampling weights included.

        Columns are pooled responses or, with `by_row`, training rows.
        """
        leaves = forest.leaves(queries.codes, queries.leave_out)
        by_leaf_size = self.settings.weighting == "leaf_size"
        if by_row:
            rows = np.arange(len(self), dtype=np.int32)[:, None]
            return forest.weights(leaves, rows, self.weights[:, None], len(self), by_leaf_size)
        pool = self.likelihood.pool
        n_atoms = len(pool.atoms.sign)
        # The settings alone decide, so that a row's bits do not depend on its batch.
        large_leaves = self.settings.min_samples_leaf * pool.members.shape[1] >= n_atoms
        by_leaf = large_leaves and len(self) > _ROWS_WORTH_KEEPING
        weights = forest.weights_by_leaf if by_leaf else forest.weights
        return weights(leaves, pool.members, self.likelihood.shares, n_atoms, by_leaf_size)

    def local_fits(self, queries: Queries, total: sparse.csr_array) -> Distribution:
        """Each row's distribution, from the sum of all shards' weights."""
        fit = self._maximized(total)[queries.inverse]
        parameterization = self.likelihood.parameterization
        distribution = parameterization.distribution(fit, queries.shift, queries.location)
        return distribution.flagged(queries.outside, Status.EXTRAPOLATED)

    def row_weights(self, queries: Queries, total: sparse.csr_array) -> sparse.csr_array:
        """Query × row as given to the fit, summing to 1, from all shards' weights `by_row`."""
        total = total.sorted_indices()
        kept = self.sample.kept
        shares = total.data / np.repeat(total.sum(axis=1), np.diff(total.indptr))
        matrix = (shares, np.flatnonzero(kept)[total.indices], total.indptr)
        return sparse.csr_array(matrix, shape=(total.shape[0], len(kept)))[queries.inverse]

    def _maximized(self, total: sparse.csr_array) -> Fit:
        return self.likelihood.local_fits(total, self.settings.pull, self._dilution)

    def center(self, codes: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray | None:
        """m(x), whose bin is also written into `codes`."""
        if self.centering is None:
            return None
        location, bins = self.centering.predict(codes, rows), self.sample.bins
        codes[:, len(bins.positions)] = bins.binnings[-1].codes(location)
        return location

    def _distinct_queries(
        self, codes: np.ndarray, shift: np.ndarray, outside: np.ndarray
    ) -> Queries:
        first, inverse = distinct_rows(codes.view(np.uint64).T)
        codes = codes[first]
        location = self.center(codes)
        location = None if location is None else location[inverse]
        return Queries(codes, inverse, shift, location, outside)
