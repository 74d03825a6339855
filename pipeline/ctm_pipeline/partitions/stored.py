"""Partitions in the run's store, and their rows as models and tables take them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from ctm_pipeline.dataset.outcome import build_response
from ctm_pipeline.dataset.stored import picked_imputation
from ctm_pipeline.partitions.dealt import DealtFile
from ctm_pipeline.partitions.packing import Packing
from ctm_pipeline.partitions.sampling import ROW, Arrays, joined, persons, taken
from ctm_pipeline.partitions.units import unit_keys
from ctm_pipeline.partitions.whole import WholeTable
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.cache import load_once
from ctm_pipeline.tables import Values
from ctmcore.data.response import Response
from ctmcore.data.rows import Training


@dataclass(frozen=True, eq=False)
class Partition:
    """The analyzed rows of one partition, in the order of the file, with their `arrays` packed.

    `others` read the design's other rows, a slice each. They are None if units may have been cut.
    """

    whole: WholeTable
    packing: Packing
    arrays: Arrays
    others: Sequence[Callable[[], Arrays]] | None = None

    @property
    def numbers(self) -> np.ndarray:
        """The rows' numbers in the file or, of stacked imputations, within their own."""
        return persons(self.arrays)

    @property
    def weights(self) -> np.ndarray:
        name = self.whole.columns.data.weights
        return self._unpacked(name) if name else np.ones(len(self.numbers))

    @property
    def units(self) -> np.ndarray:
        """A key for each row's PSU, if the data name them."""
        return unit_keys(self.whole.columns, self.arrays)[0]

    @property
    def replicate_weights(self) -> np.ndarray:
        return np.column_stack([*map(self._unpacked, self.whole.columns.layout.replicates)])

    def runs(self, size: int) -> Iterator["Partition"]:
        """The rows in runs of at most this many, for work that takes much memory for each row."""
        for start in range(0, len(self.numbers), size):
            yield replace(self, arrays=taken(self.arrays, slice(start, start + size)), others=None)

    def runs_of_units(self, size: int) -> Iterator["Partition"]:
        """The rows in parts of about this many, which cut no unit that is whole here."""
        keys = np.sort(together := self.whole.together(self.arrays))
        starts = np.unique(keys[::size])

        def within(run: int, read: Callable[[], Arrays]) -> Arrays:
            return taken(rows := read(), run_of(self.whole.together(rows)) == run)

        def run_of(keys: np.ndarray) -> np.ndarray:
            return np.searchsorted(starts[1:], keys, "right")

        assert self.others is not None
        runs = run_of(together)
        for run in range(len(starts)):
            others = [partial(within, run, read) for read in self.others]
            yield replace(
                self, arrays=taken(self.arrays, np.flatnonzero(runs == run)), others=others
            )

    def pieces(self, with_others: bool) -> Iterator[tuple[np.ndarray | slice, Arrays, int]]:
        """For each slice: which rows it has, those and then its `others`, and their count."""
        assert self.others is not None, "These rows may hold only a part of some unit"
        if not (with_others and self.others):
            yield slice(None), self.arrays, len(self.numbers)
            return
        slices = self.whole.slice_of(self.whole.together(self.arrays))
        for number, read in enumerate(self.others):
            rows, others = np.flatnonzero(slices == number), read()
            own = {name: self.arrays[name][rows] for name in others}
            yield rows, joined([own, others]), len(rows)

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
        whole, first = self.whole, self.whole.count + self.position * self.whole.slices
        others = [partial(self._piece, first + number, False) for number in range(whole.slices)]
        rows = self._piece(self.position, with_coded)
        return Partition(whole, self._dealt()[0], rows, others)

    def _dealt(self) -> tuple[Packing, list[DealtFile]]:
        """A process can read the index only once it has imported both of these classes."""
        return load_once(self.index)

    def _piece(self, number: int, with_coded: bool) -> Arrays:
        (packing, files), folder = self._dealt(), self.index.path.parent
        pieces = [file.piece(folder, number) for file in files]
        names = [name for name in pieces[0] if with_coded or name not in packing.coded]
        return joined([{name: piece[name] for name in names} for piece in pieces])


@dataclass(frozen=True)
class MixedPartition(StoredPartition):
    """Each person once, with their values in one of the `imputations`, which is picked at random.

    A fit to these estimates the mixture of the imputations, as one to all copies would. All are
    read, but it has only the rows of one, and its tests need not allow for copies.
    """

    imputations: Sequence[StoredPartition]

    def read(self, with_coded: bool = True) -> Partition:
        parts = []
        for number, stored in enumerate(self.imputations):
            own = stored.read(with_coded)
            picks = picked_imputation(own.numbers, len(self.imputations))
            parts.append(taken(own.arrays | {ROW: own.numbers.astype(np.int64)}, picks == number))
        arrays = joined(parts)
        return Partition(self.whole, own.packing, taken(arrays, np.argsort(arrays[ROW])))
