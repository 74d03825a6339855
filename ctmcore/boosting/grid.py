"""The grid of response values v, the basis along it, and where each response falls on it."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from ctmcore.base.errors import InputError, RowError, refuse_rows
from ctmcore.base.persistence import stored
from ctmcore.data.response import Response
from ctmcore.distributions.family import Family, to_working, working_points
from ctmcore.distributions.links import Link

MAX_GRID = 1_000

_MAX_PIECES = 9
_OUTPUT_PIECES = 18
_TAIL_SHARE = 0.001
# The slopes at the ends of the grid are those of the tails, so they must not bend freely.
_END_STIFFNESS = 10.0
# The most rows that one stretch of overlapping intervals may hold, since no grid point can lie
# within it.
_MAX_BLIND_SHARE = 0.2
_ADVICE = "TransformationForest takes every kind of response"


@stored("boosting.ResponseGrid")
@dataclass(frozen=True, eq=False)
class ResponseGrid:
    """Grid points on the scale of y, and a basis that is orthonormal over them.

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
        cls, response: Response, link: Link, log: bool, grid: int | np.ndarray, curved: bool
    ) -> "ResponseGrid":
        """`grid` holds the points or their number. Unless `curved`, h is a straight line."""
        family = Family.for_response(response, link, degree=1, log=log)
        if family.levels:
            points = np.arange(family.size, dtype=float)
            return cls(points, family, *_eigenbasis(np.eye(len(points)), points))
        points = _place(response, family.log, grid) if isinstance(grid, int) else grid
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
        pieces = int(np.clip((len(t) - 1) // 3, 1, _MAX_PIECES))
        coarse = replace(family, degree=min(3, len(t) - 1), knots=_resampled(t, pieces))
        vectors, roughness = _eigenbasis(coarse.basis(t), knot_averages(coarse))
        # Predictions are made monotone through their coefficients. On finer knots these lie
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
        if response.is_truncated:
            raise InputError(f"Boosting cannot use truncated responses. {_ADVICE}")
        lower, upper = _narrowed(response)
        first = np.searchsorted(self.points, upper, side="left")
        refuse_rows(
            np.searchsorted(self.points, lower, side="right") < first,
            "A grid point lies inside the response's interval, so that Y <= v is undecided. "
            f"Choose another grid. {_ADVICE}",
        )
        return first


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


def _narrowed(response: Response) -> tuple[np.ndarray, np.ndarray]:
    """The intervals, less a hair: 0.1 + 0.05 and 0.2 − 0.05 must count as one boundary."""
    lower, upper = response.lower, response.upper
    width = upper - lower
    hair = 1e-6 * np.where(np.isfinite(width), width, 0.0)
    return lower + hair, upper - hair


def _place(response: Response, log: bool, size: int) -> np.ndarray:
    """At most `size` points, at each of which Y <= v is decided for every row."""
    seen = working_points(response, log)
    t = _spread(seen, size)
    if response.kind == "count":
        return np.unique(np.round(np.expm1(t) if log else t))
    if size > 2 and np.mean(seen <= t[0]) > 10 * _TAIL_SHARE and response.floor == -np.inf:
        # Without a point below them, values tied at the minimum would become a long left tail.
        t = _spread(seen, size - 1)
        t = np.r_[2 * t[0] - t[1], t]
    points = np.exp(t) if log else t
    if response.step:
        # A bootstrap replicate may fill a step that is empty now.
        anchor = response.upper[np.argmax(response.upper - response.lower)]
        points = anchor + response.step * np.round((points - anchor) / response.step)
    points = np.unique(_out_of_intervals(np.maximum(points, response.floor), response))
    points = points[np.isfinite(to_working(points, log, response.kind))]
    return points[np.diff(points, prepend=-np.inf) > 1e-9 * (points[-1] - points[0])]


def _spread(t: np.ndarray, size: int) -> np.ndarray:
    """Points spaced by a blend of distance and normal score: evenly, for a normal response.

    A long tail then cannot take most of the points, nor can a few wild values stretch the grid.
    """
    low, inner_low, inner_high, high = np.quantile(t, [_TAIL_SHARE, 0.02, 0.98, 1 - _TAIL_SHARE])
    if inner_low == inner_high:
        low, high = t.min(), t.max()
    else:
        reach = inner_high - inner_low
        low, high = max(low, inner_low - reach), min(high, inner_high + reach)
    distinct, counts = np.unique(np.clip(t, low, high), return_counts=True)
    score = special.ndtri((np.cumsum(counts) - counts / 2) / len(t))
    place = (distinct - low) / (high - low) + (score - score[0]) / np.ptp(score)
    return np.interp(np.linspace(0, 2, size), place, distinct)


def _out_of_intervals(points: np.ndarray, response: Response) -> np.ndarray:
    """Move each point within a stretch of overlapping intervals to the stretch's nearer end."""
    rows = np.flatnonzero(~response.is_exact)
    if not len(rows):
        return points
    lower, upper = _narrowed(response)
    rows = rows[np.argsort(lower[rows], kind="stable")]
    reach = np.maximum.accumulate(upper[rows])
    opens = np.flatnonzero(np.r_[True, lower[rows][1:] >= reach[:-1]])
    starts = np.minimum.reduceat(response.lower[rows], opens)
    ends = np.maximum.reduceat(response.upper[rows], opens)
    _refuse_blind_stretch(response, starts, ends)
    if len(rows) == len(response) and not response.step:
        # A bootstrap replicate may fill a gap between intervals, so none may hold a point either.
        edges = np.unique(np.r_[starts, ends])
        starts, ends = np.r_[-np.inf, edges], np.r_[edges, np.inf]
    nearest = np.maximum(np.searchsorted(starts, points) - 1, 0)
    start, end = starts[nearest], ends[nearest]
    moved = np.where(points - start < end - points, start, end)
    return np.where((start < points) & (points < end), moved, points)


def _refuse_blind_stretch(response: Response, starts: np.ndarray, ends: np.ndarray) -> None:
    """Refuse if the grid would have to merge the distinct responses of many rows."""
    lower, upper = _narrowed(response)
    stretch = np.maximum(np.searchsorted(starts, lower, side="right") - 1, 0)
    start, end = starts[stretch], ends[stretch]
    fills = (response.lower == start) & (response.upper == end)
    merged = (start <= lower) & (upper <= end) & (lower < end) & (start < upper) & ~fills
    counts = np.bincount(stretch[merged], minlength=len(starts))
    worst = int(np.argmax(counts))
    if counts[worst] > _MAX_BLIND_SHARE * len(response):
        raise RowError(
            f"Boosting needs to know whether Y <= v for every row, and censoring hides that for "
            f"all v between {starts[worst]:g} and {ends[worst]:g}. {_ADVICE}",
            (stretch == worst) & ~response.is_exact & (lower >= start) & (upper <= end),
        )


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
