"""A table that was scanned: what is known of it, and which partition each of its rows goes to."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from ctm_pipeline.dataset import Dataset
from ctm_pipeline.partitions.columns import ANALYZED, Columns
from ctm_pipeline.partitions.sampling import ROW, Arrays, scrambled
from ctm_pipeline.partitions.units import unit_keys, usable
from ctm_pipeline.tables import InputTable
from ctmcore.partitions.hierarchy import DesignRows, Hierarchy
from ctmcore.survey.calibration import as_matrix

# A unit stays together unless it would fill more than the first share of a partition. Above the
# second, it is not dealt by chance alone, which would make partitions of uneven size.
_LARGEST_UNIT, _LARGEST_BY_CHANCE = 0.1, 0.005
# Pooling can keep this many strata apart.
_FEW_STRATA = 50


@dataclass(frozen=True, eq=False)
class WholeTable:
    """What a scan found out about a table. It holds no row, so it can be a task's argument.

    `strata` holds their keys in order, with their `design_rows` and `analyzed_rows`. `row_ranges`
    are the parts of the table that workers can read, if its format allows. `key` and `digest` stand
    for its content. Of several, `imputation` picks its own from the rows of a file.

    A sample shows the rest: the `hierarchy` of its units, the sizes of the `sizable` ones by their
    keys, and the `centers` of the numbers that the weights were calibrated on.
    """

    columns: Columns
    count: int
    rows_read: int
    strata: np.ndarray
    design_rows: np.ndarray
    analyzed_rows: np.ndarray
    digest: int
    row_ranges: list[InputTable]
    key: str
    imputation: Callable[[InputTable], InputTable] | None = None
    hierarchy: Hierarchy = field(default_factory=lambda: Hierarchy(1, "adjust", [], [], []))
    sizable: pd.Series = field(default_factory=lambda: pd.Series(dtype=float))
    centers: Mapping[str, float] = field(default_factory=dict)
    holds_out_psus: bool = False

    def with_units(self, sample: Arrays, chances: np.ndarray) -> Self:
        """With what a sample shows, whose rows had these chances."""
        data, analyzed = self.columns.data, sample[ANALYZED]
        numbers = (name for name in data.calibrated_on if not self.columns.known[name].is_factor)
        centers = {name: float(np.nanmedian(sample[name])) for name in numbers}
        rows = replace(self, centers=centers).rows_of_design(sample, 0)
        shares = np.where(analyzed, self.count / self.rows, 1 / data.partition_rows) / chances

        def is_large(units: np.ndarray) -> np.ndarray:
            # A unit's first row in the sample says nothing of its size.
            return np.bincount(units, shares) * (1 - 1 / np.bincount(units)) > _LARGEST_UNIT

        hierarchy = Hierarchy.of(rows, data.lonely_psu or "adjust", is_large)
        sizes = pd.Series(shares * analyzed).groupby(hierarchy.together(rows.units, sample[ROW]))
        sizable = sizes.sum()[(sizes.sum() > _LARGEST_BY_CHANCE) & (sizes.size() > 1)]
        # Those that only replicate weights show are not known while the rows are dealt.
        holds_out = data.hold_out == "psu" and data.psu and np.ptp(rows.units[0][analyzed])
        return replace(
            self,
            hierarchy=hierarchy,
            sizable=sizable,
            centers=centers,
            holds_out_psus=bool(holds_out),
        )

    def for_reading(self) -> Self:
        """Without what only dealing needs."""
        return replace(self, row_ranges=[], sizable=self.sizable[:0])

    @property
    def rows(self) -> int:
        return int(self.analyzed_rows.sum())

    @property
    def is_complex(self) -> bool:
        """Whether its variances take passes of their own, over all rows of the design."""
        data, is_simple = self.columns.data, len(self.strata) <= _FEW_STRATA
        is_simple &= self.design_rows.min() > 1 and not (data.psu or data.calibrated_on)
        return not (is_simple or data.replicate_weights)

    @property
    def slices(self) -> int:
        """In how many slices a partition keeps the rows of the design that are not analyzed."""
        others = int(self.design_rows.sum()) - self.rows if self.is_complex else 0
        return math.ceil(others / (self.count * self.columns.data.partition_rows))

    @property
    def fractions(self) -> np.ndarray:
        """The share of each stratum that was drawn, where each row is a PSU."""
        fpc = next(iter(self.hierarchy.fpc), np.zeros(len(self.strata)))
        return np.where(fpc > 1, self.design_rows / np.maximum(fpc, 1), fpc)

    def strata_of(self, arrays: Arrays) -> np.ndarray:
        """The number of each row's stratum."""
        return pd.Index(self.strata).get_indexer(self.columns.strata(arrays))

    def rows_of_design(self, arrays: Arrays, analyzed: int) -> DesignRows:
        data, count = self.columns.data, len(arrays[ROW])
        weights = usable(arrays[data.weights]) if data.weights else np.ones(count)
        before = (
            usable(arrays[data.design_weights]) * (weights > 0) if data.design_weights else None
        )
        return DesignRows(
            analyzed,
            weights,
            self.strata_of(arrays),
            arrays[data.psu[0] if data.psu else ROW].astype(float),
            unit_keys(self.columns, arrays),
            [arrays[name].astype(float) for name in data.fpc],
            before,
            self._calibrating(arrays) if data.calibrated_on else None,
        )

    def together(self, arrays: Arrays) -> np.ndarray:
        """A key that the rows share which are dealt together: those of a unit that is not large."""
        units = unit_keys(self.columns, arrays) if self.columns.data.psu else []
        return self.hierarchy.together(units, arrays[ROW])

    def slice_of(self, together: np.ndarray) -> np.ndarray:
        return (scrambled(scrambled(together)) % np.uint64(self.slices)).astype(np.intp)

    def piece_of(self, arrays: Arrays, analyzed: np.ndarray, seed: int) -> np.ndarray:
        """Each row's partition. Those that are not `analyzed` follow, by partition and slice."""
        keys = self.together(arrays)
        drawn = (scrambled(keys, seed) % np.uint64(self.count)).astype(np.int16)
        if len(self.sizable):
            sizes = self.sizable.iloc[np.argsort(scrambled(self.sizable.index.to_numpy(), seed))]
            ends, at = sizes.to_numpy().cumsum(), sizes.index.get_indexer(keys)
            drawn[at >= 0] = (np.ceil(ends / ends[-1] * self.count) - 1)[at[at >= 0]]
        if not self.slices:
            return drawn
        others = self.count + drawn.astype(np.intp) * self.slices + self.slice_of(keys)
        return np.where(analyzed, drawn, others).astype(np.min_scalar_type(-self.pieces))

    @property
    def pieces(self) -> int:
        return self.count * (1 + self.slices)

    def _calibrating(self, arrays: Arrays) -> sparse.csr_array:
        """The constant and the variables. Each wave's weights reproduce that wave's own totals."""
        count, listed = len(arrays[ROW]), self.columns.waves
        wave, waves = (
            (0, 1) if listed is None else (self.columns.wave_codes(arrays), len(listed) + 1)
        )
        columns, values, width = [np.zeros(count, np.int32)], [np.ones(count)], 1
        for name in self.columns.data.calibrated_on:
            if (info := self.columns.known[name]).is_factor:
                codes, numbers = np.maximum(arrays[name], 0).astype(np.int32), np.ones(count)
            else:
                center = self.centers[name] if waves == 1 else 0
                codes, numbers = np.zeros(count, np.int32), arrays[name].astype(float) - center
            columns.append(width + codes * waves + wave)
            values.append(np.where(np.isfinite(numbers), numbers, 0))
            width += waves * max(len(info.levels), 1)
        return as_matrix(np.column_stack(columns), np.column_stack(values), width)


@dataclass(frozen=True, kw_only=True)
class Sampled(Dataset):
    """A weighted sample that stands for a `whole` table. Its `summary` is that of the table."""

    whole: WholeTable
    cube_samples: Mapping[str, "Sampled"]

    @property
    def numbers(self) -> np.ndarray:
        """Those by which the partitions know its rows."""
        return self.rows if self.persons is None else self.persons

    def for_cube(self, name: str) -> "Sampled":
        return self.cube_samples.get(name, self)

    def _parts(self) -> Iterator[object]:
        yield from (*super()._parts(), self.whole.key)
