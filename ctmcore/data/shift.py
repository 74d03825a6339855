"""Shift terms: the columns x in F(h(y) − x'β)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from ctmcore.base.errors import InputError, refuse_rows
from ctmcore.base.limits import MAX_COEFFICIENTS, MAX_DESIGN_CELLS
from ctmcore.base.persistence import stored
from ctmcore.data.features import Column, Features


@stored("ShiftTerms")
@dataclass(frozen=True, eq=False)
class ShiftTerms:
    """Numbers as they are, and indicators of all levels but the first.

    Inside the solver, numbers are standardized by `center` and `scale`; indicators stay sparse.
    """

    positions: tuple[int, ...]
    columns: tuple[Column, ...]
    center: np.ndarray
    scale: np.ndarray

    @classmethod
    def learn(
        cls, features: Features, values: np.ndarray, positions: Sequence[int]
    ) -> "ShiftTerms":
        columns = tuple(features.columns[j] for j in positions)
        center: list[float] = []
        scale: list[float] = []
        for position, column in zip(positions, columns, strict=True):
            x = _complete(values[:, position], column)
            if np.ptp(x) == 0:
                raise InputError(f"Column {column.name!r} is constant, so it has no effect to fit")
            indicators = len(column.levels) - 1
            center += [0.0] * indicators if column.levels else [x.mean()]
            scale += [1.0] * indicators if column.levels else [x.std()]
        refuse_large_design(len(values), len(center))
        return cls(tuple(positions), columns, np.array(center), np.array(scale))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for _, name in self.sources)

    @property
    def sources(self) -> list[tuple[str, str]]:
        """The covariate and the name of each term."""
        return [
            (column.name, name)
            for column in self.columns
            for name in (
                [f"{column.name}[{level}]" for level in column.levels[1:]]
                if column.levels
                else [column.name]
            )
        ]

    def matrix(self, values: np.ndarray) -> np.ndarray:
        """Rows × terms, standardized."""
        blocks = [np.empty((len(values), 0))]
        for position, column in zip(self.positions, self.columns, strict=True):
            x = _complete(values[:, position], column)[:, None]
            blocks.append(x == np.arange(1, len(column.levels)) if column.levels else x)
        return (np.hstack(blocks) - self.center) / self.scale

    def refuse_collinear(self, matrix: np.ndarray, strata: np.ndarray | None = None) -> None:
        """Name the first term that earlier ones and the strata's intercepts determine."""
        if not matrix.shape[1]:
            return
        strata = np.zeros(len(matrix), int) if strata is None else strata
        sums = np.column_stack([np.bincount(strata, column) for column in matrix.T])
        deviations = matrix - sums[strata] / np.bincount(strata)[strata, None]
        independent = np.zeros(matrix.shape[1])
        diagonal = np.abs(np.diag(linalg.qr(deviations, mode="raw")[1]))
        independent[: len(diagonal)] = diagonal
        dependent = independent <= 1e-7 * np.linalg.norm(matrix, axis=0)
        if dependent.any():
            raise InputError(
                f"The shift term {self.names[dependent.argmax()]!r} is constant, or determined by "
                "the terms before it or by the strata. Leave its column out."
            )


def refuse_large_design(n_rows: int, n_coefficients: int) -> None:
    if n_coefficients > MAX_COEFFICIENTS or n_rows * n_coefficients > MAX_DESIGN_CELLS:
        raise InputError(
            f"The model has {n_coefficients:,} coefficients for {n_rows:,} rows. The limits are "
            f"{MAX_COEFFICIENTS:,} coefficients, and {MAX_DESIGN_CELLS:,} for their product."
        )


def _complete(x: np.ndarray, column: Column) -> np.ndarray:
    refuse_rows(
        np.isnan(x),
        f"Column {column.name!r} is a shift term, and these cannot be missing (NaN). Drop or fill "
        "the rows, or let a tree or forest split on the column",
    )
    return x
