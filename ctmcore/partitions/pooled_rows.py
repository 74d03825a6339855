"""Many rows of a survey in a few sums, from which a short survey with the same figures is made.

Rows are pooled in groups of nearly equal responses. Each row's weight is then shared between its
group's least and greatest response, so that its own response is their weighted mean. This leaves
every mean and total exactly as it was, with its variance. The same holds for the CDF at any value
that does not lie inside a group.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ctmcore.data.columns import distinct_codes
from ctmcore.survey.sampling_errors import Errors
from ctmcore.survey.strata import SurveyDesign


@dataclass(frozen=True, eq=False)
class PooledRows:
    """Sums over the rows that share a row of `keys`. A row's rise is its response minus `low`.

    `weights` and `rises` have a column for the sampling weights and one for each replicate:
    the sums of the weight w, and of w times the rise. `squares` holds the sums of w² times 1, the
    rise, and its square. A group's ends are its least and greatest response, `low` and `high`.
    """

    keys: np.ndarray
    low: np.ndarray
    high: np.ndarray
    rows: np.ndarray
    weights: np.ndarray
    rises: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, keys: Sequence[np.ndarray], y: np.ndarray, weights: np.ndarray) -> Self:
        """From a column for each key, and the rows' weights: rows × kinds."""
        first, group = distinct_codes(keys)
        low, high = _extents(first, group, y, y)
        rise, w = y - low[group], weights[:, 0]
        add = partial(_sums, group, len(first))
        rows, weighted = np.bincount(group, minlength=len(first)).astype(float), w * rise
        squares = np.column_stack([add(w * w), add(w * weighted), add(weighted * weighted)])
        own = np.column_stack([key[first] for key in keys])
        return cls(own, low, high, rows, add(weights), add(weights * rise[:, None]), squares)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([vars(part)[n] for part in parts]) for n in names))._merged()

    def __getitem__(self, groups: np.ndarray) -> Self:
        return type(self)(*(vars(self)[field.name][groups] for field in fields(self)))

    def _merged(self) -> Self:
        first, group = distinct_codes(list(self.keys.T))
        low, high = _extents(first, group, self.low, self.high)
        # The rises were measured from each part's own least response.
        lift, (ones, rises, rises_squared) = self.low - low[group], self.squares.T
        squares = [ones, rises + lift * ones, rises_squared + lift * (2 * rises + lift * ones)]
        terms = self.rows, self.weights, self.rises + lift[:, None] * self.weights
        sums = (_sums(group, len(first), each) for each in (*terms, np.stack(squares).T))
        return type(self)(self.keys[first], low, high, *sums)

    @cached_property
    def wide(self) -> np.ndarray:
        """The groups with more than one response. Each of them has a second end."""
        return np.flatnonzero(self.high > self.low)

    @property
    def of_ends(self) -> np.ndarray:
        """The group of each end. All lower ends come first."""
        return np.append(np.arange(len(self.low)), self.wide)

    @property
    def ends(self) -> np.ndarray:
        return np.append(self.low, self.high[self.wide])

    @cached_property
    def end_weights(self) -> np.ndarray:
        upper = self.rises[self.wide] / self._spans[:, None]
        lower = self.weights.copy()
        lower[self.wide] -= upper
        return np.vstack([lower, upper])

    @property
    def end_rows(self) -> np.ndarray:
        """How many rows each end stands for. Only their sum over a group has a meaning."""
        rows = self.rows.copy()
        rows[self.wide] -= 1
        return np.append(rows, np.ones(len(self.wide)))

    @property
    def unevenness(self) -> np.ndarray:
        """What the ends' squared weights are multiplied by, to add up to those of the rows."""
        lower = self.squares[:, 0] / self.end_weights[: len(self.low), 0] ** 2
        return np.append(lower, np.zeros(len(self.wide)))

    def roots(self) -> sparse.csr_array:
        """A matrix (ends × ends) that recovers the rows' sum of squares from values at the ends.

        Let v be given at the ends, and be linear between them. The squares of `v @ roots` then add
        up to the sum of (w v)² over the rows. Each group has its own Cholesky factor in the matrix.
        """
        (ones, rises, rises_squared), wide = self.squares.T, self.wide
        uppers = rises_squared[wide] / self._spans**2
        both = rises[wide] / self._spans - uppers
        lowers = ones.copy()
        lowers[wide] -= 2 * both + uppers
        across = both / np.sqrt(lowers[wide])
        diagonal = np.sqrt(np.append(lowers, np.maximum(uppers - across**2, 0)))
        shape, upper_ends = (len(diagonal),) * 2, len(ones) + np.arange(len(wide))
        return sparse.diags_array(diagonal) + sparse.csr_array((across, (upper_ends, wide)), shape)

    @property
    def _spans(self) -> np.ndarray:
        return (self.high - self.low)[self.wide]


def _extents(
    first: np.ndarray, group: np.ndarray, lows: np.ndarray, highs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    low, high = lows[first], highs[first]
    np.minimum.at(low, group, lows)
    np.maximum.at(high, group, highs)
    return low, high


def _sums(group: np.ndarray, count: int, values: np.ndarray) -> np.ndarray:
    if values.ndim == 1:
        return np.bincount(group, values, count)
    return np.column_stack([np.bincount(group, column, count) for column in values.T])


@dataclass(frozen=True, eq=False, kw_only=True)
class PooledDesign(SurveyDesign):
    """The design of the groups' ends, for a survey in which each row was its own PSU.

    `psus_per_stratum` counts those rows, and `stratum` goes by end. A stratum's variance is the sum
    of its rows' squares less the square of their sum, so each gets a column of the `Errors`.
    """

    stratum: np.ndarray
    rows: np.ndarray
    roots: sparse.csr_array

    @classmethod
    def of_groups(cls, groups: PooledRows, stratum: np.ndarray, whole: SurveyDesign) -> Self:
        """`stratum` goes by group. Of the `whole` table's design, only the strata are used."""
        return cls(
            groups.end_weights[:, 0],
            np.arange(len(groups.ends)),
            whole.psus_per_stratum,
            whole.lonely_psu,
            whole.fractions,
            stratum=stratum[groups.of_ends],
            rows=groups.end_rows,
            roots=groups.roots(),
        )

    @property
    def units(self) -> NDArray[np.int64]:
        return np.where(self.is_certain, -1, self.psu)

    @property
    def is_certain(self) -> NDArray[np.bool_]:
        return np.broadcast_to(self.fractions == 1, self.psus_per_stratum.shape)[self.stratum]

    def psus(self, members: sparse.csr_array) -> NDArray[np.int64]:
        return (members @ (self.rows * ~self.is_certain)).astype(np.int64)

    def squared_totals(self, shares: sparse.csr_array) -> NDArray[np.float64]:
        return (shares @ self.roots).power(2) @ ~self.is_certain

    def df(self, members: sparse.csr_array) -> NDArray[np.float64]:
        return members @ self.rows - np.diff((members @ self._to_strata).indptr)

    def inflation(self, members: sparse.csr_array) -> NDArray[np.float64]:
        """A stratum of one row is too small a part of so large a table to make up for."""
        return np.ones(members.shape[0])

    def errors_of_totals(self, values: sparse.csr_array) -> Errors:
        return Errors.separate(values @ sparse.hstack([self.roots, self._to_strata], format="csr"))

    def variances(self, errors: sparse.csr_array) -> NDArray[np.float64]:
        return np.maximum(errors.power(2) @ self._signed_factors, 0)

    def covariances(self, left: sparse.csr_array, right: sparse.csr_array) -> NDArray[np.float64]:
        return (left @ (right * self._signed_factors).T).toarray()

    @property
    def _signed_factors(self) -> np.ndarray:
        return np.append(self.factors[self.stratum], -self.factors * self.centering)

    @cached_property
    def _to_strata(self) -> sparse.csr_array:
        shape = len(self.weights), len(self.psus_per_stratum)
        return sparse.csr_array((self.weights, self.stratum, np.arange(shape[0] + 1)), shape)
