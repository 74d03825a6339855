"""The groups of a small-area table: each area, or each of its parts on the table's other axes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from ctmcore.base.errors import InputError
from ctmcore.data.columns import distinct_rows, members_of
from ctmcore.figures.census import join_groups
from ctmcore.tabulation.folds import clusters_of
from ctmcore.tabulation.small_area.effects import AreaModel, GroupedRows, GroupSizes
from ctmcore.tabulation.survey import Domains
from ctmcore.tabulation.targets import Projection

# Weights that were scaled to a mean of 1, or less, do not count the population's units.
_LEAST_MEAN_WEIGHT = 1.5
_MOST_FIXED_LEVELS = 50
_MOST_CONTEXT_LEVELS = 20
_MOST_SUMMARIES = 60


def area_column(keys: pd.DataFrame) -> str | None:
    """The column that names the areas: the one with the most values in the sample.

    A few ordered categories, such as ranges of age, are areas only if there is no other column.
    """
    counts = keys.nunique()
    is_scale = [getattr(keys[name].dtype, "ordered", False) for name in keys]
    others = counts[~np.array(is_scale, bool) | (counts > _MOST_FIXED_LEVELS)]
    return None if counts.empty else (counts if others.empty else others).idxmax()


@dataclass(frozen=True, eq=False)
class AreaGroups:
    """`rows` are the sampled rows `used`. `members` (cells × groups) marks the groups of each cell.

    `sampled` describes the groups' rows. Of a large table, `rows` holds only some of them.
    `census` is each group's number in the census, or -1. `listed_sizes` are its units there, or 0,
    and `summaries` describes their covariates.
    """

    keys: pd.DataFrame
    area: np.ndarray
    used: np.ndarray
    rows: GroupedRows
    sampled: GroupSizes
    members: sparse.csr_array
    census: np.ndarray
    listed_sizes: np.ndarray
    summaries: np.ndarray

    @classmethod
    def of(cls, survey: Domains, target: Projection | None) -> Self:
        used = np.flatnonzero(survey.design.weights)
        sampled = survey.keys.take(used)
        listed = sampled[:0] if target is None else target.groups.keys
        keys, inverse = join_groups(listed, sampled)
        # In the order of their names, groups get the same draws however the rows are sorted.
        order = np.lexsort([np.zeros(len(keys)), *(keys[n].to_numpy().astype(str) for n in keys)])
        keys, inverse = keys.take(order), np.argsort(order)[inverse]
        group, in_census = inverse[len(listed) :], np.where(order < len(listed), order, -1)
        clusters = distinct_rows([group, clusters_of(survey.design)[used]])[1]
        rows = GroupedRows(group, survey.design.weights[used], clusters, len(keys))

        if target is None:
            units, summaries = np.zeros(len(keys)), np.zeros((len(keys), 0))
            members = survey.members[:, used] @ members_of(group, len(keys)).T
        else:
            units = np.append(target.groups.sizes, 0)[in_census]
            summaries = target.census.summaries(_MOST_CONTEXT_LEVELS)[in_census]
            members = target.members @ members_of(inverse[: len(listed)], len(keys)).T
        area = np.zeros(len(keys), int)
        if (column := area_column(sampled)) is not None:
            area = pd.factorize(keys[column], use_na_sentinel=False)[0]
        members = sparse.csr_array(members > 0, dtype=float)
        return cls(keys, area, used, rows, rows.sizes, members, in_census, units, summaries)

    def __post_init__(self) -> None:
        if (units := self.listed_sizes.sum()) < self.sampled.rows[self.listed_sizes > 0].sum():
            raise InputError(
                f"The population has {units:,.6g} units, but the sample has more. It must hold "
                "every unit, the sampled ones included, and counts must not be shares or thousands."
            )

    @cached_property
    def sizes(self) -> np.ndarray:
        """The units of each group."""
        return self.listed_sizes if self.listed_sizes.any() else self.sampled.totals

    @property
    def fractions(self) -> np.ndarray:
        """The share of each group's units that was sampled."""
        shares = np.zeros(len(self.keys))
        return np.divide(self.sampled.rows, self.sizes, out=shares, where=np.isfinite(self.unseen))

    @cached_property
    def unseen(self) -> np.ndarray:
        """The units that were not sampled. Their number is infinite where it is unknown."""
        rows, is_known = self.sampled.rows, self.listed_sizes > 0
        if not is_known.any():
            is_known[:] = self.sizes.sum() >= _LEAST_MEAN_WEIGHT * rows.sum()
        return np.where(is_known & (self.sizes >= rows), self.sizes - rows, np.inf)

    @property
    def cautions(self) -> tuple[str, ...]:
        short = np.count_nonzero((self.listed_sizes > 0) & np.isinf(self.unseen))
        message = (
            f"{short:,} areas have more sampled rows than units in the population. Their "
            "intervals take the population to be large."
        )
        return (message,) if short else ()

    def from_census(self, totals: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        """Each group's mean, from totals over the census's groups."""
        is_listed = (self.census >= 0)[:, None]
        return np.where(
            is_listed, totals[self.census] / np.where(is_listed, self.sizes[:, None], 1), otherwise
        )

    def model(self, leading: np.ndarray | None = None, rest: np.ndarray | None = None) -> AreaModel:
        """With the areas' means of some columns (groups × terms) as the context.

        The `leading` terms together have the same prior weight as all the `rest`.
        """
        fixed = [np.ones((len(self.area), 1))]
        for name in self.keys:
            codes, levels = pd.factorize(self.keys[name], use_na_sentinel=False)
            if len(levels) <= _MOST_FIXED_LEVELS and not np.array_equal(codes, self.area):
                fixed.append(members_of(codes, len(levels)).T.toarray())
        given = (terms[:, :_MOST_SUMMARIES] for terms in (leading, rest) if terms is not None)
        context = np.hstack([fixed[0][:, :0], *map(self._standardized, given)])
        # A few rows' weights say too little of an area's size, so only a census gives it.
        sizes = np.bincount(self.area, self.listed_sizes)
        return AreaModel(self.area, np.hstack(fixed), context, sizes)

    def _standardized(self, terms: np.ndarray) -> np.ndarray:
        """The areas' means, scaled so that their variances add up to 1."""
        sums = members_of(self.area, self.area.max() + 1) * self.sizes
        sizes = sums.sum(axis=1)
        means = (sums @ terms)[sizes > 0] / sizes[sizes > 0, None]
        varies = means.std(axis=0) > 1e-9 * np.abs(means).max(axis=0)
        scores = np.zeros((len(sizes), varies.sum()))
        scores[sizes > 0] = (means - means.mean(axis=0))[:, varies] / means.std(axis=0)[varies]
        return scores[self.area] / np.sqrt(max(varies.sum(), 1))
