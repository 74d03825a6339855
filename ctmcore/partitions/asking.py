"""The design of pooled rows whose PSUs are not kept. It asks the partitions for every variance.

An error here is the variable itself: its value at each end. One pass can answer many questions, so
a computation is first *rehearsed* with rough answers, only to find out what it will ask.

A variable is known by its *mark*: its products with a few random variables, at a length of 1. So
its answers also serve its multiples, and still serve after groups were split.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ctmcore.data.columns import members_of
from ctmcore.partitions.ends import Ends
from ctmcore.partitions.pooled_rows import PooledDesign, PooledRows
from ctmcore.partitions.variation import Counts, Piece, Products, Variation
from ctmcore.survey.sampling_errors import Errors

T = TypeVar("T")

# A mark has so many numbers, of so many bits. One row in a billion still changes it.
_PROBES, _BITS = 3, 32
# The errors of a contrast of quantiles follow from answers about its cells.
_REHEARSALS = 2


class Question(NamedTuple):
    """For the `Counts` of these cells or, with `few`, the `Products` of these variables."""

    values: sparse.csr_array
    few: int | None

    def sums(self, piece: Piece) -> tuple:
        if self.few is None:
            return piece.counts(self.values)
        return piece.products(self.values, self.few)


Ask = Callable[[Sequence[Question]], Sequence[tuple]]


@dataclass(eq=False)
class Answers:
    """What is `known` of each variable, and what is still `wanted` while it `is_rehearsing`.

    `ask` gives the sums of some questions over all pieces. `probes` holds the random variables at
    the ends of the `groups`. A key has a variable's mark, and those of any that it is `beside`.
    """

    variation: Variation
    ask: Ask
    groups: PooledRows
    ends: Ends
    probes: np.ndarray
    is_rehearsing: bool = False
    known: dict[tuple, np.ndarray] = field(default_factory=dict)
    wanted: list[tuple[list[tuple], Question]] = field(default_factory=list)

    @classmethod
    def first(cls, variation: Variation, ask: Ask, groups: PooledRows, ends: Ends) -> Self:
        draws = np.random.default_rng(0).standard_normal((len(groups.ends), _PROBES))
        probes = draws / np.sqrt(groups.squares[groups.of_ends, :1])
        return cls(variation, ask, groups, ends, probes)

    def after_split(self, ask: Ask, groups: PooledRows, ends: Ends) -> Self:
        shares = self.ends.shares(groups.keys[groups.of_ends, 0], groups.ends)
        return replace(self, ask=ask, groups=groups, ends=ends, probes=shares.T @ self.probes)

    def rehearsed(self, compute: Callable[[], T]) -> T:
        for _ in range(_REHEARSALS):
            self.is_rehearsing = True
            try:
                result = compute()
            finally:
                self.is_rehearsing = False
            if not self.wanted:
                return result
            self._ask()
        return compute()

    def about(
        self, values: sparse.csr_array, beside: sparse.csr_array | None
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Each row's scale, and the answers at a scale of 1. None in a rehearsal, if not known.

        Without `beside`, they are the `Counts`. With it, they are the variance and the covariances
        with those variables, then the same from the jackknife, and then `of_adjusted`.
        """
        scales, plain, marks = self.standardized(values)
        _, beside, kind = (None, None, None) if beside is None else self.standardized(beside)
        keys = [(kind, mark) for mark in marks]
        asked = {key for own, _ in self.wanted for key in own}
        new = {key: n for n, key in enumerate(keys) if not (key in self.known or key in asked)}
        if new:
            rows = plain[list(new.values())]
            question = Question(rows, None)
            if beside is not None:
                question = Question(sparse.vstack([beside, rows], format="csr"), beside.shape[0])
            self.wanted.append((list(new), question))
        if self.wanted and not self.is_rehearsing:
            self._ask()
        if not (keys and all(key in self.known for key in keys)):
            return None
        return scales, np.array([self.known[key] for key in keys])

    def standardized(self, values: sparse.csr_array) -> tuple[np.ndarray, sparse.csr_array, tuple]:
        """Each row's scale, the rows at a scale of 1, and their marks."""
        spread = values @ self._roots
        products = spread @ (self._roots.T @ self.probes)
        scales = np.copysign(np.sqrt(spread.power(2).sum(axis=1)), products[:, 0])
        inverse = sparse.diags_array(1 / np.where(scales != 0, scales, np.inf), format="csr")
        marks = np.rint(inverse @ products * 2.0**_BITS) + 0.0
        return scales, inverse @ values, tuple(each.tobytes() for each in marks)

    @cached_property
    def _roots(self) -> sparse.csr_array:
        return self.groups.roots()

    def _ask(self) -> None:
        wanted, self.wanted, variation = self.wanted, [], self.variation
        answers = self.ask([question for _, question in wanted])
        for (keys, question), sums in zip(wanted, answers, strict=True):
            if question.few is None:
                rows = np.column_stack(variation.counts(*sums))
            else:
                products = Products(*sums)
                plain, jackknifed = (variation.covariances(products, own) for own in (False, True))
                rows = np.column_stack([*plain, *jackknifed, variation.of_adjusted(products)])
            self.known.update(zip(keys, rows[question.few :], strict=True))


@dataclass(frozen=True, eq=False, kw_only=True)
class AskingDesign(PooledDesign):
    """As a `PooledDesign` it takes each row for a PSU, which gives a rehearsal's rough answers."""

    answers: Answers
    is_jackknifed: bool = False

    @property
    def for_intervals(self) -> Self:
        calibration = self.answers.variation.calibration
        if calibration is None or calibration.has_design_weights or self.is_jackknifed:
            return self
        return replace(self, is_jackknifed=True)

    def errors_of_totals(self, values: sparse.csr_array) -> Errors:
        return Errors.separate(values)

    def variances(self, errors: sparse.csr_array) -> NDArray[np.float64]:
        if (found := self.answers.about(errors, errors[:0])) is None:
            return super().variances(self._rough(errors))
        scales, answers = found
        variances = scales**2 * answers[:, int(self.is_jackknifed)]
        if self.answers.variation.has_adjusted:
            variances += self._adjustment(errors, scales[:, None] * answers[:, 2:])
        return np.maximum(variances, 0)

    def covariances(self, left: sparse.csr_array, right: sparse.csr_array) -> NDArray[np.float64]:
        if (found := self.answers.about(left, right)) is None:
            return super().covariances(self._rough(left), self._rough(right))
        (scales, answers), few = found, right.shape[0]
        start = 1 + (1 + few) * self.is_jackknifed
        return (
            np.outer(scales, self.answers.standardized(right)[0]) * answers[:, start : start + few]
        )

    def df(self, members: sparse.csr_array) -> NDArray[np.float64]:
        return super().df(members) if (counts := self._counts(members)) is None else counts.df

    def psus(self, members: sparse.csr_array) -> np.ndarray:
        """Infinite in a cell whose rows were all certain, since no end is."""
        return super().psus(members) if (counts := self._counts(members)) is None else counts.psus

    def squared_totals(self, shares: sparse.csr_array) -> NDArray[np.float64]:
        counts = self._counts(shares)
        return super().squared_totals(shares) if counts is None else counts.squared_totals

    def inflation(self, members: sparse.csr_array) -> NDArray[np.float64]:
        is_averaged = self.answers.variation.hierarchy.lonely_psu == "average"
        counts = self._counts(members.sign()) if is_averaged else None
        return super().inflation(members) if counts is None else counts.inflation

    def _rough(self, values: sparse.csr_array) -> sparse.csr_array:
        return super().errors_of_totals(values).own

    def _counts(self, cells: sparse.csr_array) -> Counts | None:
        if (found := self.answers.about(cells, None)) is None:
            return None
        scales, answers = found
        df, psus, squares, inflation = answers[:, :4].T
        return Counts(df, psus, squares * scales**2, inflation, *np.hsplit(answers[:, 4:], 2))

    def _adjustment(self, errors: sparse.csr_array, of_adjusted: np.ndarray) -> np.ndarray:
        """What it changes that lonely units are compared with the mean unit, and not with 0."""
        groups = self.answers.groups
        distinct, cells = np.unique(groups.keys[groups.of_ends, 0], return_inverse=True)
        to_cells = members_of(cells, len(distinct))
        if (counts := self._counts((abs(errors) @ to_cells.T @ to_cells).sign())) is None:
            return np.zeros(len(of_adjusted))
        means = (errors @ self.weights)[:, None] / np.maximum(counts.units, 1)
        return (means * (means * counts.adjusted - 2 * of_adjusted)).sum(axis=1)
