"""The survey design of a whole table, as it applies to one partition or to pooled rows.

`ctmcore.partitions.pooled_rows` explains pooling, which replaces a group of rows by its two ends.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import sparse

from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs
from ctm_pipeline.dataset.outcome import naming_rows
from ctm_pipeline.partitions.inputs import stored_partitions, whole_of
from ctm_pipeline.partitions.merging import merged
from ctm_pipeline.partitions.sampling import ROW, combined
from ctm_pipeline.partitions.stored import Partition, StoredPartition
from ctm_pipeline.partitions.whole import WholeTable
from ctmcore.data.columns import members_of
from ctmcore.partitions.asking import Answers, AskingDesign, Question
from ctmcore.partitions.ends import Ends
from ctmcore.partitions.hierarchy import DesignRows
from ctmcore.partitions.narrowing import Cuts
from ctmcore.partitions.pooled_rows import PooledDesign, PooledRows
from ctmcore.partitions.variation import Piece, Products, Variation
from ctmcore.survey.designs import Design
from ctmcore.survey.replicates import ReplicateWeights, lowering
from ctmcore.survey.strata import SurveyDesign

# Pooling keeps apart the PSUs that replicate weights show, unless there are more than this.
_MOST_PATTERNS = 1_000
_ROWS_AT_ONCE = 500_000

Locate = Callable[[Partition], tuple[np.ndarray, np.ndarray]]
"""Gives each row's cell and response."""


@dataclass(frozen=True, eq=False)
class WholeDesign:
    """`template` is the design without its rows, so a `WholeDesign` can be a task's argument.

    This class serves a few strata in which each row is a PSU. Its subclasses serve the rest.
    """

    template: Any
    unit_count: int

    def runs(self, partition: Partition, size: int) -> Iterator[Partition]:
        """The rows in parts of about this many, over which `moments` add up."""
        return partition.runs(size)

    def units(self, partition: Partition) -> np.ndarray:
        """One of about `unit_count` keys for each row. Pooling merges only rows that share it."""
        if self.unit_count == 1:
            return np.zeros(len(partition.numbers), np.int8)
        return partition.whole.strata_of(partition.arrays)

    def weights(self, partition: Partition) -> np.ndarray:
        """A column for each kind of weight that pooling must add up, the sampling weight first."""
        return partition.weights[:, None]

    def pooled(self, groups: PooledRows, units: np.ndarray) -> Design:
        """The design of the pooled rows. `units` holds each group's key from `units`."""
        return PooledDesign.of_groups(groups, units, self.template)

    def moments(self, partition: Partition, values: np.ndarray) -> tuple[np.ndarray, ...]:
        """Arrays that add up over partitions, to give the covariance of the values' totals."""
        totals, factors = values * partition.weights[:, None], self.template.factors
        strata = self.units(partition)
        return (totals.T * factors[strata]) @ totals, members_of(strata, len(factors)) @ totals

    def covariance(self, *moments: np.ndarray) -> np.ndarray:
        squares, sums = moments
        return squares - (sums.T * self.template.factors * self.template.centering) @ sums

    def df(self, whole: WholeTable) -> float:
        """The PSUs that hold analyzed rows, minus the strata that do."""
        return float(np.maximum(whole.analyzed_rows - 1, 0).sum())


class WholeReplicates(WholeDesign):
    """Replicate weights. The rows whose weights go down in the same replicates form a PSU."""

    def on(self, partition: Partition) -> Design:
        return self.template.for_rows(partition.weights, partition.replicate_weights)

    def units(self, partition: Partition) -> np.ndarray:
        if self.unit_count == 1:
            return np.zeros(len(partition.numbers), np.int64)
        return combined(self._lowering(partition).T)

    def psus(self, partition: Partition) -> np.ndarray:
        """A key for each row's PSU. A row that no replicate lowers is a PSU of its own."""
        lowered, own = self._lowering(partition), -partition.numbers.astype(np.int64)
        return np.where(lowered.any(axis=1), combined(lowered.T), own)

    def _lowering(self, partition: Partition) -> np.ndarray:
        return lowering(partition.weights, partition.replicate_weights, self.template.fay)

    def weights(self, partition: Partition) -> np.ndarray:
        return np.column_stack([partition.weights, partition.replicate_weights])

    def pooled(self, groups: PooledRows, units: np.ndarray) -> Design:
        return self.template.for_rows(groups.end_weights[:, 0], groups.end_weights[:, 1:])

    def moments(self, partition: Partition, values: np.ndarray) -> tuple[np.ndarray, ...]:
        return (self.on(partition).errors_of_totals(sparse.csr_array(values.T)).own.toarray(),)

    def covariance(self, *moments: np.ndarray) -> np.ndarray:
        errors = sparse.csr_array(moments[0])
        return self.template.covariances(errors, errors)

    def df(self, whole: WholeTable) -> float:
        return self.template.degrees_of_freedom


@dataclass(frozen=True, eq=False)
class WholeStages(WholeDesign):
    """Any strata, stages and calibration. Pooling keeps none of them, so the design that is
    `pooled` is only rough. The one that is `asking` is exact."""

    variation: Variation

    def runs(self, partition: Partition, size: int) -> Iterator[Partition]:
        return partition.runs_of_units(size)

    def moments(self, partition: Partition, values: np.ndarray) -> tuple[np.ndarray, ...]:
        pieces = self._pieces(partition)
        sums = (
            Piece(self.variation, rows).products(values[at].T, values.shape[1])
            for at, rows in pieces
        )
        return tuple(added(sums))

    def covariance(self, *moments: np.ndarray) -> np.ndarray:
        variation = self.variation
        return variation.variance_factor * variation.covariances(Products(*moments), False)[1]

    def df(self, whole: WholeTable) -> float:
        return self.variation.df

    def asking(
        self,
        executor: RunExecutor,
        partitions: Sequence[StoredPartition],
        groups: PooledRows,
        cuts: Cuts,
        locate: Locate,
        earlier: Answers | None,
    ) -> AskingDesign:
        """`earlier` are the answers from before some of the `groups` were split."""
        ends = Ends.of(cuts, groups)

        def ask(questions: Sequence[Question]) -> list[tuple]:
            given = self, locate, executor.share(ends), executor.share(questions)
            return merged(executor, _added_each, _answered, partitions, *given)

        make = earlier.after_split if earlier else partial(Answers.first, self.variation)
        rough = self.pooled(groups, np.zeros(len(groups.low), np.intp))
        own = {field.name: getattr(rough, field.name) for field in fields(PooledDesign)}
        return AskingDesign(**own, answers=make(ask, groups, ends))

    def _pieces(self, partition: Partition) -> Iterator[tuple[Any, DesignRows]]:
        """Once the PSUs are counted, other rows matter only to later stages and a calibration."""
        hierarchy = self.variation.hierarchy
        has_later = len(hierarchy.large) > 1 or hierarchy.implied is not None
        for at, arrays, analyzed in partition.pieces(has_later or bool(self.variation.calibration)):
            yield at, partition.whole.rows_of_design(arrays, analyzed)


def clusters(partition: Partition, design: WholeDesign | None) -> np.ndarray:
    """A key for each row's PSU, which is the same in every partition."""
    if partition.whole.columns.data.psu:
        return partition.units
    return design.psus(partition) if isinstance(design, WholeReplicates) else partition.numbers


def design_of(inputs: Inputs, executor: RunExecutor) -> WholeDesign:
    whole, of_sample = whole_of(inputs), inputs.dataset.survey_design
    if isinstance(of_sample, ReplicateWeights):
        patterns, template = len(np.unique(of_sample.units)), of_sample.subset(np.empty(0, np.intp))
        return WholeReplicates(template, patterns if patterns <= _MOST_PATTERNS else 1)
    if not whole.is_complex:
        return WholeDesign(_strata(whole.design_rows, whole.fractions), len(whole.strata))

    def passes(function: Callable[[DesignRows], tuple], join: Any = added) -> tuple:
        partitions = stored_partitions(inputs, executor)
        return merged(executor, join, _of_pieces, partitions, function, join)

    given = whole.hierarchy, bool(inputs.analysis.data.calibrated_on), passes
    variation = executor.cached("variation", partial(Variation.of, *given))
    return WholeStages(_strata(np.array([whole.rows]), 0.0), 1, variation)


def design_of_coefficients(inputs: Inputs, executor: RunExecutor) -> WholeDesign:
    """If the data state no design, the analyzed rows alone count as one stratum."""
    if inputs.analysis.data.has_design:
        return design_of(inputs, executor)
    return WholeDesign(_strata(np.array([whole_of(inputs).rows]), 0.0), 1)


def added(parts: Iterable[tuple]) -> tuple:
    """The sums of the tuples' members, such as `moments`, taken in the order of the parts."""
    return reduce(lambda total, more: tuple(map(operator.add, total, more)), parts)


def _strata(rows: np.ndarray, fractions: np.ndarray | float) -> SurveyDesign:
    return SurveyDesign(np.empty(0), np.empty(0, np.int64), rows, "adjust", fractions)


def _added_each(parts: Iterable[Sequence[tuple]]) -> list[tuple]:
    return [added(each) for each in zip(*parts, strict=True)]


def _of_pieces(
    stored: StoredPartition, function: Callable[[DesignRows], tuple], join: Callable[..., tuple]
) -> tuple:
    found, whole = [], stored.whole
    runs = stored.read(with_coded=False).runs_of_units(_ROWS_AT_ONCE)
    for _, arrays, analyzed in (piece for run in runs for piece in run.pieces(with_others=True)):
        if len(arrays[ROW]):
            with naming_rows(whole.columns.layout.file, arrays[ROW]):
                found.append(function(whole.rows_of_design(arrays, analyzed)))
    return join(found)


def _answered(
    stored: StoredPartition,
    design: WholeStages,
    locate: Locate,
    ends: Ends,
    questions: Sequence[Question],
) -> list[tuple]:
    found: list[list[tuple]] = []
    for run in design.runs(stored.read(with_coded=False), _ROWS_AT_ONCE):
        shares = ends.shares(*locate(run))
        for at, rows in design._pieces(run):
            piece = Piece(
                design.variation, rows, shares if isinstance(at, slice) else shares[:, at]
            )
            found = [_added_each([*found, [question.sums(piece) for question in questions]])]
    return found[0]
