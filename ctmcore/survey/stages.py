"""The stages of a sample: PSUs drawn within strata, then smaller units within those, and so on.

A stage draws its *units* within *groups*. The groups of the first stage are the strata, and those
of each later stage are the units of the one before.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from ctmcore.base.errors import RowError, refuse_rows
from ctmcore.base.persistence import stored
from ctmcore.data.columns import as_numbers

# Weights that were written with a few digits may exceed 1 by this much in a census.
_ROUNDING = 1e-4
# Past this share of the units, to ignore the sampling within them can more than halve an error.
NEARLY_ALL = 0.75


@stored("SamplingStage")
@dataclass(frozen=True, eq=False)
class SamplingStage:
    """A group's spread counts in proportion to `reach`, the chance that the group was sampled.

    The rest of it is already in the spread of the earlier stages. So after a stage that was drawn
    with replacement, whose `fractions` are 0, no further one counts.
    """

    units: NDArray[np.int64]  # by row; the codes run through the groups in order
    sizes: NDArray[np.int64]  # by group: how many units were drawn
    lonely_psu: str
    fractions: NDArray[np.float64] | float = 0.0  # by group: the share of its units that was drawn
    reach: NDArray[np.float64] | float = 1.0  # by group
    is_counted: NDArray[np.bool_] | bool = False  # by group: its population's size was given

    @classmethod
    def of(cls, groups: NDArray[np.int64], codes: NDArray[np.int64], lonely_psu: str) -> Self:
        """From each row's group, and a code for its unit that counts within the group."""
        pairs, units = np.unique(groups * len(codes) + codes, return_inverse=True)
        return cls(units, np.bincount(pairs // len(codes)), lonely_psu)

    def followed_by(self, codes: NDArray[np.int64], lonely_psu: str) -> Self:
        """The stage that draws within this one's units."""
        reach = self.by_unit(self.reach * self.fractions)
        return replace(self.of(self.units, codes, lonely_psu), reach=reach)

    def with_fpc(self, fpc: ArrayLike, drawn: str) -> Self:
        """With the fractions that `fpc` gives. `drawn` is what messages call the units."""
        given, groups = as_numbers(fpc, "fpc", len(self.units)), self.groups
        refuse_rows(np.isnan(given), "the finite population correction is missing")
        refuse_rows(given < 0, "the finite population correction is negative")
        by_group = given[np.unique(groups, return_index=True)[1]]
        refuse_rows(
            ~np.isclose(given, by_group[groups]),
            f"the finite population correction must be the same for all rows whose {drawn} were "
            "drawn together, but differs from that of the first such row",
        )
        fractions = np.where(by_group > 1, self.sizes / np.maximum(by_group, 1), by_group)
        for group in np.flatnonzero(fractions > 1)[:1]:
            raise RowError(
                f"the population has fewer {drawn} than its sample: fpc says that it has "
                f"{by_group[group]:g} {drawn}, but the sample holds {self.sizes[group]:,}. Give "
                "their number in the population, or the share that was sampled, from 0 to 1",
                groups == group,
            )
        return replace(self, fractions=fractions, is_counted=by_group > 1)

    def implied(self, weights: NDArray[np.float64]) -> Self:
        """The sampling of rows within units, as their weights show it, where nearly all units
        were drawn.

        Such units add little variance themselves. But if a unit's n rows stand for more than n
        of its own, they are a sample of that many.
        """
        chances = self.by_unit(self.reach * self.fractions)
        if not np.any(chances > NEARLY_ALL) or len(chances) == len(weights):
            return replace(self, reach=0.0)
        sums = np.bincount(self.units, weights > 0), np.bincount(self.units, weights)
        fractions, reach = implied_sampling(chances, *sums)
        within = self.followed_by(np.arange(len(weights)), "adjust")
        return replace(within, fractions=fractions, reach=reach)

    def subset(self, rows: np.ndarray) -> Self:
        return replace(self, units=self.units[rows])

    def without_others(self, rows: np.ndarray, groups: np.ndarray) -> tuple[Self, np.ndarray]:
        """The stage had only these `rows` been drawn, in a mask of its `groups`; and a mask of the
        units that remain."""
        remains = np.bincount(self.units, minlength=self.sizes.sum()) == 0
        remains[self.units[rows]] = True
        remains &= self.by_unit(groups)
        sizes = np.bincount(self.by_unit(np.arange(len(groups))), remains).astype(np.int64)
        fractions = self.fractions * np.where(self.is_counted, sizes / self.sizes, 1)
        reach, is_counted = (np.broadcast_to(a, sizes.shape) for a in (self.reach, self.is_counted))
        units = (np.cumsum(remains) - 1)[self.units[rows]]
        own = fractions[groups], reach[groups], is_counted[groups]
        return type(self)(units, sizes[groups], self.lonely_psu, *own), remains

    @property
    def groups(self) -> NDArray[np.int64]:
        """The group of each row."""
        return self.by_unit(np.arange(len(self.sizes)))[self.units]

    @property
    def variability(self) -> NDArray[np.float64]:
        """The share of each group's variance under sampling with replacement that counts."""
        return np.broadcast_to(self.reach * (1 - self.fractions), self.sizes.shape)

    @property
    def is_lonely(self) -> NDArray[np.bool_]:
        """Whether each group has a single sampled unit, and so shows no variance."""
        return (self.sizes == 1) & (self.variability > 0)

    @property
    def is_adjusted(self) -> NDArray[np.bool_]:
        """Whether each group's single unit is compared with the units of the other groups."""
        return self.is_lonely & (self.lonely_psu == "adjust")

    @property
    def factors(self) -> NDArray[np.float64]:
        """What each group's sum of squares is multiplied by."""
        return self.sizes / np.maximum(self.sizes - 1, 1) * self.variability

    def by_unit(self, by_group: ArrayLike) -> np.ndarray:
        return np.repeat(np.broadcast_to(by_group, self.sizes.shape), self.sizes)

    def draws(self, rng: np.random.Generator) -> NDArray[np.float64]:
        """A factor for each unit, of mean 1 and variance 1.

        As Rao and Wu propose, n − 1 of a group's n units are drawn with replacement, and each
        draw counts n / (n − 1) times.
        """
        sizes, first = self.sizes, np.cumsum(self.sizes) - self.sizes
        drawn = np.repeat(first, sizes - 1) + rng.integers(np.repeat(sizes, sizes - 1))
        factors = np.bincount(drawn, minlength=sizes.sum()) * self.by_unit(
            sizes / np.maximum(sizes - 1, 1)
        )
        factors[self.by_unit(sizes == 1)] = 1
        # A factor of 0 or 2 has variance 1, which gives the unit's own square.
        adjusted = self.by_unit(self.is_adjusted)
        factors[adjusted] = 2 * rng.integers(2, size=adjusted.sum())
        return factors


def implied_sampling(
    chances: np.ndarray, rows: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The fractions and the reach of an `implied` stage, from each unit's chance and its sums."""
    reach = np.where(chances > NEARLY_ALL, chances, 0.0)
    is_sampled = weights * reach > rows * (1 + _ROUNDING)
    return np.divide(rows, weights * reach, out=np.ones(len(rows)), where=is_sampled), reach


def resampled(stages: Sequence[SamplingStage], rng: np.random.Generator) -> NDArray[np.float64]:
    """What one bootstrap replicate multiplies each row's weight by."""
    factors, mean_squares = np.ones((2, len(stages[0].units)))
    for stage in stages:
        # The earlier stages' factors magnify this one's, so it is damped by as much.
        variability = stage.by_unit(stage.variability)[stage.units]
        changes, damping = stage.draws(rng) - 1, np.sqrt(variability / mean_squares)
        factors *= 1 + changes[stage.units] * damping
        # What lonely units gain, all units give up alike. That compares them with the mean unit.
        gained = changes * stage.by_unit(np.sqrt(stage.variability) * stage.is_adjusted)
        factors *= 1 - gained.mean()
        is_varied = stage.by_unit((stage.sizes > 1) | stage.is_adjusted)[stage.units]
        mean_squares += variability * is_varied
    return factors


def rows_to_units(stages: Sequence[SamplingStage], weights: np.ndarray) -> sparse.csr_array:
    """Holds each row's weight in the column of its unit, for one stage after another."""
    starts = np.arange(len(weights) + 1)
    parts = [
        sparse.csr_array((weights, stage.units, starts), (len(weights), stage.sizes.sum()))
        for stage in stages
    ]
    return parts[0] if len(parts) == 1 else sparse.hstack(parts, format="csr")
