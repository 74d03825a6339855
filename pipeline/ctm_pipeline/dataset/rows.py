"""The rows that an analysis fits: covariates, response, weights and survey design."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from ctm_pipeline.dataset.outcome import naming_rows
from ctm_pipeline.dataset.row_names import WaveNames
from ctm_pipeline.dataset.survey import SurveyColumns
from ctm_pipeline.tables import ColumnInfo
from ctm_pipeline.tables.files import file_name
from ctmcore.base.errors import InputError, nearest_or_choices
from ctmcore.data.response import Response
from ctmcore.survey.designs import Design


class DataSummary(BaseModel):
    """What was read and what became of it. It is recorded with a run, and holds no row."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())

    location: str
    checksum: str
    model_files: dict[str, str]
    """Checksums of the other files that the model reads."""
    rows_read: int
    rows_used: int
    left_out: dict[str, int]
    notes: list[str]
    columns: dict[str, ColumnInfo]
    ranges: dict[str, tuple[float, float, float]]
    """Least, median and greatest value of each numeric column in the rows used, unweighted."""
    level_counts: dict[str, list[int]]
    censored: int
    effective_rows: float
    strata: int | None
    psus: int | None
    partitions: int = 0
    """How many partitions the rows were dealt into; 0 if every process held them all."""
    waves: dict[str, tuple[str, str]] = {}
    """The location and checksum of each wave's file. Those above are of the first."""
    imputations: int = 0
    """How many imputations or plausible values there are. All counts are those of the first."""
    plausible_values: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """What messages call the table."""
        locations = {wave: location for wave, (location, _) in self.waves.items()}
        return WaveNames.of(locations) if locations else file_name(self.location)

    @property
    def files(self) -> dict[str, str]:
        """The checksum of every file that was read, by its location."""
        return {self.location: self.checksum, **dict(self.waves.values()), **self.model_files}


@dataclass(frozen=True)
class Dataset:
    """The analyzed rows, in the order of the file. `rows` are their numbers there."""

    X: pd.DataFrame
    response: Response
    weights: np.ndarray | None
    groups: np.ndarray | None
    design: SurveyColumns
    rows: np.ndarray
    summary: DataSummary
    domains: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The columns that define the cells of domain cubes and are not covariates."""
    others: tuple["Dataset", ...] = ()
    """Of several imputations or plausible values this is the first, and those are the rest."""
    persons: np.ndarray | None = None
    """Where the imputations may hold other rows, a number for each that is the same in all."""

    def __len__(self) -> int:
        return len(self.response)

    @property
    def imputations(self) -> tuple["Dataset", ...]:
        return self, *self.others

    def for_cube(self, name: str) -> "Dataset":
        """The rows that the cells of this cube average over."""
        return self

    @property
    def frame(self) -> pd.DataFrame:
        """The covariates, and the other columns that a cube may divide the rows by."""
        return pd.concat([self.X, self.domains], axis=1) if len(self.domains.columns) else self.X

    def covariate(self, column: str) -> pd.Series:
        if column not in self.X:
            hint = nearest_or_choices(column, self.X)
            raise InputError(f"{column!r} is not among the covariates in [data]. {hint}")
        return self.X[column]

    @property
    def columns(self) -> dict[str, ColumnInfo]:
        return self.summary.columns

    @property
    def row_weights(self) -> np.ndarray:
        """The sampling weights or, without any, ones."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def survey_design(self) -> Design:
        """The one design of a run, over the analyzed rows. If `[data]` states none, each row is a
        PSU of a single stratum."""
        try:
            return self.design.of_analyzed_rows
        except InputError as error:
            raise InputError(f"[data] {error}") from None

    @property
    def checksum(self) -> str:
        return self.summary.checksum

    @cached_property
    def fingerprint(self) -> str:
        """SHA-256 of all that a fit or a replicate sees, whatever format it came in."""
        return _digest(part for each in self.imputations for part in each._parts())

    def column_fingerprint(self, names: Iterable[str]) -> str:
        """SHA-256 of these columns of `domains`, which the fit's `fingerprint` leaves out."""
        names = list(names)
        return _digest(part for d in self.imputations for part in _frame_parts(d.domains[names]))

    def _parts(self) -> Iterator[object]:
        y = self.response
        yield from (list(self.X), y.kind, y.levels, y.floor, y.step, y.lower, y.upper)
        yield from (y.truncation_lower, y.truncation_upper, self.weights, self.groups)
        yield from (*self.summary.model_files.values(), *(self.X[name].values for name in self.X))
        yield from self.design.determinants()

    def naming_rows(self) -> AbstractContextManager[None]:
        """Within this context, errors about rows name them as the file does."""
        return naming_rows(self.summary.name, self.rows)


def _frame_parts(frame: pd.DataFrame) -> list[object]:
    return [list(frame), *(frame[name].values for name in frame)]


def _digest(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        for piece in _factor_parts(part) if isinstance(part, pd.Categorical) else [part]:
            if isinstance(piece, np.ndarray):
                digest.update(f"{piece.dtype}{piece.shape}".encode())
                digest.update(piece.ravel(order="K").data)
            else:
                digest.update(json.dumps(piece).encode())
    return digest.hexdigest()


def _factor_parts(factor: pd.Categorical) -> list[object]:
    return [list(factor.categories), factor.ordered, factor.codes]
