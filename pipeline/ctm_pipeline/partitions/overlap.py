"""How the fragments of several responses overlap, where each has its own partitions.

Their partitions hold different rows, but their files follow the order of the table. So a task takes
a range of row numbers from the files of each.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ctm_pipeline.cubes.shared_fragments import Overlap
from ctm_pipeline.partitions.dealt import DealtFile
from ctm_pipeline.partitions.merging import merged
from ctm_pipeline.partitions.sampling import ROW, joined, taken
from ctm_pipeline.partitions.stored import Partition, StoredPartition
from ctm_pipeline.store.cache import load_once
from ctmcore.base.executor import Executor
from ctmcore.data.columns import distinct_rows
from ctmcore.tabulation.axes import Axis


@dataclass(frozen=True, eq=False)
class Fragmented:
    """One response: any of its partitions, and its fragments' `positions` on the `axes`."""

    like: StoredPartition
    axes: Sequence[Axis]
    positions: Sequence[np.ndarray]

    def files(self) -> list[DealtFile]:
        return [file for file in load_once(self.like.index)[1] if file.ends[-1]]

    def between(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the analyzed rows in this range, and their fragments."""
        like, files = self.like, self.files()
        firsts, folder = [file.first for file in files], like.index.path.parent
        low, high = np.searchsorted(firsts, [start + 1, stop])
        rows, fragments = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for file in files[max(low - 1, 0) : high]:
            arrays = joined([file.piece(folder, number) for number in range(like.whole.count)])
            arrays = taken(arrays, (start <= arrays[ROW]) & (arrays[ROW] < stop))
            rows.append(arrays[ROW])
            fragments.append(self._of(Partition(like.whole, load_once(like.index)[0], arrays)))
        return np.concatenate(rows), np.concatenate(fragments)

    def _of(self, rows: Partition) -> np.ndarray:
        """Combinations are numbered as they appear, so the fragments keep their numbers."""
        if not self.axes:
            return np.zeros(len(rows.numbers), np.int64)
        frame = rows.frame([axis.column for axis in self.axes])
        pairs = zip(self.positions, self.axes, strict=True)
        numbers = distinct_rows(np.append(known, axis.locate(frame)) for known, axis in pairs)[1]
        return numbers[len(self.positions[0]) :]


def overlap_of(responses: Sequence[Fragmented], executor: Executor) -> Overlap:
    size = responses[0].like.whole.columns.data.partition_rows
    firsts = {file.first for each in responses for file in each.files()}
    starts = sorted({first - (first - 1) % size for first in firsts})
    ranges = list(pairwise([*starts, 2**62]))
    return merged(executor, Overlap.joined, _overlap, ranges, executor.share(responses))


def _overlap(numbers: tuple[int, int], responses: Sequence[Fragmented]) -> Overlap:
    return Overlap.of(*zip(*(each.between(*numbers) for each in responses), strict=True))
