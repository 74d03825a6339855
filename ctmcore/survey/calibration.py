"""Weights that were adjusted so that the sample reproduces known totals of the population.

Whatever those variables explain of a response has no sampling error. An estimate's variance is
therefore that of the residuals from a weighted regression on them (Deville and Särndal, 1992).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from ctmcore.base.errors import InputError, refuse_rows
from ctmcore.base.limits import MAX_COEFFICIENTS
from ctmcore.base.persistence import stored
from ctmcore.data.columns import as_pandas
from ctmcore.survey.jackknife import JackknifeTerms
from ctmcore.survey.sampling_errors import Errors
from ctmcore.survey.stages import SamplingStage, resampled, rows_to_units

_COLLINEAR = 1e-11
# A fit is exact if no more is left than this share, which rounding to four digits explains.
_ROUNDING = 1e-3


@stored("Calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """The calibration of the whole sample, of which a design may use only some `rows`.

    Each row of the sample has one entry for each variable: `values`, in the `columns` of the
    regression. A factor has a column for each level, and the first column is constant.
    `is_jackknifed` says that errors count how each PSU moves the calibration itself.
    """

    columns: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    regression_weights: np.ndarray
    stages: tuple[SamplingStage, ...]
    rows: np.ndarray
    is_jackknifed: bool

    @classmethod
    def of(
        cls,
        variables: Any,
        weights: np.ndarray,
        design_weights: np.ndarray | None,
        stages: tuple[SamplingStage, ...],
    ) -> Self:
        columns, values = _encoded(variables, weights)
        rows, is_known = np.arange(len(weights)), design_weights is not None
        raked = cls(columns, values, weights, weights, stages, rows, is_known)
        # The regression's weights are the slopes of the final weights in the calibration's own
        # coefficients: the design weights if it was linear, and the final ones if it was raking.
        before = np.ones(len(weights)) if design_weights is None else design_weights
        x, ratios = raked._matrix, ratios_and_logs(weights, before)
        slopes = raked._inverse @ (x.T @ (ratios * weights[:, None]))
        if not is_linear(misfits(x, weights, ratios, slopes), is_known):
            return raked
        return replace(raked, regression_weights=before * (weights > 0))

    def without_others(self, rows: np.ndarray, stages: tuple[SamplingStage, ...]) -> Self:
        """The calibration of only these rows, which were drawn in those `stages`."""
        if len(self.rows) < len(self.weights):
            raise InputError(
                "A subset of a calibrated design cannot be split into imputations. Give the design "
                "of each imputation, in a list."
            )
        by_row = self.columns, self.values, self.weights, self.regression_weights
        columns, values, weights, slopes = (each[self.rows[rows]] for each in by_row)
        own = stages, np.arange(len(weights)), self.is_jackknifed
        return type(self)(columns, values, weights, slopes, *own)

    def errors_of_totals(self, values: sparse.csr_array) -> Errors:
        """`values` has a column for each of `rows`. The rest of the sample counts as zero."""
        totals = values @ self._rows_to_units
        if self.is_jackknifed:
            totals = totals + self._jackknife.of(values, self.rows)
        slopes = (values @ self._weighted_rows).toarray() @ self._inverse
        return Errors(totals, -slopes, self._totals_of_variables)

    def replicate(self, rng: np.random.Generator) -> np.ndarray:
        """The weights of `rows` in a bootstrap replicate, calibrated again."""
        factors = resampled(self.stages, rng)
        weights, slopes = self.weights * factors, self.regression_weights * factors
        missing = (self.weights - weights) @ self._matrix
        return (weights + slopes * (self._matrix @ (self._invert(slopes) @ missing)))[self.rows]

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        return as_matrix(self.columns, self.values, self.columns.max() + 1)

    @cached_property
    def _rows_to_units(self) -> sparse.csr_array:
        return rows_to_units(self.stages, self.weights)[self.rows]

    @cached_property
    def _totals_of_variables(self) -> sparse.csr_array:
        variables = self._matrix.T.tocsr()
        totals = variables @ rows_to_units(self.stages, self.weights)
        return totals + self._jackknife.of(variables, slice(None)) if self.is_jackknifed else totals

    @cached_property
    def _jackknife(self) -> JackknifeTerms:
        own = self.regression_weights * leverages(self._matrix, self._inverse)
        weighted = self._weighted(self.regression_weights)
        return JackknifeTerms.build(self.stages, self._matrix, weighted, self.weights, own)

    @cached_property
    def _weighted_rows(self) -> sparse.csr_array:
        return self._weighted(self.regression_weights)[self.rows]

    @cached_property
    def _inverse(self) -> np.ndarray:
        return self._invert(self.regression_weights)

    def _weighted(self, weights: np.ndarray) -> sparse.csr_array:
        return sparse.diags_array(weights, format="csr") @ self._matrix

    def _invert(self, weights: np.ndarray) -> np.ndarray:
        return generalized_inverse((self._matrix.T @ self._weighted(weights)).toarray())


def as_matrix(columns: np.ndarray, values: np.ndarray, width: int) -> sparse.csr_array:
    """Rows × totals, from the `columns` and `values` of a `Calibration`."""
    starts = np.arange(0, values.size + 1, values.shape[1])
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(values), width))


def generalized_inverse(products: np.ndarray) -> np.ndarray:
    """That of X'WX, which is singular since the levels of each factor add up to the constant."""
    lengths = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1))
    scale = np.outer(lengths, lengths)
    return linalg.pinvh(products / scale, rtol=_COLLINEAR) / scale


def leverages(x: sparse.csr_array, inverse: np.ndarray) -> np.ndarray:
    """Each row's, per unit of its weight in the regression. `x` comes from `as_matrix`."""
    columns, values = (each.reshape(x.shape[0], -1) for each in (x.indices, x.data))
    terms = zip(columns.T, values.T, strict=True)
    return np.sum([v * (inverse[c[:, None], columns] * values).sum(axis=1) for c, v in terms], 0)


def ratios_and_logs(weights: np.ndarray, design_weights: np.ndarray) -> np.ndarray:
    """A column of the ratios of final to design weights, and one of their logarithms."""
    ratios = np.divide(weights, design_weights, out=np.ones(len(weights)), where=weights > 0)
    return np.column_stack([ratios, np.log(ratios)])


def misfits(
    x: sparse.csr_array, weights: np.ndarray, ratios: np.ndarray, slopes: np.ndarray
) -> np.ndarray:
    """Sums over the rows that have a weight, from the regressions of both `ratios_and_logs`.

    They are of 1, of the ratio, and of the squares by which each regression misses the ratio.
    """
    residuals, ratio = (ratios - x @ slopes)[weights > 0].T, ratios[weights > 0, 0]
    squares = np.square([residuals[0], residuals[1] * ratio]).sum(axis=1)
    return np.array([len(ratio), ratio.sum(), *squares])


def is_linear(misfits: np.ndarray, has_design_weights: bool) -> bool:
    """Whether the calibration was linear, and not raking."""
    rows, ratios, *squares = misfits
    linear, raking = np.sqrt(np.array(squares) / rows) / (ratios / rows)
    # Equal design weights are only a guess, which an exact fit alone can confirm.
    return bool(linear < raking if has_design_weights else linear < _ROUNDING < raking / 2)


def _encoded(variables: Any, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `columns` and `values` of a `Calibration`."""
    frame, rows = pd.DataFrame(as_pandas(variables)), len(weights)
    if len(frame) != rows:
        raise InputError(f"calibrated_on has {len(frame):,} rows, but the design has {rows:,}")
    columns, values, width = [np.zeros(rows, np.int64)], [np.ones(rows)], 1
    for name, data in frame.items():
        is_factor = data.dtype.kind not in "iuf"
        codes = pd.factorize(data, sort=True)[0] if is_factor else np.zeros(rows, np.int64)
        numbers = np.ones(rows) if is_factor else data.to_numpy(float, na_value=np.nan)
        is_known = (codes >= 0) & np.isfinite(numbers)
        refuse_rows(~is_known & (weights > 0), f"The calibration variable {name!r} is missing")
        # Centering keeps a large number, such as a year, apart from the constant.
        center = 0 if is_factor else numbers[is_known].mean()
        columns.append(width + np.maximum(codes, 0))
        values.append(np.where(is_known, numbers - center, 0))
        width += codes.max() + 1
    if width > min(MAX_COEFFICIENTS, int(np.count_nonzero(weights)) - 1):
        raise InputError(
            f"calibrated_on stands for {width:,} totals, one for each number and each level. "
            f"They must be fewer than the rows, and at most {MAX_COEFFICIENTS:,}."
        )
    return np.column_stack(columns), np.column_stack(values)
