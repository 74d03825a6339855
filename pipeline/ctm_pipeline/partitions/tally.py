"""The counts of a large table, which add up over its blocks."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from ctm_pipeline.dataset.checks import check_for_total
from ctm_pipeline.dataset.load import count_censored
from ctm_pipeline.partitions.columns import ANALYZED, CheckedBlock, Columns, digest
from ctm_pipeline.partitions.units import PsuCount, unit_keys
from ctm_pipeline.tables import Values
from ctmcore.base.errors import InputError

MAX_STRATA = 100_000
_FIRST_RESPONSES = 20


@dataclass
class Tally:
    """The counts of some consecutive rows. Strata go by the keys of `Columns.strata`.

    `responses` has a short stand-in for those of each block, with the number of the last. That is
    all that the check for a row of totals needs. `weight_powers` holds the sum of the weights and
    that of their squares.
    """

    columns: Columns
    rows_read: int = 0
    rows_used: int = 0
    censored: int = 0
    digest: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    missing: Counter[str] = field(default_factory=Counter)
    level_counts: dict[str, np.ndarray] = field(default_factory=dict)
    weight_powers: np.ndarray = field(default_factory=lambda: np.zeros(2))
    design_rows: pd.Series = field(default_factory=lambda: pd.Series(dtype=np.int64))
    analyzed_rows: pd.Series = field(default_factory=lambda: pd.Series(dtype=np.int64))
    psus: PsuCount = field(default_factory=PsuCount)
    responses: list[tuple[np.ndarray, int]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, columns: Columns, block: CheckedBlock) -> Self:
        arrays, data = block.arrays, columns.data
        analyzed, strata = arrays[ANALYZED], pd.Series(columns.strata(arrays))
        weights = arrays[data.weights][analyzed] if data.weights else np.ones(analyzed.sum())
        tally = cls(
            columns,
            rows_read=len(block.numbers),
            rows_used=int(analyzed.sum()),
            censored=0 if block.response is None else count_censored(block.response),
            digest=digest(arrays),
            left_out=Counter(block.left_out),
            weight_powers=np.array([weights.sum(), np.square(weights).sum()]),
            design_rows=strata.value_counts(),
            analyzed_rows=strata[analyzed].value_counts(),
        )
        if data.psu:
            tally.psus = PsuCount.of(unit_keys(columns, arrays)[0])
        for name, info in columns.known.items():
            if info.is_factor:
                codes = arrays[name][analyzed] + np.intp(1)
                counts = np.bincount(codes, minlength=len(info.levels) + 1)
                tally.missing[name], tally.level_counts[name] = int(counts[0]), counts[1:]
            else:
                tally.missing[name] = int(np.count_nonzero(np.isnan(arrays[name]) & analyzed))
        response = block.columns[data.response.name]
        if not response.info.is_factor and (is_known := np.isfinite(response.data)).any():
            tally.responses = [(_shortened(response.data[is_known]), block.numbers[is_known][-1])]
        return tally

    def absorb(self, later: Self) -> None:
        self.rows_read += later.rows_read
        self.rows_used += later.rows_used
        self.censored += later.censored
        self.digest = (self.digest + later.digest) % 2**64
        self.left_out.update(later.left_out)
        self.missing.update(later.missing)
        for name, counts in later.level_counts.items():
            self.level_counts[name] = self.level_counts.get(name, 0) + counts
        self.weight_powers += later.weight_powers
        self.design_rows = _added(self.design_rows, later.design_rows)
        self.analyzed_rows = _added(self.analyzed_rows, later.analyzed_rows)
        self.psus.absorb(later.psus)
        if len(self.design_rows) > MAX_STRATA:
            raise InputError(
                f"{self.columns.layout.file} has more than {MAX_STRATA:,} strata, the limit on "
                "partitions. Merge strata, or raise `partition_rows` in [data] to hold it whole."
            )
        self.responses += later.responses
        self.notes += [note for note in later.notes if note not in self.notes]

    def check_for_total(self, ends: list[int]) -> None:
        """`ends` are the rows after which another file of a folder begins."""
        if self.responses:
            name = self.columns.data.response.name
            parts, lasts = zip(*self.responses, strict=True)
            values = Values(np.concatenate(parts), self.columns.known[name])
            numbers = np.repeat(lasts, [*map(len, parts)])
            check_for_total(self.columns.layout.file, name, values, numbers, ends)


def _added(first: pd.Series, second: pd.Series) -> pd.Series:
    return first.add(second, fill_value=0).astype(np.int64).sort_index()


def _shortened(values: np.ndarray) -> np.ndarray:
    """The first few values and the last. Two more keep the sum of the rest and their sign."""
    if len(between := values[_FIRST_RESPONSES:-1]) <= 2:
        return values
    least = min(between.min(), 0)
    return np.r_[values[:_FIRST_RESPONSES], least, between.sum() - least, values[-1]]
