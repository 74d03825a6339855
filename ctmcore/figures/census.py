"""A census of any length, reduced block by block to its distinct rows and their counts.

The keys are the columns that a table's axes are made of, and a group is one combination of their
values. A unit is one member of the population; a row of a table of counts stands for many.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from ctmcore.base.errors import InputError, refuse_rows
from ctmcore.base.formatting import first_few
from ctmcore.base.limits import MAX_CELLS
from ctmcore.data.columns import distinct_rows, members_of, plain_level
from ctmcore.data.features import Column
from ctmcore.figures.covariates import Covariates
from ctmcore.figures.populations import BLOCK_QUERIES

MOST_ROWS = 2_000_000
"""With more distinct rows than this, an even sample of each large group stands for the group."""
_MOST_NUMBERS = 20_000_000
_MOST_COUNTS = 12_000_000
_ROWS_AT_ONCE = 500_000
_LEVELS_NAMED = 5
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class Gap:
    """A part of the population that the survey lacks. `what` describes its values of `column`."""

    column: str
    what: str
    share: float

    def __str__(self) -> str:
        return f"{100 * self.share:.3g}% of the population has {self.column!r} {self.what}"


@dataclass(frozen=True, eq=False)
class CensusBlock:
    """Some rows of a census: their covariates `X`, their `keys`, and the units that each counts."""

    X: pd.DataFrame
    keys: pd.DataFrame
    counts: np.ndarray


@dataclass(frozen=True, eq=False)
class CensusGroups:
    """The `keys` of each group of a census, its units, and those of them that lie in a `Gap`."""

    keys: pd.DataFrame
    sizes: np.ndarray
    lacking: np.ndarray

    def covers(self, keys: pd.DataFrame) -> np.ndarray:
        """Which sampled rows belong to this population. A row with a missing key is taken to."""
        return (places_among(self.keys, keys) >= 0) | keys.isna().any(axis=1).to_numpy()


@dataclass(frozen=True, eq=False)
class Census:
    """`counts` (groups × distinct rows) holds the units that have each row of `values`."""

    covariates: Covariates
    groups: CensusGroups
    values: np.ndarray
    counts: sparse.csc_array
    gaps: tuple[Gap, ...]
    is_sampled: bool = False

    @classmethod
    def tally(
        cls,
        read: Callable[[], Iterable[CensusBlock]],
        covariates: Covariates,
        most: int = MOST_ROWS,
    ) -> Self:
        """Go through the blocks that `read` gives. Too many distinct rows need a second pass."""
        most = min(most, _MOST_NUMBERS // max(len(covariates.columns), 1))
        scan, distinct = _Scan(covariates), _Distinct(len(covariates.columns))
        is_sampled = False
        for block in _rebatched(read()):
            found = scan.add(block)
            if not is_sampled:
                distinct.add(*found, block.counts)
                is_sampled = len(distinct.values) > most or distinct.counts.nnz > _MOST_COUNTS
        if not scan.sizes.any():
            raise InputError("The population has no units")
        if is_sampled:
            again, distinct = _Scan(covariates), _Distinct(len(covariates.columns))
            steps = scan.sampling_steps(most)
            for block in _rebatched(read()):
                earlier = np.pad(again.sizes, (0, len(steps) - len(again.sizes)))
                groups, values = again.add(block)
                upto = earlier[groups] + pd.Series(block.counts).groupby(groups).cumsum().to_numpy()
                distinct.add(groups, values, _sampled(upto, block.counts, steps[groups]))
        counts = distinct.counts
        counts = sparse.diags_array(scan.sizes / counts.sum(axis=1)) @ counts
        found_groups = CensusGroups(scan.keys, scan.sizes, scan.lacking)
        return cls(covariates, found_groups, distinct.values, counts.tocsc(), scan.gaps, is_sampled)

    @cached_property
    def parts(self) -> list[slice]:
        """The distinct rows of each block that is predicted. None depends on the cluster."""
        return [slice(at, at + BLOCK_QUERIES) for at in range(0, len(self.values), BLOCK_QUERIES)]

    def block(self, part: slice) -> tuple[pd.DataFrame, sparse.csr_array]:
        return self.covariates.frame(self.values[part]), self.counts[:, part].tocsr()

    def summaries(self, most_levels: int) -> np.ndarray:
        """Each group's mean of every numeric covariate, and its share of every factor's levels."""
        sums = []
        for j, column in enumerate(self.covariates.columns):
            values = np.nan_to_num(self.values[:, j], nan=np.nan_to_num(self.covariates.typical[j]))
            if not column.levels:
                sums.append(self.counts @ values[:, None])
            elif len(column.levels) <= most_levels:
                indicators = members_of(values.astype(int), len(column.levels)).T
                sums.append((self.counts @ indicators).toarray())
        sizes = self.groups.sizes[:, None]
        return np.hstack([sizes[:, :0], *sums]) / sizes

    def cautions(self) -> Iterator[str]:
        if self.gaps:
            yield (
                f"The survey lacks parts of the population: {'; '.join(map(str, self.gaps))}. The "
                "model extrapolates to numbers out of range, and takes the survey's typical value "
                "for a new level or a missing value. No interval counts the error of that."
            )
        if self.is_sampled:
            yield (
                f"The population has too many distinct rows to predict them all. An even sample of "
                f"{len(self.values):,} stands for them; the areas' sizes are counted in full."
            )


def checked_counts(counts: np.ndarray, column: str) -> np.ndarray:
    refuse_rows(
        ~(np.isfinite(counts) & (counts >= 0)), f"The count {column!r} is negative or missing"
    )
    return counts


def join_groups(first: pd.DataFrame, second: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """The distinct rows of two tables of keys, as they appear, and every row's place among them."""
    codes, levels = [np.zeros(len(first) + len(second), dtype=int)], {}
    for name in second:
        (own, these), (other, those) = (pd.factorize(each[name]) for each in (first, second))
        joint, levels[name] = pd.factorize(pd.Index([*these, *those], dtype=object))
        lookups = (np.append(part, -1) for part in np.split(joint, [len(these)]))
        codes.append(np.concatenate([at[c] for at, c in zip(lookups, (own, other), strict=True)]))
    rows, inverse = distinct_rows(codes)
    columns = {
        name: pd.Series([*found, np.nan]).to_numpy()[code[rows]]
        for (name, found), code in zip(levels.items(), codes[1:], strict=True)
    }
    return pd.DataFrame(columns, pd.RangeIndex(len(rows))), inverse


def places_among(known: pd.DataFrame, keys: pd.DataFrame) -> np.ndarray:
    """For each row of `keys`, its position among the distinct rows `known`, or -1."""
    found = join_groups(known, keys)[1][len(known) :]
    return np.where(found < len(known), found, -1)


@dataclass(eq=False)
class _Scan:
    """What is counted exactly, however many distinct rows there are."""

    covariates: Covariates
    keys: pd.DataFrame = field(default_factory=pd.DataFrame)
    _totals: np.ndarray = field(default_factory=lambda: np.zeros((3, 0)))
    _lacking_values: dict[Column, Counter] = field(default_factory=dict)

    def add(self, block: CensusBlock) -> tuple[np.ndarray, np.ndarray]:
        """Count a block, and return each row's group and encoded covariates."""
        known = self.keys if len(self.keys) else block.keys[:0]
        self.keys, inverse = join_groups(known, block.keys)
        if len(self.keys) > MAX_CELLS:
            raise InputError(
                f"The population has more than {MAX_CELLS:,} combinations of {list(self.keys)}"
            )
        groups, (values, is_lacking) = inverse[len(known) :], self.covariates.encode(block.X)
        amounts = (block.counts, block.counts * is_lacking.any(axis=1), None)
        totals = np.array([np.bincount(groups, each, len(self.keys)) for each in amounts])
        totals[:, : len(known)] += self._totals
        self._totals = totals
        for column, rows in zip(self.covariates.columns, is_lacking.T, strict=True):
            if rows.any():
                given = block.X[column.name][rows]
                kinds = given.astype(object) if column.levels else given.astype(float) > column.high
                units = pd.Series(block.counts[rows]).groupby(
                    kinds.astype(object).mask(given.isna(), "").to_numpy(), sort=False
                )
                self._lacking_values.setdefault(column, Counter()).update(units.sum().to_dict())
        return groups, values

    @property
    def sizes(self) -> np.ndarray:
        return self._totals[0]

    @property
    def lacking(self) -> np.ndarray:
        return self._totals[1]

    @property
    def gaps(self) -> tuple[Gap, ...]:
        gaps = []
        for column, counted in self._lacking_values.items():
            units = counted.copy()
            parts = {"missing": units.pop("", 0)}
            if column.levels:
                levels = [plain_level(level) for level, _ in units.most_common()]
                parts[f"at {first_few(levels, _LEVELS_NAMED, repr)}"] = units.total()
            else:
                parts[f"below {column.low:.15g}"] = units[False]
                parts[f"above {column.high:.15g}"] = units[True]
            total = self.sizes.sum()
            gaps += [Gap(column.name, what, n / total) for what, n in parts.items() if n]
        return tuple(gaps)

    def sampling_steps(self, most: int) -> np.ndarray:
        """The units that one sampled row stands for in each group, or 0 to keep every row."""
        rows = np.sort(self._totals[2])
        even_shares = (most - (np.cumsum(rows) - rows)) // np.arange(len(rows), 0, -1)
        bound = max(even_shares.max(), 1)
        return np.where(self._totals[2] > bound, self.sizes / bound, 0)


class _Distinct:
    """The distinct rows so far, and how many units of each group have them."""

    def __init__(self, width: int) -> None:
        self.values, self.counts = np.empty((0, width)), sparse.csr_array((0, 0))

    def add(self, groups: np.ndarray, values: np.ndarray, counts: np.ndarray) -> None:
        known, size = len(self.values), max(groups.max() + 1, self.counts.shape[0])
        joined = np.vstack([self.values, values[counts > 0] + 0.0])
        # Compared by their bits, missing values are equal to each other. Adding 0 has made −0 so.
        first, inverse = distinct_rows([np.zeros(len(joined), int), *joined.view(np.int64).T])
        entries = (counts[counts > 0], (groups[counts > 0], inverse[known:]))
        self.counts.resize((size, len(first)))
        self.counts += sparse.csr_array(entries, shape=self.counts.shape)
        self.values = joined[first]


def _sampled(upto: np.ndarray, counts: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The counts of a sample that takes one of every `steps` units, in the order of the file.

    `upto` counts a group's units up to and including each row. The place of the sampled unit
    within its stretch moves by the golden ratio, so that it falls in step with no pattern.
    """

    def taken(units: np.ndarray) -> np.ndarray:
        stretches, part = np.divmod(units / np.where(steps > 0, steps, 1), 1)
        return stretches + ((stretches + 1) * _GOLDEN_RATIO % 1 < part)

    return np.where(steps > 0, (taken(upto) - taken(upto - counts)) * steps, counts)


def _rebatched(blocks: Iterable[CensusBlock]) -> Iterator[CensusBlock]:
    """The rows that count any units, in batches that are large enough to be quick."""
    waiting: list[CensusBlock] = []

    def joined() -> CensusBlock:
        X, keys = (
            pd.concat([getattr(each, name) for each in waiting], ignore_index=True)
            for name in ("X", "keys")
        )
        return CensusBlock(X, keys, np.concatenate([each.counts for each in waiting]))

    for block in blocks:
        if not (is_counted := block.counts > 0).all():
            block = replace(block, **{name: part[is_counted] for name, part in vars(block).items()})
        waiting += [block] if len(block.counts) else []
        if sum(len(each.counts) for each in waiting) >= _ROWS_AT_ONCE:
            yield joined()
            waiting.clear()
    if waiting:
        yield joined()
