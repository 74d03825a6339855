"""Whom the cells describe, where that is not the sample's own rows in each cell."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ctmcore.base.errors import InputError
from ctmcore.figures.census import Census, CensusGroups, places_among
from ctmcore.figures.populations import cross

MAX_STANDARDIZED_LEVELS = 100
MAX_MOVED_ROWS = 4_000_000
"""Sampled rows times the levels that they are moved to."""
_GROUPS_NAMED = 3


@dataclass(frozen=True, eq=False)
class Projection:
    """A census in the cells of a table. `members` (cells × groups) marks each cell's groups."""

    census: Census
    members: sparse.csr_array

    @classmethod
    def of(cls, census: Census, members: sparse.csr_array, keys: pd.DataFrame) -> Self:
        """`keys` are the sample's, which must have something in common with those of the census."""
        if not places_among(census.groups.keys, keys).max() >= 0:
            raise InputError(
                f"No sampled row lies in a part of the population. The sample has {_named(keys)}, "
                f"and the population {_named(census.groups.keys)}. Are they coded alike?"
            )
        return cls(census, members)

    @property
    def groups(self) -> CensusGroups:
        return self.census.groups

    def about(self, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        """Each cell's units, and the share of them with covariates that the survey lacks."""
        sizes = self.members @ self.groups.sizes
        lacking = self.members @ self.groups.lacking / np.where(sizes > 0, sizes, np.nan)
        return {"population_units": sizes.reshape(shape), "beyond_survey": lacking.reshape(shape)}

    def cautions(self, keys: pd.DataFrame, counts: np.ndarray) -> tuple[str, ...]:
        """Each row of the sample's `keys` stands for its number in `counts` of sampled rows."""
        cautions, total = list(self.census.cautions()), self.groups.sizes.sum()
        if (is_outside := ~self.groups.covers(keys) & (counts > 0)).any():
            cautions.append(
                f"{counts[is_outside].sum():,.0f} sampled rows lie where the population has no "
                f"units, such as {_named(keys[is_outside])}. They inform the model, but count in "
                "no cell."
            )
        if left_out := self.groups.sizes[self.members.sum(axis=0) == 0].sum():
            cautions.append(
                f"{100 * left_out / total:.3g}% of the population lies in no cell; a value is "
                "missing or off its axis."
            )
        return tuple(cautions)


@dataclass(frozen=True, eq=False)
class Standardization:
    """Everyone is moved to each of the `levels` of a `column`, which is the table's `axis`.

    `positions` holds each sampled row's own level, or -1. `targets` (cells × rows) marks the rows
    that each cell stands for: those in its place on the other axes, whatever their own level.
    """

    column: str
    axis: int
    levels: tuple[Any, ...]
    positions: np.ndarray
    targets: sparse.csr_array

    @classmethod
    def of(
        cls,
        column: str,
        axis: int,
        levels: list[Any],
        positions: list[np.ndarray],
        shape: tuple[int, ...],
        is_used: np.ndarray,
        margins: list[bool],
    ) -> Self:
        """`positions`, `shape` and `margins` are those of all axes, as `cross` takes them."""
        if not 2 <= len(levels) <= MAX_STANDARDIZED_LEVELS:
            raise InputError(
                f"Standardizing needs a covariate with 2 to {MAX_STANDARDIZED_LEVELS} levels, but "
                f"{column!r} has {len(levels):,}"
            )
        if (moved := np.count_nonzero(is_used) * len(levels)) > MAX_MOVED_ROWS:
            raise InputError(
                f"Standardizing over {column!r} needs {moved:,} predictions, one for each row and "
                f"level, and the limit is {MAX_MOVED_ROWS:,}. Take fewer levels."
            )
        others = shape[:axis] + shape[axis + 1 :]
        has_margins = margins[:axis] + margins[axis + 1 :]
        rows = cross(positions[:axis] + positions[axis + 1 :], others, is_used, has_margins)
        cells = np.broadcast_to(
            np.expand_dims(np.arange(prod(others)).reshape(others), axis), shape
        )
        return cls(column, axis, tuple(levels), positions[axis], rows[cells.ravel()])


@dataclass(frozen=True, eq=False)
class Moves:
    """Everyone is moved to each cell's values on all axes, and to the values `at`."""

    at: Mapping[str, Any]


def _named(keys: pd.DataFrame) -> str:
    rows = keys.drop_duplicates().head(_GROUPS_NAMED).to_dict("records")
    return " or ".join(", ".join(f"{name} = {at!r}" for name, at in row.items()) for row in rows)
