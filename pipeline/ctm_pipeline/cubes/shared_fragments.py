"""Fragments across the responses that measure one column, such as income of all and of adults.

Their figures can be subtracted from each other, so `ctm publish` has to judge them together.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.cubes.support import MAX_FRAGMENTS, dividing_axes
from ctm_pipeline.dataset import Dataset
from ctmcore.data.columns import distinct_rows

SHARED_FRAGMENTS = "shared_atoms"


def own_fragments(analysis: Analysis, cubes: Collection[Cube], dataset: Dataset) -> np.ndarray:
    """Each row's fragment, numbered as in the response's group `atoms`."""
    axes, frame = (
        (a for cube in cubes for a in dividing_axes(cube, analysis.publish)),
        dataset.frame,
    )
    return distinct_rows([np.zeros(len(dataset), np.int8), *(a.locate(frame) for a in axes)])[1]


class Overlap(NamedTuple):
    """For each shared fragment, its `rows`. `owners` has a line for each response, with the
    response's own fragment that holds the shared one, or -1."""

    owners: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[np.ndarray], fragments: Sequence[np.ndarray]) -> Self:
        """From the numbers of each response's `rows` in the file, and their `fragments`."""
        union = np.unique(np.concatenate(rows))
        owners = np.full((len(rows), len(union)), -1)
        for owner, own_rows, own in zip(owners, rows, fragments, strict=True):
            owner[np.searchsorted(union, own_rows)] = own
        return cls.joined([cls(owners, np.ones(len(union), np.int64))])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        owners, rows = (np.hstack(each) for each in zip(*parts, strict=True))
        first, shared = distinct_rows(owners)
        first = first[: MAX_FRAGMENTS + 1]  # More would not be stored, so memory is spared.
        return cls(owners[:, first], np.bincount(shared, rows)[: len(first)].astype(np.int64))

    def groups(self) -> list[xr.Dataset]:
        """One for each response, or none if the shared fragments are too many."""
        owners = list(self.owners) if len(self.rows) <= MAX_FRAGMENTS else []
        return [xr.Dataset({"rows": ("atom", self.rows), "own": ("atom", own)}) for own in owners]
