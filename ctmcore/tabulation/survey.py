"""The sample that a table is estimated from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from ctmcore.data.response import Response
from ctmcore.distributions.family import Family
from ctmcore.distributions.links import Link
from ctmcore.figures.sampled_cells import SampledCells
from ctmcore.survey.designs import Design, everyone
from ctmcore.tabulation.standard import Standard

T = TypeVar("T")
CLASS = "\0class"
"""The column that holds each row's class. No column of a table can have this name."""


class Classified(Protocol):
    """A large table whose rows a model has put into `count` classes, without having seen them."""

    count: int

    @property
    def sample(self) -> "Survey":
        """That of the table, with the column `CLASS`."""

    def census(self) -> np.ndarray:
        """Groups × classes: the units of the shell's census."""

    def pooled(self, read: Callable[["Domains"], Any]) -> "Survey":
        """The rows pooled by `CLASS` too, so finely that `read` meets no quantile inside a pool."""

    def map(self, function: Callable[..., T], *shared: Any) -> Iterator[T]:
        """`function(keys, response, weights, classes, *shared)` for each part of the rows."""


class LargeTable(Protocol):
    """The rows behind a pooled survey, which no process holds."""

    @property
    def sample(self) -> "Survey":
        """Some of them. Its design counts the variance of drawing them from the table."""

    def classified(self, held: tuple[str, ...], most: int | None = None) -> Classified:
        """In at most so many classes, by a model that does not use the covariates `held`."""


@dataclass(frozen=True, eq=False)
class Survey:
    """The sampled rows, their responses and the design. `X` holds covariates and axes' columns.

    Unless the design `is_described`, only its weights are known. If the rows were pooled, `counts`
    says how many each stands for, and `unevenness` turns its squared weight into the sum of theirs.
    `table` then leads to the rows themselves, and `watch` may note where cells' CDFs are read.

    Of several imputations or plausible values it is the first, and `others` holds the rest.
    """

    X: pd.DataFrame
    response: Response
    design: Design
    is_described: bool = True
    counts: np.ndarray | float = 1
    unevenness: np.ndarray | float = 1
    others: tuple[Self, ...] = ()
    table: LargeTable | None = None
    watch: Callable[[SampledCells], SampledCells] | None = None

    @property
    def imputations(self) -> tuple[Self, ...]:
        """Each as a survey of its own."""
        return (replace(self, others=()), *self.others) if self.others else (self,)

    @property
    def has_same_rows(self) -> bool:
        """Whether its imputations differ in nothing but the response, as plausible values do."""
        return all(each.X is self.X and each.design is self.design for each in self.others)

    @property
    def family(self) -> Family:
        """A family with no curve, which says only what kind of values the response has."""
        y = self.response
        return Family(Link.NORMAL, 0, np.zeros(2), kind=y.kind, levels=y.levels, floor=y.floor)


@dataclass(frozen=True, eq=False, kw_only=True)
class Domains(Survey):
    """A survey divided by the cells of a table.

    `members` (cells × rows) marks each cell's rows of positive weight. `keys` holds each row's
    value on every axis. With a `standard`, the members are only those in one of its groups.
    """

    members: sparse.csr_array
    keys: pd.DataFrame = field(default_factory=pd.DataFrame)
    standard: Standard | None = None

    @cached_property
    def group_rows(self) -> np.ndarray:
        """Cells × the standard's groups: how many rows each has."""
        return np.diff(self._every_part.indptr).reshape(self.members.shape[0], -1)

    @cached_property
    def parts(self) -> sparse.csr_array:
        """The members of the standard's groups, cell after cell. A cell that lacks one has none."""
        is_complete = self.group_rows.all(axis=1).repeat(self.group_rows.shape[1])
        parts = sparse.csr_array(self._every_part * is_complete[:, None])
        parts.eliminate_zeros()
        return parts

    @cached_property
    def _every_part(self) -> sparse.csr_array:
        assert self.standard is not None
        return self.standard.parts(self.members, self.standard.locate(self.X))

    def watched(self, cells: SampledCells) -> SampledCells:
        return cells if self.watch is None else self.watch(cells)

    def whole(self) -> Self:
        """The same survey, with the entire population, as it is, as its one cell."""
        return replace(self, members=everyone(self.design), standard=None)
