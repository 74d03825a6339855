"""The few rows, and the sums over all rows, from which the rules of [publish] judge any cell.

A fragment is a group of rows that no cube tells apart. Every cell is a union of fragments, so they
show which cells add up to which others, also where two cubes use different columns. The stored
format calls them "atoms", but they have nothing to do with the atoms of a likelihood.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from ctm_pipeline.analysis.publish import PublishSpec
from ctmcore.data.columns import distinct_codes, distinct_rows, members_of

_SAMPLE_STEP = 64
# Each with the power of the weight in it.
_SUMS = {"rows": 0, "w": 1, "wy": 1, "|wy|": 1, "w²": 2, "w²y": 2, "w²y²": 2}


@dataclass(frozen=True, eq=False)
class Witnesses:
    """Rows that stand for their fragments. `positions` holds their places on each axis, and `units`
    their PSUs. Within a fragment, `sums` adds up to the sums over all of its rows in the data."""

    positions: list[np.ndarray]
    responses: np.ndarray
    weights: np.ndarray
    units: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(
        cls, positions: list[np.ndarray], y: np.ndarray, weights: np.ndarray, units: np.ndarray
    ) -> Self:
        """Every row, each standing for itself."""
        w = weights.astype(float)
        return cls(positions, y, w, units, np.column_stack(_terms(y, w)))

    @classmethod
    def among(
        cls,
        positions: list[np.ndarray],
        y: np.ndarray,
        weights: np.ndarray,
        units: np.ndarray,
        rules: PublishSpec,
        cuts: np.ndarray,
    ) -> Self:
        """The `fewest` of these rows. Most are only added up, since a sample rules them out."""
        first, fragment = distinct_codes([np.zeros(len(y), np.int8), *positions])
        step, beyond = slice(None, None, _SAMPLE_STEP), rules.rows_beyond_quantile
        is_kept = np.zeros(len(y), dtype=bool)
        is_kept[step] = is_kept[first] = True
        for values, count in _rankings(y, weights, rules):
            is_kept |= values < _bounds(fragment, values, count).take(fragment)
        between = distinct_codes([fragment, np.searchsorted(cuts, y)])[1] if len(cuts) else fragment
        is_kept |= (np.bincount(between[step], minlength=between.max() + 1) < beyond).take(between)
        of_units = fragment[step][distinct_rows([fragment[step], units[step]])[0]]
        is_kept |= (np.bincount(of_units, minlength=len(first)) < rules.min_psus).take(fragment)

        rows = np.flatnonzero(is_kept)
        some = cls.of([each[rows] for each in positions], y[rows], weights[rows], units[rows])
        fragment[rows] = len(first)
        others = [np.bincount(fragment, terms)[:-1] for terms in _terms(y, weights)]
        some.sums[np.searchsorted(rows, first)] += np.column_stack(others)
        return some.fewest(rules, cuts)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        positions, *others = zip(*((p.positions, *p._by_row) for p in parts), strict=True)
        axes = [np.concatenate(each) for each in zip(*positions, strict=True)]
        return cls(axes, *map(np.concatenate, others))

    @cached_property
    def fragments(self) -> tuple[np.ndarray, np.ndarray]:
        """The first row of each fragment, and each row's fragment."""
        return distinct_rows([np.zeros(len(self.responses), np.int8), *self.positions])

    def fewest(self, rules: PublishSpec, cuts: np.ndarray) -> Self:
        """Of each fragment: the outermost responses, the rows that count most, rows from a few
        PSUs, and a few rows between each two of the sorted `cuts`."""
        (first, fragment), beyond = self.fragments, rules.rows_beyond_quantile
        is_kept = np.zeros(len(fragment), dtype=bool)
        for values, count in _rankings(self.responses, self.weights, rules):
            is_kept |= _is_among_lowest(fragment, values, count)
        between = distinct_rows([fragment, np.searchsorted(cuts, self.responses)])[1]
        is_kept |= _is_among_lowest(between, np.arange(len(fragment)), beyond)
        in_new_unit = distinct_rows([fragment, self.units])[0]
        is_kept[in_new_unit[_ranks_within(fragment[in_new_unit]) < rules.min_psus]] = True
        # The first row of a fragment is always kept, and stands for those that are not.
        sums = self.sums.copy()
        sums[first] += members_of(np.where(is_kept, -1, fragment), len(first)) @ self.sums
        by_row = (each[is_kept] for each in (*self._by_row[:-1], sums))
        return type(self)([each[is_kept] for each in self.positions], *by_row)

    @property
    def amounts(self) -> np.ndarray:
        """The size of each row's part in a total."""
        return np.abs(self.weights * self.responses)

    def summed(self, members: sparse.csr_array) -> dict[str, np.ndarray]:
        """The sums of each set of whole fragments. `members` (sets × witnesses) holds the factor by
        which a set multiplies each one's weight, which is 1 unless it is standardized."""
        factors = members.sign(), members, members.power(2)
        pairs = zip(_SUMS.items(), self.sums.T, strict=True)
        return {name: factors[power] @ terms for (name, power), terms in pairs}

    def facts(self, members: sparse.csr_array, rules: PublishSpec) -> dict[str, np.ndarray]:
        """What the rules ask about each set. The docstring of `support` says what each means."""
        sums, beyond = self.summed(members), rules.rows_beyond_quantile
        count = np.diff(members.indptr)
        owner = np.repeat(np.arange(len(count)), count)
        y, w = self.responses[members.indices], self.weights[members.indices] * members.data

        def ranked(values: np.ndarray, *places: int | np.ndarray) -> list[np.ndarray]:
            """The values with so many greater ones in their set; NaN if there is none."""
            ordered = np.append(values[np.lexsort((-values, owner))], np.nan)
            starts = members.indptr[:-1]
            return [ordered[np.where((at >= 0) & (at < count), starts + at, -1)] for at in places]

        highest, middle, lowest = ranked(y, beyond, count // 2, count - 1 - beyond)
        largest, second = np.nan_to_num(ranked(np.abs(w * y), 0, 1))
        unit = pd.factorize(self.units)[0]
        psus = np.diff((members @ members_of(unit, unit.max() + 1).T).tocsr().indptr)
        with np.errstate(divide="ignore", invalid="ignore"):
            mean = sums["wy"] / sums["w"]
            squares = sums["w²y²"] - 2 * mean * sums["w²y"] + mean**2 * sums["w²"]
            (farthest,) = ranked(w * np.abs(y - mean[owner]), 0)
            rests = (sums["|wy|"] - second) / largest - 1, np.sqrt(squares) / farthest - 1
            return {
                "rows": sums["rows"].astype(np.int64),
                "psus": np.minimum(psus, rules.min_psus),
                "lowest": lowest,
                "highest": highest,
                "differing": np.bincount(owner, y != middle[owner], len(count)),
                "even_rows": sums["w"] ** 2 / sums["w²"],
                "heaviest": ranked(w, 0)[0] / sums["w"],
                "cover": np.fmin(*rests),
            }

    def fewer_side(self, members: sparse.csr_array, ranges: np.ndarray) -> np.ndarray:
        """Sets × ranges (low, high]: the rows inside the range or outside it, whichever are fewer.

        They are counted at least up to `rows_beyond_quantile`, if the ends are among the cuts.
        """
        y, rows = self.responses, np.diff(members.indptr)
        marks = members.sign()
        inside = np.column_stack([marks @ ((low < y) & (y <= high)) for low, high in ranges])
        return np.minimum(inside, rows[:, None] - inside)

    @property
    def _by_row(self) -> tuple[np.ndarray, ...]:
        return self.responses, self.weights, self.units, self.sums


def _terms(y: np.ndarray, w: np.ndarray) -> list[np.ndarray]:
    """What each row adds to the `_SUMS`."""
    wy = w * y
    return [np.ones(len(y)), w, wy, np.abs(wy), w * w, w * wy, wy * wy]


def _rankings(y: np.ndarray, w: np.ndarray, rules: PublishSpec) -> list[tuple[np.ndarray, int]]:
    """Values of the rows, each with how many of a fragment's lowest are witnesses."""
    outermost = rules.rows_beyond_quantile + 1
    return [(y, outermost), (-y, outermost), (-np.abs(w * y), 2), (-w, 1)]


def _bounds(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """For each group, a value that so many rows of a sample do not exceed."""
    some, their = groups[::_SAMPLE_STEP], values[::_SAMPLE_STEP]
    is_bound, bounds = _ranks_within(some, their) == count - 1, np.full(groups.max() + 1, np.inf)
    bounds[some[is_bound]] = their[is_bound]
    return bounds


def _is_among_lowest(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Marks that many rows of each group. A sample rules most out, which saves sorting them."""
    rows = np.flatnonzero(values <= _bounds(groups, values, count)[groups])
    marks = np.zeros(len(groups), dtype=bool)
    marks[rows] = _ranks_within(groups[rows], values[rows]) < count
    return marks


def _ranks_within(groups: np.ndarray, by: np.ndarray | None = None) -> np.ndarray:
    """Each row's rank in its group, from 0: in the order of `by`, or else as they come."""
    order = np.arange(len(groups)) if by is None else np.argsort(by, kind="stable")
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = pd.Series(order).groupby(groups[order], sort=False).cumcount()
    return ranks
