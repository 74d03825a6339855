"""The survey design of a whole table, as it applies to one partition or to pooled rows.

`ctmcore.partitions.pooled_rows` explains pooling, which replaces a group of rows by its two ends.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs
from ctm_pipeline.partitions.inputs import whole_of
from ctm_pipeline.partitions.sampling import combined
from ctm_pipeline.partitions.stored import Partition
from ctm_pipeline.partitions.whole import WholeTable
from ctmcore.data.columns import members_of
from ctmcore.partitions.pooled_rows import PooledDesign, PooledRows
from ctmcore.survey.designs import Design
from ctmcore.survey.replicates import ReplicateWeights, lowering
from ctmcore.survey.strata import SurveyDesign

# Pooling keeps apart the PSUs that replicate weights show, unless there are more than this.
_MOST_PATTERNS = 1_000


@dataclass(frozen=True, eq=False)
class WholeDesign:
    """`template` is the design without its rows, so a `WholeDesign` can be a task's argument.

    This class serves a design with PSUs, which are numbered alike in every partition. Its
    subclasses serve replicate weights, and designs in which each row is a PSU.
    """

    template: Any
    unit_count: int

    @staticmethod
    def of(whole: WholeTable, of_sample: Design) -> "WholeDesign":
        """From the design of the table's sample, which holds every stratum and every PSU."""
        template = of_sample.subset(np.empty(0, np.intp))
        if isinstance(template, ReplicateWeights):
            patterns = len(np.unique(of_sample.units))
            return WholeReplicates(template, patterns if patterns <= _MOST_PATTERNS else 1)
        assert isinstance(template, SurveyDesign)
        if whole.columns.data.psu:
            # The sample's own sampling within PSUs is no stage of the table's design.
            return WholeDesign(replace(template, later=()), len(whole.clusters))
        return _SingleRows(
            replace(template, psus_per_stratum=whole.design_rows), len(whole.clusters)
        )

    def runs(self, partition: Partition, size: int) -> Iterator[Partition]:
        """The rows in parts of about this many, over which `moments` add up."""
        return partition.runs(size)

    def on(self, partition: Partition) -> Design:
        return replace(self.template, weights=partition.weights, psu=partition.units)

    def units(self, partition: Partition) -> np.ndarray:
        """A key for each row. Pooling merges only rows that have the same key."""
        return partition.units

    def weights(self, partition: Partition) -> np.ndarray:
        """A column for each kind of weight that pooling must add up, the sampling weight first."""
        return partition.weights[:, None]

    def pooled(self, groups: PooledRows, units: np.ndarray) -> Design:
        """The design of the pooled rows. `units` holds each group's key from `units`."""
        return replace(self.template, weights=groups.end_weights[:, 0], psu=units[groups.of_ends])

    def moments(self, partition: Partition, values: np.ndarray) -> tuple[np.ndarray, ...]:
        """Arrays that add up over partitions, to give the covariance of the values' totals."""
        design = replace(self.template, weights=partition.weights, psu=partition.units)
        return (values.T @ design.rows_to_units,)

    def covariance(self, *moments: np.ndarray) -> np.ndarray:
        errors = sparse.csr_array(moments[0])
        return self.template.covariances(errors, errors)

    def df(self, whole: WholeTable) -> float:
        """The PSUs that hold analyzed rows, minus the strata that do."""
        used = np.flatnonzero(whole.analyzed_rows)
        design = replace(self.template, weights=np.ones(len(used)), psu=used)
        return float(design.df(members_of(np.zeros(len(used), np.intp), 1))[0])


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

    def df(self, whole: WholeTable) -> float:
        return self.template.degrees_of_freedom


class _SingleRows(WholeDesign):
    """Each row is a PSU, and a partition's `units` are strata."""

    def units(self, partition: Partition) -> np.ndarray:
        return partition.units if self.unit_count > 1 else np.zeros(len(partition.numbers), np.int8)

    def pooled(self, groups: PooledRows, units: np.ndarray) -> Design:
        return PooledDesign.of_groups(groups, units, self.template)

    def moments(self, partition: Partition, values: np.ndarray) -> tuple[np.ndarray, ...]:
        totals, factors = values * partition.weights[:, None], self.template.factors
        squares = (totals.T * factors[partition.units]) @ totals
        return squares, members_of(partition.units, len(factors)) @ totals

    def covariance(self, *moments: np.ndarray) -> np.ndarray:
        squares, sums = moments
        return squares - (sums.T * self.template.factors * self.template.centering) @ sums

    def df(self, whole: WholeTable) -> float:
        return float(np.maximum(whole.analyzed_rows - 1, 0).sum())


def design_of(inputs: Inputs, executor: RunExecutor) -> WholeDesign:
    return WholeDesign.of(whole_of(inputs), inputs.dataset.survey_design)


def added(parts: Iterable[tuple]) -> tuple:
    """The sums of the tuples' members, such as `moments`, taken in the order of the parts."""
    return reduce(lambda total, more: tuple(map(np.add, total, more)), parts)
