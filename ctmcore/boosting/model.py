"""A boosted model: its structure, its coefficients, and how they become distributions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ctmcore._kernels.boosting import add_rows
from ctmcore._kernels.jit import as_input
from ctmcore.base.errors import InputError, suggestion
from ctmcore.base.persistence import stored
from ctmcore.boosting.bases import Design, TermBasis
from ctmcore.boosting.grid import ResponseGrid
from ctmcore.boosting.monotone import increasing
from ctmcore.distributions.distribution import Distribution, Status

BASELINE = "(baseline)"


@stored("boosting.Settings")
@dataclass(frozen=True)
class Settings:
    """The resolved choices. `n_iter` is None until cross-validation has chosen it."""

    link: str
    loss: str
    log: bool
    learning_rate: float
    n_iter: int | None
    max_iter: int
    cv: int
    seed: int


@stored("boosting.Structure")
@dataclass(frozen=True, eq=False)
class Structure:
    """All that folds and bootstrap replicates share. Term 0 is the baseline, free of x."""

    grid: ResponseGrid
    terms: tuple[TermBasis, ...]
    smoothing: np.ndarray


@stored("boosting.Model")
@dataclass(frozen=True, eq=False)
class BoostedModel:
    """h(v | x) = a(v)' (offset + Σ_j Γ_j' b_j(x)), with a(v) the family's B-splines.

    `coefficients` stacks the Γ_j. Step m added to term `chosen[m]`, and took the training risk
    from `risk[m]` to `risk[m + 1]`. `thin` lists, by covariate position, the values whose
    training responses all fell between the same two grid points.
    """

    settings: Settings
    structure: Structure
    offset: np.ndarray
    coefficients: np.ndarray
    chosen: np.ndarray
    risk: np.ndarray
    held_out_risk: np.ndarray
    thin: dict[int, np.ndarray]

    @property
    def n_iter(self) -> int:
        return len(self.chosen)

    @property
    def names(self) -> list[str]:
        return [term.name for term in self.structure.terms]

    def predict(self, values: np.ndarray) -> Distribution:
        family = self.structure.grid.family
        theta = increasing(self._theta(values) + self.offset, self.offset, family)
        thin = np.zeros(len(values), dtype=bool)
        for position, levels in self.thin.items():
            thin |= np.isin(values[:, position], levels)
        status = np.zeros(len(values), dtype=np.uint8)
        result = Distribution(family, theta, status).flagged(thin, Status.TOO_LITTLE_DATA)
        return result.flagged_beyond(family.working(self.structure.grid.points[[0, -1]]))

    def partial_transformation(self, name: str, values: np.ndarray, v: np.ndarray) -> np.ndarray:
        if name not in self.names:
            raise InputError(
                f"The terms are {self.names}, not {name!r}.{suggestion(name, self.names)}"
            )
        family = self.structure.grid.family
        t = family.cdf_points(v)
        if not np.isfinite(t).all():
            raise InputError(
                f"The transformation is not finite at {family.labeled(v[~np.isfinite(t)])[0]}"
            )
        theta = self._theta(values, self.names.index(name)) + self.offset * (name == BASELINE)
        return theta @ family.basis(t).T

    def importance(self) -> pd.DataFrame:
        size = len(self.names)
        fall = np.bincount(self.chosen, -np.diff(self.risk), size)[1:].astype(float)
        table = pd.DataFrame(
            {
                "importance": fall,
                "share": fall / (fall.sum() or 1.0),
                "selected": np.bincount(self.chosen, minlength=size)[1:],
            },
            index=pd.Index(self.names[1:], name="term"),
        )
        return table.sort_values("importance", ascending=False, kind="stable")

    def risk_path(self) -> pd.DataFrame:
        table = pd.DataFrame(
            {
                "training": pd.Series(self.risk),
                "held_out": pd.Series(self.held_out_risk, dtype=float),
                "term": pd.Series(["", *np.array(self.names)[self.chosen].tolist()]),
            }
        )
        return table.fillna({"term": ""}).rename_axis("iteration")

    def _theta(self, values: np.ndarray, term: int | None = None) -> np.ndarray:
        """The sum of the terms' coefficients of h, or one term's, for each row."""
        design = Design.of(self.structure.terms, values)
        theta = np.zeros((len(values), len(self.offset)))
        add_rows(theta, design.rows, *design.slots(term), as_input(self.coefficients))
        return theta
