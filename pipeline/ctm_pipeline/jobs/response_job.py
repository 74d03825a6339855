"""The part of a job that concerns one response: its analysis, checked against its rows."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.base import provenance
from ctm_pipeline.cluster.stage import Inputs
from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.cubes.resolve import resolve_cubes
from ctm_pipeline.dataset import Dataset
from ctm_pipeline.dataset.outcome import naming_rows
from ctm_pipeline.dataset.stored import StoredRows, fit_arguments
from ctm_pipeline.models.kinds import model_of
from ctm_pipeline.stages.diagnostics import grouping_columns
from ctm_pipeline.store.blocks import content_key
from ctm_pipeline.store.directory import RunDirectory
from ctm_pipeline.store.record import ModelRecord, ResponseRecord
from ctmcore.estimators.base import DistributionEstimator


@dataclass(frozen=True, eq=False)
class ResponseJob:
    analysis: Analysis
    dataset: Dataset
    cubes: dict[str, Cube]
    chosen: dict[str, Any] = field(default_factory=dict)
    """In a rerun, what the original run took for the model's arguments at "auto"."""

    @classmethod
    def checked(cls, analysis: Analysis, dataset: Dataset) -> Self:
        cubes = resolve_cubes(analysis, dataset)
        _ = dataset.survey_design  # A design that gives no intervals is refused before any work.
        if analysis.has_model:
            grouping_columns(analysis, dataset)
            model_of(analysis).check(analysis, dataset)
            estimator, each = analysis.model.estimator(), dataset.imputations
            with naming_rows(dataset.summary.name, np.concatenate([own.rows for own in each])):
                estimator.check(*fit_arguments(each, [own.persons for own in each]))
        return cls(analysis, dataset, cubes)

    @property
    def arguments(self) -> dict[str, Any]:
        """All of the estimator's, with their defaults."""
        analysis = self.analysis
        return analysis.model.estimator().get_params(deep=False) if analysis.has_model else {}

    @property
    def own_seed(self) -> int | None:
        """None if one is to be drawn. A run in which no model draws should repeat without one."""
        return self.arguments.get("random_state", 0)

    @property
    def determinants(self) -> list[Any]:
        """What its results follow from, beside the settings and the code."""
        axes = [(cube.key, cube.map and cube.map.attrs["digest"]) for cube in self.cubes.values()]
        return [
            list(self.dataset.summary.files.values()),
            self.dataset.fingerprint,
            axes,
            self.chosen,
        ]

    def record(self, drawn_seed: int) -> ResponseRecord:
        seed = drawn_seed if self.own_seed is None else self.own_seed
        code, model = provenance.computing_fingerprint(), self.analysis.to_dict()["model"]
        model.pop("random_state", None)  # The seed stands for it, whether given or drawn.
        fit_key = content_key(self.dataset.fingerprint, model, self.chosen, seed, code)
        return ResponseRecord(
            data=self.dataset.summary.model_dump(mode="json"),
            seed=seed,
            model=ModelRecord(kind=self.analysis.model.kind, key=fit_key, chosen=self.chosen),
        )

    def estimator(self, seed: int) -> DistributionEstimator | None:
        """Unfitted."""
        seeded = {"random_state": seed} if "random_state" in self.arguments else {}
        return self.analysis.model.estimator(**seeded) if self.analysis.has_model else None

    def inputs(self, directory: RunDirectory, record: ResponseRecord) -> Inputs:
        block = directory.fit_folder(record.model.key).block("data")
        rows = StoredRows(
            block, is_mixed=bool(self.dataset.summary.partitions and self.dataset.others)
        )
        estimator = self.estimator(record.seed)
        return Inputs(
            self.analysis, self.dataset, rows, self.cubes, record.seed, estimator, self.chosen
        )
