"""How a partition's columns are made small: bin codes for covariates, and narrow types."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctm_pipeline.analysis import Analysis
from ctm_pipeline.dataset import Dataset
from ctm_pipeline.partitions.sampling import Arrays
from ctmcore.base.persistence import stored
from ctmcore.trees.bins import FOREST_BINS, Binning


@stored("Packing")
@dataclass(frozen=True, eq=False)
class Packing:
    """A fit sees each covariate that has one of the `binnings` as the mean of its bin.

    Those that are `coded` are stored as their bins, in a byte. The others also serve a cube or the
    design, and are binned when they are read. So adding a cube never changes the fit.
    """

    binnings: Mapping[str, Binning]
    coded: list[str]

    @classmethod
    def of(cls, analysis: Analysis, sample: Dataset, unbinned: Collection[str]) -> Self:
        """The bins are those that a forest finds in the table's `sample`."""
        names = [n for n in sample.X if not (sample.columns[n].is_factor or n in unbinned)]
        binnings = {name: Binning.numeric(sample.X[name].to_numpy(), FOREST_BINS) for name in names}
        exact = exact_columns(analysis)
        return cls(binnings, [name for name in names if name not in exact])

    def packed(self, arrays: Arrays) -> Arrays:
        return {
            name: self._bins(name, values) if name in self.coded else _narrowed(values)
            for name, values in arrays.items()
        }

    def bins(self, name: str, stored: np.ndarray) -> np.ndarray:
        """The bin of each of a column's stored values."""
        return stored if name in self.coded else self._bins(name, stored)

    def means(self, name: str) -> np.ndarray:
        """The value that stands for each bin. Bin 0 holds the missing values."""
        return np.append(np.nan, self.binnings[name].values)

    def _bins(self, name: str, values: np.ndarray) -> np.ndarray:
        return self.binnings[name].codes(values).astype(np.uint8)


def exact_columns(analysis: Analysis) -> list[str]:
    """Those that do more than serve the model as covariates."""
    data = analysis.data
    names = {*data.response.columns, *data.number_columns, *data.unit_columns, *data.calibrated_on}
    names.update([data.wave_column] if data.states_waves else ())
    for cube in analysis.cubes.values():
        by_level = (name for name, axis in cube.over.items() if axis == "levels")
        names.update(cube.columns if cube.has_domains else by_level)
    return sorted(names)


def _narrowed(values: np.ndarray) -> np.ndarray:
    """Floats in the smallest type that loses nothing of them."""
    if values.dtype.kind != "f":
        return values
    for dtype in (np.uint8, np.int16, np.float32):
        with np.errstate(invalid="ignore", over="ignore"):
            # A few values rule most types out at no cost.
            if all(
                np.array_equal(part.astype(dtype), part, equal_nan=dtype is np.float32)
                for part in (values[:64], values)
            ):
                return values.astype(dtype)
    return values
