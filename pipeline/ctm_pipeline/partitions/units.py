"""Which stratum and sampling units a row belongs to, without a list of all units."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from ctm_pipeline.partitions.columns import ANALYZED, Columns, bits_of
from ctm_pipeline.partitions.sampling import Arrays, scrambled
from ctmcore.data.columns import distinct_rows

MOST_PSUS_COUNTED = 2**23
_PSUS_TRACED = 1_000


def unit_keys(columns: Columns, arrays: Arrays) -> list[np.ndarray]:
    """For each stage, a key for the row's unit. It is a hash, never negative, of all its names."""
    keys = [columns.strata(arrays)]
    for name in columns.data.stages:
        bits = bits_of(arrays[name])
        keys.append((scrambled(scrambled(keys[-1]) ^ bits) >> np.uint64(1)).view(np.int64))
    return keys[1:]


@dataclass
class PsuCount:
    """The sorted `keys` of the PSUs. Of too many, it keeps those in the lowest `share` of all keys,
    which gives their number to about 0.05%."""

    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    share: float = 1.0
    waiting: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def of(cls, keys: np.ndarray) -> Self:
        return cls(_distinct([keys]))

    def absorb(self, other: Self) -> None:
        for keys in (other.keys, *other.waiting):
            keys = keys[: np.searchsorted(keys, self._limit, "right")]
            if len(self.keys):
                keys = keys[self.keys.take(np.searchsorted(self.keys, keys), mode="clip") != keys]
            self.waiting.append(keys)
        self.share = min(self.share, other.share)
        # Sorting takes all that is kept, so it waits until that has grown by a quarter.
        if 4 * sum(map(len, self.waiting)) >= len(self.keys):
            self._merge()

    def count(self) -> int:
        self._merge()
        return round(len(self.keys) / self.share)

    @property
    def _limit(self) -> int:
        return int(self.share * 2**63) - 1

    def _merge(self) -> None:
        self.keys, self.waiting = _distinct([self.keys, *self.waiting]), []
        while (end := np.searchsorted(self.keys, self._limit, "right")) > MOST_PSUS_COUNTED:
            self.share /= 2
        self.keys = self.keys[:end]


def _distinct(parts: Sequence[np.ndarray]) -> np.ndarray:
    keys = np.concatenate(parts)
    keys.sort()
    return keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]


def two_psus_of_each_stratum(columns: Columns, arrays: Arrays) -> np.ndarray:
    """The first rows of each stratum's least and greatest key, analyzed and not.

    With these, a stratum of a sample has a single PSU only if it has in the table.
    """
    if not columns.data.psu:
        return np.empty(0, np.intp)
    keys = pd.Series(unit_keys(columns, arrays)[0])
    groups = keys.groupby(2 * columns.strata(arrays) + arrays[ANALYZED], sort=False)
    return np.append(groups.idxmin(), groups.idxmax()).astype(np.intp)


def some_psus_in_each_wave(columns: Columns, arrays: Arrays) -> np.ndarray:
    """The first row in each wave of the PSUs of least key. These show whether PSUs recur."""
    if columns.waves is None or not columns.data.psu or columns.data.same_psus is not None:
        return np.empty(0, np.intp)
    # With an `fpc`, the waves have strata of their own, and so would share no key.
    keys = unit_keys(replace(columns, waves=None), arrays)[0]
    rows = np.flatnonzero(keys <= _distinct([keys])[:_PSUS_TRACED].max(initial=0))
    return rows[distinct_rows([keys[rows], columns.wave_codes(arrays)[rows]])[0]]


def is_faulty(columns: Columns, arrays: Arrays) -> np.ndarray:
    """The rows with a value that a design refuses. A sample takes some, and so names them."""
    data, faults = columns.data, np.zeros(len(arrays[ANALYZED]), dtype=bool)
    for name in data.calibrated_on:
        faults |= arrays[name] < 0 if columns.known[name].is_factor else ~np.isfinite(arrays[name])
    if data.design_weights:
        faults |= ~(np.isfinite(before := arrays[data.design_weights]) & (before > 0))
    if data.weights and data.calibrated_on:
        faults &= usable(arrays[data.weights]) > 0
    for name in data.fpc:
        faults |= ~(arrays[name] >= 0)
    return faults


def usable(weights: np.ndarray) -> np.ndarray:
    """A row that is not analyzed may have no weight, which counts as zero."""
    return np.where(np.isfinite(weights) & (weights > 0), weights.astype(float), 0)
