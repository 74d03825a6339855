"""The classes of a cheap working model, for all rows of the partitions and of a census."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from ctm_pipeline.cluster.executor import RunExecutor
from ctm_pipeline.cluster.stage import Inputs
from ctm_pipeline.cubes.census import census_blocks
from ctm_pipeline.cubes.cube import Cube
from ctm_pipeline.partitions.designs import WholeDesign, clusters, design_of
from ctm_pipeline.partitions.inputs import sample_of, stored_partitions
from ctm_pipeline.partitions.sampling import joined, taken
from ctm_pipeline.partitions.stored import Partition, StoredPartition
from ctm_pipeline.partitions.surveys import pooled_survey
from ctm_pipeline.store.blocks import Block
from ctm_pipeline.store.cache import load_once
from ctmcore.base.executor import Shared
from ctmcore.base.randomness import Purpose, generator
from ctmcore.data.features import Features
from ctmcore.distributions.family import Family
from ctmcore.figures.covariates import Covariates
from ctmcore.forest.centering import CENTERING_ROWS
from ctmcore.partitions.classes import CLASSES, Classifier
from ctmcore.tabulation.axes import Axis, keys_of
from ctmcore.tabulation.survey import CLASS, Domains, Survey

T = TypeVar("T")

# Rows are dealt at random, so a few partitions are as good to learn from as all of them.
_PARTITIONS_TO_LEARN_FROM = 10
_FEWEST_CLASSES = 4
_ROWS_AT_ONCE = 200_000


@dataclass(frozen=True)
class _ClassedPartition(StoredPartition):
    """With the column `CLASS`, from a block of `classes` of which so many are `merged` into one."""

    classes: Block
    merged: int

    def read(self, with_coded: bool = True) -> Partition:
        partition = super().read(with_coded)
        classes = {CLASS: self.classes.load() // self.merged}
        return replace(partition, arrays=partition.arrays | classes)


@dataclass(eq=False)
class ClassifiedTable:
    """A cube's table in classes. Cubes that hold out the same covariates share the stored ones."""

    inputs: Inputs
    executor: RunExecutor
    cube: Cube
    unclassified: Survey
    classifier: Shared[Classifier]
    partitions: list[_ClassedPartition]
    count: int

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        executor: RunExecutor,
        cube: Cube,
        sample: Survey,
        held: tuple[str, ...],
        most: int | None,
    ) -> Self:
        X, partitions = inputs.dataset.X, stored_partitions(inputs, executor)
        covariates = Covariates.of(Features.learn(X).columns, X, inputs.dataset.row_weights, held)
        design, inner = design_of(inputs, executor), executor.within("classes", covariates.held)
        given = partitions[:_PARTITIONS_TO_LEARN_FROM], design, sample.family, covariates
        fit = partial(executor.workers.submit, _classifier, *given, inputs.seed)
        classifier: Any = executor.held(inner.block("classifier"), fit)
        blocks = inner.cached_map("partition", _classes, partitions, design, classifier).blocks
        count = CLASSES
        while most is not None and count > max(most, _FEWEST_CLASSES):
            count //= 2
        classed = [
            _ClassedPartition(**vars(each), classes=block, merged=CLASSES // count)
            for each, block in zip(partitions, blocks, strict=True)
        ]
        return cls(inputs, executor, cube, sample, classifier, classed, count)

    @cached_property
    def sample(self) -> Survey:
        numbers = sample_of(self.inputs).for_cube(self.cube.name).numbers
        classes, shared = np.zeros(len(numbers), np.uint8), self.executor.share(numbers)
        for sampled, own in self.executor.map(_of_sampled, self.partitions, shared):
            classes[sampled] = own
        return replace(self.unclassified, X=self.unclassified.X.assign(**{CLASS: classes}))

    def census(self) -> np.ndarray:
        def units() -> np.ndarray:
            blocks = census_blocks(self.inputs.analysis, self.inputs.dataset, self.cube)
            given = self.partitions[0].index, self.classifier
            return reduce(add, self.executor.workers.map(_of_census, blocks, *given)).toarray()

        found = self.executor.within("census", self.cube.key).cached("classes", units)
        return found.reshape(len(found), self.count, -1).sum(axis=2)

    def pooled(self, read: Callable[[Domains], Any]) -> Survey:
        given = self.cube, design_of(self.inputs, self.executor), self.partitions, self.count, read
        return pooled_survey(self.inputs, self.executor.within("by-class"), *given)

    def map(self, function: Callable[..., T], *shared: Any) -> Iterator[T]:
        given = function, self.cube.shell.axes, *map(self.executor.share, shared)
        return self.executor.map(_on_rows, self.partitions, *given)


def _classifier(
    partitions: Iterable[StoredPartition],
    design: WholeDesign,
    family: Family,
    covariates: Covariates,
    seed: int,
) -> Classifier:
    parts = []
    for stored in partitions:
        partition = stored.read()
        rows, read = len(partition.numbers), min(stored.whole.count, _PARTITIONS_TO_LEARN_FROM)
        drawn = generator(seed, Purpose.HELD_OUT, stored.position).permutation(rows)
        parts.append(taken(partition.arrays, np.sort(drawn[: CENTERING_ROWS // read])))
    thinned = replace(partition, arrays=joined(parts))
    training = replace(thinned.training(), groups=clusters(thinned, design))
    return Classifier.fit(training, family, covariates, seed)


def _classes(stored: StoredPartition, design: WholeDesign, classifier: Classifier) -> np.ndarray:
    runs = stored.read().runs(_ROWS_AT_ONCE)
    found = [classifier.held_out(run.training().X, clusters(run, design)) for run in runs]
    return np.concatenate([np.empty(0, np.uint8), *found])


def _of_sampled(stored: _ClassedPartition, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the sampled rows that lie in this partition, and their classes."""
    partition = stored.read(with_coded=False)
    at = np.searchsorted(partition.numbers, numbers)
    sampled = np.flatnonzero(np.append(partition.numbers, -1)[at] == numbers)
    return sampled, partition.arrays[CLASS][at[sampled]]


def _of_census(
    block: tuple[pd.DataFrame, sparse.csr_array], index: Block, classifier: Classifier
) -> sparse.csr_array:
    """Groups × classes. The folds' models are averaged, or take turns at single units."""
    (X, counts), packing, folds = block, load_once(index)[0], classifier.fold_count
    # The table's residuals correct only the very function that its own rows went through.
    X = X.assign(
        **{n: packing.means(n)[b.codes(X[n].to_numpy())] for n, b in packing.binnings.items()}
    )
    turns = np.where(counts.sum(axis=0) > 1, folds, 1)
    rows = np.arange(len(X)).repeat(turns)
    classes = classifier.classes(X.take(rows), np.arange(len(rows)) % folds)
    shares = sparse.csr_array((1 / turns[rows], (rows, classes)), (len(X), CLASSES))
    return counts @ shares


def _on_rows(
    stored: _ClassedPartition, function: Callable[..., T], axes: Sequence[Axis], *shared: Any
) -> T:
    partition, columns = stored.read(with_coded=False), [axis.column for axis in axes]
    keys = keys_of(partition.frame(columns), columns, axes)
    return function(keys, partition.response(), partition.weights, partition.arrays[CLASS], *shared)
