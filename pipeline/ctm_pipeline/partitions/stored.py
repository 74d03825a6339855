"""Partitions in the run's store, and their rows as models and tables take them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ctm_pipeline.dataset.outcome import build_response
from ctm_pipeline.partitions.packing import Packing
from ctm_pipeline.partitions.sampling import ROW, Arrays, joined, taken
from ctm_pipeline.partitions.whole import WholeTable
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.cache import load_once
from ctm_pipeline.tables import Values
from ctmcore.data.response import Response
from ctmcore.data.rows import Training


@dataclass(frozen=True, eq=False)
class Partition:
    """The analyzed rows of one partition, in the order of the file, with their `arrays` packed."""

    whole: WholeTable
    packing: Packing
    arrays: Arrays

    @property
    def numbers(self) -> np.ndarray:
        """The rows' numbers in the file."""
        return self.arrays[ROW]

    @property
    def weights(self) -> np.ndarray:
        name = self.whole.columns.data.weights
        return self._unpacked(name) if name else np.ones(len(self.numbers))

    @property
    def units(self) -> np.ndarray:
        return self.whole.units(self.arrays)

    @property
    def replicate_weights(self) -> np.ndarray:
        return np.column_stack([*map(self._unpacked, self.whole.columns.layout.replicates)])

    def runs(self, size: int) -> Iterator["Partition"]:
        """The rows in runs of at most this many, for work that takes much memory for each row."""
        for start in range(0, len(self.numbers), size):
            yield replace(self, arrays=taken(self.arrays, slice(start, start + size)))

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        """Columns as they were read, if they are factors or among the `exact_columns`."""
        return self._as_frame({name: each.data for name, each in self._values(names).items()})

    def response(self) -> Response:
        spec = self.whole.columns.data.response
        return build_response(spec, self._values(spec.columns), slice(None))

    def training(self, in_bins: bool = False) -> Training:
        """The rows as a fit sees them.

        With `in_bins`, a binned covariate comes as categories, which are the means of its bins.
        """
        data, packing = self.whole.columns.data, self.packing

        def covariate(name: str) -> np.ndarray | pd.Categorical:
            if name not in packing.binnings:
                return self._values([name])[name].data
            bins, means = packing.bins(name, self.arrays[name]), packing.means(name)
            if not in_bins:
                return means[bins]
            return pd.Categorical.from_codes(bins - np.int16(1), means[1:], validate=False)

        X = self._as_frame({name: covariate(name) for name in data.covariates})
        groups = self.units if self.whole.holds_out_psus else None
        return Training(X, self.response(), self.weights, groups)

    def _as_frame(self, columns: dict[str, np.ndarray | pd.Categorical]) -> pd.DataFrame:
        return pd.DataFrame(columns, pd.RangeIndex(len(self.numbers)), copy=False)

    def _values(self, names: Sequence[str]) -> dict[str, Values]:
        return self.whole.columns.values({name: self._unpacked(name) for name in names})

    def _unpacked(self, name: str) -> np.ndarray:
        values = self.arrays[name]
        if name in self.packing.coded:
            return self.packing.means(name)[values]
        return values if self.whole.columns.known[name].is_factor else np.asarray(values, float)


@dataclass(frozen=True)
class StoredPartition:
    """One of the partitions whose packing and files are in the block `index`.

    Nothing caches its rows, so the end of a task frees them.
    """

    whole: WholeTable
    index: Block
    position: int

    def read(self, with_coded: bool = True) -> Partition:
        """The covariates that are stored as bins serve only a model, and can be left out."""
        (packing, files), folder = load_once(self.index), self.index.path.parent
        pieces = [file.piece(folder, self.position) for file in files]
        names = [name for name in pieces[0] if with_coded or name not in packing.coded]
        rows = joined([{name: piece[name] for name in names} for piece in pieces])
        return Partition(self.whole, packing, rows)
