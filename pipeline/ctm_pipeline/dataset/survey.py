"""The columns of a survey's design, checked and held for all of its rows.

The rows of the design are those that have a stratum and a PSU, whether they are analyzed or not.
A subpopulation needs them all for its standard errors.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ctm_pipeline.analysis.data import DataSpec
from ctm_pipeline.dataset.outcome import naming_rows
from ctm_pipeline.dataset.selection import empty_rows
from ctm_pipeline.tables import Values
from ctm_pipeline.tables.column import toml_key
from ctm_pipeline.tables.levels import used_levels
from ctmcore.base.errors import refuse_rows

# Whole numbers with this few different values are more often codes than quantities.
_MOST_CODES = 50


@dataclass(frozen=True)
class SurveyColumns:
    """Each field has a value for every row of the design, except for `replicate_weights`."""

    strata: pd.Categorical | None
    psu: pd.Categorical | None
    analyzed: np.ndarray
    """A mask of the rows that are analyzed."""
    replicate_weights: np.ndarray | None
    """Analyzed rows × replicates. A weight may be negative."""
    replicate_names: tuple[str, ...]
    weights: np.ndarray | None = None
    """Sampling weights. A row that is not analyzed and has no usable weight gets zero."""
    fpc: np.ndarray | None = None
    """The PSUs in the population of the row's stratum or, if at most 1, the share sampled."""
    calibrated_on: pd.DataFrame | None = None
    """Floats and Categoricals. Only a row of weight zero can lack a value."""

    def clusters(self) -> np.ndarray | None:
        """A number for each row's PSU. PSU names may repeat across strata."""
        if self.psu is None:
            return None
        stratum = 0 if self.strata is None else self.strata.codes.astype(np.int64)
        return pd.factorize(stratum * len(self.psu.categories) + self.psu.codes, sort=True)[0]


def design_rows(data: DataSpec, columns: dict[str, Values]) -> np.ndarray:
    """A mask of the rows of the design."""
    in_design = ~empty_rows(columns)
    for name in filter(None, (data.strata, data.psu)):
        in_design &= ~pd.isna(columns[name].data)
    return in_design


def survey_columns(
    data: DataSpec,
    columns: dict[str, Values],
    analyzed: np.ndarray,
    replicates: tuple[str, ...],
    file: str,
    numbers: np.ndarray,
) -> SurveyColumns:
    """The design in `columns`, from which the replicate weights are moved to save memory."""
    in_design = design_rows(data, columns)
    rows = numbers[in_design]
    strata, psu = (
        used_levels(pd.Categorical(columns[name].data[in_design])) if name else None
        for name in (data.strata, data.psu)
    )
    weights = None
    if data.weights:
        weights = columns[data.weights].data[in_design]
        weights[~(np.isfinite(weights) & (weights > 0))] = 0
    calibration = {name: columns[name].data[in_design] for name in data.calibrated_on}
    for name, values in calibration.items():
        with naming_rows(file, rows, (name,)):
            _check_calibration(values, weights)
    matrix = np.empty((analyzed.sum(), len(replicates)), order="F")
    for position, name in enumerate(replicates):
        matrix[:, position] = columns.pop(name).data[analyzed]
    design = SurveyColumns(
        strata,
        psu,
        analyzed[in_design],
        matrix if replicates else None,
        replicates,
        weights,
        columns[data.fpc].data[in_design] if data.fpc else None,
        pd.DataFrame(calibration, copy=False) if calibration else None,
    )
    if data.fpc and design.fpc is not None:
        with naming_rows(file, rows, (data.fpc,)):
            _check_fpc(design.fpc, design)
    return design


def _check_fpc(fpc: np.ndarray, design: SurveyColumns) -> None:
    refuse_rows(np.isnan(fpc), "the finite population correction is missing")
    refuse_rows(fpc < 0, "the finite population correction is negative")
    stratum = np.zeros(len(fpc), np.int8) if design.strata is None else design.strata.codes
    refuse_rows(
        fpc != pd.Series(fpc).groupby(stratum).transform("first").to_numpy(),
        "the finite population correction differs from that of the first row of the stratum",
    )
    clusters = design.clusters()
    units = pd.Series(np.arange(len(fpc)) if clusters is None else clusters)
    refuse_rows(
        (fpc > 1) & (fpc < units.groupby(stratum).transform("nunique").to_numpy()),
        "the population of the stratum has fewer PSUs than its sample. `fpc` is the number of "
        "PSUs in the population, or the share of them that was sampled, from 0 to 1",
    )


def _check_calibration(values: np.ndarray | pd.Categorical, weights: np.ndarray | None) -> None:
    unknown = pd.isna(values) if isinstance(values, pd.Categorical) else ~np.isfinite(values)
    refuse_rows(
        unknown if weights is None else unknown & (weights > 0),
        "the value is missing or infinite. The columns in `calibrated_on` need one in every row "
        "that has a weight, also in rows that are not analyzed",
    )


def calibration_notes(design: SurveyColumns) -> list[str]:
    """Regions numbered 1 to 9 would be taken for a quantity with one known total."""
    frame = pd.DataFrame() if design.calibrated_on is None else design.calibrated_on
    return [
        f"Column {name!r} is read as numbers, so the weights count as calibrated to its sum. If "
        f'it holds codes, set type = "categorical" in [data.columns.{toml_key(name)}].'
        for name, values in frame.select_dtypes("number").items()
        if 2 < values.nunique() <= _MOST_CODES and (values.dropna() % 1 == 0).all()
    ]
