"""Survey designs, as sources of replicate weights."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from ctmcore.base.errors import InputError, RowError
from ctmcore.base.limits import DEFAULT_REPLICATES, check_replicates
from ctmcore.base.persistence import stored
from ctmcore.base.randomness import Purpose, generator
from ctmcore.data.columns import members_of

LONELY_PSU_OPTIONS = ("fail", "remove", "certainty", "adjust", "average")
REPLICATE_METHODS = ("bootstrap", "brr", "fay", "successive_difference", "jackknife")
_STRATA_SHOWN = 5


class Design(Protocol):
    """What the bootstrap needs to know about how the rows were sampled."""

    @property
    def weights(self) -> NDArray[np.float64]:
        """The sampling weight of each row."""

    @property
    def units(self) -> NDArray[np.int64]:
        """Each row's PSU as a code, or -1 where replicates never change the row's weight."""

    @property
    def degrees_of_freedom(self) -> float: ...

    def count(self, replicates: int | None) -> int:
        """How many replicates to use, given how many were asked for."""

    def replicate(self, number: int, seed: int) -> NDArray[np.float64]:
        """The weights of one replicate."""

    def magnification(self, number: int) -> float:
        """The variance is the mean of this times a replicate's squared deviation."""


@stored("SurveyDesign")
@dataclass(frozen=True, eq=False)
class SurveyDesign:
    """A stratified cluster sample, resampled by the bootstrap of Rao and Wu.

    Make one with `SurveyDesign.of`. PSUs are taken to be drawn with replacement.
    """

    weights: NDArray[np.float64]
    psu: NDArray[np.int64]  # by row; the codes run through the strata in order
    psus_per_stratum: NDArray[np.int64]
    lonely_psu: str

    @classmethod
    def of(
        cls,
        weights: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        psu: ArrayLike | None = None,
        lonely_psu: str = "fail",
    ) -> Self:
        """The design given by a survey's columns, over all of its rows.

        Without `psu` each row is one. PSU labels count within their stratum, so they may repeat
        across strata. A stratum with one PSU is an error unless `lonely_psu` is "remove" or
        "certainty" (it adds no variance), "adjust" (it is compared with the whole sample) or
        "average" (it adds as much as the average stratum).
        """
        if lonely_psu not in LONELY_PSU_OPTIONS:
            raise InputError(f"lonely_psu must be one of {LONELY_PSU_OPTIONS}, not {lonely_psu!r}")
        columns = {"weights": weights, "strata": strata, "psu": psu}
        lengths = {name: np.size(given) for name, given in columns.items() if given is not None}
        if len(set(lengths.values())) != 1:
            raise InputError(f"a design needs weights, strata or psu, of one length, not {lengths}")
        rows = max(lengths.values())
        stratum_codes, labels = _codes(np.zeros(rows) if strata is None else strata, "stratum")
        psu_codes, _ = _codes(np.arange(rows) if psu is None else psu, "PSU")
        pairs, nested = np.unique(stratum_codes * rows + psu_codes, return_inverse=True)
        sizes = np.bincount(pairs // rows)

        if not np.any(sizes > 1):
            raise InputError("no stratum has two PSUs, so the design gives no variance")
        if lonely_psu == "fail" and np.any(sizes == 1):
            raise InputError(_describe_lonely(labels[sizes == 1]))
        checked = (
            np.ones(rows) if weights is None else _checked_weights(weights, "The sampling weight")
        )
        return cls(checked, nested, sizes, lonely_psu)

    def subset(self, rows: ArrayLike) -> Self:
        """The design of a subpopulation (a mask or positions). Every PSU is still resampled."""
        chosen = np.asarray(rows)
        return replace(self, weights=self.weights[chosen], psu=self.psu[chosen])

    @property
    def degrees_of_freedom(self) -> float:
        return float(np.sum(self.psus_per_stratum - 1))

    @property
    def units(self) -> NDArray[np.int64]:
        fixed = self._is_lonely[self.psu] & (self.lonely_psu in ("remove", "certainty"))
        return np.where(fixed, -1, self.psu)

    def count(self, replicates: int | None) -> int:
        return DEFAULT_REPLICATES if replicates is None else check_replicates(replicates)

    def replicate(self, number: int, seed: int) -> NDArray[np.float64]:
        """Draw n − 1 of each stratum's n PSUs, and scale weights by the draws times n / (n − 1)."""
        rng = generator(seed, Purpose.SURVEY, number)
        sizes = self.psus_per_stratum
        first = np.cumsum(sizes) - sizes
        drawn = np.repeat(first, sizes - 1) + rng.integers(np.repeat(sizes, sizes - 1))
        factors = np.bincount(drawn, minlength=sizes.sum()) * np.repeat(
            sizes / np.maximum(sizes - 1, 1), sizes
        )
        # A factor of 0 or 2 has variance 1, which is the PSU's own square about the overall mean.
        lonely = self._is_lonely
        factors[lonely] = (
            2 * rng.integers(2, size=lonely.sum()) if self.lonely_psu == "adjust" else 1
        )
        return self.weights * factors[self.psu]

    def magnification(self, number: int) -> float:
        return 1 / float(np.mean(self.psus_per_stratum > 1)) if self.lonely_psu == "average" else 1

    def covariance_of_total(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """That of the column sums of `values`, which are weighted already and sum to zero."""
        sizes = self.psus_per_stratum
        totals = np.zeros((sizes.sum(), values.shape[1]))
        np.add.at(totals, self.psu, values)
        means = np.add.reduceat(totals, np.cumsum(sizes) - sizes) / sizes[:, None]
        if self.lonely_psu == "adjust":
            means[sizes == 1] = 0
        deviations = totals - np.repeat(means, sizes, axis=0)
        factors = np.repeat(sizes / np.maximum(sizes - 1, 1), sizes)
        return self.magnification(0) * (deviations.T * factors) @ deviations

    @property
    def _is_lonely(self) -> NDArray[np.bool_]:
        return np.repeat(self.psus_per_stratum == 1, self.psus_per_stratum)


@stored("ReplicateWeights")
@dataclass(frozen=True, eq=False)
class ReplicateWeights:
    """Replicate weights that came with a survey. Make them with `ReplicateWeights.of`."""

    weights: NDArray[np.float64]
    columns: NDArray[np.float64]  # rows × replicates
    method: str
    magnifications: NDArray[np.float64]
    degrees_of_freedom: float
    units: NDArray[np.int64]

    @classmethod
    def of(
        cls,
        weights: ArrayLike,
        replicate_weights: ArrayLike,
        method: str,
        *,
        fay: float | None = None,
        scale: ArrayLike | None = None,
        degrees_of_freedom: float | None = None,
    ) -> Self:
        """Full-sample weights and B columns of replicate weights (not multipliers).

        The variance is the sum of `scale` times the squared deviations from the estimate. `scale`
        is one number or one per column. By default it is 1/B for "bootstrap" and "brr",
        1/(B (1 − fay)²) for "fay", 4/B for "successive_difference" and (B − 1)/B for "jackknife".
        `degrees_of_freedom` defaults to B − 1.
        """
        full = _checked_weights(weights, "The sampling weight")
        columns = _checked_weights(replicate_weights, "A replicate weight")
        if columns.ndim != 2 or len(columns) != len(full):
            raise InputError(
                f"the replicate weights must have {len(full):,} rows and a column per replicate, "
                f"not the shape {columns.shape}"
            )
        count = check_replicates(columns.shape[1])
        if degrees_of_freedom is not None and not degrees_of_freedom > 0:
            raise InputError(f"degrees_of_freedom must be positive, not {degrees_of_freedom}")
        magnifications = _magnifications(method, count, fay, scale)
        _refuse_multipliers(full, columns)
        # The rows of a PSU go down together in every replicate, even after calibration.
        lowered = columns < (full * (1 + (fay or 0)) / 2)[:, None]
        patterns = np.packbits(lowered, axis=1)
        units = np.unique(patterns, axis=0, return_inverse=True)[1].ravel()
        # Rows that never go down show no PSU: either they never move, or they move very little.
        unknown = ~lowered.any(axis=1)
        units[unknown] = len(full) + np.flatnonzero(unknown)
        units[(columns == full[:, None]).all(axis=1)] = -1
        return cls(full, columns, method, magnifications, degrees_of_freedom or count - 1, units)

    def count(self, replicates: int | None) -> int:
        """Bootstrap replicates are independent, so the first few will do. Others are one set."""
        supplied = self.columns.shape[1]
        count = supplied if replicates is None else check_replicates(replicates)
        if count > supplied or (count < supplied and self.method != "bootstrap"):
            raise InputError(
                f"replicates is {count:,}, but {supplied:,} {self.method} replicate weights were "
                "supplied. Leave replicates out to use them all."
            )
        return count

    def replicate(self, number: int, seed: int) -> NDArray[np.float64]:
        return self.columns[:, number].copy()

    def magnification(self, number: int) -> float:
        return float(self.magnifications[number])

    def widened(self) -> Self:
        """The same variance from replicates moved as far from the weights as they can go.

        Small perturbations are magnified in the variance, and with them the noise of a model that
        is not smooth in its weights. This turns Fay's replicates into half samples, and leaves the
        variance of a total exactly as it was.
        """
        changes = self.columns - self.weights[:, None]
        falls = -changes.min(axis=1)
        room = np.min(self.weights[falls > 0] / falls[falls > 0], initial=np.inf)
        stretch = max(1.0, min(room, np.sqrt(self.magnifications.min())))
        columns = self.weights[:, None] + stretch * changes
        columns[columns < 1e-9 * self.weights[:, None]] = 0
        return replace(self, columns=columns, magnifications=self.magnifications / stretch**2)


def psus_by_domain(design: Design, domains: NDArray[np.integer], count: int) -> NDArray[np.int64]:
    """How many resampled PSUs have rows in each of `count` domains. A row in none has -1."""
    return psus_by_cell(design, members_of(domains, count))


def psus_by_cell(design: Design, members: sparse.csr_array) -> NDArray[np.int64]:
    """How many resampled PSUs have rows in each cell."""
    units = np.where(design.weights > 0, design.units, -1)
    return np.diff((members @ members_of(units, units.max() + 1).T.tocsr()).indptr)


def _codes(labels: ArrayLike, what: str) -> tuple[NDArray[np.int64], pd.Index]:
    """Codes in the order of the labels, so that the order of the rows does not matter."""
    codes, levels = pd.factorize(pd.Series(labels), sort=True)
    if np.any(codes < 0):
        raise RowError(f"The {what} is missing", np.flatnonzero(codes < 0))
    return codes.astype(np.int64), levels


def _describe_lonely(labels: pd.Index) -> str:
    shown = ", ".join(str(label) for label in labels[:_STRATA_SHOWN])
    if len(labels) > _STRATA_SHOWN:
        shown += f" and {len(labels) - _STRATA_SHOWN} more"
    subject = f"stratum {shown} has" if len(labels) == 1 else f"strata {shown} have"
    return (
        f"{subject} only one PSU, which gives no variance. If the rows are part of a larger "
        "survey, give the whole survey and name the subpopulation. Otherwise merge strata, or "
        'set lonely_psu to "adjust" (cautious), "average", "certainty" or "remove".'
    )


def _checked_weights(weights: ArrayLike, what: str) -> NDArray[np.float64]:
    values = np.asarray(weights, dtype=np.float64)
    bad = ~(np.isfinite(values) & (values >= 0))
    if bad.any():
        raise RowError(f"{what} is negative or missing", np.unique(np.nonzero(bad)[0]))
    return values


def _magnifications(
    method: str, count: int, fay: float | None, scale: ArrayLike | None
) -> NDArray[np.float64]:
    if method not in REPLICATE_METHODS:
        raise InputError(f"method must be one of {REPLICATE_METHODS}, not {method!r}")
    if method != "fay" and fay is not None:
        raise InputError('fay applies only with method "fay"')
    if method == "fay" and (fay is None or not 0 <= fay < 1):
        raise InputError('method "fay" needs the coefficient fay, from 0 to below 1 (often 0.5)')
    if scale is None:
        usual = {"fay": (1 - (fay or 0)) ** -2, "successive_difference": 4, "jackknife": count - 1}
        return np.full(count, float(usual.get(method, 1)))
    scales = np.asarray(scale, dtype=np.float64)
    if scales.shape not in [(), (count,)] or not np.all(np.isfinite(scales) & (scales > 0)):
        raise InputError(
            f"scale must be one positive number, or one for each of {count} replicates"
        )
    return np.full(count, count) * scales


def _refuse_multipliers(weights: NDArray[np.float64], columns: NDArray[np.float64]) -> None:
    """Replicate weights average to the full weights. Multipliers, or the wrong columns, do not."""
    present = weights > 0
    averages = columns.mean(axis=1)[present]
    if not np.all(columns.any(axis=0)):
        empty = int(np.argmin(columns.any(axis=0))) + 1
        raise InputError(f"replicate {empty} gives every row a weight of zero")
    ratios = averages / weights[present]
    ignores_weights = np.std(averages) < 0.25 * np.std(weights[present]) and np.ptp(ratios) > 0.01
    if not 0.5 < np.median(ratios) < 2 or ignores_weights:
        raise InputError(
            "the replicate weights do not average to the sampling weights. If they are "
            "multipliers, multiply them by the sampling weights first."
        )
