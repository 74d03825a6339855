"""Covariates as small bin numbers, fixed once before any tree is grown. Bin 0 is missing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctmcore._kernels.grow import Covariates
from ctmcore._kernels.jit import as_input
from ctmcore._kernels.search import count_below
from ctmcore.base.persistence import stored
from ctmcore.data.features import Features

FOREST_BINS = 255
TREE_BINS = 2**16 - 2
_ROWS_FOR_EDGES = 200_000
_CODES_PER_WORD = 4


@stored("Binning")
@dataclass(frozen=True, eq=False)
class Binning:
    """One covariate: x is in bin 1 + (the number of edges below x), relabeled by any `ranks`."""

    edges: np.ndarray
    values: np.ndarray
    ranks: np.ndarray | None = None

    @classmethod
    def numeric(cls, x: np.ndarray, most: int) -> "Binning":
        """A bin for each distinct value or, if there are too many, bins of equal counts."""
        if most <= FOREST_BINS and len(x) > _ROWS_FOR_EDGES:
            # Strides would fall in step with sorted or periodic data.
            x = np.sort(x)[:: len(x) // _ROWS_FOR_EDGES]
        distinct, counts = np.unique(x[~np.isnan(x)], return_counts=True)
        if len(distinct) <= most:
            return cls(distinct[:-1] / 2 + distinct[1:] / 2, distinct if len(distinct) else x[:1])
        # A common value counts for no more than a bin, or it would use up many.
        mass = np.minimum(counts, counts.sum() // most + 1).cumsum()
        ends = np.unique(np.searchsorted(mass * most, np.arange(1, most) * mass[-1]))
        ends = ends[ends < len(distinct) - 1]
        starts = np.append(0, ends + 1)
        means = np.add.reduceat(distinct * counts, starts) / np.add.reduceat(counts, starts)
        return cls(distinct[ends] / 2 + distinct[ends + 1] / 2, means)

    @classmethod
    def unordered(cls, levels: Sequence[object]) -> "Binning":
        """Levels go by their text, so that the order they were listed in cannot matter."""
        ranks = np.argsort(np.argsort([str(level) for level in levels], kind="stable"))
        return cls(np.arange(len(levels) - 1) + 0.5, np.zeros(len(levels)), ranks)

    def codes(self, x: np.ndarray) -> np.ndarray:
        found = count_below(self.edges, x)
        return np.where(np.isnan(x), 0, 1 + (found if self.ranks is None else self.ranks[found]))


@stored("Bins")
@dataclass(frozen=True, eq=False)
class Bins:
    """The covariates to split on: `positions` among the features, in the order of their names.

    There may be one more binning than positions, for the centering model's prediction.
    """

    positions: tuple[int, ...]
    binnings: tuple[Binning, ...]

    @classmethod
    def learn(
        cls, features: Features, values: np.ndarray, without: Sequence[int], most: int
    ) -> "Bins":
        columns = features.columns
        positions = sorted(set(range(len(columns))) - set(without), key=lambda j: columns[j].name)
        binnings = [
            Binning.unordered(columns[j].levels)
            if columns[j].kind == "unordered" and columns[j].levels
            else Binning.numeric(values[:, j], most)
            for j in positions
        ]
        return cls(tuple(positions), tuple(binnings))

    def codes(self, values: np.ndarray) -> np.ndarray:
        """Rows × covariates, padded to whole words with room for one more covariate."""
        width = (len(self.positions) // _CODES_PER_WORD + 1) * _CODES_PER_WORD
        codes = np.zeros((len(values), width), np.uint16)
        for j, position in enumerate(self.positions):
            codes[:, j] = self.binnings[j].codes(values[:, position])
        return codes

    def covariates(self, codes: np.ndarray) -> Covariates:
        values = [np.append(0.0, binning.values) for binning in self.binnings]
        return Covariates(
            as_input(as_input(codes, np.uint16).view(np.uint64), np.uint64),
            as_input([binning.ranks is not None for binning in self.binnings], np.bool_),
            as_input(np.cumsum([0, *map(len, values)]), np.intp),
            as_input(np.concatenate(values)),
        )
