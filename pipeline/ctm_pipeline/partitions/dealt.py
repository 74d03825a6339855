"""The files that hold the partitions. Each has one range of the table's rows, in pieces.

A partition is its piece of every file, so no row is written twice. One file for each piece would
make their number grow with the square of the rows.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from ctm_pipeline.base.errors import DamagedBlock
from ctm_pipeline.partitions.sampling import ROW, Arrays
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.path import StorePath
from ctmcore.base.persistence import stored


@stored("DealtFile")
@dataclass(frozen=True, eq=False)
class DealtFile:
    """The layout of a file of records, whose fields have these `types` by their columns' names.

    A partition's piece lies between two `ends`, which count records. In place of its number, a
    row has the gap to the one before it in the piece, or to the `first` of the file.
    """

    name: str
    types: dict[str, str]
    first: int
    ends: np.ndarray
    crcs: np.ndarray

    @classmethod
    def write(cls, block: Block, rows: Arrays, partitions: np.ndarray, count: int) -> Self:
        """`partitions` gives each row's, among `count`."""
        order = np.argsort(partitions, kind="stable")
        ends = np.append(0, np.bincount(partitions, minlength=count).cumsum())
        first = int(rows[ROW][0]) if len(order) else 0
        numbers, starts = rows[ROW][order] - first, ends[:-1][np.diff(ends) > 0]
        gaps = np.diff(numbers, prepend=0)
        gaps[starts] = numbers[starts]

        types = {name: values.dtype.str for name, values in rows.items()}
        types[ROW] = np.min_scalar_type(gaps.max(initial=0)).str
        records = np.empty(len(order), _record(types))
        for field, name in zip(records.dtype.names or (), types, strict=True):
            records[field] = 0 if name == ROW else rows[name]
        records = records.take(order)
        records[f"f{list(types).index(ROW)}"] = gaps
        block.write(records.tobytes())
        crcs = [zlib.crc32(records[start:stop].tobytes()) for start, stop in pairwise(ends)]
        return cls(block.path.name, types, first, ends, np.array(crcs, np.uint32))

    def piece(self, folder: StorePath, partition: int) -> Arrays:
        place, record = folder / self.name, _record(self.types)
        start, stop = (record.itemsize * self.ends[partition : partition + 2]).tolist()
        try:
            content = place.read(start, stop) if start < stop else b""
        except FileNotFoundError:
            raise DamagedBlock.at(place) from None
        if zlib.crc32(content) != self.crcs[partition]:
            raise DamagedBlock.at(place)
        records = np.frombuffer(content, record)
        piece = {name: records[f"f{number}"] for number, name in enumerate(self.types)}
        return piece | {ROW: self.first + piece[ROW].cumsum(dtype=np.int64)}


def _record(types: dict[str, str]) -> np.dtype:
    return np.dtype([("", each) for each in types.values()])


def blocks_of(files: Sequence[DealtFile], folder: StorePath) -> list[Block]:
    return [Block(folder / file.name) for file in files]
