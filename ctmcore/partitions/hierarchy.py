"""The strata and sampling units of a table that no process holds, as one piece of it sees them.

The strata make the first *level*, and the units of each stage one more. A *node* is a member of a
level. All rows of a node lie in one piece, unless it is *shared*: a stratum, or a large unit. Only
the shared nodes are listed, so the number of the others has no bound.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ctmcore.base.errors import refuse_rows
from ctmcore.base.persistence import stored
from ctmcore.survey.stages import NEARLY_ALL, SamplingStage, implied_sampling


@dataclass(frozen=True, eq=False)
class DesignRows:
    """The rows of the design in one piece. The first so many are `analyzed`.

    `strata` are numbered from 0. `units` holds a key for each stage, unless each row is a PSU.
    `labels` name the PSUs within their strata. `before` are the weights before any calibration,
    if they are known, and `x` holds its variables.
    """

    analyzed: int
    weights: np.ndarray
    strata: np.ndarray
    labels: np.ndarray
    units: Sequence[np.ndarray] = ()
    fpc: Sequence[np.ndarray] = ()
    before: np.ndarray | None = None
    x: sparse.csr_array | None = None


class Passes(Protocol):
    def __call__(self, function: Callable[[DesignRows], tuple], join: Any = ...) -> tuple:
        """The sums of the function's results over all pieces, or their `join`."""


class Level(NamedTuple):
    """Each row's node, and each node's `parent` in the level above. The `shared` come first."""

    nodes: np.ndarray
    parent: np.ndarray
    shared: int


@stored("Hierarchy")
@dataclass(frozen=True, eq=False)
class Hierarchy:
    """By stage: the keys of the `large` units, their `parents`, and the `fpc` of shared groups.

    A count of the table adds the `sizes` of those groups. If the weights imply one more stage,
    `implied` holds each of its shared groups' rows that have a weight, and the sum of those.
    """

    strata: int
    lonely_psu: str
    large: list[np.ndarray]
    parents: list[np.ndarray]
    fpc: list[np.ndarray]
    sizes: Sequence[np.ndarray] = ()
    implied: np.ndarray | None = None

    @classmethod
    def of(
        cls, sample: DesignRows, lonely_psu: str, is_large: Callable[[np.ndarray], np.ndarray]
    ) -> Self:
        """From a sample that holds every stratum. `is_large` judges its units, by their codes."""
        strata, groups = int(sample.strata.max()) + 1, [sample.strata]
        large, parents = [], []
        for keys in sample.units:
            _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
            first = first[is_large(codes) & (groups[-1][first] >= 0)]
            large.append(keys[first])
            parents.append(groups[-1][first])
            groups.append(pd.Index(large[-1]).get_indexer(keys))
        fpc = [
            pd.Series(given[group >= 0]).groupby(group[group >= 0]).first().to_numpy()
            for given, group in zip(sample.fpc, groups, strict=False)
        ]
        return cls(strata, lonely_psu, large, parents, fpc)

    def together(self, units: Sequence[np.ndarray], rows: np.ndarray) -> np.ndarray:
        """A key that the rows share which must lie in one piece. Those of `rows` differ."""
        keys = rows
        for own, large in zip(reversed(units), reversed(self.large), strict=True):
            keys = np.where(pd.Index(large).get_indexer(own) >= 0, keys, own) if len(large) else own
        return keys

    def counted(self, passes: Passes) -> Self:
        *sizes, implied, units, rows = passes(self._counts)
        for own, parents in zip(sizes, self.parents, strict=False):
            own += np.bincount(parents, minlength=len(own))
        counted = replace(self, sizes=sizes)
        is_implied = len(self.fpc) == len(self.large) > 0 and units + len(self.large[-1]) < rows
        if is_implied and np.any(_fractions(self.fpc[0], sizes[0]) > NEARLY_ALL):
            return replace(counted, implied=implied)
        return counted

    @property
    def no_rows(self) -> DesignRows:
        """A piece in which only the shared nodes appear."""
        codes, numbers = np.empty(0, np.int64), np.empty(0)
        by_stage = [codes] * len(self.large), [numbers] * len(self.fpc)
        return DesignRows(0, numbers, codes, numbers, *by_stage)

    def levels(self, rows: DesignRows) -> list[Level]:
        found = [Level(rows.strata, np.zeros(self.strata, np.intp), self.strata)]
        for keys, large, parents in zip(rows.units, self.large, self.parents, strict=True):
            nodes, distinct = pd.factorize(np.append(large, keys))
            parent = np.append(parents, np.empty(len(distinct) - len(large), np.intp))
            parent[nodes[len(large) :]] = found[-1].nodes
            found.append(Level(nodes[len(large) :], parent, len(large)))
        if not self.large or self.implied is not None:
            found.append(Level(np.arange(len(rows.weights)), found[-1].nodes, 0))
        return found

    def stages(self, rows: DesignRows, levels: Sequence[Level]) -> Iterator[SamplingStage]:
        """Their groups and units are the nodes of two levels, so units come in no order."""
        reach, lonely = np.ones(self.strata), self.lonely_psu
        for number, (groups, units) in enumerate(pairwise(levels)):
            count = len(groups.parent)
            sizes, fractions = np.bincount(units.parent, minlength=count), np.zeros(count)
            sizes[: groups.shared] = self.sizes[number]
            if number < len(self.fpc):
                fractions = _fractions(self._fpc(rows, groups, number), sizes)
            elif self.implied is not None:
                sums, lonely = _weights_of(rows, groups), "adjust"
                sums[:, : groups.shared] = self.implied
                fractions, reach = implied_sampling(reach, *sums)
            yield SamplingStage(units.nodes, sizes, lonely, fractions, reach)
            reach = (reach * fractions)[units.parent]
            lonely = "adjust" if lonely == "average" else lonely

    def check(self, rows: DesignRows) -> None:
        """Refuse what no sample of the rows can show."""
        levels = self.levels(rows)
        for number, stage in enumerate(self.stages(rows, levels)):
            groups, where = levels[number].nodes, f"at stage {number + 1}"
            if number < len(self.fpc):
                refuse_rows(
                    ~np.isclose(rows.fpc[number], self._fpc(rows, levels[number], number)[groups]),
                    f"the finite population correction {where} must be the same for all rows "
                    "whose units were drawn together",
                )
                refuse_rows(
                    np.greater(stage.fractions, 1)[groups],
                    f"the population has fewer units {where} than its sample, as fpc says. Give "
                    "their number in the population, or the share that was sampled, from 0 to 1",
                )
            refuse_rows(
                stage.is_lonely[groups] & (stage.lonely_psu == "fail"),
                f"a single unit was drawn {where}, which gives no variance. To go on, set "
                'lonely_psu to "adjust" (cautious), "average", "certainty" or "remove"',
            )

    def _fpc(self, rows: DesignRows, groups: Level, stage: int) -> np.ndarray:
        given = np.empty(len(groups.parent))
        given[groups.nodes] = rows.fpc[stage]
        given[: groups.shared] = self.fpc[stage]
        return given

    def _counts(self, rows: DesignRows) -> tuple:
        """The shared groups' own units at each stage, and then all that an implied stage needs."""
        levels = self.levels(rows)[: len(self.large) + 1]
        last, below = levels[-1], [each.parent[each.shared :] for each in levels[1:]]
        sizes = [
            np.bincount(parents, minlength=groups.shared)[: groups.shared]
            for groups, parents in zip(levels, [*below, last.nodes], strict=True)
        ]
        implied = _weights_of(rows, last)[:, : last.shared]
        return *sizes, implied, len(last.parent) - last.shared, len(rows.weights)


def _fractions(fpc: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.where(fpc > 1, sizes / np.maximum(fpc, 1), fpc)


def _weights_of(rows: DesignRows, level: Level) -> np.ndarray:
    weights = rows.weights if rows.before is None else rows.before
    sums = [np.bincount(level.nodes, each, len(level.parent)) for each in (weights > 0, weights)]
    return np.array(sums, float)
