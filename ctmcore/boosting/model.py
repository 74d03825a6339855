"""A boosted model: its structure, its coefficients, and how they become distributions."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ctmcore.base.errors import InputError, suggestion
from ctmcore.base.persistence import stored
from ctmcore.boosting.bases import DesignMatrix, TermBasis
from ctmcore.boosting.grid import ResponseGrid
from ctmcore.boosting.losses import LIKELIHOOD
from ctmcore.boosting.mean import AdditiveMean
from ctmcore.boosting.monotone import bent, increasing
from ctmcore.distributions.distribution import Distribution, Status
from ctmcore.distributions.family import Family
from ctmcore.distributions.scaling import Bounds

BASELINE = "(baseline)"


@stored("boosting.Settings")
@dataclass(frozen=True)
class Settings:
    """The resolved choices. The numbers of steps are None until cross-validation has chosen them.

    `mean_iter` counts the steps of the mean, if the model is centered. With `strides`, most steps
    are taken on the risk's expansion, as in the search that chose their number.
    """

    link: str
    loss: str
    log: bool
    learning_rate: float
    n_iter: int | None
    max_iter: int
    cv: int
    seed: int
    center: bool = False
    mean_iter: int | None = None
    marginal: bool = False
    bounds: Bounds = None
    strides: bool = False


@stored("boosting.Structure")
@dataclass(frozen=True, eq=False)
class Structure:
    """All that folds and bootstrap replicates share. Term 0 is the baseline, free of x.

    The grid sees the responses as they are, unless there is an `outer` family. It then sees them
    on that family's working scale, less their conditional means if the model is centered.
    """

    grid: ResponseGrid
    terms: tuple[TermBasis, ...]
    smoothing: np.ndarray
    outer: Family | None = None

    @property
    def family(self) -> Family:
        """The family of the predicted distributions."""
        if self.outer is None:
            return self.grid.family
        return replace(self.outer, degree=self.grid.family.degree, knots=self.grid.family.knots)


@stored("boosting.Model")
@dataclass(frozen=True, eq=False)
class BoostedModel:
    """h(v | x) = a(v)' (offset + Σ_j Γ_j' b_j(x)), with a(v) the family's B-splines.

    `coefficients` stacks the Γ_j. Step m added to term `chosen[m]`, and took the training risk
    from `risk[m]` to `risk[m + 1]`. `thin` lists, by covariate position, the values whose
    training responses all fell between the same two grid points. With a `mean` m(x), v − m(x)
    takes the place of v. `truncated` says whether rows were truncated from below, and from above.
    """

    settings: Settings
    structure: Structure
    offset: np.ndarray
    coefficients: np.ndarray
    chosen: np.ndarray
    risk: np.ndarray
    held_out_risk: np.ndarray
    thin: dict[int, np.ndarray]
    mean: AdditiveMean | None = None
    truncated: tuple[bool, bool] = (False, False)

    @property
    def n_iter(self) -> int:
        return len(self.chosen)

    @property
    def names(self) -> list[str]:
        return [term.name for term in self.structure.terms]

    @property
    def points(self) -> np.ndarray:
        """The grid's points as responses. If centered, they are those of a row of average mean."""
        points, outer = self.structure.grid.points, self.structure.outer
        if outer is None:
            return points
        if outer.discrete:  # The points are the steps' upper ends, which rounding must not pass.
            return np.ceil(outer.natural(points - 1e-9))
        return outer.natural(points + (self.mean.offset if self.mean else 0.0))

    def predict(self, values: np.ndarray) -> Distribution:
        grid, design = self.structure.grid, DesignMatrix.of(self.structure.terms, values)
        monotone = bent if self.settings.loss == LIKELIHOOD else increasing
        theta = monotone(design.times(self.coefficients) + self.offset, self.offset, grid.family)
        thin = np.zeros(len(values), dtype=bool)
        for position, levels in self.thin.items():
            thin |= np.isin(values[:, position], levels)
        status = np.zeros(len(values), dtype=np.uint8)
        location = None if self.mean is None else self.mean.at(design)
        result = Distribution(self.structure.family, theta, status, location)
        result = result.flagged(thin, Status.TOO_LITTLE_DATA)
        return result.flagged_beyond(grid.family.working(grid.points[[0, -1]]), self.truncated)

    def partial_transformation(self, name: str, values: np.ndarray, v: np.ndarray) -> np.ndarray:
        if name not in self.names:
            raise InputError(
                f"The terms are {self.names}, not {name!r}.{suggestion(name, self.names)}"
            )
        family = self.structure.family
        t = family.cdf_points(v)
        if not np.isfinite(t).all():
            raise InputError(
                f"The transformation is not finite at {family.labeled(v[~np.isfinite(t)])[0]}"
            )
        design = DesignMatrix.of(self.structure.terms, values)
        theta = design.times(self.coefficients, self.names.index(name))
        theta += self.offset * (name == BASELINE)
        if self.mean is None:
            return theta @ family.basis(t).T
        location = self.mean.at(design)
        return np.column_stack([(theta * family.basis(at - location)).sum(axis=1) for at in t])

    def importance(self) -> pd.DataFrame:
        size = len(self.names)
        fall = np.bincount(self.chosen, -np.diff(self.risk), size)[1:].astype(float)
        if self.mean is not None:
            # A log score grows like the log of the spread, and a risk over v like the spread.
            fall += self.mean.gains[1:] * (1 if self.settings.loss == LIKELIHOOD else self.risk[0])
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
