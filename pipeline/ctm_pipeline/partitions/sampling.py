"""A bounded random sample of rows that arrive in blocks, which misses no small group."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

Arrays = dict[str, np.ndarray]
"""Rows as columns of one length. Categories are integer codes, with -1 for a missing one."""

ROW = "\0row"
"""The column of row numbers in the file. No column of a table can have this name."""
PERSON = "\0person"
"""In a table of stacked imputations, the column of each row's place within its own."""

_FEWEST_IN_GROUP = 2


def scrambled(numbers: np.ndarray, seed: int = 0) -> np.ndarray:
    """Random 64-bit integers, each of which depends only on its own number and on the seed."""
    start = pd.util.hash_array(np.array([seed % 2**64], np.uint64))
    return pd.util.hash_array(numbers.astype(np.uint64) + start)


def combined(columns: Iterable[np.ndarray]) -> np.ndarray:
    """A key, never negative, for each row's combination of values. It is the same in any block."""
    hashes = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(columns))), index=False)
    return (hashes.to_numpy() >> np.uint64(1)).astype(np.int64)


def persons(block: Arrays) -> np.ndarray:
    """A number for each row that is the same in every imputation, and rises in the file's order."""
    return block.get(PERSON, block[ROW])


def joined(blocks: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def taken(block: Mapping[str, np.ndarray], rows: np.ndarray | slice) -> Arrays:
    return {name: values[rows] for name, values in block.items()}


@dataclass(frozen=True)
class Grouping:
    """Groups that share `budget` sampled rows evenly. `keys` gives each row's group, or -1."""

    keys: Callable[[Arrays], np.ndarray]
    budget: int


class Reservoir:
    """Priority sampling: each row has a random priority, and each group keeps its lowest ones.

    The lowest priority that a group turned away is its threshold. A row's chance of being sampled
    is the largest threshold of its groups. `extremes` names rows that are taken for certain.
    """

    def __init__(
        self, groupings: Sequence[Grouping], extremes: Callable[[Arrays], np.ndarray]
    ) -> None:
        self._groupings, self._extremes = groupings, extremes
        self._thresholds = [pd.Series(index=pd.Index([], np.int64), dtype=float) for _ in groupings]
        self._blocks: list[Arrays] = []

    def add(self, block: Arrays) -> None:
        self._blocks.append(self._candidates(block))
        # Pruning sorts all that is kept, so it waits until that has doubled.
        if sum(len(each[ROW]) for each in self._blocks[1:]) >= len(self._blocks[0][ROW]):
            self._prune()

    def emptied(self) -> Self:
        """A reservoir for other rows, which turns away what this one would."""
        other = copy(self)
        other._thresholds, other._blocks = list(self._thresholds), []
        return other

    def absorb(self, other: Self) -> None:
        """Take in a reservoir of later rows. The sample is as if this one had seen them itself."""
        for block in other._blocks:
            self.add(block)

    def sample(self) -> tuple[Arrays, np.ndarray]:
        """The sampled rows in the order of the file, and the chance that each had."""
        self._prune()
        chances = self._chances(self._blocks[0])
        is_in = _priorities(self._blocks[0]) < chances
        return taken(self._blocks[0], is_in), chances[is_in]

    def _candidates(self, block: Arrays) -> Arrays:
        """A row whose priority is a threshold stays, so that the threshold can be found again."""
        is_kept = _priorities(block) <= self._chances(block)
        return block if is_kept.all() else taken(block, np.flatnonzero(is_kept))

    def _chances(self, block: Arrays) -> np.ndarray:
        chances = np.zeros(len(block[ROW]))
        for grouping, thresholds in zip(self._groupings, self._thresholds, strict=True):
            codes, groups = _numbered(grouping.keys(block))
            own = np.append(thresholds.to_numpy(), 1.0)[thresholds.index.get_indexer(groups)]
            np.maximum(chances, np.where(groups == -1, 0, own).take(codes), out=chances)
        chances[self._extremes(block)] = 1
        return chances

    def _prune(self) -> None:
        kept = joined(self._blocks)
        priorities = _priorities(kept)
        order = np.argsort(priorities)
        for position, grouping in enumerate(self._groupings):
            codes, groups = _numbered(grouping.keys(kept))
            sizes = np.bincount(codes, minlength=len(groups))
            is_group = (sizes > 0) & (groups != -1)
            most = max(grouping.budget // max(int(is_group.sum()), 1), _FEWEST_IN_GROUP)
            # NumPy sorts small integers stably in linear time.
            narrow = codes.astype(np.min_scalar_type(len(groups)))[order]
            is_full = is_group & (sizes > most)
            first_refused = np.argsort(narrow, kind="stable")[
                (sizes.cumsum() - sizes)[is_full] + most
            ]
            found = pd.Series(priorities[order[first_refused]], groups[is_full])
            both = pd.concat([self._thresholds[position], found])
            self._thresholds[position] = both.groupby(level=0).min()
        self._blocks = [self._candidates(kept)]


def _numbered(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position in a list of keys, and that list. Small keys need no hashing."""
    if (largest := keys.max(initial=0)) < len(keys):
        return keys + 1, np.arange(-1, largest + 1)
    return pd.factorize(keys)


def _priorities(block: Arrays) -> np.ndarray:
    """Uniform from 0 to below 1."""
    return (scrambled(persons(block)) >> np.uint64(11)) / 2**53
