"""Shuffling a large table's rows into partitions in the run's store."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs, Outputs
from ctm_pipeline.partitions.columns import ANALYZED, digest
from ctm_pipeline.partitions.dealt import DealtFile, blocks_of
from ctm_pipeline.partitions.inputs import each_imputation, index_of, whole_of
from ctm_pipeline.partitions.packing import Packing
from ctm_pipeline.partitions.row_ranges import can_read
from ctm_pipeline.partitions.sampling import Arrays, joined, taken
from ctm_pipeline.partitions.waves import open_shared
from ctm_pipeline.partitions.whole import WholeTable
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.path import StorePath
from ctm_pipeline.tables import InputTable
from ctmcore.base.errors import InputError

_Dealt = tuple[DealtFile, int]
"""A file, and the digest of the rows that were read for it."""


def shuffle(unbinned: Collection[str], inputs: Inputs, executor: RunExecutor) -> Outputs:
    """The model needs the exact values of the `unbinned` covariates."""
    packing = Packing.of(inputs.analysis, inputs.dataset, unbinned)
    for each in each_imputation(inputs, executor):
        _shuffle(packing, *each)
    return Outputs()


def _shuffle(packing: Packing, inputs: Inputs, executor: RunExecutor) -> None:
    index = index_of(inputs, executor)
    folder = index.path.parent
    blocks = blocks_of(index.load()[1], folder) if index.is_sound() else []
    if blocks and executor.are_sound(blocks):
        executor.advance(total=len(blocks), done=len(blocks), reused=len(blocks))
    else:
        index.marker.remove()
        whole = whole_of(inputs)
        dealer = _Dealer(replace(whole, row_ranges=[]), packing, inputs.seed, folder)
        files = _dealt(whole, dealer, executor)
        executor.workers.forget()  # A worker may remember the index of files that are now replaced.
        index.save((packing, files))
        blocks = blocks_of(files, folder)
    executor.stored |= dict.fromkeys([index, *blocks])


@dataclass(frozen=True)
class _Dealer:
    whole: WholeTable
    packing: Packing
    seed: int
    folder: StorePath

    def row_range(self, piece: tuple[int, InputTable]) -> _Dealt:
        number, table = piece
        return self._file(number, (block.arrays for block in self.whole.columns.blocks(table)))

    def streamed(self) -> Iterator[_Dealt]:
        """This process reads the table, and holds one range of it at a time."""
        columns, data, view = self.whole.columns, self.whole.columns.data, self.whole.imputation
        with open_shared(data, data.named_columns) as shared:
            tables = [view(each) for each in shared.files()] if view else shared.files()
            blocks = (block for table in tables for block in columns.blocks(table))
            runs = groupby(blocks, lambda block: block.numbers[0] // data.partition_rows)
            for number, run in runs:
                yield self._file(number, (block.arrays for block in run))

    def _file(self, number: int, blocks: Iterable[Arrays]) -> _Dealt:
        packed, partitions, total = [], [], 0
        for arrays in blocks:
            total += digest(arrays)
            analyzed = arrays.pop(ANALYZED)
            rows = arrays if self.whole.slices or analyzed.all() else taken(arrays, analyzed)
            partitions.append(self.whole.piece_of(rows, analyzed, self.seed))
            packed.append(self.packing.packed(rows))
        block, count = Block(self.folder / f"rows-{number:05}"), self.whole.pieces
        return DealtFile.write(block, joined(packed), np.concatenate(partitions), count), total


def _dealt(whole: WholeTable, dealer: _Dealer, executor: RunExecutor) -> list[DealtFile]:
    row_ranges = whole.row_ranges
    count = math.ceil(whole.rows_read / whole.columns.data.partition_rows)
    executor.advance(total=count)
    if can_read(row_ranges, executor.workers):
        dealt = executor.workers.map(dealer.row_range, enumerate(row_ranges))
    else:
        dealt = dealer.streamed()
    files, total = [], 0
    for file, own in dealt:
        files.append(file)
        total += own
        executor.advance(done=int(len(files) <= count))
    executor.advance(done=max(count - len(files), 0))
    if total % 2**64 != whole.digest:
        raise InputError(
            f"{whole.columns.layout.file} changed after it was checked. Run the analysis again."
        )
    return files
