"""The grid of response values v, the basis along it, and where each response falls on it."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from ctmcore.base.errors import InputError, refuse_rows
from ctmcore.base.persistence import stored
from ctmcore.boosting.placement import ADVICE, narrowed
from ctmcore.data.response import Response
from ctmcore.distributions.family import Family, working_points

MAX_GRID = 1_000
MAX_PIECES = 9

_OUTPUT_PIECES = 18
# The slopes at the ends of the grid are those of the tails, so they must not bend freely.
_END_STIFFNESS = 10.0


@stored("boosting.ResponseGrid")
@dataclass(frozen=True, eq=False)
class ResponseGrid:
    """Grid points on the scale of y, and a basis that is orthonormal for the loss.

    Row k of `to_theta` holds function k's coefficients in the family's B-splines. The first two
    functions are the constant and the straight line; the rest are ever more rough, and
    `roughness` is the diagonal of the second-difference penalty in this basis.
    """

    points: np.ndarray
    family: Family
    to_theta: np.ndarray
    roughness: np.ndarray

    @classmethod
    def learn(
        cls, family: Family, points: np.ndarray, curved: bool, pieces: int | None = None
    ) -> "ResponseGrid":
        """The basis for a family's responses. Unless `curved`, h is a straight line.

        Given the most `pieces` of the spline, the family has just those. Otherwise it has more.
        """
        if family.levels:
            return cls(points, family, *_eigenbasis(np.eye(len(points)), points))
        t = family.working(points)
        if len(t) < 2:
            raise InputError(
                "The response has too few distinct values for a grid. Use Response.ordinal"
            )
        if not np.isfinite(t).all() or (family.discrete and np.any(points % 1)):
            raise InputError("grid must hold whole numbers for counts, and positive ones under log")
        if not curved:
            family = replace(family, knots=t[[0, -1]])
            return cls(points, family, *_eigenbasis(family.basis(t), family.knots))
        is_refined, pieces = (
            pieces is None,
            int(np.clip((len(t) - 1) // 3, 1, pieces or MAX_PIECES)),
        )
        coarse = replace(family, degree=min(3, len(t) - 1), knots=_resampled(t, pieces))
        vectors, roughness = _eigenbasis(coarse.basis(t), knot_averages(coarse))
        if not is_refined:
            return cls(points, coarse, vectors, roughness)
        # Predictions are made monotone by sorting their coefficients. On finer knots these lie
        # close to the curve, so that a dip in one tail does not disturb the middle.
        finer = pieces * math.ceil(_OUTPUT_PIECES / pieces)
        family = replace(coarse, knots=_resampled(coarse.knots, finer))
        at = knot_averages(family)
        to_theta = np.linalg.solve(family.basis(at), coarse.basis(at) @ vectors.T).T
        return cls(points, family, np.ascontiguousarray(to_theta), roughness)

    @property
    def basis(self) -> np.ndarray:
        """B_v: points × functions."""
        if self.family.levels:
            return self.to_theta.T
        return self.family.basis(self.family.working(self.points)) @ self.to_theta.T

    def first_at_or_above(self, response: Response) -> np.ndarray:
        """For each row, the first grid point with Y <= v, or the number of points if none is."""
        return np.searchsorted(self.points, narrowed(response)[1], side="left")

    def refuse_undecided(self, response: Response) -> None:
        """Refuse responses that leave it open, at some point v, whether Y <= v."""
        if response.is_truncated:
            raise InputError(f"This loss cannot use truncated responses. {ADVICE}")
        above = np.searchsorted(self.points, narrowed(response)[0], side="right")
        refuse_rows(
            above < self.first_at_or_above(response),
            "A grid point lies inside the response's interval, so that Y <= v is undecided. "
            f"Choose another grid. {ADVICE}",
        )


def prefers_log(response: Response) -> bool:
    """Whether the response is positive, and much less skewed on the log scale."""
    if response.kind == "ordinal" or (response.kind == "continuous" and response.upper.min() <= 0):
        return False
    plain, logged = (_asymmetry(working_points(response, log)) for log in (False, True))
    return abs(logged) < plain - 0.05


def knot_averages(family: Family) -> np.ndarray:
    """Where each B-spline is centered. These are also the coefficients of the function t."""
    if family.levels:
        return np.arange(family.size, dtype=float)
    return np.convolve(family.spline.knots[1:-1], np.ones(family.degree), "valid") / family.degree


def _resampled(t: np.ndarray, pieces: int) -> np.ndarray:
    return np.interp(np.linspace(0, len(t) - 1, pieces + 1), np.arange(len(t)), t)


def _asymmetry(points: np.ndarray) -> float:
    if not len(points):
        return 0.0
    low, middle, high = np.quantile(points, [0.01, 0.5, 0.99])
    return float((high + low - 2 * middle) / (high - low)) if high > low else 0.0


def _eigenbasis(splines: np.ndarray, line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`to_theta` and `roughness`, from the B-splines on the grid and the coefficients of t."""
    size = len(line)
    gram = splines.T @ splines / len(splines)
    if size == 1:
        return np.ones((1, 1)), np.zeros(1)
    line = (line - line[0]) / np.ptp(line)
    # Second differences for uneven knots: changes of slope, times the local spacing.
    slopes = np.diff(np.eye(size), axis=0) / np.diff(line)[:, None]
    differences = np.diff(slopes, axis=0) * (line[2:] - line[:-2])[:, None]
    if size > 4:
        differences[[0, -1]] *= _END_STIFFNESS
    roughness, vectors = linalg.eigh(differences.T @ differences, gram)
    centered = line - np.mean(splines @ line)
    vectors[:, 0], vectors[:, 1] = 1.0, centered / np.sqrt(centered @ gram @ centered)
    roughness[:2] = 0.0
    return np.ascontiguousarray(vectors.T), roughness / (roughness[2] if size > 2 else 1.0)
