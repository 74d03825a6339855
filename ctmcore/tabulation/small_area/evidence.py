"""What a small-area table takes from the rows: sums for each group, and a model's view of each row.

Of a large table, the sums take in all rows. The single rows are those of its sample, and serve only
what all groups share, such as the variance within them.
"""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from ctmcore.base.executor import blocks
from ctmcore.data.columns import members_of
from ctmcore.data.response import Response
from ctmcore.figures.census import places_among
from ctmcore.figures.life_table import LifeTable
from ctmcore.figures.response_bins import Binned, ResponseBins
from ctmcore.tabulation.shell import Shell
from ctmcore.tabulation.small_area.effects import GroupSizes, Noise
from ctmcore.tabulation.small_area.groups import AreaGroups
from ctmcore.tabulation.small_area.scores import ROWS_AT_ONCE, Scores
from ctmcore.tabulation.survey import Classified, Domains
from ctmcore.tabulation.working_model import ClassModel, HeldOut


@dataclass(frozen=True, eq=False)
class _Sums:
    """By group. `by_cdf` holds the weight on each of the model's CDFs. `squares` sums the squared
    weights, `seen` those of the rows that are not censored, and `scores` the weighted scores."""

    life: LifeTable
    by_cdf: sparse.csr_array
    rows: np.ndarray
    totals: np.ndarray
    squares: np.ndarray
    seen: np.ndarray
    scores: np.ndarray

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True, eq=False)
class _Scoring:
    """Rows of so many `groups` are scored under the model if there is a census, and else under the
    distribution of them all. `rows` counts those of the sample."""

    bins: ResponseBins
    has_census: bool
    groups: int
    rows: int

    def scores(self, held_out: HeldOut, response: Response, weights: np.ndarray) -> Scores:
        overall = np.broadcast_to(self.bins.cumulative, (len(weights), len(self.bins)))
        model = Binned(self.bins, held_out.by_row if self.has_census else overall)
        return Scores.of(model, response, weights, self.rows)

    def sums(self, group: np.ndarray, held_out: HeldOut, y: Response, weights: np.ndarray) -> _Sums:
        scores = np.empty(len(weights))
        for at in blocks(len(weights), ROWS_AT_ONCE):
            own = self.scores(held_out[at], y[at], weights[at])
            scores[at] = own.working * own.information
        shape = self.groups, len(held_out.cumulative)
        terms = None, weights, weights**2, weights * ~np.isnan(y.values), weights * scores
        return _Sums(
            LifeTable.of(self.bins, y, weights, group, self.groups),
            sparse.csr_array((weights, (group, held_out.of_rows)), shape),
            *(np.bincount(group, each, self.groups) for each in terms),
        )


@dataclass(frozen=True, eq=False)
class Evidence:
    """`held_out` and `scores` go by the `groups`' single rows."""

    groups: AreaGroups
    bins: ResponseBins
    held_out: HeldOut
    scores: Scores
    sums: _Sums

    @classmethod
    def of(
        cls,
        survey: Domains,
        shell: Shell,
        groups: AreaGroups,
        bins: ResponseBins,
        held_out: HeldOut,
    ) -> Self:
        scoring = _scoring(shell, groups, bins)
        rows = held_out[groups.used], survey.response[groups.used], groups.rows.weights
        sums = scoring.sums(groups.rows.group, *rows)
        return cls(groups, bins, rows[0], scoring.scores(*rows), sums)

    @classmethod
    def of_table(
        cls, pooled: Domains, shell: Shell, groups: AreaGroups, rows: Classified, model: ClassModel
    ) -> Self:
        """`groups` are those of the table's sample."""
        sample, scoring = shell.domains(rows.sample), _scoring(shell, groups, model.bins)
        sums = reduce(add, rows.map(_of_part, scoring, groups.keys, model.cumulative))
        return replace(
            cls.of(sample, shell, groups, model.bins, model.held_out(sample.X)),
            groups=replace(groups, sampled=_sizes(pooled, groups.keys, sums)),
            bins=model.bins.with_cumulative(sums.life.overall().cumulative[0]),
            sums=sums,
        )

    def mean_of(self, by_cdf: np.ndarray) -> np.ndarray:
        """Each group's mean of what is given for each of the model's CDFs, along the first axis."""
        return ((self.sums.by_cdf @ by_cdf).T / self._totals).T

    @property
    def mean_scores(self) -> np.ndarray:
        return self.sums.scores / self._totals / self.scores.information

    def noise(self, scores: np.ndarray) -> Noise:
        return replace(self.groups.rows.noise(scores), sizes=self.groups.sampled)

    @property
    def _totals(self) -> np.ndarray:
        return np.where(self.sums.rows > 0, self.sums.totals, 1)


def _scoring(shell: Shell, groups: AreaGroups, bins: ResponseBins) -> _Scoring:
    return _Scoring(bins, shell.projection is not None, groups.rows.count, len(groups.used))


def _of_part(
    keys: pd.DataFrame,
    response: Response,
    weights: np.ndarray,
    classes: np.ndarray,
    scoring: _Scoring,
    known: pd.DataFrame,
    cumulative: np.ndarray,
) -> _Sums:
    group = places_among(known, keys)
    used = np.flatnonzero(group >= 0)
    held_out = HeldOut(cumulative, classes[used])
    return scoring.sums(group[used], held_out, response[used], weights[used])


def _sizes(pooled: Domains, keys: pd.DataFrame, sums: _Sums) -> GroupSizes:
    """A PSU may lie in several partitions, so the design is asked for the clusters."""
    totals = np.where(sums.rows > 0, sums.totals, np.inf)
    members = members_of(places_among(keys, pooled.keys), len(keys))
    of_rows = sums.squares / totals**2
    of_clusters = np.maximum(pooled.design.squared_totals(members) / totals**2, of_rows)
    mates = np.average(of_clusters / np.where(of_rows > 0, of_rows, 1), weights=sums.rows) - 1
    return GroupSizes(sums.rows, sums.totals, of_rows, of_clusters, mates)
