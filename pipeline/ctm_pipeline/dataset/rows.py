"""The rows that an analysis fits: covariates, response, weights and survey design."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from ctm_pipeline.dataset.outcome import naming_rows
from ctm_pipeline.tables import ColumnInfo
from ctm_pipeline.tables.files import file_name
from ctmcore.data.response import Response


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


@dataclass(frozen=True)
class SurveyColumns:
    """Strata and PSUs of all rows that have them, so that a subpopulation keeps its design."""

    strata: pd.Categorical | None
    psu: pd.Categorical | None
    analyzed: np.ndarray
    replicate_weights: np.ndarray | None
    replicate_names: tuple[str, ...]

    def clusters(self) -> np.ndarray | None:
        """A number for each row's PSU. PSU names may repeat across strata."""
        if self.psu is None:
            return None
        stratum = 0 if self.strata is None else self.strata.codes.astype(np.int64)
        return pd.factorize(stratum * len(self.psu.categories) + self.psu.codes, sort=True)[0]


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

    def __len__(self) -> int:
        return len(self.response)

    @property
    def columns(self) -> dict[str, ColumnInfo]:
        return self.summary.columns

    @property
    def row_weights(self) -> np.ndarray:
        """The sampling weights or, without any, ones."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def checksum(self) -> str:
        return self.summary.checksum

    @cached_property
    def fingerprint(self) -> str:
        """SHA-256 of all that a fit or a replicate sees, whatever format it came in."""
        digest = hashlib.sha256()
        for part in self._parts():
            if isinstance(part, np.ndarray):
                digest.update(f"{part.dtype}{part.shape}".encode())
                digest.update(part.ravel(order="K").data)
            else:
                digest.update(json.dumps(part).encode())
        return digest.hexdigest()

    def _parts(self) -> Iterator[object]:
        y, design = self.response, self.design
        yield from (list(self.X), y.kind, y.levels, y.floor, y.step, y.lower, y.upper)
        yield from (y.truncation_lower, y.truncation_upper, self.weights, self.groups)
        yield from (design.analyzed, design.replicate_weights, *self.summary.model_files.values())
        for column in (*(self.X[name].values for name in self.X), design.strata, design.psu):
            if isinstance(column, pd.Categorical):
                yield from (list(column.categories), column.ordered, column.codes)
            else:
                yield column

    def naming_rows(self) -> AbstractContextManager[None]:
        """Within this context, errors about rows name them as the file does."""
        return naming_rows(file_name(self.summary.location), self.rows)
